//! The rate of a limit, worked out from what it accepted before it refused.
//!
//! A mean rate is only a lower bound, as a limiter forgets what a slow pace leaves unused. So it is
//! raised to the least rate at which a bucket or a window could have accepted what it did.

use crate::{
    Seconds, Unit,
    pace::{
        JITTER, Load,
        log::{Log, Mark},
    },
};

/// A limit that refuses everything for this many seconds is taken for a window.
pub(super) const SHUT: Seconds = 0.9;

/// The time between two moments at which a limit began to let calls through.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) start: Mark,
    pub(super) end: Mark,
    /// When the first of the calls left that were refused at its end, and the last.
    pub(super) refused: (Seconds, Seconds),
    /// How long the limit is known to have stayed shut, by refusals or by its own word.
    pub(super) shut_for: Seconds,
}

impl Stretch {
    pub(super) fn elapsed(&self) -> Seconds {
        (self.end.at - self.start.at).max(JITTER)
    }

    pub(super) fn blocked(&self) -> Seconds {
        self.end.at - self.refused.0
    }

    pub(super) fn accepted(&self, log: &Log) -> Load {
        log.between(self.start, self.end)
    }

    /// The same from where its rate is highest, as a lane that had no limit may have been far from
    /// this one until shortly before.
    pub(super) fn at_its_busiest(self, log: &Log) -> Self {
        let rate = |stretch: &Self| stretch.accepted(log).calls / stretch.elapsed();
        let starts =
            (0..12).map(|doublings| log.first_after(self.refused.0 - f64::from(1 << doublings)));
        let others = starts.filter(|start| start.at < self.refused.0);
        let others = others.map(|start| Self { start, ..self });
        others.fold(self, |best, other| {
            if rate(&other) > rate(&best) * 1.1 {
                other
            } else {
                best
            }
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// The load in a second that the limit has been seen to accept.
    pub(super) proven: Load,
    /// The seconds that this was measured over.
    pub(super) over: Seconds,
    /// The load in a second that it probably accepts.
    pub(super) likely: Load,
    /// What it accepted before it first refused, and in how many seconds.
    opening: (Load, Seconds),
    /// How long it stays shut, if it does.
    pub(super) window: Option<Seconds>,
    /// How many stretches in a row were refused almost at once, under the proven rate.
    fragments: u32,
}

impl Estimate {
    /// A first estimate. The stretch includes whatever the limit had in hand.
    pub(super) fn first(stretch: Stretch, log: &Log) -> Self {
        let (accepted, elapsed) = (stretch.accepted(log), stretch.elapsed());
        // A slow bucket is shut for a while too, but only for as long as one call takes to refill.
        let forgone = stretch.shut_for * accepted.calls / elapsed;
        let window = (stretch.blocked() >= SHUT && forgone >= 2.5).then_some(elapsed);
        let (period, least_period) = match window {
            // If refused calls count, they have kept a weighted window shut beyond its end.
            Some(_) => {
                let lateness = (stretch.end.at - stretch.refused.1).min(elapsed / 4.0) / 2.0;
                let length = (elapsed - lateness) / (2.0 - 1.0 / Self::overrun(stretch, log));
                (
                    elapsed,
                    if length > 2.5 {
                        length.round().min(elapsed)
                    } else {
                        length
                    },
                )
            }
            // Buckets seldom hold less than a second or two's worth, unless they are tiny.
            None => [elapsed.max(((accepted.calls - 1.0) / 10.0).min(2.0)); 2].into(),
        };
        Self {
            proven: accepted * (1.0 / period),
            over: 0.0,
            likely: accepted * (1.0 / least_period),
            opening: (accepted, elapsed - stretch.blocked()),
            window,
            fragments: 0,
        }
    }

    /// The calls sent in a stretch for each that was accepted, up to 2.
    pub(super) fn overrun(stretch: Stretch, log: &Log) -> f64 {
        let sent = stretch.end.number().saturating_sub(stretch.start.number()) as f64;
        (sent / stretch.accepted(log).calls).clamp(1.0, 2.0)
    }

    /// The calls that the limit took before it first refused.
    pub(super) fn depth(&self) -> f64 {
        self.opening.0.calls
    }

    /// How many usual calls a count can be off by, as calls are whole and differ in size.
    pub(super) fn noise(unit: Unit) -> f64 {
        if unit == Unit::Requests { 1.5 } else { 3.0 }
    }

    /// The estimate after another stretch, which was refused at a `pace` of so many calls a second.
    pub(super) fn next(&self, stretch: Stretch, pace: f64, unit: Unit, log: &Log) -> Self {
        let amount = |load| (log.prices.of(unit, load) / log.typical_cost(unit)).max(1e-9);
        let larger = |a, b| if amount(a) >= amount(b) { a } else { b };
        let (accepted, elapsed) = (
            larger(stretch.accepted(log), log.typical() * 0.5),
            stretch.elapsed(),
        );

        // Stretches that agree make one longer measure.
        let difference = (amount(accepted) - amount(self.proven) * elapsed).abs();
        let agrees = difference <= 1.5 * Self::noise(unit) + amount(accepted) / 100.0;
        let earlier = if agrees {
            self.over.min(8.0 * elapsed)
        } else {
            0.0
        };
        let mut over = earlier + elapsed;
        let mut proven = (self.proven * earlier + accepted) * (1.0 / over);
        let mut opening = self.opening;
        let was_over = pace > self.proven.calls;

        // A window that keeps refusing after a few calls is a bucket that was in debt.
        let is_fragment = amount(accepted) < amount(opening.0);
        let is_tiny = amount(accepted) < amount(opening.0) / 10.0;
        let fragments = if is_tiny && !was_over {
            self.fragments + 1
        } else {
            0
        };
        let window = self.window.filter(|_| fragments < 3);
        if let Some(window) = window {
            let by_window = self.by_window(stretch, unit, log);
            if is_fragment && !was_over {
                // It says little by itself, but the estimate has been refused and must fall.
                proven = by_window * (amount(proven) / amount(by_window)).sqrt().clamp(0.85, 1.0);
            } else if is_fragment || was_over {
                proven = if is_fragment {
                    by_window
                } else {
                    larger(proven, by_window)
                };
            }
            over = over.max(window);
            // Going faster cannot show that the limit is lower, only that refusals are punished.
            if was_over {
                proven = larger(proven, self.proven);
            }
        } else if was_over
            && self.over > 0.0
            && elapsed < self.over / 2.0
            && self.likely.calls > self.proven.calls
        {
            // The last guess was too high, so the bucket is deeper than it first seemed.
            opening.0 = opening.0 * 2.0;
        }
        let depth =
            (amount(opening.0) - amount(proven) * opening.1).max(1.0) + Self::noise(unit) / 2.0;
        let by_bucket = Self::by_bucket(stretch, depth, amount, log);
        Self {
            proven,
            over,
            likely: proven * (by_bucket / amount(proven)).max(1.0),
            opening,
            window,
            fragments,
        }
    }

    /// A window holds what it first accepted. It refused with that much in it, and it had let go of
    /// the earliest of those calls when it opened again.
    fn by_window(&self, stretch: Stretch, unit: Unit, log: &Log) -> Load {
        let size = log.prices.of(unit, self.opening.0);
        let rate =
            |from: Mark, to: Mark| log.between(from, to) * (1.0 / (to.at - from.at).max(SHUT));
        let last = log.reaching_back(stretch.end, unit, size);
        let before = log.reaching_back(last, unit, size);
        // The window before was accepted whole, which shows more if a refusal brings a ban.
        let is_whole = before.number() > stretch.start.number();
        let whole_calls = 1.0 - 1.0 / self.depth().max(1.0);
        match (rate(last, stretch.end), rate(before, last) * whole_calls) {
            (last, before) if is_whole && before.calls > last.calls => before,
            (last, _) => last,
        }
    }

    /// The least `amount` a second at which a bucket of this `depth` would have lasted as it did.
    fn by_bucket(stretch: Stretch, depth: f64, amount: impl Fn(Load) -> f64, log: &Log) -> f64 {
        let (refused_at, end) = (stretch.refused.0, log.at(stretch.refused.0));
        let spans =
            std::iter::successors(Some(refused_at - stretch.start.at), |span| Some(span / 1.3));
        let rate = |span: Seconds| {
            let from = log.first_after(refused_at - span);
            (amount(log.between(from, end)) - depth) / (refused_at - from.at).max(JITTER)
        };
        spans.take(16).map(rate).fold(0.0, f64::max)
    }
}
