//! An even pace at an estimated rate, which creeps upward until a refusal measures it again.
//!
//! As in TCP's CUBIC, the pace starts under the estimate, lingers near it, and then leaves it ever
//! faster. So a sound estimate costs few refusals, and a wrong one does not last.

use super::{
    RELAPSE,
    chance::Prior,
    estimate::{Estimate, noise},
    stretch::{SHUT, Stretch},
};
use crate::{
    LONGEST_SILENCE, Seconds, Unit,
    pace::{Demand, JITTER, Load, log::Log, ramp::OPENING},
};

/// The share by which the pace starts under an estimate: at least, at most, and under a first guess.
const DOUBT: (f64, f64, f64) = (0.01, 0.3, 0.5);

/// The calls that may be forgone for a doubt before it is tested, and on a fast lane the seconds.
const FORGONE: (f64, Seconds) = (4.0, 0.2);

/// The seconds under a first guess: at least, and for a limit that holds more than a moment's calls.
const FIRST_TERM: (Seconds, Seconds) = (0.5, 0.7);

/// The calls that should pass for each refusal that a test of the limit costs.
const CALLS_PER_REFUSAL: f64 = 20.0;

/// A pace of this many times the estimate no longer stands for any limit.
const LAPSED: f64 = 1e3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Cruise {
    pub(super) estimate: Estimate,
    doubt: f64,
    since: Seconds,
    /// The seconds that pass before the pace goes above the estimate.
    term: Seconds,
    /// A multiple of the pace, and until when it holds.
    sprint: (f64, Seconds),
    /// The calls that may leave at once after a lull.
    burst: f64,
    /// When all that was sent has been paid for.
    paid_at: Seconds,
    /// When the limit was first met.
    met_at: Seconds,
    /// The most calls a second that any stretch has lately proven.
    peak: f64,
}

impl Cruise {
    /// Starts from the stretch that ended in a first refusal. `stated` is the calls a second that
    /// the headers give.
    pub(super) fn first(stretch: Stretch, unit: Unit, stated: Option<f64>, log: &Log) -> Self {
        let (estimate, now) = (Estimate::first(stretch, unit, log), stretch.end.mark.at);
        let period = estimate.size() / estimate.likely.calls;
        let mut cruise = Self {
            estimate,
            doubt: DOUBT.2,
            since: now,
            term: (2.0 * stretch.blocked())
                .max(FIRST_TERM.1)
                .min(period.max(FIRST_TERM.0)),
            sprint: (1.0, now),
            burst: estimate.size(),
            paid_at: now,
            met_at: now,
            peak: 0.0,
        };
        if let Some(window) = estimate.window {
            (cruise.doubt, cruise.term) = (DOUBT.2 / 10.0, (2.0 * window).min(LONGEST_SILENCE));
            // The rest of a weighted window's second period has room for what the first one owed.
            cruise.sprint = (stretch.overrun(log), stretch.start.mark.at + 2.0 * period);
        }
        // A few calls and then a long spell of refusals is more often an incident than a limit. That
        // is cheap to find out: calls leave one by one until more have passed than the limit held.
        if estimate.size() <= OPENING && stretch.shut() > RELAPSE {
            let gap = 5.0 * JITTER;
            let factor = (gap * cruise.calls_per_second(now)).recip();
            cruise.sprint = (factor.max(1.0), now + gap * 4.0 * (estimate.size() + 1.0));
        }
        // A burst that held only a few seconds of the stated rate was that limit's doing.
        let is_near = |rate: &f64| (0.25..=4.0).contains(&(estimate.likely.calls / rate));
        // What a call costs in tokens is too uncertain for that.
        match stated.filter(is_near).filter(|_| unit == Unit::Requests) {
            Some(rate) => cruise.keeping_to(rate, 20.0 * period),
            None => cruise,
        }
    }

