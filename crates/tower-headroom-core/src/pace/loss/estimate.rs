//! The rate of a limit, worked out from what it accepted between refusals.
//!
//! The mean rate is a lower bound, as a limiter forgets what a slow pace leaves unused. The pace at
//! the refusal is an upper bound. A model of the limiter's shape suggests a rate between the two.

use super::stretch::{SHUT, Stretch};
use crate::{
    Seconds, Unit,
    pace::{
        JITTER, Load,
        log::{Log, Mark},
        ramp::OPENING,
    },
};

/// The seconds of refill that a bucket is taken to hold, until its rate has been measured.
const USUAL_DEPTH: Seconds = 2.0;

/// The share of calls that uneven timing can cost a limit with no burst.
const UNEVEN: f64 = 0.12;

/// A measure of the rate reaches back over at most this many times its latest stretch.
const LONGEST_MEASURE: f64 = 8.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub(super) unit: Unit,
    /// The load in a second that the limit has been seen to accept.
    pub(super) proven: Load,
    /// The seconds that this was measured over, or zero if it is still a guess.
    pub(super) over: Seconds,
    /// The load in a second that it probably accepts.
    pub(super) likely: Load,
    /// What it accepted before it first refused, and in how many seconds.
    opening: (Load, Seconds),
    /// How long it stays shut, if it is a window and not a bucket.
    pub(super) window: Option<Seconds>,
    /// How far the model is followed above the proven rate. It halves when that is refused.
    trust: f64,
}

impl Estimate {
    /// A first guess. The stretch includes whatever the limit had in hand.
    pub(super) fn first(stretch: Stretch, unit: Unit, log: &Log) -> Self {
        let (accepted, elapsed) = (stretch.accepted(log), stretch.elapsed());
        let is_window = stretch.is_window(log);
        let (proven_in, likely_in) = match is_window {
            true => (elapsed, window_length(stretch, log)),
            false => {
                let slowest = accepted.calls * stretch.blocked().max(JITTER);
                [elapsed.max(USUAL_DEPTH.min(slowest)); 2].into()
            }
        };
        Self {
            unit,
            proven: accepted * proven_in.recip(),
            over: 0.0,
            likely: accepted * likely_in.recip(),
            opening: (accepted, elapsed - stretch.blocked()),
            window: is_window.then_some(elapsed),
            trust: 1.0,
        }
    }

    /// How many usual calls `load` is worth to the limit.
    pub(super) fn amount(&self, load: Load, log: &Log) -> f64 {
        (log.prices.of(self.unit, load) / log.typical_cost(self.unit)).max(f64::EPSILON)
    }

    /// The calls that the limit took before it first refused.
    pub(super) fn size(&self) -> f64 {
        self.opening.0.calls
    }

    /// Whether it stores so little that two calls which arrive close together can be too many.
    pub(super) fn is_shallow(&self) -> bool {
        let refilled = self.proven.calls * self.opening.1.min(self.over);
        let depth = self.size() - refilled.min(OPENING);
        depth <= OPENING / 2.0 && self.likely.calls.recip() < 10.0 * JITTER
    }

    /// The estimate after another stretch, whose pace ended at `factor` times the likely rate.
    pub(super) fn next(&self, stretch: Stretch, factor: f64, log: &Log) -> Self {
        let was_early = factor < 1.0;
        let mut next = self.measure(stretch, was_early, log);
        let amount = |load| self.amount(load, log);
        let (proven, pace) = (amount(next.proven), amount(self.likely) * factor);

        next.trust = match was_early {
            true if pace > proven => self.trust / 2.0,
            true => self.trust,
            false => (self.trust * 1.25).min(1.0),
        };
        let by_window = amount(self.by_window(stretch, log));
        let modelled = match next.window {
            _ if was_early => pace,
            Some(_) => by_window,
            // A limit that holds only a few calls looks the same in either shape.
            None if self.size() <= OPENING => by_window.max(self.by_bucket(stretch, pace, log)),
            None => self.by_bucket(stretch, pace, log),
        };
        let unproven = (modelled.min(pace) / proven - 1.0).max(0.0);
        next.likely = next.proven * (1.0 + unproven * next.trust);
        // Uneven timing costs such a limit some calls at any pace, so the mean understates it.
        if self.is_shallow() && self.over > 0.0 {
            let refused = ((stretch.overrun(log) - 1.0) / 4.0).min(UNEVEN);
            let borne = pace.min(amount(self.likely) * (1.0 + UNEVEN)) * (1.0 - refused);
            next.likely = next.likely * (borne / amount(next.likely)).max(1.0);
        }
        next
    }

