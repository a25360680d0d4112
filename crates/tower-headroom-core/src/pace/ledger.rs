//! What a lane has sent, and what that is thought to cost.

use std::{
    collections::VecDeque,
    ops::{Add, AddAssign, Mul, RangeInclusive, Sub, SubAssign},
};

use crate::{Estimate, Seconds, Unit, Usage};

/// Calls sent this close together reach the provider's meter in any order.
pub(super) const JITTER: Seconds = 0.03;

/// The length of an answer until `usage` has shown one: a few paragraphs.
const GUESSED_OUTPUT: f64 = 512.0;

/// Costs are cut to this, far above any quota, so that running totals keep their precision.
const LARGEST_COST: u64 = 1_000_000_000;

/// How much of its weight a `usage` keeps when the next arrives: about the last 50 count.
const USAGE_MEMORY: f64 = 0.98;

/// More refusals than the ramp runs into at once.
const MOST_OVERTAKEN: usize = 256;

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

impl Load {
    /// The number of requests.
    pub fn calls(self) -> f64 {
        self.calls
    }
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

/// The record of one send, handed back with its response.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) number: u64,
    pub(super) at: Seconds,
    pub(super) load: Load,
    /// Everything sent up to and including this call.
    sent: Load,
    /// The part of `sent` that was not charged.
    voided: Load,
    /// Calls sent just before this one, which the provider may have metered after it.
    pub(super) crowd: f64,
    /// Calls in flight as it left.
    pub(super) beside: f64,
}

impl Entry {
    /// The lane's total spend as this call left the provider's meter.
    pub(super) fn position(&self) -> Load {
        self.sent - self.voided
    }
}

/// Running totals of a lane's sends, and the prices that turn them into quota.
#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    count: u64,
    sent: Load,
    voided: Load,
    /// The latest voided calls, each with the later calls whose entries still include it.
    overtaken: VecDeque<(RangeInclusive<u64>, Load)>,
    first_send: Option<Seconds>,
    last_send: Seconds,
    crowd: f64,
    peak_crowd: f64,
    /// The sends of about the last second.
    recent: f64,
    typical: Load,
    input: Correction,
    output: Correction,
}

impl Ledger {
    pub(super) fn record(&mut self, now: Seconds, load: Load, beside: usize) -> Entry {
        let gap = now - self.last_send;
        let crowd = self.crowd * (1.0 - gap / JITTER).max(0.0);
        self.crowd = crowd + 1.0;
        // A burst stays in mind for about a hundred calls, by when its answers are old news.
        self.peak_crowd = crowd.max(self.peak_crowd * 0.99);
        self.recent = self.recent_rate(now) + 1.0;
        self.first_send.get_or_insert(now);
        self.last_send = now;
        self.count += 1;
        self.sent += load;
        self.typical += (load - self.typical) * (1.0 / self.count.min(32) as f64);
        Entry {
            number: self.count,
            at: now,
            load,
            sent: self.sent,
            voided: self.voided,
            crowd,
            beside: beside as f64,
        }
    }

    /// A stand-in for another process's send at `at`.
    pub(super) fn hearsay(&self, at: Seconds) -> Entry {
        Entry {
            number: self.count,
            at,
            load: Load::default(),
            sent: self.sent,
            voided: self.voided,
            crowd: 0.0,
            beside: 0.0,
        }
    }

    /// Takes back a call that was refused.
    pub(super) fn void(&mut self, entry: &mut Entry) {
        self.voided += entry.load;
        entry.voided += entry.load;
        if entry.number < self.count {
            if self.overtaken.len() == MOST_OVERTAKEN {
                self.overtaken.pop_front();
            }
            self.overtaken
                .push_back((entry.number + 1..=self.count, entry.load));
        }
    }

    /// `entry`, less the calls before it that have been taken back since it left.
    pub(super) fn revised(&self, mut entry: Entry) -> Entry {
        let since = self.overtaken.iter().rev();
        for (later, load) in since.take_while(|(later, _)| *later.end() >= entry.number) {
            if later.contains(&entry.number) {
                entry.voided += *load;
            }
        }
        entry
    }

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

    pub(super) fn price(&self, unit: Unit, load: Load) -> f64 {
        match unit {
            Unit::Requests => load.calls,
            Unit::Tokens => load.input * self.input.factor + load.reserved,
            Unit::InputTokens => load.input * self.input.factor,
            Unit::OutputTokens => load.output * self.output.factor,
        }
    }

    /// The lane's total spend now.
    pub(super) fn position(&self) -> Load {
        self.sent - self.voided
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn first_send(&self) -> Option<Seconds> {
        self.first_send
    }

    pub(super) fn last_send(&self) -> Seconds {
        self.last_send
    }

    pub(super) fn typical(&self) -> Load {
        self.typical
    }

    /// The most calls that were lately sent within [`JITTER`] before another.
    pub(super) fn peak_crowd(&self) -> f64 {
        self.peak_crowd
    }

    /// Calls a second, over about the last second.
    pub(super) fn recent_rate(&self, now: Seconds) -> f64 {
        self.recent / (1.0 + (now - self.last_send).max(0.0))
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
        self.estimated = self.estimated * USAGE_MEMORY + estimated;
        self.reported = self.reported * USAGE_MEMORY + reported;
        self.factor = (self.reported / self.estimated).max(1.0 / Self::LARGEST_ERROR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_counts_only_for_the_calls_after_it_whenever_it_comes_back() {
        let mut ledger = Ledger::default();
        let load = Estimate::default().into();
        let [first, mut second, third, mut fourth] = [(); 4].map(|()| ledger.record(0.0, load, 0));
        ledger.void(&mut fourth);
        ledger.void(&mut second);
        let fifth = ledger.record(1.0, load, 0);

        let positions = [first, third, fifth].map(|entry| ledger.revised(entry).position().calls);
        assert_eq!(positions, [1.0, 2.0, 3.0]);
    }
}
