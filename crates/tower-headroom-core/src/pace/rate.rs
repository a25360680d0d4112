//! A limit as a user states it.

use std::{num::NonZeroU64, time::Duration};

use crate::Unit;

/// A limit that you know, or a cap below the provider's.
///
/// It holds in every span of its period: what is spent comes back one period later. A whole
/// period's allowance may leave at once. For an even flow, state the limit by the second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    unit: Unit,
    amount: NonZeroU64,
    period: Duration,
}

impl Rate {
    /// `amount` of `unit` a second.
    pub fn per_second(unit: Unit, amount: NonZeroU64) -> Self {
        Self {
            unit,
            amount,
            period: Duration::from_secs(1),
        }
    }

    /// `amount` of `unit` a minute.
    pub fn per_minute(unit: Unit, amount: NonZeroU64) -> Self {
        Self {
            unit,
            amount,
            period: Duration::from_secs(60),
        }
    }

    /// `amount` of `unit` an hour.
    pub fn per_hour(unit: Unit, amount: NonZeroU64) -> Self {
        Self {
            unit,
            amount,
            period: Duration::from_secs(3_600),
        }
    }

    /// `amount` of `unit` a day.
    pub fn per_day(unit: Unit, amount: NonZeroU64) -> Self {
        Self {
            unit,
            amount,
            period: Duration::from_secs(86_400),
        }
    }

    /// What it counts.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// The allowance for one period.
    pub fn amount(&self) -> u64 {
        self.amount.get()
    }

    /// The time in which the whole allowance comes back.
    pub fn period(&self) -> Duration {
        self.period
    }
}
