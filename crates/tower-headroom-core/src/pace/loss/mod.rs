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
mod chance;
mod cruise;
mod estimate;

use std::num::NonZeroUsize;

use self::{
    blocked::{Blocked, Cause, Schedule},
    chance::{Chance, Prior},
    cruise::Cruise,
    estimate::Stretch,
};
use super::{
    Demand, JITTER, Receipt,
    log::{Log, Mark},
};
use crate::{INSTANT, LONGEST_SILENCE, Seconds, Unit, ceiling::Ceiling};

/// A lone refusal or an outage that comes back within this many seconds was our own doing.
const RELAPSE: Seconds = 5.0;

/// A refusal that no meter accounts for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Refusal {
    pub(super) wait: Option<Seconds>,
    /// It states a wait or shows a spent limit, as one by chance seldom does.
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
    /// The limit is on calls in flight, of which `proven` are known to be allowed.
    Capped {
        ceiling: Ceiling,
        proven: usize,
        misfits: f64,
    },
}

#[derive(Clone, Debug, Default)]
pub(super) struct Loss {
    state: State,
    chance: Chance,
    /// Where the limit last began to let calls through.
    start: Mark,
    /// The refusals in question: when the first left, and the fewest other calls in flight at any.
    suspects: (Seconds, usize),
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
    /// What the refusals say that the limit counts.
    named: Option<Unit>,
    /// By what share refused calls are larger than the usual one, on average.
    excess_size: f64,
}

impl Loss {
    /// Starts with the run of sends that met the first refusal.
    pub(super) fn new(run: Mark) -> Self {
        Self {
            start: run,
            ..Self::default()
        }
    }

    /// Returns true if a blocked lane has just been opened with no limit to keep to.
    pub(super) fn advance(&mut self, now: Seconds, lane: Lane<'_>) -> bool {
        let has_lapsed = match &self.state {
            State::Blocked(blocked) => match blocked.probe {
                Some(probe) if now >= self.passes_at(&probe) => return self.resume(&probe, lane),
                Some(_) => false,
                None => now - blocked.probe_at > LONGEST_SILENCE,
            },
            State::Cruising(cruise) => {
                cruise.has_lapsed(now, || lane.log.between(self.start, lane.log.last()).calls)
            }
            State::Capped {
                ceiling, proven, ..
            } => ceiling.get(now) / 16 > *proven,
            State::Open => false,
        };
        if has_lapsed {
            self.state = State::Open;
        }
        false
    }

    fn passes_at(&self, probe: &Receipt) -> Seconds {
        probe.mark.at + self.refusal_time * 1.25 + JITTER / 2.0
    }

    pub(super) fn room_at(&self, now: Seconds, demand: &Demand, lane: Lane<'_>) -> Seconds {
        match &self.state {
            State::Open => self.paused_until,
            State::Blocked(blocked) if blocked.cause == Cause::Outage => now,
            State::Blocked(blocked) => {
                let has_slot = blocked.was_full_for_long() && blocked.full > Some(lane.in_flight);
                let first = match &blocked.probe {
                    Some(probe) => self.passes_at(probe) + INSTANT,
                    None if has_slot => now,
                    None => blocked.probe_at,
                };
                first
                    + blocked.cruise.map_or(0.0, |cruise| {
                        demand.ahead.calls / cruise.calls_per_second(blocked.since)
                    })
            }
            State::Cruising(cruise) => cruise.room_at(now, demand, lane.log),
            // One call too many is a fair test only if it is not also too soon.
            State::Capped { proven, .. } if lane.in_flight >= *proven => {
                lane.log.last().at + lane.latency / (2 * proven) as f64
            }
            State::Capped { .. } => now,
        }
    }

    pub(super) fn send(&mut self, call: &Receipt, log: &Log) {
        match &mut self.state {
            State::Blocked(blocked) => blocked.probe = blocked.probe.or(Some(*call)),
            State::Cruising(cruise) => cruise.charge(call.mark.at, call.load, log),
            State::Open | State::Capped { .. } => {}
        }
    }

    /// Returns what [`advance`](Self::advance) does.
    pub(super) fn succeed(&mut self, now: Seconds, call: &Receipt, lane: Lane<'_>) -> bool {
        match &mut self.state {
            State::Blocked(blocked)
                if blocked.probe.is_some_and(|probe| probe.mark == call.mark) =>
            {
                return self.resume(call, lane);
            }
            State::Capped {
                ceiling,
                proven,
                misfits,
            } => {
                *misfits *= 0.99;
                let (slots, sent) = (ceiling.get(now), lane.log.last().number());
                *proven = (*proven).max(call.beside.min(slots - 1));
                ceiling.succeed(now, call.mark.number(), sent, call.beside + 1 >= slots);
            }
            _ => {}
        }
        false
    }

