//! What response headers say of a quota.

use std::{fmt, time::Duration};

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Calls.
    Requests,
    /// Input and output tokens together.
    Tokens,
    /// Prompt tokens.
    InputTokens,
    /// Generated tokens.
    OutputTokens,
}

impl Unit {
    /// Every unit, in the order of `unit as usize`.
    pub const ALL: [Self; 4] = [
        Self::Requests,
        Self::Tokens,
        Self::InputTokens,
        Self::OutputTokens,
    ];

    /// The name used in logs and metrics, such as `input_tokens`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::InputTokens => "input_tokens",
            Self::OutputTokens => "output_tokens",
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One limit as a response reports it, as of the moment that its request was admitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// What is left.
    pub remaining: u64,
    /// The whole allowance.
    pub limit: Option<u64>,
    /// The time until the allowance is whole again.
    pub reset: Option<Duration>,
    /// The period that `limit` covers, where a header's name or policy states it.
    pub window: Option<Duration>,
    /// How `reset` was written, which bounds its precision.
    pub reset_form: ResetForm,
    /// The multiple that `remaining` is rounded to, or 0 when it is exact.
    pub rounding: u32,
}

impl Reading {
    /// A reading that gives only what is left.
    pub fn new(remaining: u64) -> Self {
        Self {
            remaining,
            ..Self::default()
        }
    }

    /// Whether this is a short-term figure, as opposed to one for the hour, day or month.
    ///
    /// Without a stated `window`, the reset decides: Groq reports requests per day under the name
    /// that OpenAI uses for requests per minute.
    pub fn is_per_minute(&self) -> bool {
        /// A per-minute bucket in debt can take several minutes to fill, but not this long.
        const LONGEST_REFILL: Duration = Duration::from_secs(10 * 60);
        /// A day in seconds, give or take the rounding of a reset time.
        const ABOUT_A_DAY: std::ops::Range<f64> = 78_000.0..95_000.0;

        if let Some(span) = self.window.or(self.reset)
            && span > LONGEST_REFILL
        {
            return false;
        }
        match (self.window, self.limit, self.reset) {
            (None, Some(limit), Some(reset)) if self.reset_form != ResetForm::Moment => {
                let used = limit.saturating_sub(self.remaining);
                !ABOUT_A_DAY.contains(&(reset.as_secs_f64() * limit as f64 / used as f64))
            }
            _ => true,
        }
    }

    /// Whether this has less left. Of two that are equal, the shorter period sets the pace, unless
    /// both are spent: then the longer one sets the wait.
    fn is_tighter_than(&self, other: &Self) -> bool {
        let span = |it: &Self| (it.window, it.reset);
        let is_moment = |it: &Self| it.reset_form == ResetForm::Moment;
        let is_same_limit = (self.limit, self.window) == (other.limit, other.window);
        match self.remaining {
            left if left != other.remaining => left < other.remaining,
            // One limit is written in two forms, and a duration depends on no clock.
            _ if is_same_limit && is_moment(self) != is_moment(other) => is_moment(other),
            0 => span(self) > span(other),
            _ => span(self) < span(other),
        }
    }
}

/// How a reset time was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetForm {
    /// A duration with a fraction, such as `120ms` or `7.66s`.
    #[default]
    Precise,
    /// A duration in whole seconds.
    WholeSeconds,
    /// A moment, read against the response's `Date`.
    Moment,
}

/// The limit that a response names, where an API has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    /// A hash of its name, which is the same in every process.
    pub id: u64,
    /// The name stands for a separate limit for each top-level resource in the path, as at Discord.
    pub per_resource: bool,
}

/// The readings of one response: at most one for each unit and period.
///
/// Where several limits count one unit over one period, such as a project's and its
/// organisation's, this holds the one with the least left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    /// Sorted by unit, then by period.
    readings: Vec<(Unit, Reading)>,
    bucket: Option<Bucket>,
}

impl Quota {
    /// An empty quota that takes this many readings without growing.
    pub(crate) fn with_capacity(readings: usize) -> Self {
        Self {
            readings: Vec::with_capacity(readings),
            bucket: None,
        }
    }

    /// The tightest reading for `unit`: that of the shortest period, unless a longer one has less
    /// left.
    pub fn get(&self, unit: Unit) -> Option<&Reading> {
        let readings = self.iter().filter(|(it, _)| *it == unit).map(|(_, it)| it);
        readings.reduce(|old, new| if new.is_tighter_than(old) { new } else { old })
    }

    /// Every reading with its unit, in the order of units and then of periods.
    pub fn iter(&self) -> impl Iterator<Item = (Unit, &Reading)> {
        self.readings.iter().map(|(unit, reading)| (*unit, reading))
    }

    /// The bucket that the response names.
    pub fn bucket(&self) -> Option<Bucket> {
        self.bucket
    }

    /// Replaces all readings for `unit`.
    pub fn set(&mut self, unit: Unit, reading: Reading) {
        self.readings.retain(|(it, _)| *it != unit);
        self.add(unit, reading);
    }

    /// Adds a reading. Of two for one unit and period, the tighter is kept.
    pub fn add(&mut self, unit: Unit, reading: Reading) {
        let key = |(unit, reading): &(Unit, Reading)| (*unit as usize, reading.window);
        let new = (unit, reading);
        match self.readings.binary_search_by_key(&key(&new), key) {
            Ok(at) if reading.is_tighter_than(&self.readings[at].1) => self.readings[at] = new,
            Ok(_) => {}
            Err(at) => self.readings.insert(at, new),
        }
    }

    /// Names the bucket.
    pub fn set_bucket(&mut self, bucket: Option<Bucket>) {
        self.bucket = bucket;
    }
}
