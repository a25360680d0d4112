//! The rate after a provider has said that traffic grew too quickly.

use crate::Seconds;

/// The seconds in which the rate rises by half: after one `slow_down`, and while they recur, which
/// is OpenAI's guidance.
const CLIMB: (Seconds, Seconds) = (30.0, 900.0);

#[derive(Clone, Copy, Debug)]
pub(super) struct Slowdown {
    /// Calls a second, as of `since`.
    rate: f64,
    since: Seconds,
    climb: Seconds,
    next_at: Seconds,
}

impl Slowdown {
    /// Halves the `recent` calls a second, unless the refused call, sent at `sent_at`, left before
    /// the `last` cut.
    pub(super) fn after(last: Option<Self>, now: Seconds, sent_at: Seconds, recent: f64) -> Self {
        let (rate, climb) = match last {
            Some(last) if sent_at <= last.since => return last,
            Some(last) => ((last.rate(now).min(recent) / 2.0).max(0.1), CLIMB.1),
            None => ((recent / 2.0).max(1.0), CLIMB.0),
        };
        Self {
            rate,
            since: now,
            climb,
            next_at: now + 1.0 / rate,
        }
    }

    pub(super) fn rate(&self, now: Seconds) -> f64 {
        self.rate * 1.5_f64.powf((now - self.since) / self.climb)
    }

    pub(super) fn has_lapsed(&self, now: Seconds) -> bool {
        now - self.since > self.climb + CLIMB.1
    }

    /// When a call may leave that has `ahead` others before it.
    pub(super) fn room_at(&self, now: Seconds, ahead: f64) -> Seconds {
        self.next_at.max(now) + ahead / self.rate(now)
    }

    pub(super) fn send(&mut self, now: Seconds) {
        self.next_at = self.next_at.max(now - super::JITTER) + 1.0 / self.rate(now);
    }
}
