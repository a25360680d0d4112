//! Gathers requests into batches.
//!
//! A batch stays open until the one before it has been sent. So while a lane is saturated, one
//! batch waits in its queue and the next takes in all that arrives meanwhile.

use std::{
    pin::pin,
    sync::{Arc, Weak},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared, select},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout_at},
};

use super::{Limits, Piece, member::Member};
use crate::{
    layer::leader::until_unattended,
    message::{Progress, Status},
    util::clock,
};

/// A bound for inputs whose tokens cannot be estimated, under the body limits of common proxies.
const MOST_BYTES: usize = 1 << 20;

/// Closes and sends one batch. Any caller that polls it moves it on, and it stops when the last of
/// them has dropped it.
pub(super) type Task = Shared<BoxFuture<'static, ()>>;

/// Knows the latest batch of one class of requests, without keeping it alive.
pub(super) struct Collector<E> {
    batch: Weak<OpenBatch<E>>,
    task: Option<WeakShared<BoxFuture<'static, ()>>>,
    status: Option<watch::Receiver<Status>>,
}

/// A batch that has not left yet.
struct OpenBatch<E> {
    contents: Mutex<Contents<E>>,
    full: Notify,
}

struct Contents<E> {
    /// A cancelled request leaves a gap.
    members: Vec<Option<Member<E>>>,
    size: Size,
    is_closed: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    items: usize,
    tokens: u64,
    bytes: usize,
}

impl Size {
    pub(super) fn plus(self, piece: &Piece) -> Self {
        Self {
            items: self.items.saturating_add(piece.items()),
            tokens: self.tokens.saturating_add(piece.tokens()),
            bytes: self.bytes + piece.own().len(),
        }
    }

    fn fits(self, limits: &Limits) -> bool {
        self.items <= limits.items && self.tokens <= limits.tokens && self.bytes <= MOST_BYTES
    }

    pub(super) fn is_full(self, limits: &Limits) -> bool {
        self.items >= limits.items || self.tokens >= limits.tokens || self.bytes >= MOST_BYTES
    }
}

/// Takes a request out of a batch that has not left yet, when it is dropped.
pub(super) struct Membership<E> {
    batch: Weak<OpenBatch<E>>,
    index: usize,
}

impl<E> Drop for Membership<E> {
    fn drop(&mut self) {
        if let Some(batch) = self.batch.upgrade()
            && let Some(member) = batch.contents.lock().members.get_mut(self.index)
        {
            *member = None;
        }
    }
}

impl<E: Send + 'static> Collector<E> {
    pub(super) fn new() -> Self {
        Self {
            batch: Weak::new(),
            task: None,
            status: None,
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        (self.status.as_ref()).is_some_and(|signal| signal.has_changed().is_ok())
    }

    /// Puts `member` in the open batch, or opens one whose members will be passed to `send`.
    pub(super) fn join<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        member: Member<E>,
        limits: &Limits,
        send: impl FnOnce(Vec<Member<E>>, Progress) -> F + Send + 'static,
    ) -> (Task, Membership<E>) {
        if let Some(batch) = self.batch.upgrade()
            && let Some(task) = self.task.as_ref().and_then(WeakShared::upgrade)
        {
            let mut contents = batch.contents.lock();
            let size = contents.size.plus(&member.piece);
            let fits = !contents.is_closed && size.fits(limits);
            if !fits || size.is_full(limits) {
                contents.is_closed = true;
                batch.full.notify_one();
            }
            if fits {
                let membership = self.membership(contents.members.len());
                contents.members.push(Some(member));
                contents.size = size;
                return (task, membership);
            }
        }
        (self.open(member, limits, send), self.membership(0))
    }

    fn membership(&self, index: usize) -> Membership<E> {
        let batch = self.batch.clone();
        Membership { batch, index }
    }

    fn open<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        first: Member<E>,
        limits: &Limits,
        send: impl FnOnce(Vec<Member<E>>, Progress) -> F + Send + 'static,
    ) -> Task {
        let progress = Progress::on_behalf_of(None);
        let previous = self.status.replace(progress.listen());
        let due = until_due(&first, limits, previous);
        let batch = Arc::new(OpenBatch {
            contents: Mutex::new(Contents {
                size: Size::default().plus(&first.piece),
                members: vec![Some(first)],
                is_closed: false,
            }),
            full: Notify::new(),
        });
        self.batch = Arc::downgrade(&batch);
        let task = async move {
            select(pin!(batch.full.notified()), pin!(due)).await;
            let members = {
                let mut contents = batch.contents.lock();
                contents.is_closed = true;
                contents.members.drain(..).flatten().collect()
            };
            drop(batch);
            send(members, progress).await;
        };
        let task = task.boxed().shared();
        self.task = task.downgrade();
        task
    }
}

/// Ends when a batch that is not full should leave.
fn until_due<E>(
    first: &Member<E>,
    limits: &Limits,
    previous: Option<watch::Receiver<Status>>,
) -> impl Future<Output = ()> + use<E> {
    let now = Instant::now();
    let lingered = clock::after(now, limits.linger);
    // The other half of the time is for the lane's queue.
    let latest = (first.deadline).map(|deadline| now + deadline.saturating_duration_since(now) / 2);
    async move {
        let due = async {
            sleep_until(lingered).await;
            if let Some(mut previous) = previous {
                let unattended = pin!(until_unattended(previous.clone()));
                // An error means that it has ended.
                let sent = async { drop(previous.wait_for(|it| *it == Status::Sent).await) };
                select(pin!(sent), unattended).await;
            }
        };
        match latest {
            Some(latest) => drop(timeout_at(latest, due).await),
            None => due.await,
        }
    }
}