    /// Goes on after another stretch.
    pub(super) fn next(&self, stretch: Stretch, stated: Option<f64>, log: &Log) -> Self {
        let (now, refused_at) = (stretch.end.mark.at, stretch.refused_at);
        let estimate = self.estimate.next(stretch, self.factor(refused_at), log);
        let was_early = refused_at < self.since + self.term;
        let rate = estimate.amount(estimate.likely, log);

        let change = rate / estimate.amount(self.estimate.likely, log) - 1.0;
        let doubt = (noise(estimate.unit) / (rate * estimate.over))
            .max(change.abs() / 4.0)
            .max(self.doubt * if was_early { 1.0 } else { 0.25 });
        let doubt = (doubt + if was_early { DOUBT.0 } else { 0.0 }).clamp(DOUBT.0, DOUBT.1);
        // What a slow pace leaves of a shallow limit is lost, and a refusal there costs one call.
        let doubt = if estimate.is_shallow() {
            3.0 * DOUBT.0
        } else {
            doubt
        };

        // The test comes once the doubt has cost enough, and not before the last one is paid for.
        let forgone = (FORGONE.0 / rate).max(FORGONE.1) / doubt;
        let paid_for =
            (stretch.refusals(log) * CALLS_PER_REFUSAL / rate).min((now - self.met_at) / 3.0);
        // Where a refusal shuts the lane for long, it is worth avoiding for longer.
        let is_costly = stretch.blocked() >= SHUT && !was_early;
        let worth = f64::from(is_costly) * DOUBT.1 * stretch.blocked() / doubt;
        let term = forgone.min(2.0 * estimate.over).max(paid_for).max(worth);

        let was_burst = self.paid_at < refused_at - JITTER - 2.0 / rate;
        // A measure that is exact to within the least doubt replaces all earlier ones.
        let is_measured = estimate.proven.calls * estimate.over >= DOUBT.0.recip();
        let next = Self {
            estimate,
            doubt,
            since: now,
            term: term.min(LONGEST_SILENCE),
            sprint: (1.0, now),
            burst: self.burst / if was_burst { 2.0 } else { 1.0 },
            paid_at: now,
            met_at: self.met_at,
            peak: (estimate.proven.calls).max(if is_measured { 0.0 } else { self.peak }),
        };
        let is_near = |rate: &f64| (estimate.likely.calls / rate - 1.0).abs() < 2.0 * doubt;
        match stated.filter(is_near).filter(|_| !was_early) {
            Some(rate) => next.keeping_to(rate, LONGEST_SILENCE),
            None => next,
        }
    }

    /// The headers' own limit of `rate` calls a second, enforced over a shorter time than they show.
    fn keeping_to(mut self, rate: f64, term: Seconds) -> Self {
        self.estimate.likely = self.estimate.likely * (rate / self.estimate.likely.calls);
        self.estimate.window = None;
        (self.doubt, self.term, self.sprint.0) = (DOUBT.0 / 2.0, term, 1.0);
        self
    }

    /// Whether the limit has now stayed shut for so long that it cannot be the one measured.
    pub(super) fn is_refuted_by(&self, stretch: Stretch) -> bool {
        let longest = self.estimate.window.map_or(SHUT, |window| window * 2.0);
        let longest = longest.max(6.0 * self.recovery());
        stretch.blocked() > longest.max(stretch.elapsed() / 2.0)
    }

    fn progress(&self, now: Seconds) -> f64 {
        (now - self.since).max(0.0) / self.term
    }

    /// The pace as a multiple of the estimate.
    fn factor(&self, now: Seconds) -> f64 {
        let steps = self.progress(now).powi(2).exp2() - 2.0;
        let (sprint, until) = self.sprint;
        (1.0 + self.doubt * steps).min(LAPSED) * if now < until { sprint } else { 1.0 }
    }

    pub(super) fn calls_per_second(&self, now: Seconds) -> f64 {
        self.estimate.likely.calls * self.factor(now)
    }

    /// Whether the pace has gone above the estimate.
    pub(super) fn is_testing(&self, now: Seconds) -> bool {
        self.progress(now) >= 1.0
    }

