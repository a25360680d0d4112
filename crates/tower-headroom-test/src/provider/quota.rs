//! What a provider allows one model, and how that changes over time.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use super::ledger::{Event, Ledger};
use super::limit::{Limit, MINUTE};

/// Something that a provider counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Calls.
    Requests,
    /// Tokens, counted by the provider's [`Charging`](crate::Charging) rule.
    Tokens,
    /// Tokens of prompt.
    InputTokens,
    /// Tokens of answer.
    OutputTokens,
}

impl Unit {
    /// Every unit.
    pub const ALL: [Self; 4] = [
        Self::Requests,
        Self::Tokens,
        Self::InputTokens,
        Self::OutputTokens,
    ];
}

type Span = (Bound<Duration>, Bound<Duration>);

/// The limits on one model. Times count from when the provider was built.
///
/// ```
/// use std::time::Duration;
/// use tower_headroom_test::{Limit, Quota, Unit};
///
/// let quota = Quota::unlimited()
///     .limit(Unit::Requests, Limit::per_minute(600))
///     .limit(Unit::Tokens, Limit::per_minute(200_000))
///     .neighbour_from(Duration::from_secs(60), 0.5);
///
/// // A full bucket, a minute alone, and a minute of sharing.
/// assert_eq!(quota.allowance(Unit::Requests, Duration::from_secs(120)), Some(1500.0));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Quota {
    pub(super) limits: Vec<(Unit, Limit)>,
    pub(super) concurrency: Option<usize>,
    pub(super) refusals_count: bool,
    pub(super) extra_counters: usize,
    pub(super) changes: Vec<(Duration, Event)>,
    pub(super) outages: Vec<Span>,
    pub(super) unpaid: Vec<Span>,
}

impl Quota {
    /// Accepts every call, until limits are added.
    pub fn unlimited() -> Self {
        Self::default()
    }

    /// Only a [`Limit::per_minute`] on requests.
    #[track_caller]
    pub fn requests_per_minute(requests: u64) -> Self {
        Self::unlimited().limit(Unit::Requests, Limit::per_minute(requests))
    }

    /// Sets the limit on one unit.
    pub fn limit(mut self, unit: Unit, limit: Limit) -> Self {
        self.limits.retain(|(other, _)| *other != unit);
        self.and_limit(unit, limit)
    }

    /// Adds a limit to any that the unit has. The headers show the one with the least left.
    pub fn and_limit(mut self, unit: Unit, limit: Limit) -> Self {
        self.limits.push((unit, limit));
        self.limits.sort_by_key(|(unit, _)| *unit as usize);
        self
    }

    /// Sends each call to one of this many servers at random, each of which counts apart and has the
    /// whole of every limit.
    pub fn counters(mut self, count: usize) -> Self {
        self.extra_counters = count.saturating_sub(1);
        self
    }

    /// Refuses a call, with no stated wait, while this many are in flight.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.concurrency = Some(calls);
        self
    }

    /// A call refused for its rate still uses up a request. A bucket's debt stops at two seconds'
    /// allowance.
    pub fn refusals_count(mut self) -> Self {
        self.refusals_count = true;
        self
    }

    /// From `at`, another user of the key takes this share of every limit's refill.
    ///
    /// # Panics
    ///
    /// If `share` is not between 0 and 1.
    #[track_caller]
    pub fn neighbour_from(mut self, at: Duration, share: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&share),
            "a neighbour's share is between 0 and 1"
        );
        self.changes.push((at, Event::Neighbour(share)));
        self
    }

    /// From `at`, every limit is this multiple of its first value.
    ///
    /// # Panics
    ///
    /// If `factor` is not a positive number.
    #[track_caller]
    pub fn scaled_from(mut self, at: Duration, factor: f64) -> Self {
        assert!(
            factor > 0.0 && factor.is_finite(),
            "a limit's factor is a positive number"
        );
        self.changes.push((at, Event::Scale(factor)));
        self
    }

    /// Answers that it is overloaded during this span.
    pub fn outage(mut self, span: impl RangeBounds<Duration>) -> Self {
        self.outages
            .push((span.start_bound().cloned(), span.end_bound().cloned()));
        self
    }

    /// Answers with a billing error during this span; `..` is for ever.
    pub fn out_of_credit(mut self, span: impl RangeBounds<Duration>) -> Self {
        self.unpaid
            .push((span.start_bound().cloned(), span.end_bound().cloned()));
        self
    }

    /// The most that a client which knew everything could spend by `time`, or `None` if the unit
    /// has no limit. Outages are not subtracted.
    pub fn allowance(&self, unit: Unit, time: Duration) -> Option<f64> {
        let mut ledger = Ledger::new(self.clone());
        ledger.advance(time);
        ledger
            .meters()
            .iter()
            .filter(|meter| meter.unit == unit)
            .map(|meter| meter.granted * (1 + self.extra_counters) as f64)
            .reduce(f64::min)
    }

    /// The first limit per minute on a unit, as a provider would publish it.
    pub fn stated_limit(&self, unit: Unit) -> Option<u64> {
        let (_, limit) = self.limits.iter().find(|(other, _)| *other == unit)?;
        Some((limit.units * MINUTE.div_duration_f64(limit.period)) as u64)
    }

    /// The cap on calls in flight.
    pub fn stated_concurrency(&self) -> Option<usize> {
        self.concurrency
    }
}
