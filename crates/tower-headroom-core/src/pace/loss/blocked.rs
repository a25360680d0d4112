//! A spent limit, and the single calls that find out when it lets calls through again.

use super::{Refusal, cruise::Cruise};
use crate::{
    LONGEST_SILENCE, Seconds,
    pace::{JITTER, Receipt, log::Mark},
};

/// Windows are a multiple of one of these many seconds. The first two are also the longest gaps
/// between probes.
const ROUND_TIMES: [Seconds; 5] = [300.0, 60.0, 15.0, 5.0, 1.0];

#[derive(Clone, Debug)]
pub(super) struct Blocked {
    /// When the first refused call left, and the last.
    pub(super) since: Seconds,
    pub(super) last_refused: Seconds,
    /// The pace that led to this.
    pub(super) cruise: Option<Cruise>,
    /// The probe that has not been refused so far.
    pub(super) probe: Option<Receipt>,
    pub(super) probe_at: Seconds,
    failed_probes: u32,
    /// The probes have come to be resends, as no waiter is left that has not failed.
    is_short_of_attempts: bool,
    /// The accepted calls in flight, for as long as every refusal came with at least that many.
    pub(super) full: Option<usize>,
    pub(super) cause: Cause,
    /// When the refusals began that were at first in question.
    pub(super) suspected_at: Seconds,
    /// Whether a wait was stated.
    pub(super) is_hinted: bool,
    /// If the provider calls it an overload, from when an open breaker shows it to be an outage.
    pub(super) outage_from: Option<Seconds>,
}

/// What is to be learned from a blocked spell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Limit,
    /// Perhaps a passing incident. It teaches a limit only if another soon follows.
    Incident,
    /// The same for an outage. The breaker does the probing.
    Outage,
}

/// What the gaps between probes depend on.
pub(super) struct Schedule {
    /// Where the limit last began to let calls through.
    pub(super) start: Mark,
    /// The calls that it has accepted since.
    pub(super) accepted: f64,
    /// The share of calls that are refused by chance.
    pub(super) chance: f64,
}

impl Blocked {
    pub(super) fn new(
        since: Seconds,
        cruise: Option<Cruise>,
        full: Option<usize>,
        cause: Cause,
    ) -> Self {
        Self {
            since,
            last_refused: since,
            cruise,
            probe: None,
            probe_at: since,
            failed_probes: 0,
            is_short_of_attempts: false,
            full,
            cause,
            suspected_at: since,
            is_hinted: false,
            outage_from: None,
        }
    }

    /// Notes that `call` did not get through, and returns whether it was the probe.
    pub(super) fn fail(&mut self, call: &Receipt) -> bool {
        let was_probe = self
            .probe
            .take_if(|probe| probe.mark == call.mark)
            .is_some();
        self.is_short_of_attempts |= was_probe && call.is_resend && self.failed_probes >= 8;
        self.failed_probes += u32::from(was_probe);
        was_probe
    }

    pub(super) fn refuse(&mut self, call: &Receipt, refusal: &Refusal) {
        self.last_refused = self.last_refused.max(call.mark.at);
        self.is_hinted |= refusal.wait.is_some();
        let was_probe = self.fail(call);
        self.full = self.full.and_then(|full| match was_probe {
            true => (call.beside >= full).then_some(full),
            // Refused calls were in flight beside each other, so the last count is the true one.
            false => Some(full.min(refusal.in_flight)),
        });
    }

    /// Whether calls were refused for a while with the same number in flight, as under a cap.
    pub(super) fn was_full_for_long(&self) -> bool {
        self.last_refused - self.suspected_at > 2.0 * JITTER
    }

    /// Puts off the next probe after a refusal, which may have stated a `wait`.
    pub(super) fn schedule(&mut self, now: Seconds, wait: Option<Seconds>, schedule: Schedule) {
        let so_far = now - self.since;
        let at = match wait {
            Some(wait) if self.failed_probes == 0 => now + wait,
            // The stated wait has proved too short, as it does when others are waiting it out too.
            Some(wait) => now + wait.max((so_far / 2.0).min(ROUND_TIMES[1])),
            None => self.unhinted(now, so_far, schedule),
        };
        self.probe_at = self.probe_at.max(at.min(now + LONGEST_SILENCE));
    }

    fn unhinted(&self, now: Seconds, so_far: Seconds, schedule: Schedule) -> Seconds {
        let least = match self.cruise {
            Some(cruise) => cruise.recovery(),
            None => 2.0 * JITTER * f64::from(1 + self.failed_probes.min(2)),
        };
        // The fewer calls a limit allows, the fewer may be spent on finding its end.
        let share = (8.0 / schedule.accepted.max(1.0)).clamp(0.25, 1.5);
        // Once every waiter has been refused, their attempts have to last.
        let share = if self.is_short_of_attempts {
            share.max(0.6)
        } else {
            share
        };
        let longest = ROUND_TIMES[usize::from(!self.is_short_of_attempts)];
        let gap = (so_far * share).max(least).min(longest);
        let is_shut = f64::from(self.failed_probes) > (schedule.chance * 10.0).floor();
        if !is_shut || gap < if self.cruise.is_some() { 0.5 } else { 0.2 } {
            return now + gap;
        }
        // Try just after a round time, as many windows open with their first call.
        let step = ROUND_TIMES
            .into_iter()
            .find(|step| *step <= gap)
            .unwrap_or(1.0);
        let origin = schedule.start.at + 2.0 * JITTER;
        let steps = |at: Seconds| ((at - origin) / step).floor();
        origin + steps(now + gap).max(steps(now) + 1.0) * step
    }
}
