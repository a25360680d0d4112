//! The tasks that keep a busy lane, or a stated limit in use, in step with a shared store.

use std::sync::Arc;

use tokio::{runtime::Handle, sync::Notify, time::timeout_at};
use tower_headroom_core::Seconds;

use super::{
    Shared,
    allowances::AllowanceKey,
    key::LaneKey,
    scheduler::Scheduler,
    store::{Draw, Exchange, Grant, Offer, Reply, SharedLimit},
};

/// A handle on something in a store.
pub(super) struct Connection<T: ?Sized> {
    store: Box<T>,
    pub(super) changed: Notify,
    /// Keeps a return to the store from overtaking the farewell before it.
    in_order: tokio::sync::Mutex<()>,
}

impl<T: ?Sized> Connection<T> {
    pub(super) fn new(store: Box<T>) -> Arc<Self> {
        Arc::new(Self {
            store,
            changed: Notify::new(),
            in_order: Default::default(),
        })
    }
}

/// Something that is shared, by its key in the scheduler.
pub(super) trait Subject: Copy + Send + Sync + 'static {
    type Store: ?Sized + Send + Sync;
    type Message: Send + Sync;
    type Reply: Send;

    fn connection(self, scheduler: &mut Scheduler) -> Option<Arc<Connection<Self::Store>>>;
    fn due_at(self, scheduler: &mut Scheduler) -> Option<Seconds>;
    /// What to tell the store, and whether more will follow.
    fn message(self, scheduler: &mut Scheduler) -> Option<(Self::Message, bool)>;
    fn send(
        store: &Self::Store,
        message: &Self::Message,
    ) -> impl Future<Output = Option<Self::Reply>> + Send;
    /// Takes in a reply. An error says that there was none, and whether that is for good.
    fn accept(self, scheduler: &mut Scheduler, reply: Result<Self::Reply, bool>) -> Option<()>;
}

/// Makes exchanges for `subject` until it falls idle.
pub(super) fn start(shared: &Arc<Shared>, subject: impl Subject) {
    let exchanges = Exchanges {
        shared: Arc::clone(shared),
        subject,
        has_left: false,
    };
    // A body may be dropped outside any runtime. The next request then starts the task.
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(exchanges.run());
    }
}

struct Exchanges<S: Subject> {
    shared: Arc<Shared>,
    subject: S,
    has_left: bool,
}

impl<S: Subject> Exchanges<S> {
    fn with<T>(&self, act: impl FnOnce(S, &mut Scheduler) -> T) -> T {
        let now = self.shared.clock.now();
        self.shared
            .with(now, |scheduler| act(self.subject, scheduler))
    }

    async fn run(mut self) -> Option<()> {
        let (connection, clock) = (self.with(S::connection)?, self.shared.clock);
        let _in_order = connection.in_order.lock().await;
        while !self.has_left {
            let due = self.with(S::due_at)?;
            let changed = connection.changed.notified();
            if due > clock.now() && timeout_at(clock.instant(due), changed).await.is_ok() {
                continue;
            }
            let (message, stays) = self.with(S::message)?;
            self.has_left = !stays;
            let reply = S::send(&connection.store, &message).await;
            if stays {
                self.with(|subject, scheduler| subject.accept(scheduler, reply.ok_or(false)));
            }
        }
        Some(())
    }
}

impl<S: Subject> Drop for Exchanges<S> {
    /// If the task's runtime ends first, the next request starts another.
    fn drop(&mut self) {
        if !self.has_left {
            self.with(|subject, scheduler| subject.accept(scheduler, Err(true)));
        }
    }
}

impl Subject for LaneKey {
    type Store = dyn Exchange;
    type Message = Offer;
    type Reply = Reply;

    fn connection(self, scheduler: &mut Scheduler) -> Option<Arc<Connection<dyn Exchange>>> {
        Some(Arc::clone(
            &scheduler.lanes.get(&self)?.shared.as_ref()?.connection,
        ))
    }

    fn due_at(self, scheduler: &mut Scheduler) -> Option<Seconds> {
        let (entry, account) = (
            scheduler.lanes.get(&self)?,
            scheduler.accounts.get(&self.account),
        );
        Some(
            entry
                .lane
                .exchange_at(scheduler.now, entry.waiters, account),
        )
    }

    fn message(self, scheduler: &mut Scheduler) -> Option<(Offer, bool)> {
        let (entry, account) = (
            scheduler.lanes.get_mut(&self)?,
            scheduler.accounts.get(&self.account),
        );
        let offer = entry.lane.offer(scheduler.now, entry.waiters, account);
        let stays = offer.presence.is_some();
        Some((offer, stays))
    }

    async fn send(store: &Self::Store, offer: &Offer) -> Option<Reply> {
        store.exchange(offer).await
    }

    fn accept(self, scheduler: &mut Scheduler, reply: Result<Reply, bool>) -> Option<()> {
        let lane = &mut scheduler.lanes.get_mut(&self)?.lane;
        match reply {
            Ok(reply) => lane.accept(
                scheduler.now,
                reply,
                scheduler.accounts.entry(self.account).or_default(),
            ),
            Err(for_good) => lane.lose_store(for_good),
        }
        scheduler.wake_claims(self, None);
        scheduler.publish(self, None);
        Some(())
    }
}

impl Subject for AllowanceKey {
    type Store = dyn SharedLimit;
    type Message = Draw;
    type Reply = Grant;

    fn connection(self, scheduler: &mut Scheduler) -> Option<Arc<Connection<dyn SharedLimit>>> {
        scheduler.allowances.get_mut(self)?.connection.clone()
    }

    fn due_at(self, scheduler: &mut Scheduler) -> Option<Seconds> {
        Some(scheduler.allowances.get_mut(self)?.allowance.draw_at())
    }

    fn message(self, scheduler: &mut Scheduler) -> Option<(Draw, bool)> {
        let draw = scheduler
            .allowances
            .get_mut(self)?
            .allowance
            .draw(scheduler.now);
        let stays = draw.stays;
        Some((draw, stays))
    }

    async fn send(store: &Self::Store, draw: &Draw) -> Option<Grant> {
        store.draw(draw).await
    }

    fn accept(self, scheduler: &mut Scheduler, grant: Result<Grant, bool>) -> Option<()> {
        let entry = scheduler.allowances.get_mut(self)?;
        match grant {
            Ok(grant) => entry.allowance.accept(scheduler.now, grant),
            Err(for_good) => entry.allowance.lose_store(for_good),
        }
        for waiter in entry.awaiting_grant.drain(..) {
            scheduler.queues.wake(scheduler.now, waiter);
        }
        Some(())
    }
}
