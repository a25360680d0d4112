//! Tells those who wait for a call how far it has got.

use std::{fmt, mem, sync::Arc, time::Duration};

use tokio::sync::watch;

/// How far a request has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It has not reached a queue yet.
    #[default]
    Starting,
    /// It waits for room.
    Queued {
        /// How much longer, by what is known of the quota. The estimate is renewed now and then.
        wait: Duration,
    },
    /// The provider has it.
    Sent,
    /// An attempt has failed, and another follows.
    Retrying {
        /// The wait before it.
        delay: Duration,
    },
    /// The caller has its response, or has dropped the call.
    Done,
}

/// Watches one request. Put a clone in the request's extensions.
///
/// ```
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::{HeadroomLayer, Progress, Status};
/// use tower_headroom_test::{Mock, chat};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let (mut request, mut progress) = (chat("small", "Hello"), Progress::new());
/// request.extensions_mut().insert(progress.clone());
/// tokio::spawn(HeadroomLayer::new().layer(Mock::default()).oneshot(request));
///
/// loop {
///     match progress.changed().await {
///         Status::Queued { wait } => println!("queued, about {} s", wait.as_secs()),
///         Status::Done => break,
///         _ => {}
///     }
/// }
/// # }
/// ```
#[derive(Clone)]
pub struct Progress {
    signal: Arc<Signal>,
    seen: watch::Receiver<Status>,
}

struct Signal {
    status: watch::Sender<Status>,
    /// Those of the requests that this call is made for.
    outer: Vec<Progress>,
}

impl Progress {
    /// A handle for a request that has not started yet.
    pub fn new() -> Self {
        Self::on_behalf_of(None)
    }

    /// A handle that also passes each status on to `outer`.
    pub(crate) fn on_behalf_of(outer: impl IntoIterator<Item = Self>) -> Self {
        let (status, seen) = watch::channel(Status::Starting);
        let outer = outer.into_iter().collect();
        let signal = Arc::new(Signal { status, outer });
        Self { signal, seen }
    }

    /// The status now.
    pub fn get(&self) -> Status {
        *self.seen.borrow()
    }

    /// Waits for a status that this handle has not returned yet. Quick changes may be skipped.
    /// Once the request is done, it returns at once.
    pub async fn changed(&mut self) -> Status {
        if self.get() != Status::Done {
            // It cannot fail, as this handle keeps the sender alive.
            self.seen.changed().await.ok();
        }
        *self.seen.borrow_and_update()
    }

    /// A receiver that does not keep the call's end alive.
    #[cfg(any(feature = "batch", feature = "cache"))]
    pub(crate) fn listen(&self) -> watch::Receiver<Status> {
        self.signal.status.subscribe()
    }

    pub(crate) fn set(&self, status: Status) {
        let change = |old: &mut Status| mem::replace(old, status) != status;
        if self.signal.status.send_if_modified(change) {
            self.signal.outer.iter().for_each(|outer| outer.set(status));
        }
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Progress").field(&self.get()).finish()
    }
}
