//! Something that keeps calls from leaving, but for a probe now and then.

use serde::{Deserialize, Serialize};

use super::{Applicant, Failure, Proof};
use crate::{INSTANT, LONGEST_SILENCE, LONGEST_STALL, Seconds};

/// The gap before the first probe. It doubles with each probe that fails, or in an outage with
/// every other, as a queue is waiting for the recovery.
const FIRST_GAP: Seconds = 0.25;

/// The longest gap between the probes of an outage.
const OUTAGE_GAP: Seconds = 1.9;

/// The same for a closure whose end is unknown.
const CLOSED_GAP: Seconds = 4.5;

/// The same for an allowance with a known reset, which only an upgrade brings back early.
const KNOWN_RESET_GAP: Seconds = 60.0;

/// The failed probes after which a closure turns requests away.
const CONFIRMING_PROBES: u32 = 2;

/// A probe that has been out for this many times as long as the failures took is being served.
const SLOWER_THAN_FAILURE: f64 = 3.0;

/// However scarce attempts are, a recovery is noticed within this share of the outage's length.
const LONGEST_DELAY: f64 = 0.25;

/// A barrier that no request has tested for this long is forgotten.
const UNTESTED_LIFE: Seconds = 60.0;

/// Why calls are kept from leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Block {
    /// The provider asked for a wait.
    Held,
    /// A run of failures opened the breaker.
    Outage,
    /// The allowance for the day, month or plan is spent.
    QuotaExhausted,
    /// The account needs money.
    Billing,
    /// The model does not exist there, or the key that we hold for it is not accepted.
    Gone,
}

impl Block {
    /// The name used in logs and metrics, such as `quota_exhausted`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Outage => "outage",
            Self::QuotaExhausted => "quota_exhausted",
            Self::Billing => "billing",
            Self::Gone => "gone",
        }
    }

    /// Whether a short wait is not expected to cure it.
    pub(crate) fn is_closure(self) -> bool {
        !matches!(self, Self::Held | Self::Outage)
    }
}

/// How a barrier keeps one request waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocked {
    /// Why.
    pub block: Block,
    /// When the answer may be different.
    pub ask_at: Seconds,
    /// The first moment that is worth waiting for. It is infinite if none is.
    pub hope_at: Seconds,
    /// When the barrier ends by itself, if it does.
    pub until: Option<Seconds>,
}

/// A [`Block`] in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Barrier {
    /// Why it stands.
    pub block: Block,
    /// When it ends by itself, if it does.
    pub until: Option<Seconds>,
    /// When the latest call that failed in this way was sent.
    pub(crate) evidence_at: Seconds,
    pub(crate) next_probe: Seconds,
    pub(crate) failed_probes: u32,
    raised_at: Seconds,
    last_probe: Seconds,
    /// When the probe that is out will count as served.
    served_at: Option<Seconds>,
    failure_took: Seconds,
}

impl Barrier {
    /// The barrier that `failure` calls for. Its call was sent at `sent_at`.
    pub(super) fn new(now: Seconds, sent_at: Seconds, failure: &Failure) -> Self {
        let mut barrier = Self::starting(failure.block, now);
        barrier.failed_probes = match failure.proof {
            Proof::Run => 0,
            Proof::OneProbe => CONFIRMING_PROBES - 1,
            Proof::Stated => u32::MAX,
        };
        barrier.learn(now, sent_at, failure);
        if failure.proof != Proof::OneProbe {
            barrier.next_probe = barrier.next_probe.max(now + barrier.gap());
        }
        barrier
    }

    /// A barrier of which nothing more is known yet.
    pub(crate) fn starting(block: Block, now: Seconds) -> Self {
        Self {
            block,
            until: None,
            evidence_at: Seconds::NEG_INFINITY,
            next_probe: now,
            failed_probes: 0,
            raised_at: now,
            last_probe: Seconds::NEG_INFINITY,
            served_at: None,
            failure_took: 0.0,
        }
    }

    /// Takes in another failure. It never cuts short a wait that was asked for.
    pub(super) fn learn(&mut self, now: Seconds, sent_at: Seconds, failure: &Failure) {
        if let Some(lasts) = failure.lasts {
            self.until = Some(self.until.unwrap_or(now).max(now + lasts));
        }
        let silence = failure.wait.unwrap_or(0.0).min(LONGEST_SILENCE);
        self.next_probe = self.next_probe.max(now + silence);
        self.evidence_at = self.evidence_at.max(sent_at);
        self.failure_took = (now - sent_at).max(self.failure_took / 2.0);
    }

