//! An even pace at an estimated rate, which creeps upward until a refusal measures it again.
//!
//! As in TCP's CUBIC, the pace starts just under the estimate, lingers near it, and then leaves it
//! ever faster. So a sound estimate costs few refusals, and a wrong one does not last.

use super::{
    chance::Prior,
    estimate::{Estimate, SHUT, Stretch},
};
use crate::{
    LONGEST_SILENCE, Seconds, Unit,
    pace::{Demand, JITTER, Load, log::Log},
};

/// The least and the most that an estimate is doubted by, as a share of it.
const DOUBT: (f64, f64) = (0.01, 0.3);

/// The calls that may be forgone for a doubt before it is tested, and on a fast lane the seconds.
const FORGONE: (f64, Seconds) = (4.0, 0.2);

/// A pace of this many times the estimate no longer stands for any limit.
const LAPSED: f64 = 1e3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Cruise {
    estimate: Estimate,
    pub(super) unit: Unit,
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
    /// The most calls a second that any stretch has lately proven.
    peak: f64,
    /// Whether the limit has stayed shut, or pacing has kept refusals rare. Chance does neither.
    pub(super) has_helped: bool,
}

impl Cruise {
    fn new(now: Seconds, estimate: Estimate, unit: Unit, doubt: f64) -> Self {
        let term = (FORGONE.0 / estimate.likely.calls).max(FORGONE.1) / doubt;
        Self {
            estimate,
            unit,
            doubt,
            since: now,
            term: term.min(LONGEST_SILENCE),
            sprint: (1.0, now),
            burst: estimate.depth(),
            paid_at: now,
            peak: 0.0,
            has_helped: estimate.window.is_some(),
        }
    }

    /// Starts from the stretch that ended in a first refusal.
    pub(super) fn first(stretch: Stretch, unit: Unit, log: &Log) -> Self {
        let estimate = Estimate::first(stretch, log);
        let period = estimate.depth() / estimate.likely.calls;
        let cruise = Self::new(stretch.end.at, estimate, unit, DOUBT.1);
        match estimate.window {
            // The rest of a weighted window's second period has room for what the first one owed.
            Some(window) => Self {
                doubt: DOUBT.1 / 6.0,
                term: (2.0 * window).min(LONGEST_SILENCE),
                sprint: (
                    Estimate::overrun(stretch, log),
                    stretch.start.at + 2.0 * period,
                ),
                ..cruise
            },
            None => Self {
                term: cruise.term.min(period / 2.0).max(0.5),
                ..cruise
            },
        }
    }

    /// Goes on after another stretch. `stated` is the calls a second that the headers give.
    pub(super) fn next(&self, stretch: Stretch, stated: Option<f64>, log: &Log) -> Self {
        let (now, refused_at, unit) = (stretch.end.at, stretch.refused.0, self.unit);
        let mut estimate =
            (self.estimate).next(stretch, self.calls_per_second(refused_at), unit, log);

        if self.is_shallow() {
            // Nothing is stored, so the pace that it could just bear is the limit.
            let got_through = self.estimate.likely.calls / Estimate::overrun(stretch, log);
            let borne = got_through.max(self.calls_per_second(refused_at) * 0.87);
            estimate.likely = estimate.likely * (borne / estimate.likely.calls).clamp(1.0, 1.5);
        }
        let amount = |load| log.prices.of(unit, load).max(f64::MIN_POSITIVE);
        let change = amount(estimate.likely) / amount(self.estimate.likely) - 1.0;
        let noise = Estimate::noise(unit) / (estimate.proven.calls * estimate.over);
        // With no burst at all, what uneven timing allows keeps changing.
        let least = if self.is_shallow() {
            3.0 * DOUBT.0
        } else {
            DOUBT.0
        };
        let mut doubt = noise
            .max(change.abs().max(self.doubt) / 4.0)
            .clamp(least, DOUBT.1);
        let mut longest = 1.5 * estimate.over;

        // The headers' own limit, enforced over a shorter time than they show.
        let is_near =
            |stated: &f64| (estimate.likely.calls / stated - 1.0).abs() < (2.0 * doubt).min(0.15);
        if let Some(stated) = stated.filter(is_near) {
            estimate.likely = estimate.likely * (stated / estimate.likely.calls);
            (doubt, longest) = (DOUBT.0 / 8.0, LONGEST_SILENCE);
        }

        let (next, was_early) = (
            Self::new(now, estimate, unit, doubt),
            refused_at < self.since + self.term,
        );
        // Where a refusal shuts the lane for long, it is worth avoiding for longer.
        let is_costly = stretch.blocked() >= SHUT && !was_early;
        let shortest = if is_costly {
            0.3 * stretch.blocked() / doubt
        } else {
            0.0
        };
        let was_burst = self.paid_at < refused_at - JITTER - 2.0 / estimate.likely.calls;
        Self {
            term: next.term.min(longest).max(shortest).min(LONGEST_SILENCE),
            burst: self.burst / if was_burst { 2.0 } else { 1.0 },
            peak: estimate
                .proven
                .calls
                .max(self.peak * f64::from(estimate.proven.calls * estimate.over < 100.0)),
            has_helped: self.has_helped
                || stretch.accepted(log).calls >= 12.0 && Estimate::overrun(stretch, log) < 1.15,
            ..next
        }
    }

