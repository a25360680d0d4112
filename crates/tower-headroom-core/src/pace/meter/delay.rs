//! How much later than they were sent calls may have reached the limiter.
//!
//! A window counts a call from its arrival. So one that was held up on the way, by a new connection
//! or a stall, comes back late. That shows only where answers usually take the same time.

use super::sample::Sample;
use crate::{Seconds, pace::JITTER};

/// The longest delay that is allowed for. A lane's first calls, which need connections, get half.
const LONGEST_DELAY: Seconds = 0.5;

/// About how many answers show whether their times are steady.
const MEMORY: f64 = 50.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Delay {
    /// How long the quickest recent success took.
    quickest: Seconds,
    /// The recent share of successes that took hardly longer.
    steady: f64,
    /// The longest delay that still counts, and when the last delayed call left.
    longest: Seconds,
    sent_at: Seconds,
}

impl Delay {
    pub(super) fn new(first: &Sample) -> Self {
        Self {
            quickest: Seconds::INFINITY,
            steady: 1.0,
            longest: if first.run.number() == 0 {
                LONGEST_DELAY / 2.0
            } else {
                0.0
            },
            sent_at: first.run.at,
        }
    }

    /// Notes an answer about a limit with this `period`, and returns whether it was delayed.
    pub(super) fn note(&mut self, sample: &Sample, period: Seconds) -> bool {
        if !sample.accepted {
            return false;
        }
        let took = sample.answered_at - sample.sent.at;
        self.quickest = took.min(self.quickest + JITTER / MEMORY);
        let (excess, is_steady) = (took - self.quickest, self.steady > 0.4);
        self.steady += (f64::from(excess <= JITTER) - self.steady) / MEMORY;
        let is_delayed = is_steady && excess > JITTER;
        if is_delayed {
            self.longest = excess
                .min(LONGEST_DELAY)
                .max(self.get(sample.sent.at + period / 2.0, period));
            self.sent_at = self.sent_at.max(sample.sent.at);
        }
        is_delayed
    }

    /// The delay of the calls that a limit with this `period` may be giving back at `now`.
    pub(super) fn get(&self, now: Seconds, period: Seconds) -> Seconds {
        match now < self.sent_at + period + 3.0 * LONGEST_DELAY {
            true => self.longest.min(period / 8.0),
            false => 0.0,
        }
    }
}
