//! One request's wait for a lane.
//!
//! No task runs the queues. A change wakes the head of a queue, which takes its own room and wakes
//! the next. Those behind it look in now and then, in case nobody is polling the head.

mod decide;

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use smallvec::SmallVec;
use tower_headroom_core::{
    INSTANT, LONGEST_STALL, Seconds, Unit, Usage,
    lane::{Path, Route},
    pace::Load,
};

use super::{
    Lanes,
    allowances::{AllowanceKey, Applied},
    choice::Candidate,
    key::LaneName,
    permit::{Admitted, Permit},
    queue::{Entrant, QueueKey, WaiterId},
    scheduler::Scheduler,
};
use crate::{
    message::{Progress, Refusal, Refused, Status, Tenant, Workload},
    util::{
        Volume,
        clock::{self, Timer},
        digest,
    },
};

/// A request that wants to leave.
pub(crate) struct Demand<'a> {
    /// Its place in the order of first arrival.
    pub(crate) number: u64,
    pub(crate) workload: Workload,
    pub(crate) arrived: Seconds,
    pub(crate) deadline: Option<Seconds>,
    /// When it will have other candidates, and wants to be told so.
    pub(crate) changes_at: Option<Seconds>,
    /// In the order of their ranks.
    pub(crate) candidates: &'a [Candidate],
    /// It has more candidates, and wants to be told so rather than wait for these.
    pub(crate) is_sample: bool,
    pub(crate) name: &'a (dyn Fn(&Candidate) -> LaneName + Sync),
    pub(crate) route: Route,
    pub(crate) load: Load,
    pub(crate) cost: Option<Usage>,
    pub(crate) tenant: Option<&'a Tenant>,
    pub(crate) bytes: u64,
    pub(crate) most_queued: Volume,
    pub(crate) failures: u32,
    pub(crate) attempts_left: Option<u32>,
    pub(crate) progress: Option<&'a Progress>,
}

/// How a wait ended.
pub(crate) enum Admission {
    /// It may leave, by the candidate with this route.
    Granted(usize, Permit),
    Refused(Refused),
    /// Its `changes_at` has come, or no lane of its sample has room.
    Outdated,
}

enum Step {
    Go(usize, Box<Admitted>),
    Refuse(Refusal, Seconds),
    /// Sleep until then. The second is the expected wait, if it has been estimated.
    Wait(Seconds, Option<Seconds>),
    Outdated,
}

