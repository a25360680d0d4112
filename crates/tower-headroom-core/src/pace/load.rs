//! The size of requests, and what that is thought to cost.

use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use crate::{Estimate, Unit, Usage};

/// The tokens in an answer until `usage` has shown one: a few paragraphs.
const GUESSED_OUTPUT: f64 = 512.0;

/// Costs are cut to this many tokens, far above any quota, so that totals keep their precision.
const LARGEST_COST: u64 = 1_000_000_000;

/// About how many calls an average of sizes or costs covers.
pub(super) const SIZE_MEMORY: f64 = 50.0;

/// The size of one request, or the sum of many, before any correction.
///
/// Totals stay in this form and are priced when they are read, so that a correction also reaches
/// the calls already in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub(crate) calls: f64,
    input: f64,
    output: f64,
    /// The output that a provider may set aside at admission.
    reserved: f64,
}

impl From<Estimate> for Load {
    fn from(estimate: Estimate) -> Self {
        let reserved = estimate.max_output.map_or(GUESSED_OUTPUT, bounded);
        Self {
            calls: 1.0,
            input: bounded(estimate.input),
            output: reserved.min(GUESSED_OUTPUT),
            reserved,
        }
    }
}

impl Load {
    /// The number of requests.
    pub fn calls(self) -> f64 {
        self.calls
    }

    /// The room to wait for after so many `failures`. A request that keeps being refused may be
    /// dearer than it seems, and has fewer attempts left to risk.
    pub(crate) fn after(self, failures: u32) -> Self {
        self * (0.75 * f64::from(failures)).max(1.0)
    }

    /// The larger of each part.
    pub(super) fn max(self, other: Self) -> Self {
        Self {
            calls: self.calls.max(other.calls),
            input: self.input.max(other.input),
            output: self.output.max(other.output),
            reserved: self.reserved.max(other.reserved),
        }
    }
}

fn bounded(tokens: u64) -> f64 {
    tokens.min(LARGEST_COST) as f64
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            input: self.input + other.input,
            output: self.output + other.output,
            reserved: self.reserved + other.reserved,
        }
    }
}

impl Mul<f64> for Load {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            calls: self.calls * factor,
            input: self.input * factor,
            output: self.output * factor,
            reserved: self.reserved * factor,
        }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// Turns loads into units of quota, by what `usage` has shown.
#[derive(Clone, Debug, Default)]
pub(super) struct Prices {
    input: Correction,
    output: Correction,
}

impl Prices {
    pub(super) fn correct(&mut self, load: Load, usage: Usage) {
        self.input.learn(load.input, bounded(usage.input));
        self.output.learn(load.output, bounded(usage.output));
    }

    /// The load that today's prices turn into exactly `cost`.
    pub(super) fn load_costing(&self, cost: Usage) -> Load {
        Load {
            calls: 1.0,
            input: bounded(cost.input) / self.input.factor,
            output: bounded(cost.output) / self.output.factor,
            reserved: bounded(cost.output),
        }
    }

    pub(super) fn of(&self, unit: Unit, load: Load) -> f64 {
        match unit {
            Unit::Requests => load.calls,
            Unit::Tokens => load.input * self.input.factor + load.reserved,
            Unit::InputTokens => load.input * self.input.factor,
            Unit::OutputTokens => load.output * self.output.factor,
        }
    }
}

/// The ratio of reported to estimated tokens.
#[derive(Clone, Debug)]
struct Correction {
    estimated: f64,
    reported: f64,
    factor: f64,
}

impl Default for Correction {
    fn default() -> Self {
        Self {
            estimated: 0.0,
            reported: 0.0,
            factor: 1.0,
        }
    }
}

impl Correction {
    /// No estimate is off by more than this, so an absurd `usage` cannot stall a lane.
    const LARGEST_ERROR: f64 = 100.0;

    fn learn(&mut self, estimated: f64, reported: f64) {
        if estimated <= 0.0 {
            return;
        }
        let reported = reported.min(estimated * Self::LARGEST_ERROR);
        let kept = 1.0 - 1.0 / SIZE_MEMORY;
        self.estimated = self.estimated * kept + estimated;
        self.reported = self.reported * kept + reported;
        self.factor = (self.reported / self.estimated).max(1.0 / Self::LARGEST_ERROR);
    }
}