    /// Whether the limit has now stayed shut for so long that it cannot be the one measured.
    pub(super) fn is_refuted_by(&self, stretch: Stretch) -> bool {
        let longest = self.estimate.window.map_or(SHUT, |window| window * 2.0);
        stretch.blocked()
            > longest
                .max(8.0 * self.recovery())
                .max(stretch.elapsed() / 2.0)
    }

    fn is_shallow(&self) -> bool {
        self.estimate.depth() <= 2.0 && self.estimate.likely.calls > 2.0
    }

    fn progress(&self, now: Seconds) -> f64 {
        (now - self.since).max(0.0) / self.term
    }

    /// The pace as a multiple of the estimate.
    fn factor(&self, now: Seconds) -> f64 {
        let steps = self.progress(now).powi(2).exp2() - 2.0;
        let sprint = if now < self.sprint.1 {
            self.sprint.0
        } else {
            1.0
        };
        (1.0 + self.doubt * steps).min(LAPSED) * sprint
    }

    pub(super) fn calls_per_second(&self, now: Seconds) -> f64 {
        self.estimate.likely.calls * self.factor(now)
    }

    /// How much a refusal would surprise us now.
    pub(super) fn prior(&self, now: Seconds) -> Prior {
        let is_searching = self.progress(now) >= 1.0 || self.doubt > DOUBT.1 / 8.0;
        match is_searching && !self.is_shallow() {
            true => Prior::Expected,
            false => Prior::Unexpected,
        }
    }

    /// Whether the limit has been seen to accept the present pace.
    pub(super) fn is_proven(&self, now: Seconds) -> bool {
        let proven = self.estimate.proven.calls * f64::from(self.estimate.over > 0.0);
        self.calls_per_second(now) <= proven.max(self.peak * 0.7)
    }

    pub(super) fn is_confirmed(&self, now: Seconds) -> bool {
        self.doubt < DOUBT.1 / 4.0 && self.factor(now) < 1.0 + DOUBT.1
    }

    /// Whether the pace no longer stands for any limit, with `accepted` calls since the last refusal.
    pub(super) fn has_lapsed(&self, now: Seconds, accepted: impl FnOnce() -> f64) -> bool {
        // A window that has been seen only once, and now takes more than it held, was an incident.
        let is_first_window =
            self.estimate.over == 0.0 && self.estimate.window > Some(now - self.since);
        self.factor(now) >= LAPSED || is_first_window && accepted() > 2.0 * self.estimate.depth()
    }

    /// The seconds after a refusal by which the limit should have room again.
    pub(super) fn recovery(&self) -> Seconds {
        let calls = Estimate::noise(self.unit) * 4.0 / 3.0 - 1.0;
        (calls / self.estimate.likely.calls)
            .max(self.estimate.window.unwrap_or(0.0) / 12.0)
            .min(LONGEST_SILENCE)
    }

    fn time_for(&self, now: Seconds, load: Load, log: &Log) -> Seconds {
        let rate = log.prices.of(self.unit, self.estimate.likely) * self.factor(now);
        (log.prices.of(self.unit, load) / rate.max(f64::MIN_POSITIVE)).min(LONGEST_SILENCE)
    }

    /// The seconds of an unused pace that can be made up later. A late timer always can.
    fn credit(&self) -> Seconds {
        ((self.burst - 1.0) / self.estimate.likely.calls).max(JITTER / 20.0)
    }

    pub(super) fn room_at(&self, now: Seconds, demand: &Demand, log: &Log) -> Seconds {
        // A call is paid for after it leaves, but a large one needs its excess to be there.
        let excess = self.time_for(now, demand.load, log) - self.time_for(now, log.typical(), log);
        self.paid_at.max(now - self.credit() - excess.max(0.0))
            + excess.max(0.0)
            + self.time_for(now, demand.ahead, log)
    }

    pub(super) fn charge(&mut self, now: Seconds, load: Load, log: &Log) {
        self.paid_at = self.paid_at.max(now - self.credit()) + self.time_for(now, load, log);
    }

    /// Only accepted calls count. So chance refusals do not slow the lane, while at a real limit
    /// the next call follows at once and is refused too.
    pub(super) fn refund(&mut self, now: Seconds, load: Load, log: &Log) {
        self.paid_at -= self.time_for(now, load, log);
        // A test of the limit that is costing refusals is brought to a head.
        if self.progress(now) >= 1.0 {
            self.since -= self.term / 10.0;
        }
    }
}