/// Resolves when the request may leave or must give up. Dropping it leaves the queue.
pub(crate) struct Waiter<'a> {
    lanes: &'a Lanes,
    demand: Demand<'a>,
    /// None until it has first asked.
    id: Option<WaiterId>,
    tenant: u64,
    tenant_caps: Vec<Applied>,
    /// It counts against the queue's bound, and keeps its lanes open.
    is_counted: bool,
    /// It has once stood back for the lane's waiters in other queues.
    has_yielded: bool,
    set_aside: Option<(AllowanceKey, f64)>,
    timer: Timer,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(lanes: &'a Lanes, demand: Demand<'a>) -> Self {
        Self {
            lanes,
            id: None,
            tenant: demand.tenant.map_or(0, |tenant| digest(tenant.name())),
            tenant_caps: Vec::new(),
            is_counted: false,
            has_yielded: false,
            set_aside: None,
            timer: Timer::default(),
            demand,
        }
    }

    fn is_interactive(&self) -> bool {
        self.demand.workload == Workload::Interactive
    }

    /// Opens its lanes and finds its tenant's caps.
    fn arrive(&mut self, scheduler: &mut Scheduler) -> WaiterId {
        let settings = &self.lanes.settings;
        scheduler.sweep(settings.most_lanes);
        for candidate in self.demand.candidates {
            if !scheduler.lanes.contains_key(&candidate.lane) {
                let name = (self.demand.name)(candidate);
                scheduler.open(candidate.lane, name, settings.store.as_ref());
            }
        }
        if let Some(tenant) = self.demand.tenant {
            scheduler.bound.has_tenants = true;
            let shared = settings.store.as_ref().zip(Some(tenant.name().as_bytes()));
            for cap in scheduler
                .rules
                .caps
                .iter()
                .filter(|it| it.singles_out(tenant))
            {
                let applied = Applied::new(cap, self.tenant, shared);
                if self
                    .tenant_caps
                    .iter()
                    .all(|known| known.key != applied.key)
                {
                    self.tenant_caps.push(applied);
                }
            }
        }
        scheduler.last_waiter += 1;
        *self.id.insert(scheduler.last_waiter)
    }

    /// Its way through each lane just now, and when the last of them showed a sign of life.
    fn paths(&mut self, scheduler: &mut Scheduler, is_new: bool) -> (SmallVec<[Path; 1]>, Seconds) {
        let (now, interactive, demand) = (scheduler.now, self.is_interactive(), &mut self.demand);
        let (mut paths, mut alive_at) = (SmallVec::new(), demand.arrived);
        for candidate in demand.candidates {
            let Some(entry) = scheduler.lanes.get_mut(&candidate.lane) else {
                paths.push(Path::default());
                continue;
            };
            if let Some(shared) = &entry.shared {
                shared.connection.changed.notify_one();
                let has_joined = entry.lane.join(now, demand.route);
                scheduler
                    .joined
                    .extend(has_joined.then_some(candidate.lane));
            }
            let path = entry.lane.path(now, demand.route);
            if let Some(cost) = demand.cost.take() {
                demand.load = entry.lane.load_costing(path, cost).unwrap_or(demand.load);
            }
            if is_new && interactive && candidate.rank == demand.candidates[0].rank {
                entry.lane.expect_interactive(now, path, demand.load);
            }
            (entry.used_at, alive_at) = (now, alive_at.max(entry.lane.alive_at()));
            paths.push(path);
        }
        (paths, alive_at)
    }

    fn price(&self, scheduler: &Scheduler, paths: &[Path], unit: Unit) -> f64 {
        let first = self.demand.candidates.first().zip(paths.first());
        let lane = first.and_then(|(it, path)| Some((&scheduler.lanes.get(&it.lane)?.lane, *path)));
        lane.map_or(0.0, |(lane, path)| lane.price(path, unit, self.demand.load))
    }

    fn entrant(&self, scheduler: &Scheduler, paths: &[Path]) -> Entrant {
        let weight = self.demand.tenant.map_or(1, |tenant| tenant.weight.get());
        Entrant {
            number: self.demand.number,
            interactive: self.is_interactive(),
            load: self.demand.load,
            tenant: self.tenant,
            cost: self.price(scheduler, paths, Unit::Tokens).max(1.0) / f64::from(weight),
            failures: self.demand.failures,
        }
    }

    fn queue_key(&self, paths: &[Path]) -> QueueKey {
        let candidates = self.demand.candidates.iter().zip(paths);
        candidates.fold(self.demand.workload as u64, |key, (it, path)| {
            let may_leave = (it.patience.0.is_finite(), it.patience.1.is_finite());
            let is_preferred = it.rank == self.demand.candidates[0].rank;
            digest((key, it.lane, path.obstacles(), is_preferred, may_leave))
        })
    }

    /// Finds its place, if others wait for the same. Returns the queue that it then stands in.
    fn line_up(&self, scheduler: &mut Scheduler, id: WaiterId, paths: &[Path]) -> Option<QueueKey> {
        if scheduler.queues.is_empty() {
            return None;
        }
        let (now, key) = (scheduler.now, self.queue_key(paths));
        if let Some(old) = scheduler.queues.of(id).filter(|old| *old != key) {
            scheduler.queues.pass_over_absent(now, old, id);
            // While those before it are moving too, it waits for its turn to keep the order.
            let queues = &mut scheduler.queues;
            if queues.head(old) != Some(id) && queues.head_due(old) <= Some(now) {
                return Some(old);
            }
            queues.leave(now, id, false);
        }
        scheduler.queues.pass_over_absent(now, key, id);
        scheduler.clear_claims();
        scheduler.queues.get(key)?;
        if scheduler.queues.of(id).is_none() {
            let entrant = self.entrant(scheduler, paths);
            scheduler.queues.join(now, key, id, entrant);
        }
        Some(key)
    }

    /// Asks the lanes, and joins or leaves a queue, under one lock so that no change is missed.
    fn step(&mut self, scheduler: &mut Scheduler, waker: &Waker) -> Step {
        let (now, is_new) = (scheduler.now, self.id.is_none());
        if scheduler.is_closed {
            return Step::Refuse(Refusal::ShuttingDown, now);
        }
        if self.demand.changes_at.is_some_and(|at| at <= now + INSTANT) {
            return Step::Outdated;
        }
        let id = self.id.unwrap_or_else(|| self.arrive(scheduler));
        let (paths, alive_at) = self.paths(scheduler, is_new);
        let gives_up_at = self.demand.deadline.unwrap_or(alive_at + LONGEST_STALL);

        let step = self.ask_tenant_caps(scheduler, id, &paths, gives_up_at);
        match step.unwrap_or_else(|| self.ask_lanes(scheduler, id, &paths, (is_new, gives_up_at))) {
            Step::Wait(..) | Step::Refuse(..) if self.demand.is_sample => Step::Outdated,
            Step::Wait(..) if !self.count(scheduler) => Step::Refuse(Refusal::QueueFull, now),
            Step::Wait(at, estimate) => {
                let at = at
                    .min(gives_up_at)
                    .min(self.demand.changes_at.unwrap_or(at));
                scheduler.queues.sleep(id, at, waker);
                Step::Wait(at, estimate)
            }
            step => step,
        }
    }

    /// Counts the request against the queue's bound, unless that is reached.
    fn count(&mut self, scheduler: &mut Scheduler) -> bool {
        let demand = &self.demand;
        if !self.is_counted
            && scheduler
                .bound
                .enter(self.tenant, demand.bytes, demand.most_queued)
        {
            self.is_counted = true;
            self.tell_lanes(scheduler, 1);
        }
        self.is_counted
    }

    fn tell_lanes(&self, scheduler: &mut Scheduler, change: isize) {
        let candidates = self.demand.candidates;
        for (index, candidate) in candidates.iter().enumerate() {
            if let Some(entry) = scheduler.lanes.get_mut(&candidate.lane) {
                entry.waiters = entry.waiters.wrapping_add_signed(change);
                // A pool's waiters are spread over its members, so that the counts add up.
                let equals = candidates.partition_point(|it| it.rank == candidates[0].rank);
                if index == self.demand.number as usize % equals {
                    let queued = &mut entry.queued[self.demand.workload as usize];
                    *queued = queued.wrapping_add_signed(change);
                }
            }
        }
    }

    fn leave(&mut self, scheduler: &mut Scheduler, is_sent: bool) {
        let Some(id) = self.id.take() else {
            return;
        };
        if let Some(queue) = scheduler.queues.of(id).filter(|_| is_sent) {
            scheduler.end_turn(queue);
        }
        scheduler.queues.remove(scheduler.now, id, is_sent);
        self.take_back_set_aside(scheduler);
        if std::mem::take(&mut self.is_counted) {
            scheduler.bound.leave(self.tenant, self.demand.bytes);
            self.tell_lanes(scheduler, -1);
        }
    }
}

