//! How quickly a lane's traffic may grow.
//!
//! Refusals come back in milliseconds and successes in seconds, so the ramp runs by the clock and
//! does not wait for answers. A rate that doubles in a fixed time rises by a fixed step for each
//! call, which is how it is computed here: only calls that use up the credit raise it.

use std::{f64::consts::LN_2, ops::Range};

use super::JITTER;
use crate::Seconds;

/// The calls that may leave at once before anything is known, and then in a second.
pub(super) const OPENING: f64 = 8.0;

/// The calls a second that each call adds, so that the rate doubles every 0.2 s. A faster ramp
/// would spend a small window before the first answer could describe it.
const STEP: f64 = LN_2 / 0.2;

/// Between these calls a second it climbs half as fast. Many limits are met here, and each call
/// that leaves before the first refusal is back is wasted.
const GENTLE: Range<f64> = 150.0..500.0;

/// Long prompts meet a limit on tokens sooner. From this many tokens on, they take half a step.
pub(super) const LONG_PROMPT: f64 = 3_000.0;

/// After this many seconds without a call, what the ramp reached says little of the present.
const FORGET_AFTER: Seconds = 120.0;

#[derive(Clone, Debug)]
pub(super) struct Ramp {
    /// Calls a second, for all the processes that share the lane together.
    rate: f64,
    /// Calls that may leave at once, as of `at`.
    credit: f64,
    burst: f64,
    at: Seconds,
    /// The processes that open the same quota, this one included.
    sharers: f64,
}

impl Default for Ramp {
    fn default() -> Self {
        Self {
            // The last call of the opening burst adds the first step.
            rate: OPENING - STEP,
            credit: OPENING,
            burst: OPENING,
            at: 0.0,
            sharers: 1.0,
        }
    }
}

impl Ramp {
    pub(super) fn advance(&mut self, now: Seconds, last_send: Seconds) {
        if now - last_send > FORGET_AFTER {
            self.restart(0.0);
        }
        // A late timer must not cost a fast lane its turn.
        let most = self.burst.max(self.rate * JITTER);
        self.credit = (self.credit + self.rate * (now - self.at).max(0.0)).min(most);
        self.at = now;
    }

    /// Starts again from `rate` calls a second, as a limit has just shown itself.
    pub(super) fn restart(&mut self, rate: f64) {
        (self.rate, self.burst) = (rate.max(OPENING - STEP), OPENING);
        self.credit = self.credit.min(OPENING);
    }

    /// Stores no burst for the present, as a refusal has come and a wait for it may follow.
    pub(super) fn refuse(&mut self) {
        if self.is_binding() {
            self.burst = self.sharers.min(self.burst);
        }
    }

    /// A call uses up as much credit as one from every process.
    fn cost(&self) -> f64 {
        self.sharers.min(self.burst)
    }

    pub(super) fn turn_at(&self, interactive: bool, in_flight: usize) -> Seconds {
        // One call at a time cannot outrun its refusals.
        if in_flight == 0 && self.sharers == 1.0 {
            return self.at;
        }
        // People arrive in clumps, so they may run a little ahead.
        let overdraft = if interactive { OPENING / 2.0 } else { 0.0 };
        self.at + (self.cost() - self.credit - overdraft).max(0.0) / self.rate
    }

    /// Lets bursts be stored again.
    pub(super) fn relax(&mut self) {
        self.burst = self.burst.max(OPENING);
    }

    /// Returns whether the ramp is what holds the lane back.
    pub(super) fn send(&mut self, prompt_tokens: f64) -> bool {
        // A lone call does not wait for its turn, and so runs up no more debt.
        self.credit = (self.credit - self.sharers).max(self.credit.min(-OPENING / 2.0));
        self.climb(1.0 / (1.0 + (prompt_tokens / LONG_PROMPT).min(1.0)));
        self.is_binding()
    }

    /// A success that shows no limit. Where those come quickly so would a refusal, and the ramp can
    /// afford to be steeper.
    pub(super) fn succeed(&mut self) {
        self.climb(1.0);
    }

    /// Whether calls are using up all the credit, or nearly.
    pub(super) fn is_binding(&self) -> bool {
        self.credit < self.cost() + self.rate * JITTER / 2.0
    }

    fn climb(&mut self, steps: f64) {
        if self.is_binding() {
            let step = if GENTLE.contains(&self.rate) {
                STEP / 2.0
            } else {
                STEP
            };
            self.rate += step * steps * self.sharers;
        }
    }

    /// Skips ahead to a rate that the headers promise. They may hide enforcement by the second,
    /// so only one second's worth is released, less the `recent` calls.
    pub(super) fn lift(&mut self, rate: f64, recent: impl FnOnce() -> f64) {
        let rate = rate * self.sharers;
        if rate.is_finite() && rate > self.burst * 1.25 {
            self.credit = self.credit.max(rate - recent() * self.sharers);
            (self.rate, self.burst) = (self.rate.max(rate), rate);
        }
    }

    /// `opened_with` calls have just left on the word of a smaller count. The processes that were
    /// missing from it will have sent as many, so the ramp moves on by those and waits out their time.
    pub(super) fn share_with(&mut self, sharers: f64, opened_with: f64) {
        let missed = opened_with * (sharers - self.sharers).max(0.0);
        let covered = missed.min(self.credit.max(0.0));
        let growth = 1.0 + (missed - covered) * STEP / self.rate;
        self.rate *= growth;
        self.credit = (self.credit - covered) * growth - self.rate * growth.ln() / STEP;
        self.sharers = sharers;
    }
}
