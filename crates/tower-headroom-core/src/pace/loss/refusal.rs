//! What the loss controller makes of a refusal: whether it blocks the lane, and why.

use super::{
    Loss, RELAPSE, State,
    blocked::{Blocked, Cause},
    chance::Prior,
};
use crate::{
    LONGEST_SILENCE, Seconds, Unit,
    pace::{Receipt, log::Log, ramp::OPENING},
};

/// A refusal that no meter accounts for.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::pace) struct Refusal {
    pub(in crate::pace) wait: Option<Seconds>,
    /// Its headers show a spent limit.
    pub(in crate::pace) is_spent: bool,
    /// It does that or states a wait, as one by chance seldom does.
    pub(in crate::pace) is_explicit: bool,
    /// The provider calls it an overload, as nginx does its limits.
    pub(in crate::pace) is_overload: bool,
    /// Traffic was growing as fast as the ramp allows.
    pub(in crate::pace) is_ramping: bool,
    pub(in crate::pace) unit: Option<Unit>,
    /// The other calls in flight as it came back.
    pub(in crate::pace) in_flight: usize,
}

impl Loss {
    /// Notes that a request was refused again while other calls passed, and returns whether that
    /// can still be a limit's doing. If not, a limit that has not been proven is dropped.
    pub(in crate::pace) fn hears_repeat(&mut self) -> bool {
        if self.is_blocked() {
            return true;
        }
        self.trial.note_repeat();
        let is_heard =
            self.trial.trusts_requests() || !self.is_open() && !self.trial.blames_inputs();
        if self.trial.blames_inputs() && !self.trial.outweighs_repeats() {
            (self.state, self.wary_until) = (State::Open, None);
        }
        is_heard
    }

    pub(in crate::pace) fn refuse(
        &mut self,
        now: Seconds,
        call: &Receipt,
        refusal: Refusal,
        log: &Log,
    ) {
        let number = call.mark.number();
        let was_held_up = self.times.note(now, now - call.mark.at);
        let was_probe =
            |(blocked, _): &mut (Blocked, _)| blocked.probe.is_some_and(|it| it.mark == call.mark);
        if let Some((blocked, start)) = self.ended.take_if(was_probe) {
            (self.state, self.start) = (State::Blocked(blocked), start);
        }
        // Calls that were held up arrive together, whatever their pace.
        if was_held_up && matches!(&self.state, State::Cruising(it) if it.estimate.is_shallow()) {
            self.trial.dismiss(call);
            return self.chance.skip(number, false);
        }
        self.unit.name(refusal.unit);
        // It left before the limit last opened again, so it has been accounted for.
        if number <= self.start.mark.number() {
            return;
        }

        let follows_refusal = self.is_blocked() || self.chance.follows_refusal(number);
        if !follows_refusal {
            self.unit.note_first_refused(call.load, log);
        }
        if let State::Blocked(blocked) = &mut self.state {
            blocked.refuse(call, &refusal);
            self.cap_search.extend_run(now, call, log);
            if blocked.cause == Cause::Incident
                && refusal.is_ramping
                && self.chance.refuse(number, Prior::Unknown, false).is_limit
            {
                blocked.cause = Cause::Limit;
            }
        } else if let Some(cause) = self.judge(now, call, &refusal, log) {
            self.block(now, call, &refusal, cause, log);
        }
        (self.trial).refuse(call, follows_refusal, self.chance.recent_share());
        if refusal.is_spent {
            self.trial.prove();
        }
        let schedule = self.schedule(log);
        if let State::Blocked(blocked) = &mut self.state {
            blocked.schedule(now, call, refusal.wait, schedule);
        }
    }

    /// Whether a refusal on a lane that is not blocked shows a spent limit.
    fn judge(
        &mut self,
        now: Seconds,
        call: &Receipt,
        refusal: &Refusal,
        log: &Log,
    ) -> Option<Cause> {
        let (number, is_calm) = (call.mark.number(), self.is_calm(now, log));
        if call.is_resend && self.is_open() && !refusal.is_explicit && !self.trial.hears_resends() {
            self.chance.skip(number, true);
            return None;
        }
        let (prior, is_fair) = match &mut self.state {
            State::Capped(cap) => {
                let is_refuted = cap.refuse(now, call, refusal.in_flight, log);
                self.cap_search.is_refuted = is_refuted;
                return is_refuted.then_some(Cause::Limit);
            }
            State::Cruising(cruise) => {
                self.trial.note_paced(true, refusal.wait);
                cruise.refund(now, call.load, log);
                cruise.estimate.unit = self.unit.get();
                let sent = log.between(self.start.mark, call.mark) + call.load;
                let prior = cruise.prior(now, self.trial.is_over());
                (prior, cruise.had_room(now, sent, log))
            }
            _ if !is_calm => (Prior::Unexpected, false),
            _ if !refusal.is_ramping => (Prior::Unlikely, true),
            _ if refusal.is_overload && !self.was_sudden => (Prior::Unlikely, true),
            _ => (Prior::Unknown, true),
        };
        self.chance.describe(call, log);
        let run = self.chance.refuse(number, prior, is_fair);
        if run.is_limit && self.was_sudden {
            self.chance.forget_onsets();
        }
        let is_new_run = run.refusals <= 1;
        if is_new_run && self.is_open() {
            self.trial.restart(number, is_calm);
        }
        self.cap_search.note(now, call, is_new_run);
        match (run.is_limit, refusal.is_explicit) {
            (false, false) => None,
            // Traffic that was accepted a moment ago is no likelier a cause than the provider is.
            _ if is_calm && !(run.is_limit && refusal.is_ramping) => Some(Cause::Incident),
            _ => Some(Cause::Limit),
        }
    }

    fn block(&mut self, now: Seconds, call: &Receipt, refusal: &Refusal, cause: Cause, log: &Log) {
        let is_calm = self.is_calm(now, log);
        if is_calm && call.run.number() > self.start.mark.number() {
            self.start = call.run.into();
        }
        if self.is_open() {
            self.trial.unpaced = self.chance.recent_share();
        }
        if refusal.is_explicit || refusal.wait.is_some() {
            self.cap_search.rule_out_run();
        }
        let cruise = self.cruise(now).map(|(cruise, _)| *cruise);
        let mut blocked = Blocked::new(call.mark.at, cruise, cause);
        blocked.outage_from =
            (refusal.is_overload).then_some(if is_calm { now } else { now + RELAPSE });
        blocked.refuse(call, refusal);
        self.state = State::Blocked(blocked);
    }

    /// Whether no limit is known, and no incident has just ended, by the clock or in calls.
    fn is_calm(&self, now: Seconds, log: &Log) -> bool {
        let is_early = || log.between(self.start.mark, log.last()).calls < OPENING;
        let is_wary = |until| now <= until || now < until + LONGEST_SILENCE && is_early();
        self.is_open() && !self.wary_until.is_some_and(is_wary)
    }
}
