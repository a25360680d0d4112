//! The loss controller: learns a limit that no header describes from its refusals.
//!
//! ```text
//!         a run of refusals            a probe passes
//!   Open ------------------> Blocked -----------------> Cruising, or Capped
//!    ^                          ^                            |
//!    |                          +------- refusals -----------+
//!    +---------------- none, however far the pace rises -----+
//! ```

mod blocked;
mod cap;
mod chance;
mod cruise;
mod estimate;
mod stretch;
mod trial;
mod unit;

use self::{
    blocked::{Blocked, Cause, Schedule},
    cap::{Cap, Suspects},
    chance::{Chance, Prior},
    cruise::Cruise,
    stretch::{Reopening, SHUT, Stretch},
    trial::Trial,
    unit::UnitGuess,
};
use super::{Demand, JITTER, Receipt, log::Log, ramp::OPENING};
use crate::{INSTANT, LONGEST_SILENCE, Seconds, Unit};

/// A lone refusal or an outage that comes back within this many seconds was our own doing.
const RELAPSE: Seconds = 5.0;

/// A refusal that no meter accounts for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Refusal {
    pub(super) wait: Option<Seconds>,
    /// Its headers show a spent limit.
    pub(super) is_spent: bool,
    /// It does that or states a wait, as one by chance seldom does.
    pub(super) is_explicit: bool,
    /// The provider calls it an overload, as nginx does its limits.
    pub(super) is_overload: bool,
    /// Traffic was growing as fast as the ramp allows.
    pub(super) is_ramping: bool,
    pub(super) unit: Option<Unit>,
    /// The other calls in flight as it came back.
    pub(super) in_flight: usize,
}

/// What the controller needs to know of the rest of the lane.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a> {
    pub(super) log: &'a Log,
    pub(super) in_flight: usize,
    /// How long a success usually takes.
    pub(super) latency: Seconds,
    /// The calls a second that the headers allow, if they say.
    pub(super) stated: Option<f64>,
}

#[derive(Clone, Debug, Default)]
enum State {
    /// No limit is known.
    #[default]
    Open,
    /// The limit is spent.
    Blocked(Blocked),
    /// The limit is on a rate.
    Cruising(Cruise),
    /// The limit is on calls in flight.
    Capped(Cap),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Loss {
    state: State,
    chance: Chance,
    trial: Trial,
    /// Where the limit last began to let calls through.
    start: Reopening,
    /// The latest run of refusals, unless a cap on calls in flight cannot explain it.
    suspects: Option<Suspects>,
    /// The first refusal came after a clean opening, which a provider in trouble seldom gives.
    was_sudden: bool,
    /// How long a refusal takes to come back. A probe that outlasts this has passed.
    refusal_time: Seconds,
    /// Nothing leaves before this, while the calls behind the very first refusal are answered.
    paused_until: Seconds,
    /// Until then, a refusal is a relapse.
    wary_until: Option<Seconds>,
    /// The calls in flight when the limit was last spent, and how often in a row it was the same.
    last_full: (usize, u32),
    /// A cap on calls in flight has been tried, and did not stop the refusals.
    is_cap_refuted: bool,
    unit: UnitGuess,
}

impl Loss {
    /// Starts with the run of sends that met the first refusal.
    pub(super) fn new(call: &Receipt, log: &Log) -> Self {
        Self {
            start: call.run.into(),
            was_sudden: (call.run.number() + OPENING as u64) < call.mark.number(),
            unit: UnitGuess::new(log),
            ..Self::default()
        }
    }

    /// Returns true if a blocked lane has just been opened with no limit to keep to.
    pub(super) fn advance(&mut self, now: Seconds, lane: Lane<'_>) -> bool {
        let outlasts = self.passes_after();
        let has_passed = |call: &Receipt| now >= call.mark.at + outlasts;
        if self.trial.weigh(has_passed, self.chance.recent_share()) {
            self.chance.give_up_pacing();
            self.state = State::Open;
        }
        let has_lapsed = match &self.state {
            State::Blocked(blocked) => match blocked.probe {
                Some(probe) if has_passed(&probe) => return self.resume(&probe, lane),
                Some(_) => false,
                None => blocked.has_lapsed(now),
            },
            State::Cruising(cruise) => cruise.has_lapsed(now, || {
                lane.log.between(self.start.mark, lane.log.last()).calls
            }),
            State::Capped(cap) => cap.has_lapsed(now),
            State::Open => false,
        };
        if has_lapsed {
            self.state = State::Open;
        }
        false
    }

