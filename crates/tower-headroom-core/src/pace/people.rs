//! The interactive demand lately seen, for which background work leaves room.

use super::{Load, load::Prices};
use crate::{Seconds, Unit};

/// The seconds over which requests count as one clump, and over which demand is remembered.
const MEMORY: (Seconds, Seconds) = (0.5, 60.0);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct People {
    /// The latest clump, the largest recent one, and all recent requests, as of `at`.
    clump: Load,
    largest: Load,
    total: Load,
    at: Seconds,
}

impl People {
    pub(super) fn arrive(&mut self, now: Seconds, load: Load) {
        let clump = self.clump * (1.0 - (now - self.at) / MEMORY.0).clamp(0.0, 1.0) + load;
        *self = Self {
            clump,
            largest: clump.max(self.largest * self.kept(now)),
            total: self.total * self.kept(now) + load,
            at: now,
        };
    }

    fn kept(&self, now: Seconds) -> f64 {
        (1.0 - (now - self.at) / MEMORY.1).clamp(0.0, 1.0)
    }

    /// What people may ask for in `unit` within `span`, if they go on as they have.
    pub(super) fn need(
        &self,
        now: Seconds,
        span: impl FnOnce() -> Seconds,
        unit: Unit,
        prices: &Prices,
    ) -> f64 {
        match self.kept(now) {
            0.0 => 0.0,
            _ if self.total.calls == 0.0 => 0.0,
            // The whole clump stays in reserve for half of the memory, and then fades.
            kept => {
                let load = self.largest + self.total * (span() / MEMORY.1);
                prices.of(unit, load) * (2.0 * kept).min(1.0)
            }
        }
    }
}