    /// A call whose outcome says nothing of the limit.
    pub(super) fn dismiss(&mut self, now: Seconds, call: &Receipt, was_refused: bool, log: &Log) {
        if call.mark.number() <= self.start.number() {
            return;
        }
        self.chance.skip(call.mark.number(), was_refused);
        let schedule = self.schedule(log);
        match &mut self.state {
            State::Cruising(cruise) => cruise.refund(now, call.load, log),
            State::Blocked(blocked) => {
                if blocked.fail(call) {
                    blocked.schedule(now, None, schedule);
                }
            }
            State::Open | State::Capped { .. } => {}
        }
    }

    pub(super) fn refuse(&mut self, now: Seconds, call: &Receipt, refusal: Refusal, log: &Log) {
        let (number, took) = (call.mark.number(), now - call.mark.at);
        if self.refusal_time == 0.0 {
            self.paused_until = now + took.min(2.0 * JITTER);
        }
        self.refusal_time = took.max(self.refusal_time * 0.8);
        self.named = refusal.unit.or(self.named);
        if number <= self.start.number() {
            return;
        }

        if let State::Blocked(blocked) = &mut self.state {
            blocked.refuse(call, &refusal);
            if blocked.cause == Cause::Incident
                && refusal.is_ramping
                && self.chance.refuse(number, Prior::Unknown, false).is_limit
            {
                blocked.cause = Cause::Limit;
            }
        } else if let Some(cause) = self.judge(now, call, &refusal, log) {
            self.block(now, call, &refusal, cause);
        }
        let schedule = self.schedule(log);
        if let State::Blocked(blocked) = &mut self.state {
            blocked.schedule(now, refusal.wait, schedule);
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
        // However often one request is refused, it cannot show that there is a limit.
        if call.is_resend && self.is_open() && !refusal.is_explicit && !self.chance.has_several() {
            self.chance.skip(call.mark.number(), true);
            return None;
        }
        if call.is_resend {
            self.chance.note_repeat();
        }
        let size = log.prices.of(Unit::Tokens, call.load) / log.typical_cost(Unit::Tokens);
        self.excess_size += (size.min(3.0) - 1.0 - self.excess_size) / 8.0;
        let (number, unit) = (call.mark.number(), self.unit());
        let (prior, is_fair) = match &mut self.state {
            State::Capped {
                ceiling,
                proven,
                misfits,
            } => {
                let others = (call.beside, refusal.in_flight);
                let is_over = call.beside >= *proven;
                let was_test = is_over && ceiling.cut(now, number, log.last().number(), others);
                *proven = ceiling.get(now).min(*proven);
                *misfits += f64::from(!was_test);
                self.suspects = (call.mark.at, 0);
                return (*misfits > 3.0).then_some(Cause::Limit);
            }
            State::Cruising(cruise) => {
                cruise.refund(now, call.load, log);
                cruise.unit = unit;
                let prior = cruise.prior(now);
                // A limit on tokens may refuse a large call at any pace.
                let is_large = unit != Unit::Requests && size > 1.0;
                (prior, cruise.is_proven(now) && !is_large)
            }
            _ if self.wary_until >= Some(now) => (Prior::Unexpected, false),
            _ if refusal.is_overload || !refusal.is_ramping => (Prior::Unlikely, true),
            _ => (Prior::Unknown, true),
        };
        let run = self.chance.refuse(number, prior, is_fair);
        let is_run = run.is_limit;
        self.suspects = match run.refusals <= 1 {
            true => (call.mark.at, refusal.in_flight),
            false => (
                self.suspects.0.min(call.mark.at),
                self.suspects.1.min(refusal.in_flight),
            ),
        };
        // Refusals at a pace that was never accepted do not show that pacing is in vain.
        let is_on_trial = matches!(&self.state, State::Cruising(cruise) if !cruise.has_helped && cruise.is_proven(now));
        if is_run && is_on_trial && !refusal.is_explicit && self.chance.outlasts_pacing() {
            self.state = State::Open;
            return None;
        }
        let is_new = self.is_open() && self.wary_until < Some(now);
        match (is_run, refusal.is_explicit) {
            (false, false) => None,
            // Traffic that was accepted a moment ago is no likelier a cause than the provider is.
            _ if is_new && !(is_run && refusal.is_ramping) => Some(Cause::Incident),
            _ => Some(Cause::Limit),
        }
    }

    fn block(&mut self, now: Seconds, call: &Receipt, refusal: &Refusal, cause: Cause) {
        let is_new = self.is_open() && self.wary_until < Some(now);
        if is_new && call.run.number() > self.start.number() {
            self.start = call.run;
        }
        self.is_cap_refuted |= matches!(self.state, State::Capped { .. });
        let cruise = match self.state {
            State::Cruising(cruise) => Some(cruise),
            _ => None,
        };
        let (since, fewest) = self.suspects;
        let full = (fewest > 0 && !self.is_cap_refuted && !refusal.is_explicit).then_some(fewest);
        let mut blocked = Blocked::new(call.mark.at, cruise, full, cause);
        blocked.suspected_at = since;
        blocked.outage_from =
            (refusal.is_overload).then_some(if is_new { now } else { now + RELAPSE });
        blocked.refuse(call, refusal);
        self.state = State::Blocked(blocked);
    }

    fn schedule(&self, log: &Log) -> Schedule {
        Schedule {
            start: self.start,
            accepted: log.between(self.start, log.last()).calls,
            chance: self.chance.share(),
        }
    }

    /// `probe` has passed, which ends a stretch. Returns whether the lane is now open.
    fn resume(&mut self, probe: &Receipt, lane: Lane<'_>) -> bool {
        let State::Blocked(blocked) = std::mem::take(&mut self.state) else {
            return false;
        };
        let (log, now, end) = (lane.log, probe.mark.at, probe.mark.before(probe.load));
        let stretch = Stretch {
            start: std::mem::replace(&mut self.start, end),
            end,
            refused: (blocked.since, blocked.last_refused),
            shut_for: if blocked.is_hinted {
                now
            } else {
                blocked.last_refused
            } - blocked.since,
        };
        self.chance.resume(
            end.number(),
            blocked.cruise.is_none() || stretch.shut_for >= estimate::SHUT * 4.0,
        );

        let last = blocked
            .cruise
            .filter(|cruise| !cruise.is_refuted_by(stretch));
        let stretch = if last.is_some() {
            stretch
        } else {
            stretch.at_its_busiest(log)
        };
        let is_empty = last.is_none() && stretch.accepted(log).calls < 0.5;
        if is_empty || matches!(blocked.cause, Cause::Incident | Cause::Outage) {
            self.wary_until = Some(now + RELAPSE.max(2.0 * stretch.blocked()));
            return true;
        }
        self.state = match self.cap(&blocked, probe, lane) {
            Some(proven) => {
                let mut ceiling = Ceiling::new(NonZeroUsize::MAX);
                ceiling.adopt(now, proven);
                State::Capped {
                    ceiling,
                    proven,
                    misfits: 0.0,
                }
            }
            None => {
                let mut cruise = match last {
                    Some(last) => last.next(stretch, lane.stated, log),
                    None => Cruise::first(stretch, self.unit(), log),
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
        // A slot may have been free while its answer was still on the way.
        let full = blocked
            .full
            .filter(|full| probe.beside < *full || lane.in_flight <= *full);
        let (last, times) = self.last_full;
        let is_same = full.is_some_and(|full| full.abs_diff(last) <= full / 10);
        self.last_full = (full.unwrap_or(0), if is_same { times + 1 } else { 1 });
        full.filter(|full| match blocked.cruise {
            None => {
                let accepted_since = lane
                    .log
                    .between(lane.log.at(blocked.suspected_at + JITTER), self.start);
                blocked.was_full_for_long() && accepted_since.calls <= 1.0
            }
            Some(cruise) => {
                let usual = cruise.calls_per_second(blocked.since) * lane.latency;
                self.last_full.1 >= 3 && *full as f64 > usual
            }
        })
    }

    /// What the limit counts. One on tokens refuses large calls more often than small ones.
    fn unit(&self) -> Unit {
        let by_size = if self.excess_size > 0.15 {
            Unit::Tokens
        } else {
            Unit::Requests
        };
        self.named.unwrap_or(by_size)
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
            State::Open | State::Capped { .. } => None,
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
            State::Capped { ceiling, .. } => Some(ceiling.get(now)),
            _ => None,
        }
    }
}