    /// The seconds after which a call that has not been refused is taken to have passed.
    fn passes_after(&self) -> Seconds {
        self.refusal_time * 1.25 + JITTER / 2.0
    }

    pub(super) fn room_at(&self, now: Seconds, demand: &Demand, lane: Lane<'_>) -> Seconds {
        match &self.state {
            State::Open => self.paused_until,
            State::Blocked(blocked) if blocked.cause == Cause::Outage => now,
            State::Blocked(blocked) => {
                let full = self.suspects.filter(Suspects::is_long);
                let has_slot = full.and_then(|it| it.in_flight(lane.log)) > Some(lane.in_flight);
                let first = match &blocked.probe {
                    Some(probe) => probe.mark.at + self.passes_after() + INSTANT,
                    None if has_slot => now,
                    None => {
                        blocked.probe_at(demand.attempts.filter(|_| self.trial.rules_out_inputs()))
                    }
                };
                first
                    + blocked.cruise.map_or(0.0, |cruise| {
                        demand.ahead.calls / cruise.calls_per_second(blocked.since)
                    })
            }
            State::Cruising(cruise) => cruise.room_at(now, demand, lane.log),
            State::Capped(cap) => cap.room_at(now, lane),
        }
    }

    pub(super) fn send(&mut self, call: &Receipt, log: &Log) {
        match &mut self.state {
            State::Blocked(blocked) => blocked.probe = blocked.probe.or(Some(*call)),
            State::Cruising(cruise) => {
                let now = call.mark.at;
                if !cruise.is_testing(now) {
                    (self.trial).send(call, |it| cruise.time_for(now, it.load, log));
                }
                cruise.charge(now, call.load, log);
            }
            State::Open | State::Capped(_) => {}
        }
    }

    /// Returns what [`advance`](Self::advance) does.
    pub(super) fn succeed(&mut self, now: Seconds, call: &Receipt, lane: Lane<'_>) -> bool {
        self.trial.succeed(call, self.is_open());
        match &mut self.state {
            State::Blocked(blocked)
                if blocked.probe.is_some_and(|probe| probe.mark == call.mark) =>
            {
                return self.resume(call, lane);
            }
            State::Capped(cap) => cap.succeed(now, call, lane.log),
            State::Cruising(_) if call.mark.number() > self.start.mark.number() => {
                self.trial.note_paced(false);
            }
            _ => {}
        }
        false
    }

    /// Notes that a request was refused again while other calls passed, and returns whether that
    /// can still be a limit's doing. If not, a limit that has not been proven is dropped.
    pub(super) fn hears_repeat(&mut self) -> bool {
        if self.is_blocked() {
            return true;
        }
        self.trial.note_repeat();
        let is_heard = self.trial.has_cures() || !self.is_open() && !self.trial.blames_inputs();
        if !is_heard && !self.trial.outweighs_repeats() {
            (self.state, self.wary_until) = (State::Open, None);
        }
        is_heard
    }

    /// A call whose outcome says nothing of the limit.
    pub(super) fn dismiss(&mut self, now: Seconds, call: &Receipt, was_refused: bool, log: &Log) {
        if call.mark.number() <= self.start.mark.number() {
            return;
        }
        self.chance.skip(call.mark.number(), was_refused);
        self.trial.dismiss(call);
        let schedule = self.schedule(log);
        match &mut self.state {
            State::Cruising(cruise) => cruise.refund(now, call.load, log),
            State::Blocked(blocked) => {
                if blocked.fail(call) {
                    blocked.schedule(now, call, None, schedule);
                }
            }
            State::Open | State::Capped(_) => {}
        }
    }

