//! The scheduler: which request leaves when, and by which lane.
//!
//! A request brings its candidate lanes, and waits in one place for all of them.

mod allowances;
mod bound;
mod cap;
mod choice;
#[cfg(test)]
mod interleavings;
mod key;
mod lease;
mod permit;
mod queue;
mod scheduler;
mod sharing;
mod snapshot;
pub mod store;
mod usage;
mod waiter;

use std::{
    fmt, mem,
    num::NonZeroUsize,
    pin::pin,
    sync::Arc,
    task::Waker,
    time::{Duration, SystemTime},
};

use http::request::Parts;
#[cfg(not(test))]
use parking_lot::Mutex;
use tokio::sync::Notify;
use tower_headroom_core::Seconds;

#[cfg(test)]
use self::interleavings::Mutex;
pub use self::{
    cap::Cap,
    snapshot::{LaneSnapshot, LaneStatus},
    usage::CallUsage,
};
use self::{
    cap::Covers, key::Grouping, scheduler::Scheduler, store::Store, usage::UsageHook,
    waiter::Waiter,
};
pub(crate) use self::{
    cap::LaneFilter,
    choice::Candidate,
    key::{Account, AccountKey, LaneKey, LaneName},
    permit::Permit,
    usage::UsageSink,
    waiter::{Admission, Demand},
};
use crate::{
    telemetry::{self, Label},
    util::{Once, Volume, clock::Clock},
};

/// The queues, and all that is known of each quota.
///
/// A *lane* is what one quota covers: by default an account (origin, credential, organisation and
/// project) and a model. Give one `Lanes` to both a
/// [`QuotaPacerLayer`](crate::QuotaPacerLayer) and a
/// [`ConcurrencyGateLayer`](crate::ConcurrencyGateLayer), as the preset does, and a request waits
/// in one queue for both. Clones share the lanes; finish the settings before you clone.
///
/// ```
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::{HeadroomLayer, Lanes};
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let lanes = Lanes::new().pool(["large", "large-dated"]);
/// let client = HeadroomLayer::new().lanes(lanes.clone()).layer(Mock::new([Reply::ok()]));
///
/// client.oneshot(chat("large-dated", "Hello")).await?;
/// assert_eq!(lanes.snapshot()[0].model.as_deref(), Some("large"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Lanes {
    shared: Arc<Shared>,
    pub(crate) settings: Arc<Settings>,
}

struct Shared {
    clock: Clock,
    scheduler: Mutex<Scheduler>,
    /// Wakes all who wait for the lanes to close or to drain.
    closing: Notify,
    two_queues_warning: Once,
}

#[derive(Clone)]
pub(crate) struct Settings {
    grouping: Grouping,
    store: Option<Arc<dyn Store>>,
    on_usage: Vec<UsageHook>,
    most_lanes: usize,
    pub(crate) most_queued: Volume,
    pub(crate) read_ahead: Option<usize>,
    pub(crate) stream_idle: Duration,
}

/// Tells one set of lanes from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LanesId(usize);

impl Shared {
    /// Runs `act` under the lock. What it sets off happens afterwards, as it may run others' code.
    fn with<T>(self: &Arc<Self>, now: Seconds, act: impl FnOnce(&mut Scheduler) -> T) -> T {
        let mut scheduler = self.scheduler.lock();
        // Another thread may have read the clock after us, and got the lock before us.
        scheduler.now = scheduler.now.max(now);
        let result = act(&mut scheduler);
        scheduler.clear_claims();
        let (woken, changes) = (
            mem::take(&mut scheduler.queues.woken),
            mem::take(&mut scheduler.changes),
        );
        let (lanes, limits) = (
            mem::take(&mut scheduler.joined),
            mem::take(&mut scheduler.allowances.joined),
        );
        let is_drained = scheduler.is_drained();
        drop(scheduler);

        woken.into_iter().for_each(Waker::wake);
        for (lane, block) in changes {
            telemetry::lane_changed(&lane, block);
        }
        lanes.into_iter().for_each(|it| sharing::start(self, it));
        limits.into_iter().for_each(|it| sharing::start(self, it));
        if is_drained {
            self.closing.notify_waiters();
        }
        result
    }

    async fn until(&self, holds: fn(&Scheduler) -> bool) {
        loop {
            let changed = pin!(self.closing.notified());
            if holds(&self.scheduler.lock()) {
                return;
            }
            changed.await;
        }
    }
}

