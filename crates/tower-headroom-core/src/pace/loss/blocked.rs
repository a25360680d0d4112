//! A spent limit, and the single calls that find out when it lets calls through again.

use super::{
    RELAPSE, Refusal,
    cruise::Cruise,
    stretch::{SHUT, Stretch},
};
use crate::{
    LONGEST_SILENCE, Seconds,
    pace::{
        JITTER, Receipt,
        log::{Log, Mark},
        ramp::OPENING,
    },
};

/// Windows are a multiple of one of these many seconds.
const ROUND_TIMES: [Seconds; 5] = [300.0, 60.0, 15.0, 5.0, 1.0];

/// The least and the most that the next probe waits, as a share of the time blocked so far.
const GAP_GROWTH: (f64, f64) = (0.25, 1.5);

#[derive(Clone, Debug)]
pub(super) struct Blocked {
    /// When the first refused call left.
    pub(super) since: Seconds,
    /// Until when the limit is known to be spent, by refusals or by its own word.
    pub(super) spent_at: Seconds,
    /// The pace that led to this.
    pub(super) cruise: Option<Cruise>,
    /// The probe that has not been refused so far.
    pub(super) probe: Option<Receipt>,
    probe_at: Seconds,
    failed_probes: u32,
    /// When the latest refusal came back.
    refused_at: Seconds,
    pub(super) cause: Cause,
    /// Whether a wait was stated.
    pub(super) is_hinted: bool,
    /// The refusals began while traffic was growing as fast as it may.
    was_ramping: bool,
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
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    /// Where the limit last began to let calls through.
    pub(super) start: Mark,
    /// The calls that it has accepted since.
    pub(super) accepted: f64,
    /// The share of calls that are refused by chance.
    pub(super) chance: f64,
    /// Whether refused requests have been seen to pass later.
    pub(super) trusts_resends: bool,
}

impl Blocked {
    pub(super) fn new(since: Seconds, cruise: Option<Cruise>, cause: Cause) -> Self {
        Self {
            since,
            spent_at: since,
            cruise,
            probe: None,
            probe_at: since,
            failed_probes: 0,
            refused_at: since,
            cause,
            is_hinted: false,
            was_ramping: false,
            outage_from: None,
        }
    }

    /// Notes that `call` did not get through, and returns whether it was the probe.
    pub(super) fn fail(&mut self, call: &Receipt) -> bool {
        let was_probe = self
            .probe
            .take_if(|probe| probe.mark == call.mark)
            .is_some();
        self.failed_probes += u32::from(was_probe);
        was_probe
    }

    pub(super) fn refuse(&mut self, call: &Receipt, refusal: &Refusal) {
        self.spent_at = (self.spent_at).max(call.mark.at + refusal.wait.unwrap_or(0.0));
        self.is_hinted |= refusal.wait.is_some();
        self.was_ramping |= !self.fail(call) && refusal.is_ramping;
    }

    /// Whether the spell that ends `stretch` shows a limit.
    pub(super) fn teaches(&self, stretch: Stretch, log: &Log) -> bool {
        match self.cause {
            // A limit that is called an overload is a bucket, and never stays shut for long.
            Cause::Limit => self.outage_from.is_none() || !stretch.is_window(log),
            Cause::Incident => false,
            // Real outages do not end as soon as the traffic stops growing.
            Cause::Outage => self.was_ramping && stretch.shut() < SHUT,
        }
    }

    /// Puts off the next probe after a refusal, which may have stated a `wait`.
    pub(super) fn schedule(
        &mut self,
        now: Seconds,
        call: &Receipt,
        wait: Option<Seconds>,
        schedule: Schedule,
    ) {
        let so_far = now - self.since;
        let at = match wait {
            // Others may be waiting out the same hints, and a short one can fail many times.
            Some(wait) if self.failed_probes > 0 && 2.0 * wait < so_far * GAP_GROWTH.0 => {
                now + so_far * GAP_GROWTH.0
            }
            Some(wait) => now + wait,
            None => self.unhinted(now, so_far, schedule),
        };
        self.refused_at = now;
        // A resend may be refused for what it is, and its own backoff spaces it.
        if !call.is_resend || schedule.trusts_resends {
            self.probe_at = self.probe_at.max(at.min(now + LONGEST_SILENCE));
        }
    }

    /// Whether no request has tested the limit for so long that it may well be whole again.
    pub(super) fn has_lapsed(&self, now: Seconds) -> bool {
        now - self.probe_at > LONGEST_SILENCE.max(2.0 * (self.refused_at - self.since))
    }

    /// When the next probe may leave. Each costs a waiter an attempt, so if only so many `attempts`
    /// can be spared before a deadline, the gaps grow fast enough for them to last.
    pub(super) fn probe_at(&self, attempts: Option<(u32, Seconds)>) -> Seconds {
        let so_far = self.refused_at - self.since;
        let Some((spare, deadline)) = attempts.filter(|_| so_far > RELAPSE) else {
            return self.probe_at;
        };
        let growth = ((deadline - self.since) / so_far).powf(f64::from(spare + 1).recip());
        let gap = so_far * (growth - 1.0);
        // A stated wait ends at the best moment to try, which is worth a little.
        match self.spent_at > self.refused_at + gap / 4.0 {
            true => self.probe_at,
            false => self.probe_at.max(self.refused_at + gap),
        }
    }

    fn unhinted(&self, now: Seconds, so_far: Seconds, schedule: Schedule) -> Seconds {
        let least = match self.cruise {
            Some(cruise) => cruise.recovery(),
            None => 2.0 * JITTER * f64::from(1 + self.failed_probes.min(2)),
        };
        // The fewer calls a limit allows, the fewer may be spent on finding its end.
        let share = (OPENING / schedule.accepted.max(1.0)).clamp(GAP_GROWTH.0, GAP_GROWTH.1);
        let gap = (so_far * share).min(ROUND_TIMES[1]).max(least);
        // Where chance refuses many calls, a few failed probes do not yet suggest a window.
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
