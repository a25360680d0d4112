//! What one response says of one limit, and when that was true.

use std::ops::Range;

use crate::{
    Reading, ResetForm, Seconds, Unit,
    pace::{
        JITTER,
        log::{Log, Mark},
        shape::{Anchor, Bucket},
    },
};

/// When a limiter writes its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timing {
    /// As the call arrives, so that they are as old as the call.
    Arrival,
    /// As the answer leaves, so that they include later calls.
    Departure,
}

impl Timing {
    pub(super) const BOTH: [Self; 2] = [Self::Arrival, Self::Departure];
}

/// A reading, with the call that it came from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) unit: Unit,
    pub(super) reading: Reading,
    pub(super) sent: Mark,
    pub(super) answered_at: Seconds,
    /// The start of the run of sends that the call was in.
    pub(super) run: Mark,
    pub(super) cost: f64,
    pub(super) accepted: bool,
    /// The wait that a refusal stated.
    pub(super) wait: Option<Seconds>,
}

/// A sample as one [`Timing`] places it.
#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub(super) anchor: Anchor,
    /// The levels that it is consistent with, given rounding and calls that overtake each other.
    pub(super) levels: Range<f64>,
}

impl Placed {
    /// By how much it may be off.
    pub(super) fn doubt(&self) -> f64 {
        (self.levels.end - self.levels.start).max(0.0)
    }
}

/// The factor by which a cost may be off. One in tokens is only a guess.
fn cost_doubt(unit: Unit) -> f64 {
    if unit == Unit::Requests { 1.0 } else { 2.0 }
}

/// Whether a reading shows no room for `cost`.
pub(super) fn lacks(unit: Unit, reading: &Reading, cost: f64) -> bool {
    (reading.remaining as f64) < cost * cost_doubt(unit) + f64::from(reading.rounding)
}

impl Sample {
    pub(super) fn remaining(&self) -> f64 {
        self.reading.remaining as f64
    }

    /// Whether the call was refused with no room for it.
    pub(super) fn is_short(&self) -> bool {
        !self.accepted && lacks(self.unit, &self.reading, self.cost)
    }

    /// When it was true, if headers have this `timing`.
    pub(super) fn moment(&self, timing: Timing) -> Seconds {
        match timing {
            Timing::Arrival => self.sent.at,
            Timing::Departure => (self.answered_at - JITTER).max(self.sent.at),
        }
    }

    /// When the reset falls, as far as its rounding lets one tell.
    pub(super) fn reset_span(&self, timing: Timing) -> Option<(Seconds, Seconds)> {
        let from = match timing {
            Timing::Arrival => self.sent.at,
            Timing::Departure => self.answered_at,
        };
        let (latest, rounding) = match (self.reading.reset, self.reading.reset_form) {
            (Some(reset), ResetForm::Precise) => (from + reset.as_secs_f64(), JITTER),
            (Some(reset), ResetForm::WholeSeconds) => (from + reset.as_secs_f64(), 1.0),
            // It is read against a `Date` that is rounded down, and set as the answer leaves.
            (Some(reset), ResetForm::Moment) => (self.answered_at + reset.as_secs_f64(), 2.0),
            (None, _) => (from + self.wait.filter(|_| self.is_short())?, 1.0),
        };
        Some((latest - rounding, latest))
    }

    pub(super) fn place(
        &self,
        timing: Timing,
        (reset_at, opened): (Option<Seconds>, Option<Mark>),
        capacity: f64,
        log: &Log,
    ) -> Placed {
        let (at, unit) = (self.moment(timing), self.unit);
        let mark = match timing {
            Timing::Arrival => self.sent,
            Timing::Departure => log.at(at),
        };
        let own = if self.accepted { self.cost } else { 0.0 };
        let before = (log.spent(unit, log.at(at - JITTER), mark) - own).max(0.0);
        let after = log.spent(unit, mark, log.at(at + JITTER));
        let (remaining, rounding) = (self.remaining(), f64::from(self.reading.rounding) / 2.0);
        let used = capacity - remaining;
        let accounts_for_use = |opened: &Mark| {
            let sent = log.spent(unit, *opened, mark);
            used <= sent + after && sent - before <= used * cost_doubt(unit)
        };
        Placed {
            anchor: Anchor {
                mark,
                remaining,
                reset_at,
                opened: opened.into_iter().chain([self.run]).find(accounts_for_use),
            },
            levels: remaining - before - rounding..remaining + after + rounding + 1.0,
        }
    }

    /// Whether a bucket that refills in `period` would take as long to fill as the reset says.
    pub(super) fn fits_bucket(&self, period: Seconds) -> bool {
        let (Some(limit), Some(reset)) = (self.reading.limit, self.reading.reset) else {
            return false;
        };
        let (per_unit, rounding) = (period / limit as f64, f64::from(self.reading.rounding));
        let used = (limit as f64 - self.remaining()).max(0.0);
        let (early, late) = match self.reading.reset_form {
            ResetForm::Precise => (0.002, 0.002),
            ResetForm::WholeSeconds => (1.0, 1.0),
            ResetForm::Moment => (1.0 + self.answered_at - self.sent.at, 2.0),
        };
        // A bucket in debt shows itself as merely empty, and takes longer to fill.
        let debt = match (self.reading.remaining, self.accepted) {
            (0, _) => period / 2.0,
            (_, false) => period / 20.0,
            _ => 0.0,
        };
        // Providers' own arithmetic strays by a percent or two.
        let soonest = ((used - 1.0).max(used.min(1.0)) - rounding) * per_unit * 0.98 - early;
        let latest = (used + rounding) * per_unit * 1.02 + late + debt;
        (soonest..=latest).contains(&reset.as_secs_f64())
    }

    /// A bucket's level where the reset or the wait shows more than the remainder: a fraction of a
    /// unit, or a debt.
    pub(super) fn exact_level(&self, bucket: Bucket, capacity: f64) -> Option<f64> {
        let remaining = self.remaining();
        let is_precise = bucket.is_stated && self.reading.reset_form == ResetForm::Precise;
        let by_reset = (self.reading.reset.filter(|_| is_precise))
            .map(|reset| capacity - reset.as_secs_f64() * bucket.rate)
            .filter(|level| *level < remaining + 1.0 && (*level >= remaining || remaining == 0.0));
        let by_wait = (self.wait.filter(|_| remaining == 0.0))
            .map(|wait| self.cost - (wait - f64::from(wait.fract() == 0.0)) * bucket.rate)
            .filter(|level| *level < 0.0);
        by_reset.or(by_wait).map(|level| level.max(-capacity))
    }
}
