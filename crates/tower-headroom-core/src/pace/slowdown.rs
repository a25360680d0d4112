//! The rate after a provider has said that traffic grew too quickly.
//!
//! It is halved and then climbs back. The climb is brief at first, as one refusal may be a passing
//! matter, and slower each time that the provider objects again to a rate that has been regained.

use super::{JITTER, log::Mark};
use crate::Seconds;

/// The seconds in which the rate rises by half: at first, and at the slowest, which is OpenAI's
/// guidance.
const CLIMB: (Seconds, Seconds) = (0.25, 900.0);

/// So many calls in a row must have been accepted to show that a cut helped.
const CALM_CALLS: u64 = 30;

#[derive(Clone, Copy, Debug)]
pub(super) struct Slowdown {
    /// The calls a second that were too many.
    refused_rate: f64,
    /// The last send before the cut, at the time of the cut.
    since: Mark,
    /// Zero if the cut did not stop the refusals, and so is not in force.
    climb: Seconds,
    next_at: Seconds,
}

impl Slowdown {
    /// Notes that `call` was refused at `recent` calls a second. `now` is the log's latest point.
    pub(super) fn after(last: Option<Self>, now: Mark, call: Mark, recent: f64) -> Self {
        let climb = match last {
            None => CLIMB.0,
            Some(last) if call.number() <= last.since.number() => return last,
            Some(last) if last.climb > 0.0 && call.number() > last.since.number() + CALM_CALLS => {
                (last.climb * 8.0).min(CLIMB.1)
            }
            Some(_) => 0.0,
        };
        let refused_rate = recent.max(2.0);
        Self {
            refused_rate,
            since: now,
            climb,
            next_at: now.at + 2.0 / refused_rate,
        }
    }

    /// The calls a second that are allowed, until they are well above the refused rate.
    pub(super) fn rate(&self, now: Seconds) -> Option<f64> {
        let climbs = (now - self.since.at).max(0.0) / self.climb;
        (climbs < 3.0).then(|| self.refused_rate / 2.0 * 1.5_f64.powf(climbs))
    }

    pub(super) fn has_lapsed(&self, now: Seconds) -> bool {
        now - self.since.at > 3.0 * self.climb + CLIMB.1
    }

    /// When a call may leave that has `ahead` others before it, if the cut is in force.
    pub(super) fn room_at(&self, now: Seconds, ahead: f64) -> Option<Seconds> {
        let at = self.next_at.max(now) + ahead / self.rate(now)?;
        Some(at.min(self.since.at + 3.0 * self.climb))
    }

    pub(super) fn send(&mut self, now: Seconds) {
        if let Some(rate) = self.rate(now) {
            self.next_at = self.next_at.max(now - JITTER) + 1.0 / rate;
        }
    }
}
