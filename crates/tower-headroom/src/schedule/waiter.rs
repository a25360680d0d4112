//! One request's wait for a lane.
//!
//! No task runs the queues. A change wakes the head of a queue, which takes its own room and wakes
//! the next. Those behind it look in now and then, in case nobody is polling the head.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use smallvec::SmallVec;
use tower_headroom_core::{
    INSTANT, LONGEST_STALL, Seconds, Unit, Usage,
    health::Applicant,
    lane::{Path, Route},
    pace::Load,
};

use super::{
    Lanes,
    allowances::{AllowanceKey, Applied},
    choice::{Asking, Candidate, Choice, Wait},
    key::LaneName,
    permit::{Admitted, Permit},
    queue::{Entrant, GRACE, QueueKey, WaiterId},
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

/// An interactive queue that has not emptied in this long is overload, not a passing burst.
const LASTING: Seconds = 0.5;

/// Under overload a longer interactive queue would serve no more requests, only later.
const SHORT_QUEUE: Seconds = 2.0;

/// All the waiters of a long queue together look in about this often a second.
const LOOKS_A_SECOND: f64 = 20.0;

/// However long the head has said that it will sleep, those behind it look in after this long.
const LONGEST_TRUST: Seconds = 60.0;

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
    /// Its `changes_at` has come.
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

    /// A request whose tenant is at its cap waits outside the queue, where it holds up nobody.
    fn ask_tenant_caps(
        &mut self,
        scheduler: &mut Scheduler,
        id: WaiterId,
        paths: &[Path],
        gives_up_at: Seconds,
    ) -> Option<Step> {
        self.take_back_set_aside(scheduler);
        let (now, interactive) = (scheduler.now, self.is_interactive());
        let (applied, cost, room) = self.tenant_caps.iter().find_map(|applied| {
            let cost = self.price(scheduler, paths, applied.cap.unit);
            let room =
                (scheduler.allowances).room(now, applied, (cost, 0.0), interactive, Some(id));
            (room.awaits_grant || room.at > now + INSTANT).then_some((applied, cost, room))
        })?;
        let entry = scheduler.allowances.entry(now, applied);
        let turn_at = entry
            .allowance
            .room(now, cost, entry.set_aside, interactive)
            .at;
        let expected = self.demand.deadline.map_or(room.at, |_| turn_at);
        if expected > gives_up_at + INSTANT || now + INSTANT >= gives_up_at {
            return Some(Step::Refuse(Refusal::Cap, turn_at));
        }
        entry.set_aside += cost;
        self.set_aside = Some((applied.key, cost));
        scheduler.queues.leave(now, id, false);
        let entrant = self.entrant(scheduler, paths);
        scheduler.queues.register(id, entrant);
        let ask_at = if turn_at > now + INSTANT {
            turn_at
        } else {
            now + LASTING
        };
        Some(Step::Wait(ask_at, Some(turn_at - now)))
    }

    fn take_back_set_aside(&mut self, scheduler: &mut Scheduler) {
        if let Some((key, cost)) = self.set_aside.take()
            && let Some(entry) = scheduler.allowances.get_mut(key)
        {
            entry.set_aside = Some(entry.set_aside - cost)
                .filter(|it| *it > INSTANT)
                .unwrap_or(0.0);
        }
    }

    fn ask_lanes(
        &self,
        scheduler: &mut Scheduler,
        id: WaiterId,
        paths: &[Path],
        (is_new, gives_up_at): (bool, Seconds),
    ) -> Step {
        let (now, demand) = (scheduler.now, &self.demand);
        let queue = self.line_up(scheduler, id, paths);
        let is_first = queue.is_none_or(|queue| scheduler.queues.head(queue) == Some(id));
        let standing = queue.and_then(|queue| scheduler.queues.get(queue));
        let (waiting, since) = standing.map_or((1, now), |queue| (queue.len(), queue.since));
        // Work without a deadline stays however long the queue, while the queue moves. And a
        // request that has been let in is not judged again by those before it.
        let is_judged = is_new && demand.deadline.is_some() && demand.failures == 0;
        let must_last = !self.is_interactive() && demand.candidates.len() == 1;
        let spare = |left: u32| left.saturating_sub(1).saturating_mul(waiting as u32);
        let mut asking = Asking {
            waiter: id,
            who: Applicant {
                interactive: self.is_interactive(),
                arrived: demand.arrived,
                deadline: demand.deadline,
                spare_attempts: demand.attempts_left.filter(|_| must_last).map(spare),
            },
            candidates: demand.candidates,
            paths,
            load: demand.load,
            ahead: Load::default(),
            has_failed: demand.failures > 0,
            queue,
            is_first,
            gives_up_at,
        };
        if is_judged && !is_first {
            asking.ahead = scheduler.queues.ahead(id);
        }

        let mut awaits_slot = false;
        let wait = match scheduler.choose(&asking) {
            Choice::Go(..) if !scheduler.has_total_slot(queue, id) => {
                awaits_slot = true;
                Wait::for_slot(now)
            }
            Choice::Go(index, prospect) => {
                // Every other probe comes from the back of the queue.
                let lane = demand.candidates[index].lane;
                let from_back =
                    prospect.is_probe && scheduler.lanes[&lane].lane.totals().0.is_multiple_of(2);
                let may_yield = from_back || prospect.is_risky && demand.failures > 0;
                if may_yield && scheduler.queues.promote(now, id, from_back).is_some() {
                    return Step::Wait(now + 2.0 * GRACE, None);
                }
                let admitted = scheduler.send(lane, paths[index], demand.load, &self.tenant_caps);
                return Step::Go(demand.candidates[index].route, admitted);
            }
            Choice::Wait(wait) => wait,
        };
        let is_overloaded = is_judged
            && self.is_interactive()
            && now - since > LASTING
            && wait.for_room > SHORT_QUEUE;
        if wait.expected > gives_up_at.max(now) + INSTANT
            || is_overloaded
            || now + INSTANT >= gives_up_at
        {
            return Step::Refuse(wait.refusal, wait.retry_at);
        }

        let mut estimate = wait.expected;
        if demand.progress.is_some() && !is_first && !is_judged {
            asking.ahead = scheduler.queues.ahead(id);
            if let Choice::Wait(wait) = scheduler.choose(&asking) {
                estimate = wait.expected;
            }
        }
        let ask_at = match queue {
            Some(queue) if !is_first => self.look_in_at(scheduler, queue, waiting),
            _ => self.wait_as_head(scheduler, id, paths, &wait, awaits_slot),
        };
        Step::Wait(ask_at, Some(estimate - now))
    }

    fn wait_as_head(
        &self,
        scheduler: &mut Scheduler,
        id: WaiterId,
        paths: &[Path],
        wait: &Wait,
        awaits_slot: bool,
    ) -> Seconds {
        let now = scheduler.now;
        scheduler.clear_claims();
        let key = scheduler.queues.of(id).unwrap_or_else(|| {
            let (key, entrant) = (self.queue_key(paths), self.entrant(scheduler, paths));
            scheduler.queues.join(now, key, id, entrant);
            key
        });
        if let Some(queue) = scheduler.queues.get_mut(key) {
            let lanes = wait.claims.iter().map(|(lane, _)| *lane).collect();
            let old = std::mem::replace(&mut queue.lanes, lanes);
            scheduler.claim(key, &old, &wait.claims);
        }
        match awaits_slot {
            true if !scheduler.awaiting_slot.contains(&key) => {
                scheduler.awaiting_slot.push_back(key)
            }
            true => {}
            false => scheduler.stop_awaiting_slot(key),
        }
        // An earlier queue's head may be one that nobody polls, so a young waiter looks soon.
        let age = (now - self.demand.arrived).max(2.0 * GRACE);
        let has_freed = wait.is_taken && scheduler.free_idle_slots();
        match () {
            () if has_freed => now,
            () if wait.is_taken => wait.ask_at.min(now + age),
            () => wait.ask_at,
        }
    }

    /// When a waiter that is not first makes sure that the head is being polled. The young look
    /// soon, and the rest at random, so that a long queue costs no more than a short one.
    fn look_in_at(&self, scheduler: &Scheduler, queue: QueueKey, waiting: usize) -> Seconds {
        let now = scheduler.now;
        let head_due = scheduler.queues.head_due(queue).unwrap_or(now);
        let age = (now - self.demand.arrived).max(GRACE);
        let spread = (4.0 * age).min((waiting as f64 / LOOKS_A_SECOND).max(1.0));
        let trusted_until = match self.demand.progress {
            Some(_) => now,
            None => head_due.clamp(now, now + LONGEST_TRUST.min(4.0 * age)),
        };
        trusted_until + GRACE + spread * rand::random::<f64>()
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