    /// Takes in what another process knows of the same barrier.
    pub(crate) fn merge(&mut self, other: &Self) {
        /// Our own news comes back later by a round trip, which must not add up.
        const ECHO: Seconds = 0.1;
        let later = |own: Seconds, other: Seconds| if other > own + ECHO { other } else { own };
        self.until = (self.until.zip(other.until))
            .map(|(own, other)| later(own, other))
            .or(self.until);
        self.next_probe = later(self.next_probe, other.next_probe);
        self.evidence_at = later(self.evidence_at, other.evidence_at);
        self.failed_probes = self.failed_probes.max(other.failed_probes);
    }

    fn longest_gap(&self) -> Seconds {
        match (self.block, self.until) {
            (Block::Held, _) => LONGEST_SILENCE,
            (Block::Outage, _) => OUTAGE_GAP,
            (_, Some(_)) => KNOWN_RESET_GAP,
            (_, None) => CLOSED_GAP,
        }
    }

    fn gap(&self) -> Seconds {
        let probes_per_doubling = if self.block == Block::Outage {
            2.0
        } else {
            1.0
        };
        let doublings = f64::from(self.failed_probes) / probes_per_doubling;
        (FIRST_GAP * doublings.exp2()).min(self.longest_gap())
    }

    /// Whether it still keeps calls from leaving.
    pub(crate) fn stands(&self, now: Seconds) -> bool {
        self.until.is_none_or(|until| now + INSTANT < until)
            && self.served_at.is_none_or(|at| now + INSTANT < at)
            && now < self.probe_due_by() + UNTESTED_LIFE
    }

    /// The latest that a waiting request would probe.
    fn probe_due_by(&self) -> Seconds {
        let stretched = self.last_probe + (self.last_probe - self.raised_at) * LONGEST_DELAY;
        self.next_probe.max(stretched)
    }

    /// Notes that a probe has left.
    pub(super) fn probe(&mut self, now: Seconds) {
        (self.last_probe, self.next_probe) = (now, now + self.gap());
        let patience = (self.failure_took * SLOWER_THAN_FAILURE).max(FIRST_GAP);
        self.served_at.get_or_insert(now + patience);
    }

    /// Notes that a probe has ended without showing anything.
    pub(super) fn probe_ended(&mut self) {
        self.served_at = None;
    }

    /// Notes that a probe has failed in the same way.
    pub(super) fn probe_failed(&mut self, now: Seconds, proof: Proof) {
        self.served_at = None;
        self.failed_probes = match proof {
            Proof::Run => self.failed_probes.saturating_add(1),
            Proof::OneProbe | Proof::Stated => u32::MAX,
        };
        let from = self.last_probe.max(now - self.failure_took.min(FIRST_GAP));
        self.next_probe = self.next_probe.max(from + self.gap());
    }

    /// How it keeps `who` waiting, or `None` if `who` may leave as its probe.
    pub(super) fn blocks(&self, now: Seconds, who: &Applicant) -> Option<Blocked> {
        let probe_at = self.probe_at(now, who);
        if probe_at <= now + INSTANT {
            return None;
        }
        let until = self.until.unwrap_or(Seconds::INFINITY);
        let ask_at = probe_at.min(until).min(self.served_at.unwrap_or(until));
        let is_certain = self.block == Block::Held || self.turns_away(who);
        Some(Blocked {
            block: self.block,
            ask_at,
            hope_at: if is_certain { until } else { ask_at },
            until: self.until,
        })
    }

    /// Each probe of an outage costs a waiter one attempt. Where the waiters are few, the probes
    /// are spread out, so that their attempts last until their deadline.
    fn probe_at(&self, now: Seconds, who: &Applicant) -> Seconds {
        let Some(spare) = who.spare_attempts.filter(|_| self.block == Block::Outage) else {
            return self.next_probe;
        };
        let time_left = who.deadline.map_or(LONGEST_STALL, |at| at - now);
        let spread = self.last_probe + time_left / f64::from(spare).max(INSTANT);
        spread.clamp(self.next_probe, self.probe_due_by())
    }

    /// A closure turns a request away only on the word of probes. Until the gaps have grown,
    /// background work asks for one that left after it came: a loop that is refused at once would
    /// lose its whole list to a few bad requests in a row.
    fn turns_away(&self, who: &Applicant) -> bool {
        let is_settled = self.gap() >= CLOSED_GAP.min(self.longest_gap());
        self.block.is_closure()
            && self.failed_probes >= CONFIRMING_PROBES
            && self.served_at.is_none()
            && (who.interactive || is_settled || who.arrived < self.last_probe)
    }
}