    /// How much a refusal would surprise us now, given whether the limit `is_real` beyond doubt.
    pub(super) fn prior(&self, now: Seconds, is_real: bool) -> Prior {
        match self.is_testing(now) || is_real && self.doubt > DOUBT.1 / 8.0 {
            true => Prior::Expected,
            false => Prior::Unexpected,
        }
    }

    /// Whether the limit has been seen to accept the present pace.
    fn is_proven(&self, now: Seconds) -> bool {
        let proven = self.estimate.proven.calls * f64::from(self.estimate.over > 0.0);
        self.calls_per_second(now) <= proven.max(self.peak * (1.0 - DOUBT.1))
    }

    /// Whether the limit should have had room to spare for all that was `sent` in this cruise.
    pub(super) fn had_room(&self, now: Seconds, sent: Load, log: &Log) -> bool {
        let Estimate { proven, unit, .. } = self.estimate;
        let rate = self.estimate.amount(proven, log) * (self.peak / proven.calls).max(1.0);
        let spare = rate * (now - self.since) - self.estimate.amount(sent, log);
        self.is_proven(now) && spare >= noise(unit)
    }

    pub(super) fn is_confirmed(&self, now: Seconds) -> bool {
        self.doubt < DOUBT.1 / 4.0 && self.factor(now) < 1.0 + DOUBT.1
    }

    /// Whether the pace no longer stands for any limit, with `accepted` calls since the last refusal.
    pub(super) fn has_lapsed(&self, now: Seconds, accepted: impl FnOnce() -> f64) -> bool {
        // A window that has been seen only once, and now takes more than it held, was an incident.
        let is_first_window = self.estimate.over == 0.0
            && (now < self.sprint.1 || self.estimate.window > Some(now - self.since));
        self.factor(now) >= LAPSED
            || is_first_window && accepted() > 2.0 * self.estimate.size() + 1.0
    }

    /// The seconds after a refusal by which the limit should have room again.
    pub(super) fn recovery(&self) -> Seconds {
        (noise(self.estimate.unit) / self.estimate.likely.calls)
            .max(self.estimate.window.unwrap_or(0.0) / 12.0)
            .min(LONGEST_SILENCE)
    }

    /// The seconds of the pace that `load` takes.
    pub(super) fn time_for(&self, now: Seconds, load: Load, log: &Log) -> Seconds {
        let rate = self.estimate.amount(self.estimate.likely, log) * self.factor(now);
        (self.estimate.amount(load, log) / rate).min(LONGEST_SILENCE)
    }

    /// The seconds of an unused pace that can be made up later. A late timer always can.
    fn credit(&self) -> Seconds {
        ((self.burst - 1.0) / self.estimate.likely.calls).max(JITTER / 20.0)
    }

    pub(super) fn room_at(&self, now: Seconds, demand: &Demand, log: &Log) -> Seconds {
        // A call is paid for after it leaves, but a large one needs its excess to be there.
        let time_for = |load| self.time_for(now, load, log);
        let excess = (time_for(demand.load) - time_for(log.typical())).max(0.0);
        self.paid_at.max(now - self.credit() - excess) + excess + time_for(demand.ahead)
    }

    pub(super) fn charge(&mut self, now: Seconds, load: Load, log: &Log) {
        // On a slow lane the pace can rise by much within one call's time.
        let at_first = self.time_for(now, load, log);
        let spans = [0.25, 0.5, 0.75].map(|share| at_first * share);
        let is_enough = |span: &Seconds| self.time_for(now + span * 0.75, load, log) <= *span;
        let time = spans.into_iter().find(is_enough).unwrap_or(at_first);
        self.paid_at = self.paid_at.max(now - self.credit()) + time;
    }

    /// Only accepted calls count. So chance refusals do not slow the lane, while at a real limit
    /// the next call follows at once and is refused too.
    pub(super) fn refund(&mut self, now: Seconds, load: Load, log: &Log) {
        self.paid_at -= self.time_for(now, load, log);
        // A test of the limit that is costing refusals is brought to a head.
        if self.is_testing(now) {
            self.since -= self.term / 10.0;
        }
    }
}
