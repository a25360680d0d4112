//! The right to have one call in flight, and the way back for what came of it.

use std::{mem, sync::Arc};

use tokio::time::Instant;
use tower_headroom_core::{
    Kind, Usage,
    lane::{Advice, Answer, Path, Ticket},
    pace::Load,
};

use super::{
    Shared,
    allowances::{Applied, Charged},
    key::LaneKey,
    lease::Lease,
    scheduler::Scheduler,
};
use crate::telemetry::Raised;

/// A call, as the scheduler has recorded it.
pub(super) struct Admitted {
    lane: LaneKey,
    ticket: Ticket,
    charged: Vec<Charged>,
    /// Where slots are scarce, one can be taken back.
    lease: Option<Arc<Lease>>,
}

/// A call that has been let through. Dropping it frees the slot.
pub(crate) struct Permit {
    shared: Arc<Shared>,
    call: Box<Admitted>,
    is_answered: bool,
    /// The call's part in the gauge of calls in flight, for as long as it holds its slot.
    slot: Option<Raised>,
}

impl Scheduler {
    /// Records that a request leaves.
    pub(super) fn send(
        &mut self,
        lane: LaneKey,
        path: Path,
        (load, is_resend): (Load, bool),
        own_caps: &[Applied],
    ) -> Box<Admitted> {
        let (now, account) = (self.now, self.accounts.get_mut(&lane.account));
        let entry = self
            .lanes
            .get_mut(&lane)
            .expect("the lane has just been chosen");
        let spend = |applied: &Applied| {
            let cost = entry.lane.price(path, applied.cap.unit, load);
            self.allowances.spend(now, applied, cost)
        };
        let charged = entry.caps.iter().chain(own_caps).map(spend).collect();
        let ticket = entry.lane.send(now, path, load, is_resend, account);
        self.in_flight += 1;
        let is_scarce = entry.lane.are_slots_scarce(now, path) || self.rules.total_slots.is_some();
        Box::new(Admitted {
            lane,
            ticket,
            charged,
            lease: is_scarce.then(|| self.leases.grant(lane, ticket)),
        })
    }

    pub(super) fn release(&mut self, lane: LaneKey, ticket: &Ticket) {
        self.in_flight -= 1;
        if let Some(entry) = self.lanes.get_mut(&lane) {
            entry.lane.release(self.now, ticket);
        }
        self.wake_claims(lane, Some(ticket.bucket()));
        self.offer_slot();
    }

    fn settle(&mut self, call: &Admitted, usage: Usage) {
        self.allowances.correct(self.now, &call.charged, 1, usage);
        if let Some(entry) = self.lanes.get_mut(&call.lane) {
            entry.lane.settle(&call.ticket, usage);
        }
    }

    fn free_slot(&mut self, call: &Admitted) {
        if call.lease.as_ref().is_none_or(|it| self.leases.end(it)) {
            self.release(call.lane, &call.ticket);
        }
    }

    fn observe(&mut self, call: &Admitted, answer: &Answer<'_>) -> Advice {
        let (now, key, verdict) = (self.now, call.lane, answer.verdict);
        if verdict.kind == Kind::Billing || verdict.names_account {
            self.accounts.entry(key.account).or_default();
        }
        // Some providers count a refused request, but none its tokens.
        if verdict.kind != Kind::Ok
            && (verdict.kind != Kind::ServerError || !verdict.maybe_processed)
        {
            self.allowances
                .correct(now, &call.charged, 1, Usage::default());
        }
        let account = self.accounts.get_mut(&key.account);
        let was_closed = account.as_ref().is_some_and(|it| it.is_in_doubt());
        let Some(entry) = self.lanes.get_mut(&key) else {
            return Advice::default();
        };
        let advice = entry.lane.observe(now, &call.ticket, answer, account);
        let is_routine = verdict.kind == Kind::Ok && !call.ticket.may_move_others();
        self.wake_claims(key, is_routine.then_some(call.ticket.bucket()));
        self.publish(key, Some(verdict.kind));
        if was_closed {
            let siblings = self.lanes.iter().filter(|(it, entry)| {
                it.account == key.account && **it != key && !entry.claims.is_empty()
            });
            for sibling in Vec::from_iter(siblings.map(|(key, _)| *key)) {
                self.wake_claims(sibling, None);
            }
        }
        advice
    }
}

impl Permit {
    pub(super) fn new(shared: Arc<Shared>, call: Box<Admitted>) -> Self {
        Self {
            shared,
            call,
            is_answered: false,
            slot: Some(Raised::default()),
        }
    }

    pub(crate) fn lane(&self) -> LaneKey {
        self.call.lane
    }

    /// When it was granted.
    pub(crate) fn granted_at(&self) -> Instant {
        self.shared.clock.instant(self.call.ticket.sent_at())
    }

    pub(crate) fn count_in(&mut self, gauge: Raised) {
        self.slot = Some(gauge);
    }

    /// The lease on its slot, if it has one.
    pub(crate) fn lease(&self) -> Option<Arc<Lease>> {
        self.call.lease.clone()
    }

    /// Teaches the lane what became of the call. `usage` is what it used, if that is known yet.
    /// The slot is freed, unless it is kept for a stream that may stand `idle` for so long.
    pub(crate) fn observe(
        &mut self,
        at: Instant,
        mut answer: Answer<'_>,
        usage: Option<Usage>,
        idle: Option<f64>,
    ) -> Advice {
        let (call, now) = (&mut self.call, self.shared.clock.seconds(at));
        answer.lane = call.lane.model.get();
        self.is_answered = true;
        self.slot.take_if(|_| idle.is_none());
        self.shared.with(now, |scheduler| {
            // Prices come first, as the headers are read against them.
            usage.into_iter().for_each(|it| scheduler.settle(call, it));
            let advice = scheduler.observe(call, &answer);
            let lease = || scheduler.leases.grant(call.lane, call.ticket);
            match idle {
                Some(idle) => call.lease.get_or_insert_with(lease).renew(now + idle),
                None => scheduler.free_slot(call),
            }
            advice
        })
    }

    /// Keeps a stream's slot for another `idle`.
    pub(crate) fn renew(&self, idle: f64) {
        if let (Some(lease), Some(_)) = (&self.call.lease, &self.slot) {
            lease.renew(self.shared.clock.now() + idle);
        }
    }

    /// Corrects the estimates by what the call really used.
    pub(crate) fn settle(&self, usage: Usage) {
        self.shared.with(self.shared.clock.now(), |scheduler| {
            scheduler.settle(&self.call, usage);
            scheduler.wake_claims(self.call.lane, Some(self.call.ticket.bucket()));
        });
    }

    /// Gives back what the call was charged, as it was not sent after all.
    pub(crate) fn cancel(self) {
        self.shared.with(self.shared.clock.now(), |scheduler| {
            (scheduler.allowances).correct(scheduler.now, &self.call.charged, 0, Usage::default());
        });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.slot.is_none() {
            return;
        }
        let (call, is_answered) = (&self.call, mem::replace(&mut self.is_answered, true));
        self.shared.with(self.shared.clock.now(), |scheduler| {
            if !is_answered && let Some(entry) = scheduler.lanes.get_mut(&call.lane) {
                let account = scheduler.accounts.get_mut(&call.lane.account);
                entry.lane.forget(scheduler.now, &call.ticket, account);
            }
            scheduler.free_slot(call);
        });
    }
}
