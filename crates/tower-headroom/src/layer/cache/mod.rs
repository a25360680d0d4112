//! Answers a repeated request from memory.
//!
//! Of equal requests in flight, only one is sent: the leader. The others, its followers, wait for
//! its answer.

mod control;
mod entry;
mod flight;
mod recorder;
mod store;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;
use tower_headroom_core::request::{self, Facts};
use tower_layer::Layer;

use self::{
    control::Control,
    entry::Entry,
    flight::{Followed, Phase},
    store::{Key, Leader, Role, Store},
};
use super::fingerprint::Fingerprint;
use crate::{
    engine::{Call, Engine, HttpService, Inner, Next, Outcome, Stage, service},
    message::{Options, option_setters},
    schedule::Lanes,
    telemetry::savings::{self, Lookup},
};

/// A request goes by itself once this many leaders have been dropped before it, so that it does
/// not wait behind one caller after another who gives up.
const MOST_LEADERS: u32 = 2;

/// Answers a repeated inference request from memory, and lets equal ones in flight share a call.
///
/// Requests are equal if their method, URL, body and headers are, apart from tracing and retry
/// headers. Only complete successes of stateless inference calls are stored, streams included.
/// Everything else passes through, every `GET` too. It obeys `Cache-Control` both ways, and a
/// request can opt out with [`SkipCache`].
///
/// A repeat gets the same answer even where the model would have sampled another. Clones, and all
/// services made from them, share their entries.
///
/// ```
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::{Report, ResponseCacheLayer};
/// use tower_headroom_test::{Mock, chat};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mock = Mock::default();
/// let client = ResponseCacheLayer::new().layer(mock.clone());
///
/// client.clone().oneshot(chat("small", "Hello")).await?;
/// let again = client.oneshot(chat("small", "Hello")).await?;
/// assert!(again.extensions().get::<Report>().unwrap().is_cached());
/// assert_eq!(mock.calls().len(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct ResponseCacheLayer {
    pub(crate) options: Options,
    store: Arc<Store>,
}

/// In a request's extensions, keeps it from reading, joining or filling the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SkipCache;

#[derive(Clone, Copy, Debug)]
struct Limits {
    time_to_live: Duration,
    total_bytes: u64,
    entry_bytes: u32,
}

impl Limits {
    fn entry_bytes(self) -> usize {
        self.total_bytes.min(self.entry_bytes.into()) as usize
    }
}

impl ResponseCacheLayer {
    /// An empty cache of 256 MiB that keeps answers for an hour.
    pub fn new() -> Self {
        let limits = Limits {
            time_to_live: Duration::from_secs(3_600),
            total_bytes: 256 << 20,
            entry_bytes: 16 << 20,
        };
        Self {
            options: Options::default(),
            store: Arc::new(Store::new(limits)),
        }
    }

    option_setters!();

    /// Sets how long an answer is served. With zero, only requests in flight share one. The result
    /// shares nothing with `self`.
    #[must_use]
    pub fn time_to_live(self, time: Duration) -> Self {
        self.with(|limits| limits.time_to_live = time)
    }

    /// Sets the bound on all entries together, headers included. The least recently used go first.
    /// The result shares nothing with `self`.
    #[must_use]
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.with(|limits| limits.total_bytes = bytes)
    }

    /// Sets the bound on one entry. A larger answer is passed on without being gathered. The
    /// default is 16 MiB. The result shares nothing with `self`.
    #[must_use]
    pub fn max_entry_bytes(self, bytes: u32) -> Self {
        self.with(|limits| limits.entry_bytes = bytes)
    }

    /// The bytes that the entries take now.
    pub fn stored_bytes(&self) -> u64 {
        self.store.size()
    }

    fn with(self, change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = self.store.limits;
        change(&mut limits);
        let store = Arc::new(Store::new(limits));
        Self { store, ..self }
    }

    /// The stage for one service, which stands on `lanes` if it is part of the preset.
    pub(crate) fn stage(&self, lanes: Option<&Lanes>) -> Caching {
        static SERVICES: AtomicU64 = AtomicU64::new(0);
        Caching {
            layer: self.clone(),
            lanes: lanes.cloned(),
            service: SERVICES.fetch_add(1, Relaxed),
        }
    }
}

impl Default for ResponseCacheLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ResponseCacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseCacheLayer")
            .field("limits", &self.store.limits)
            .finish_non_exhaustive()
    }
}

impl<S: HttpService> Layer<S> for ResponseCacheLayer {
    type Service = ResponseCache<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ResponseCache {
            engine: Engine::new(
                Inner::new(inner)
                    .under(self.stage(None))
                    .under(self.options),
            ),
        }
    }
}

service! {
    /// The service of a [`ResponseCacheLayer`].
    ResponseCache
}

pub(crate) struct Caching {
    layer: ResponseCacheLayer,
    lanes: Option<Lanes>,
    service: u64,
}

impl Stage for Caching {
    async fn run<N: Next>(&self, call: &mut Call, next: &N) -> Outcome<N::Error> {
        let control = Control::of(&call.request.head.headers);
        if control.no_store
            || call.request.head.extensions.get::<SkipCache>().is_some()
            || !call.is(Facts::is_cacheable)
        {
            savings::cache_lookup(&call.trace, Lookup::Bypass);
            return next.send(call).await;
        }

        let key = self.key(call);
        if let Some(entry) = self.layer.store.get(&key, control.max_age) {
            savings::cache_lookup(&call.trace, Lookup::Hit);
            return Ok(entry.replay());
        }
        let outer_progress = call.context.progress.clone();
        let leader = match self
            .follow_or_become_leader(key, call, control.max_age)
            .await
        {
            Ok(entry) => {
                savings::cache_lookup(&call.trace, Lookup::Shared);
                return Ok(entry.replay());
            }
            Err(leader) => leader,
        };

        savings::cache_lookup(&call.trace, Lookup::Miss);
        let outcome = next.send(call).await;
        call.context.progress = outer_progress;
        match outcome.as_ref().ok().and_then(Entry::begin) {
            Some(entry) => outcome.map(|it| it.map(|body| recorder::record(body, entry, leader))),
            None => {
                leader.publish(Phase::Failed);
                outcome
            }
        }
    }
}

impl Caching {
    fn key(&self, call: &Call) -> Key {
        let body = call.request.body.buffered().clone();
        // Where the inner service adds the credential, two services may be two accounts.
        let mut names = call.request.head.headers.keys();
        let shows_owner = names.any(request::is_credential);
        Key {
            request: Fingerprint::of(call, &body, self.lanes.as_ref()),
            service: (!shows_owner).then_some(self.service),
        }
    }

    /// Waits for the answer to an equal call in flight. Without one, this call becomes the leader.
    async fn follow_or_become_leader(
        &self,
        key: Key,
        call: &mut Call,
        max_age: Duration,
    ) -> Result<Arc<Entry>, Leader> {
        let mut leaders_left = if max_age.is_zero() { 0 } else { MOST_LEADERS };
        loop {
            let flight = match self.layer.store.join(key, call, max_age, leaders_left > 0) {
                Role::Hit(entry) => return Ok(entry),
                Role::Leader(leader) => return Err(leader),
                Role::Follow(flight) => flight,
            };
            let start = Instant::now();
            // Boxed, so that the calls that follow nobody do not carry its timers.
            let followed = Box::pin(flight.follow(call)).await;
            call.history.waited += start.elapsed();
            match followed {
                Followed::Answered(entry) => return Ok(entry),
                Followed::Abandoned => leaders_left -= 1,
                Followed::Failed => leaders_left = 0,
            }
        }
    }
}
