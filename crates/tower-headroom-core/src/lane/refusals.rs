//! Whether refusals of one kind show a limit, or only that some requests are always refused.

use crate::{LONGEST_SILENCE, Seconds, health::Run};

/// The different requests or classes that must be refused in a row to show a limit.
const RUN: usize = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Refusals {
    last_at: Option<Seconds>,
    /// Until then, a limit has shown, and single refusals are put down to it.
    limit_until: Seconds,
}

impl Refusals {
    /// Notes a refusal that is part of `runs`, and says whether a limit has shown.
    pub(super) fn note(&mut self, now: Seconds, runs: [Run; 2]) -> bool {
        self.last_at = Some(now);
        if runs.iter().any(|run| run.proves(RUN)) {
            self.limit_until = now + LONGEST_SILENCE;
        }
        now < self.limit_until
    }

    /// Notes a request that was refused again while others passed. The next may be as bad.
    pub(super) fn note_repeat(&mut self) {
        self.limit_until = 0.0;
    }

    /// Notes a resend that has passed. It had been refused for when it came, not for what it is.
    pub(super) fn note_cure(&mut self, now: Seconds) {
        if self.last_at.is_some_and(|at| now < at + LONGEST_SILENCE) {
            self.limit_until = now + LONGEST_SILENCE;
        }
    }
}