impl Future for Waiter<'_> {
    type Output = Admission;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Admission> {
        let this = &mut *self;
        let shared = &this.lanes.shared;
        let mut now = this.id.map_or(this.demand.arrived, |_| shared.clock.now());
        loop {
            let step = shared.with(now, |scheduler| {
                let step = this.step(scheduler, cx.waker());
                if !matches!(step, Step::Wait(..)) {
                    this.leave(scheduler, matches!(step, Step::Go(..)));
                }
                step
            });
            let until = match step {
                Step::Go(route, admitted) => {
                    let permit = Permit::new(Arc::clone(shared), admitted);
                    return Poll::Ready(Admission::Granted(route, permit));
                }
                Step::Refuse(why, at) => {
                    let retry_after =
                        (at > now && at.is_finite()).then(|| clock::duration(at - now));
                    return Poll::Ready(Admission::Refused((why, retry_after)));
                }
                Step::Outdated => return Poll::Ready(Admission::Outdated),
                Step::Wait(until, estimate) => {
                    if let Some((progress, wait)) = this.demand.progress.zip(estimate) {
                        let wait = Duration::from_millis((wait * 1e3) as u64);
                        progress.set(Status::Queued { wait });
                    }
                    until
                }
            };
            ready!(this.timer.poll_until(shared.clock.instant(until), cx));
            // Rounding may leave the clock a hair short of a timer that has fired.
            now = shared.clock.now().max(until);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.id.is_some() {
            let shared = &self.lanes.shared;
            shared.with(shared.clock.now(), |scheduler| self.leave(scheduler, false));
        }
    }
}