impl Lanes {
    /// No lanes yet, and the default bounds.
    pub fn new() -> Self {
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let shared = Shared {
            clock: Clock::start(),
            scheduler: Mutex::new(Scheduler::new(epoch.as_secs_f64())),
            closing: Notify::new(),
            two_queues_warning: Once::default(),
        };
        let settings = Settings {
            grouping: Grouping::default(),
            store: None,
            on_usage: Vec::new(),
            most_lanes: 10_000,
            most_queued: Volume::MOST_QUEUED,
            read_ahead: None,
            stream_idle: Duration::from_secs(120),
        };
        Self {
            shared: Arc::new(shared),
            settings: Arc::new(settings),
        }
    }

    /// Puts `models` in one lane for each account, because they draw on one quota. The lane goes
    /// by the first name.
    #[must_use]
    pub fn pool(self, models: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let models: Vec<String> = models.into_iter().map(Into::into).collect();
        let members = models
            .iter()
            .map(|model| (model.clone(), models[0].clone()));
        self.with(|settings| settings.grouping.aliases.extend(members))
    }

    /// Names each request's lane yourself, from its head and its model. Only a digest of the name
    /// is kept. A billing failure then closes that lane alone.
    #[must_use]
    pub fn key(
        self,
        name: impl Fn(&Parts, Option<&str>) -> String + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.grouping.name = Some(Arc::new(name)))
    }

    /// Adds to each lane's key, for a provider that has a quota for each value of something in the
    /// request, such as a header that names a shop. Only a digest of the value is kept.
    #[must_use]
    pub fn split_by(self, value: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.grouping.split = Some(Arc::new(value)))
    }

    /// Calls `hook` with the tokens that each call really used, once its answer has ended or been
    /// dropped. It runs on the caller's task, so keep it short.
    ///
    /// ```
    /// let lanes = tower_headroom::Lanes::new().on_usage(|usage| {
    ///     println!("{:?} used {} tokens", usage.tenant, usage.input_tokens + usage.output_tokens);
    /// });
    /// ```
    #[must_use]
    pub fn on_usage(self, hook: impl Fn(&CallUsage) + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.on_usage.push(Arc::new(hook)))
    }

    /// Shares the lanes with every process that uses the same `store`, such as the one in
    /// `tower-headroom-redis`. Each busy lane then has a task that talks to it.
    #[must_use]
    pub fn share(self, store: impl Store) -> Self {
        self.with(|settings| settings.store = Some(Arc::new(store)))
    }

    /// Sets how many requests may wait, over all lanes. More are refused at once. The default is
    /// 100,000.
    #[must_use]
    pub fn max_queued(self, requests: usize) -> Self {
        self.with(|settings| settings.most_queued.requests = requests)
    }

    /// Sets how many bytes of request bodies may wait, over all lanes. The default is 4 GiB.
    #[must_use]
    pub fn max_queued_bytes(self, bytes: u64) -> Self {
        self.with(|settings| settings.most_queued.bytes = bytes)
    }

    /// Sets the number of lanes at which the longest idle are forgotten. Lanes that are in use,
    /// held or closed always stay. The default is 10,000.
    #[must_use]
    pub fn max_lanes(self, lanes: NonZeroUsize) -> Self {
        self.with(|settings| settings.most_lanes = lanes.get())
    }

    /// Sets how much of a model's JSON answer is read before the caller gets it, so that one that
    /// breaks off can be asked for again. The default is 1 MiB.
    #[must_use]
    pub fn read_ahead(self, bytes: usize) -> Self {
        self.with(|settings| settings.read_ahead = Some(bytes))
    }

    /// Sets how long a stream may stand idle before its slot is given to another call. The stream
    /// itself goes on. The default is two minutes.
    #[must_use]
    pub fn stream_idle_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.stream_idle = timeout)
    }

    /// Keeps the store of the lanes that these replace, unless they have their own.
    pub(crate) fn or_shared_as(self, replaced: &Self) -> Self {
        let store = (self.settings.store.clone()).or_else(|| replaced.settings.store.clone());
        self.with(|settings| settings.store = store)
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    fn lock<T>(&self, act: impl FnOnce(&mut Scheduler) -> T) -> T {
        self.shared.with(self.shared.clock.now(), act)
    }

    /// Each lane as it stands now, in no particular order. It also brings the lanes' gauges up to
    /// date, so call it before metrics are scraped.
    pub fn snapshot(&self) -> Vec<LaneSnapshot> {
        // One at a time, so that requests do not wait for thousands of lanes to be read.
        let keys = self.lock(|scheduler| Vec::from_iter(scheduler.lanes.keys().copied()));
        let snapshot = |key| self.lock(|scheduler| scheduler.snapshot(key));
        keys.into_iter().filter_map(snapshot).collect()
    }

    /// Sends nothing more. Requests that wait or come later are told so at once, by
    /// [`ShuttingDown`](crate::Refusal::ShuttingDown), and calls in flight go on.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let lanes = tower_headroom::Lanes::new();
    /// lanes.close();
    /// lanes.drained().await;
    /// # }
    /// ```
    pub fn close(&self) {
        self.lock(|scheduler| {
            scheduler.is_closed = true;
            scheduler.queues.wake_all();
        });
        self.shared.closing.notify_waiters();
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.shared.scheduler.lock().is_closed
    }

    /// Waits until the lanes are [closed](Self::close) and no call is in flight. A stream counts
    /// until it ends or is dropped.
    pub async fn drained(&self) {
        self.shared.until(Scheduler::is_drained).await;
    }

    pub(crate) async fn closed(&self) {
        self.shared.until(|scheduler| scheduler.is_closed).await;
    }

    /// Paces every lane, and keeps to `caps` as well as to any that were stated before.
    pub(crate) fn pace(&self, caps: &[Cap]) {
        self.shared.scheduler.lock().change_rules(|rules| {
            rules.is_paced = true;
            for mut cap in caps.iter().cloned() {
                if let Covers::EachLane(LaneFilter::Model(model)) = &mut cap.covers {
                    *model = self
                        .settings
                        .grouping
                        .model(Some(model))
                        .unwrap_or(model)
                        .to_owned();
                }
                if !rules.caps.iter().any(|known| **known == cap) {
                    rules.caps.push(Arc::new(cap));
                }
            }
        });
    }

    /// Bounds the calls in flight. Of several ceilings on one lane, the lowest holds.
    pub(crate) fn gate(
        &self,
        ceilings: &[(LaneFilter, NonZeroUsize)],
        total: Option<NonZeroUsize>,
    ) {
        self.shared.scheduler.lock().change_rules(|rules| {
            let new = Vec::from_iter(ceilings.iter().filter(|it| !rules.ceilings.contains(it)));
            rules.ceilings.extend(new.into_iter().cloned());
            let totals = total
                .map(NonZeroUsize::get)
                .into_iter()
                .chain(rules.total_slots);
            rules.total_slots = totals.min();
        });
    }

    /// The lane of a request for `model`, on its own account or on `account`.
    pub(crate) fn key_of(
        &self,
        head: &Parts,
        account: Account<'_>,
        model: Option<&str>,
    ) -> LaneKey {
        self.settings.grouping.key(head, account, model)
    }

    /// What is needed to open that lane, which goes by `label`.
    pub(crate) fn name_of(&self, head: &Parts, account: Account<'_>, mut label: Label) -> LaneName {
        let (grouping, model) = (&self.settings.grouping, label.model.take());
        label.model = grouping.model(model.as_deref()).map(Into::into);
        let in_store = |_| grouping.in_store(head, account, model.as_deref());
        let in_store = self.settings.store.as_ref().map(in_store);
        LaneName { label, in_store }
    }

    /// Whether the user names or splits lanes, so that they may go by more than a request's bytes.
    #[cfg(any(feature = "batch", feature = "cache"))]
    pub(crate) fn has_custom_keys(&self) -> bool {
        self.settings.grouping.name.is_some() || self.settings.grouping.split.is_some()
    }

    /// Waits until one of the request's candidates can take it.
    pub(crate) fn admit<'a>(
        &'a self,
        demand: Demand<'a>,
    ) -> impl Future<Output = Admission> + Unpin + 'a {
        Waiter::new(self, demand)
    }

    pub(crate) fn clock(&self) -> Clock {
        self.shared.clock
    }

    pub(crate) fn id(&self) -> LanesId {
        LanesId(Arc::as_ptr(&self.shared).addr())
    }

    pub(crate) fn warn_of_two_queues(&self) {
        if self.shared.two_queues_warning.is_first() {
            telemetry::misconfigured(
                "a request waits in two queues in turn: give the pacer and the gate the same Lanes",
            );
        }
    }
}

impl Default for Lanes {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queued = self.shared.scheduler.lock().bound.queued;
        f.debug_struct("Lanes")
            .field("queued", &queued)
            .finish_non_exhaustive()
    }
}
