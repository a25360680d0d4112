//! How long refusals take to come back.

use crate::{Seconds, pace::JITTER};

/// What is left of the slowest time after each quicker refusal.
const SLOWEST_KEPT: f64 = 0.8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RefusalTimes {
    quickest: Seconds,
    slowest: Seconds,
    /// When a refusal last came back late.
    late_at: Seconds,
}

impl RefusalTimes {
    pub(super) fn new(took: Seconds) -> Self {
        Self {
            quickest: took,
            slowest: took,
            late_at: Seconds::NEG_INFINITY,
        }
    }

    /// Notes a refusal, and returns whether it was held up on the way, or came with one that was.
    pub(super) fn note(&mut self, now: Seconds, took: Seconds) -> bool {
        if took > 1.5 * self.quickest + JITTER / 2.0 {
            self.late_at = now;
        }
        // If all of them come late, that is the new rule.
        self.quickest = took.min(self.quickest + JITTER / 20.0);
        self.slowest = took.max(self.slowest * SLOWEST_KEPT);
        now - self.late_at <= 1.5 * JITTER
    }

    /// The seconds after which a call that has not been refused is taken to have passed.
    pub(super) fn passes_after(&self) -> Seconds {
        self.slowest * 1.25 + JITTER / 2.0
    }
}
