//! The loss controller: learns a limit that no header describes from its refusals.
//!
//! ```text
//!         a run of refusals            a probe passes
//!   Open ------------------> Blocked -----------------> Cruising, or Capped
//!    ^                          ^                            |
//!    |                          +------- refusals -----------+
//!    +---------------- none, however far the pace rises -----+
//! ```
//!
//! `refusal` has the steps into Blocked, and `resume` those out of it. A limit that `trial`
//! disproves also goes back to Open.

mod blocked;
mod cap;
mod chance;
mod cruise;
mod estimate;
mod refusal;
mod resume;
mod stretch;
mod timing;
mod trial;
mod unit;

pub(super) use self::refusal::Refusal;
use self::{
    blocked::{Blocked, Cause, Schedule},
    cap::{Cap, CapSearch},
    chance::Chance,
    cruise::Cruise,
    stretch::Reopening,
    timing::RefusalTimes,
    trial::Trial,
    unit::UnitGuess,
};
use super::{Demand, JITTER, Receipt, log::Log, ramp::OPENING};
use crate::{INSTANT, Seconds};

/// A lone refusal or an outage that comes back within this many seconds was our own doing.
const RELAPSE: Seconds = 5.0;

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
    cap_search: CapSearch,
    /// Where the limit last began to let calls through.
    start: Reopening,
    /// The first refusal came after a clean opening, which a provider in trouble seldom gives.
    was_sudden: bool,
    times: RefusalTimes,
    /// The spell that the last probe ended, and its start, in case the probe is refused after all.
    ended: Option<(Blocked, Reopening)>,
    /// Nothing leaves before this, while the calls behind the very first refusal are answered.
    paused_until: Seconds,
    /// Until then, a refusal is a relapse.
    wary_until: Option<Seconds>,
    unit: UnitGuess,
}

impl Loss {
    /// Starts with the run of sends that met the first refusal.
    pub(super) fn new(now: Seconds, call: &Receipt, log: &Log) -> Self {
        let took = now - call.mark.at;
        Self {
            times: RefusalTimes::new(took),
            paused_until: now + took.min(2.0 * JITTER),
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

    fn passes_after(&self) -> Seconds {
        // After a long wait, a little more costs less than to resume on a refusal that was held up.
        let waited = match &self.state {
            State::Blocked(blocked) => blocked.spent_at - blocked.since,
            _ => 0.0,
        };
        self.times.passes_after() + (waited / 8.0).min(10.0 * JITTER)
    }

    pub(super) fn room_at(&self, now: Seconds, demand: &Demand, lane: Lane<'_>) -> Seconds {
        match &self.state {
            State::Open => self.paused_until,
            State::Blocked(blocked) if blocked.cause == Cause::Outage => now,
            State::Blocked(blocked) => {
                let has_slot = self.cap_search.has_freed_slot(lane);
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
        self.trial.note_send(call);
        match &mut self.state {
            State::Blocked(blocked) => blocked.probe = blocked.probe.or(Some(*call)),
            State::Cruising(cruise) => {
                let now = call.mark.at;
                if !cruise.is_testing(now) {
                    (self.trial).consider(call, |it| cruise.time_for(now, it.load, log));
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
                self.trial.note_paced(false, None);
            }
            _ => {}
        }
        false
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

    fn schedule(&self, log: &Log) -> Schedule {
        Schedule {
            start: self.start.mark,
            accepted: log.between(self.start.mark, log.last()).calls,
            chance: self.chance.share(),
            trusts_resends: self.trial.rules_out_inputs(),
        }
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
