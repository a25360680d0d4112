//! What a model's errors teach: a gain, a margin, and whether the headers can be believed at all.

use crate::{Seconds, pace::JITTER};

/// Bounds on the gain. Beyond them a lane would hardly send, and so hardly learn.
pub(super) const GAIN: (f64, f64) = (0.02, 32.0);

/// The gain follows the last few seconds, so that a new user of the key shows quickly, but on a slow
/// lane at least this many calls, or rounding would drown it.
const MEMORY: (Seconds, f64) = (3.0, 10.0);

/// What is in our favour is believed this many times more slowly than what is against us.
const CAUTION: f64 = 5.0;

/// What happened between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Step {
    pub(super) elapsed: Seconds,
    pub(super) calls: f64,
    /// The usual age of a reading.
    pub(super) latency: Seconds,
    /// By how much the second reading was above what was foreseen.
    pub(super) miss: f64,
    /// What the limit lost and what we spent, or zeros if that cannot be told.
    pub(super) lost: f64,
    pub(super) spent: f64,
}

#[derive(Clone, Copy, Debug)]
struct Ratio {
    lost: f64,
    spent: f64,
}

impl Ratio {
    fn note(&mut self, step: &Step, age: f64) {
        self.lost = self.lost / (1.0 + age) + step.lost;
        self.spent = self.spent / (1.0 + age) + step.spent;
    }

    fn get(self) -> f64 {
        if self.spent > 0.0 {
            self.lost / self.spent
        } else {
            1.0
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Errors {
    recent: Ratio,
    lasting: Ratio,
    /// The shortfall that has built up within the age of a reading.
    drift: f64,
    /// The largest recent drift.
    peak: f64,
    /// The recent share of readings that were far above what was foreseen.
    windfalls: f64,
}

impl Errors {
    /// Starts from a gain of 1, for calls that usually cost `one_call`.
    pub(super) fn new(one_call: f64) -> Self {
        let even = |amount| Ratio {
            lost: amount,
            spent: amount,
        };
        Self {
            recent: even(0.0),
            lasting: even(one_call * MEMORY.1),
            drift: 0.0,
            peak: 0.0,
            windfalls: 0.0,
        }
    }

    /// Forgets what was measured against another model.
    pub(super) fn restart(&mut self, one_call: f64) {
        *self = Self {
            windfalls: self.windfalls,
            ..Self::new(one_call)
        };
    }

    pub(super) fn note(&mut self, step: Step) {
        // A gain is applied to everything in flight, so it is measured over no less than that.
        let age = (step.elapsed / MEMORY.0.max(step.latency)).clamp(0.0, step.calls / MEMORY.1);
        if step.spent > 0.0 {
            self.recent.note(&step, age);
            self.lasting.note(&step, age / CAUTION);
        }
        let faded = 1.0 + step.elapsed.max(0.0) / step.latency.max(JITTER);
        self.drift = (self.drift / faded - step.miss).max(0.0);
        self.peak = self.drift.max(self.peak / (1.0 + age / CAUTION));
    }

    /// Notes whether a reading was far above what was foreseen, which no other user can cause.
    pub(super) fn note_windfall(&mut self, is_windfall: bool) {
        self.windfalls += (f64::from(is_windfall) - self.windfalls) / (CAUTION * MEMORY.1);
    }

    /// What the limit loses for each unit that we think we spend. This one figure covers other
    /// users of the key, sibling processes, and a provider that charges in another way.
    pub(super) fn gain(&self) -> f64 {
        let gain = self.recent.get().max(self.lasting.get().min(1.0));
        gain.clamp(GAIN.0, GAIN.1)
    }

    /// What to keep in hand. The next error may well be larger than the last.
    pub(super) fn margin(&self) -> f64 {
        self.peak * 1.5
    }

    /// Whether the readings jump about, as those of several counters behind a load balancer do.
    pub(super) fn is_erratic(&self) -> bool {
        self.windfalls > 0.15
    }
}