    /// Adds a stretch to the proven rate, which is then the likely one too.
    fn measure(&self, stretch: Stretch, was_early: bool, log: &Log) -> Self {
        // A window opens for a call, while a bucket has been refilling since it was last empty.
        let elapsed = match self.window {
            Some(_) => stretch.elapsed(),
            None => (stretch.end.spent_at - stretch.start.spent_at).max(JITTER),
        };
        let accepted = stretch.accepted(log);
        let expected = self.amount(self.proven, log) * elapsed;
        let surplus = self.amount(accepted, log) - expected;
        let agrees = surplus.abs() <= 1.5 * noise(self.unit) + expected / 100.0;
        let earlier = match () {
            () if agrees && was_early => self.over / 2.0,
            () if agrees => self.over.min(LONGEST_MEASURE * elapsed),
            () if surplus > 0.0 => 0.0,
            () => self.over.min(elapsed / 2.0),
        };
        // Part of a window says little by itself. But one that keeps giving far less is shorter
        // than it seemed, or a bucket that was in debt.
        let is_fragment = was_early && self.amount(accepted, log) < expected / 3.0;
        let window = self
            .window
            .map(|it| if is_fragment { it / 4.0 } else { it });
        let window = window.filter(|length| *length >= SHUT);
        let earlier = earlier.max(window.unwrap_or(0.0) - elapsed);
        let over = earlier + elapsed;
        let mut proven = (self.proven * earlier + accepted) * over.recip();
        // Going faster cannot show that a window is smaller, only that refusals are punished.
        if self.window.is_some() && !was_early && surplus < 0.0 && self.over > 0.0 {
            proven = self.proven;
        }
        Self {
            proven,
            over,
            likely: proven,
            window,
            ..*self
        }
    }

    /// A window holds what it first accepted. It refused with that much in it, and it had let go of
    /// the earliest of those calls when it opened again.
    fn by_window(&self, stretch: Stretch, log: &Log) -> Load {
        let (size, end) = (log.prices.of(self.unit, self.opening.0), stretch.end.mark);
        let rate =
            |from: Mark, to: Mark| log.between(from, to) * (to.at - from.at).max(SHUT).recip();
        let last = log.reaching_back(end, self.unit, size);
        let before = log.reaching_back(last, self.unit, size);
        // The window before was accepted whole, which shows more if a refusal brings a ban.
        let is_whole = before.number() > stretch.start.mark.number();
        let whole_calls = 1.0 - 1.0 / self.size().max(1.0);
        match (rate(last, end), rate(before, last) * whole_calls) {
            (last, before) if is_whole && before.calls > last.calls => before,
            (last, _) => last,
        }
    }

    /// The least usual calls a second at which a bucket would have lasted as long as it did.
    fn by_bucket(&self, stretch: Stretch, pace: f64, log: &Log) -> f64 {
        let ((opening, took), end) = (self.opening, log.at(stretch.refused_at - JITTER / 4.0));
        let depth = (self.amount(opening, log) - pace * took).max(1.0);
        let whole = stretch.refused_at - stretch.start.mark.at;
        let rate = |span: Seconds| {
            let from = log.first_after(stretch.refused_at - span);
            let beyond_store = self.amount(log.between(from, end), log) - depth;
            (beyond_store + 2.0 - noise(self.unit)) / (stretch.refused_at - from.at).max(JITTER)
        };
        let spans = (0..16).map(|step| whole * 0.75_f64.powi(step));
        spans.map(rate).fold(0.0, f64::max)
    }
}

/// How many usual calls a count can be off by, as calls are whole and differ in size.
pub(super) fn noise(unit: Unit) -> f64 {
    if unit == Unit::Requests { 1.5 } else { 3.0 }
}

/// The length of a window that has been spent once, in whole seconds unless it is very short.
fn window_length(stretch: Stretch, log: &Log) -> Seconds {
    let elapsed = stretch.elapsed();
    let unobserved = (stretch.end.mark.at - stretch.end.spent_at).min(elapsed / 4.0);
    // If refused calls count, they have kept a weighted window shut beyond its end.
    let length = (elapsed - unobserved / 2.0) / (2.0 - stretch.overrun(log).recip());
    match length.round() {
        ..=2.0 => length,
        whole => whole.min(elapsed),
    }
}
