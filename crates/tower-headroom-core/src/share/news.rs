//! What one process can teach another.

use serde::{Deserialize, Serialize};

use crate::{LONGEST_SILENCE, Seconds, Unit, health::Block};

/// How long a level or the end of a barrier is worth knowing.
const PASSING: Seconds = 60.0;

/// How long a learned ceiling is kept without a change.
const LASTING: Seconds = 600.0;

/// No limit takes longer than a year to come back.
const LONGEST_RESET: Seconds = 366.0 * 86_400.0;

/// One finding. Its times count from the moment that it is stored, so no two clocks are compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum News {
    /// What is left of a limit.
    Level {
        /// What it counts.
        unit: Unit,
        /// The whole allowance.
        limit: Option<u64>,
        /// What is left.
        remaining: u64,
        /// The time until it is whole again.
        reset: Option<Seconds>,
        /// The time that it takes to refill, if it does so continuously.
        period: Option<Seconds>,
    },
    /// The calls that the provider takes at once.
    Ceiling(usize),
    /// A hold, outage or closure.
    Barrier {
        /// Why it stands.
        block: Block,
        /// How long ago the latest call that met it was sent.
        seen: Seconds,
        /// The time until it lifts by itself.
        lasts: Option<Seconds>,
        /// The time until the next probe.
        next_probe: Seconds,
        /// The probes that have confirmed it.
        failed_probes: u32,
    },
    /// A probe has shown that a barrier is over.
    Lifted(Block),
}

impl News {
    /// Later news on the same topic replaces this.
    pub(super) fn topic(&self) -> String {
        match self {
            Self::Level { unit, .. } => format!("level:{unit}"),
            Self::Ceiling(_) => "ceiling".into(),
            Self::Barrier { block, .. } => format!("barrier:{}", block.as_str()),
            Self::Lifted(block) => format!("lifted:{}", block.as_str()),
        }
    }

    /// Whether a process could have found this out. Anything else in a store is junk.
    pub(crate) fn is_plausible(&self) -> bool {
        let is_near = |time: Option<Seconds>| time.is_none_or(|time| time.abs() <= LONGEST_RESET);
        match *self {
            Self::Level { reset, period, .. } => is_near(reset) && is_near(period),
            Self::Ceiling(calls) => calls > 0,
            Self::Barrier {
                seen,
                lasts,
                next_probe,
                ..
            } => is_near(Some(seen)) && is_near(lasts) && next_probe <= LONGEST_SILENCE + 1.0,
            Self::Lifted(_) => true,
        }
    }

    /// How long the store should keep it.
    pub(crate) fn lifetime(&self) -> Seconds {
        match *self {
            Self::Barrier {
                lasts, next_probe, ..
            } => (next_probe + PASSING).min(lasts.unwrap_or(Seconds::MAX)),
            // It must outlive the news of the barrier that it ends.
            Self::Lifted(_) => LASTING + 2.0 * PASSING,
            Self::Ceiling(_) => LASTING,
            Self::Level { .. } => PASSING,
        }
    }
}