    pub(super) fn refuse(&mut self, now: Seconds, call: &Receipt, refusal: Refusal, log: &Log) {
        let (number, took) = (call.mark.number(), now - call.mark.at);
        if self.refusal_time == 0.0 {
            self.paused_until = now + took.min(2.0 * JITTER);
        }
        self.refusal_time = took.max(self.refusal_time * 0.8);
        self.unit.name(refusal.unit);
        if number <= self.start.mark.number() {
            return;
        }

        let follows_refusal = self.is_blocked() || self.chance.follows_refusal(number);
        if !follows_refusal {
            self.unit.note_first_refused(call.load, log);
        }
        if let State::Blocked(blocked) = &mut self.state {
            blocked.refuse(call, &refusal);
            self.suspects.take_if(|it| it.is_refuted_by(call, log));
            self.suspects.iter_mut().for_each(|it| it.add(now, call));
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
        if call.is_resend && self.is_open() && !refusal.is_explicit && !self.trial.hears_resends() {
            self.chance.skip(call.mark.number(), true);
            return None;
        }
        if call.is_resend {
            self.chance.note_repeat();
        }
        let number = call.mark.number();
        let is_wary = self.is_wary(now, log);
        let (prior, is_fair) = match &mut self.state {
            State::Capped(cap) => {
                self.is_cap_refuted = cap.refuse(now, call, refusal.in_flight, log);
                return self.is_cap_refuted.then_some(Cause::Limit);
            }
            State::Cruising(cruise) => {
                self.trial.note_paced(true);
                cruise.refund(now, call.load, log);
                cruise.estimate.unit = self.unit.get();
                let sent = log.between(self.start.mark, call.mark) + call.load;
                (
                    cruise.prior(now, self.trial.is_over()),
                    cruise.had_room(now, sent, log),
                )
            }
            _ if is_wary => (Prior::Unexpected, false),
            _ if refusal.is_overload && !self.was_sudden || !refusal.is_ramping => {
                (Prior::Unlikely, true)
            }
            _ => (Prior::Unknown, true),
        };
        self.chance.note_gap(call, log);
        let run = self.chance.refuse(number, prior, is_fair);
        if run.is_limit && self.was_sudden {
            self.chance.forget_onsets();
        }
        let is_run = run.is_limit;
        if run.refusals <= 1 && self.is_open() {
            self.trial.restart(number, !is_wary);
        }
        match &mut self.suspects {
            Some(suspects) if run.refusals > 1 => suspects.add(now, call),
            suspects => *suspects = Some(Suspects::new(now, call)),
        }
        let is_new = self.is_calm(now, log);
        match (is_run, refusal.is_explicit) {
            (false, false) => None,
            // Traffic that was accepted a moment ago is no likelier a cause than the provider is.
            _ if is_new && !(is_run && refusal.is_ramping) => Some(Cause::Incident),
            _ => Some(Cause::Limit),
        }
    }

    fn block(&mut self, now: Seconds, call: &Receipt, refusal: &Refusal, cause: Cause, log: &Log) {
        let is_new = self.is_calm(now, log);
        if is_new && call.run.number() > self.start.mark.number() {
            self.start = call.run.into();
        }
        let cruise = match self.state {
            State::Cruising(cruise) => Some(cruise),
            _ => None,
        };
        if self.is_open() {
            self.trial.unpaced = self.chance.recent_share();
        }
        self.suspects
            .take_if(|_| self.is_cap_refuted || refusal.is_explicit || refusal.wait.is_some());
        let mut blocked = Blocked::new(call.mark.at, cruise, cause);
        blocked.outage_from =
            (refusal.is_overload).then_some(if is_new { now } else { now + RELAPSE });
        blocked.refuse(call, refusal);
        self.state = State::Blocked(blocked);
    }

    /// Whether a refusal would be a relapse: soon after an incident, by the clock or in calls.
    fn is_wary(&self, now: Seconds, log: &Log) -> bool {
        let is_early = || log.between(self.start.mark, log.last()).calls < OPENING;
        (self.wary_until).is_some_and(|at| now <= at || now < at + LONGEST_SILENCE && is_early())
    }

    /// Whether no limit is known or suspected.
    fn is_calm(&self, now: Seconds, log: &Log) -> bool {
        self.is_open() && !self.is_wary(now, log)
    }

    fn schedule(&self, log: &Log) -> Schedule {
        Schedule {
            start: self.start.mark,
            accepted: log.between(self.start.mark, log.last()).calls,
            chance: self.chance.share(),
            trusts_resends: self.trial.rules_out_inputs(),
        }
    }

    /// `probe` has passed, which ends a stretch. Returns whether the lane is now open.
    fn resume(&mut self, probe: &Receipt, lane: Lane<'_>) -> bool {
        let State::Blocked(blocked) = std::mem::take(&mut self.state) else {
            return false;
        };
        let (log, now) = (lane.log, probe.mark.at);
        let end = Reopening {
            mark: probe.mark.before(probe.load),
            spent_at: blocked.spent_at.min(now),
        };
        let stretch = Stretch {
            start: std::mem::replace(&mut self.start, end),
            refused_at: blocked.since,
            end,
        };
        let is_anew = blocked.cruise.is_none() || stretch.shut() >= SHUT * 4.0;
        self.chance.resume(end.mark.number(), is_anew);
        self.was_sudden = false;

        let last = blocked.cruise.filter(|it| !it.is_refuted_by(stretch));
        let stretch = last.map_or_else(|| stretch.at_its_busiest(log), |_| stretch);
        let is_empty = last.is_none() && stretch.accepted(log).calls < 0.5;
        let is_sound = last.is_some() || probe.is_resend || self.trial.rules_out_inputs();
        if is_empty || !is_sound || !blocked.teaches(stretch, log) {
            self.wary_until = Some(now + RELAPSE.max(2.0 * stretch.blocked()));
            return true;
        }
        self.state = match self.cap(&blocked, probe, lane) {
            Some(proven) => State::Capped(Cap::new(now, proven)),
            None => {
                let mut cruise = match last {
                    Some(last) => last.next(stretch, lane.stated, log),
                    None => Cruise::first(stretch, self.unit.get(), lane.stated, log),
                };
                cruise.charge(now, probe.load, log);
                State::Cruising(cruise)
            }
        };
        false
    }

    /// The cap on calls in flight that a blocked spell points to: calls were refused for as long as
    /// so many were in flight, or an even pace keeps being refused at the same peak.
    fn cap(&mut self, blocked: &Blocked, probe: &Receipt, lane: Lane<'_>) -> Option<usize> {
        let suspects = self.suspects.take()?;
        // A slot may have been free while its answer was still on the way.
        let was_freed = |full: &usize| probe.beside < *full || lane.in_flight <= *full;
        let full = suspects.in_flight(lane.log).filter(was_freed);
        let (last, times) = self.last_full;
        let is_same = full.is_some_and(|full| full.abs_diff(last) <= full / 10);
        self.last_full = (full.unwrap_or(0), if is_same { times + 1 } else { 1 });
        full.filter(|full| match blocked.cruise {
            None => suspects.is_long(),
            Some(cruise) => {
                let usual = cruise.calls_per_second(blocked.since) * lane.latency;
                self.last_full.1 >= 3 && *full as f64 > usual
            }
        })
    }

    /// The provider is down. Its overloads teach a limit only if they come and go with the traffic.
    pub(super) fn note_outage(&mut self, now: Seconds) {
        if let State::Blocked(blocked) = &mut self.state
            && blocked.outage_from.is_some_and(|from| now >= from)
        {
            blocked.cause = Cause::Outage;
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    pub(super) fn is_blocked(&self) -> bool {
        matches!(self.state, State::Blocked(_))
    }

    /// The cruise that holds or last held, with the moment to judge it at.
    fn cruise(&self, now: Seconds) -> Option<(&Cruise, Seconds)> {
        match &self.state {
            State::Cruising(cruise) => Some((cruise, now)),
            State::Blocked(blocked) => Some((blocked.cruise.as_ref()?, blocked.since)),
            State::Open | State::Capped(_) => None,
        }
    }

    pub(super) fn is_confirmed(&self, now: Seconds) -> bool {
        self.cruise(now)
            .is_some_and(|(cruise, at)| cruise.is_confirmed(at))
    }

    /// The calls a second that the lane is held to.
    pub(super) fn rate(&self, now: Seconds) -> Option<f64> {
        self.cruise(now)
            .map(|(cruise, at)| cruise.calls_per_second(at))
    }

    pub(super) fn slots(&self, now: Seconds) -> Option<usize> {
        match &self.state {
            State::Capped(cap) => Some(cap.slots(now)),
            _ => None,
        }
    }
}
