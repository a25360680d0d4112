//! Decides whether a waiting request leaves, gives up or sleeps, and for how long.

use std::mem;

use tower_headroom_core::{INSTANT, Seconds, health::Applicant, lane::Path, pace::Load};

use super::{Step, Waiter};
use crate::{
    message::Refusal,
    schedule::{
        choice::{Asking, Choice, Wait},
        queue::{GRACE, QueueKey, WaiterId},
        scheduler::Scheduler,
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

impl Waiter<'_> {
    /// A request whose tenant is at its cap waits outside the queue, where it holds up nobody.
    pub(super) fn ask_tenant_caps(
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

    pub(super) fn take_back_set_aside(&mut self, scheduler: &mut Scheduler) {
        if let Some((key, cost)) = self.set_aside.take()
            && let Some(entry) = scheduler.allowances.get_mut(key)
        {
            entry.set_aside = Some(entry.set_aside - cost)
                .filter(|it| *it > INSTANT)
                .unwrap_or(0.0);
        }
    }

    pub(super) fn ask_lanes(
        &mut self,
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
        let spent = standing.map_or(demand.failures.into(), |queue| queue.failures);
        let spare = |left: u32| {
            let each = u64::from(left.saturating_add(demand.failures).saturating_sub(1));
            (each * waiting as u64)
                .saturating_sub(spent)
                .min(u16::MAX.into()) as u32
        };
        let mut asking = Asking {
            waiter: id,
            who: Applicant {
                interactive: self.is_interactive(),
                arrived: demand.arrived,
                deadline: demand.deadline,
                is_among_resends: standing.map_or(demand.failures > 0, |it| it.untried == 0),
                failures: demand.failures,
                spare_attempts: demand.attempts_left.filter(|_| must_last).map(spare),
            },
            candidates: demand.candidates,
            paths,
            load: demand.load,
            ahead: Load::default(),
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
                // One that leaves before there is room does so for its deadline, and cannot wait.
                let may_yield = (from_back || prospect.is_risky && demand.failures > 0)
                    && prospect.room_at <= now + INSTANT;
                // When a barrier ends, those that it held need a moment to come to this queue.
                let others = scheduler.lanes[&lane].waiters > waiting;
                let mut awaits_others = || others && !mem::replace(&mut self.has_yielded, true);
                if may_yield
                    && (scheduler.queues.promote(now, id, from_back).is_some() || awaits_others())
                {
                    return Step::Wait(now + 2.0 * GRACE, None);
                }
                let request = (demand.load, demand.failures > 0);
                let admitted = scheduler.send(lane, paths[index], request, &self.tenant_caps);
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
}
