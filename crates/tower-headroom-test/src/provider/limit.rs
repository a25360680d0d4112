//! One allowance, and how it is enforced.

use std::time::Duration;

pub(super) const MINUTE: Duration = Duration::from_secs(60);

/// An allowance for a period, and how it is enforced.
///
/// ```
/// use std::time::Duration;
/// use tower_headroom_test::Limit;
///
/// let ten_seconds = Duration::from_secs(10);
/// let like_openai = Limit::per_minute(600);
/// let like_nginx = Limit::new(100, ten_seconds).burst(1).hidden();
/// let like_express = Limit::new(100, ten_seconds).from_first_call();
/// let like_haproxy = Limit::new(100, ten_seconds).weighted().hidden();
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Limit {
    pub(super) units: f64,
    pub(super) period: Duration,
    pub(super) shape: Shape,
    /// The time whose allowance it holds: a bucket's depth, or a window's length.
    pub(super) span: Duration,
    pub(super) opening: Duration,
    pub(super) ban: Duration,
    pub(super) is_hidden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Bucket,
    Aligned,
    FromFirstCall,
    Sliding,
    Weighted,
}

impl Limit {
    /// A bucket that holds `units`, starts full and refills continuously over `period`.
    ///
    /// # Panics
    ///
    /// If either is zero. For no allowance, see [`Quota::out_of_credit`](crate::Quota::out_of_credit).
    #[track_caller]
    pub fn new(units: u64, period: Duration) -> Self {
        assert!(units > 0, "a limit must allow at least one unit");
        assert!(!period.is_zero(), "a limit must have a period");
        Self {
            units: units as f64,
            period,
            shape: Shape::Bucket,
            span: period,
            opening: Duration::MAX,
            ban: Duration::ZERO,
            is_hidden: false,
        }
    }

    /// The same as [`new`](Self::new), for a minute.
    #[track_caller]
    pub fn per_minute(units: u64) -> Self {
        Self::new(units, MINUTE)
    }

    /// Starts with only as much as refills in this time.
    pub fn starting_with(mut self, worth: Duration) -> Self {
        self.opening = worth;
        self
    }

    /// Holds only one second's allowance, while the headers go on reporting the whole period's.
    pub fn by_the_second(self) -> Self {
        self.shaped(Shape::Bucket, Duration::from_secs(1))
    }

    /// Holds only this many units, and at least one, while the headers go on reporting the whole
    /// period's.
    pub fn burst(self, units: u64) -> Self {
        let depth = self.period.mul_f64(units.max(1) as f64 / self.units);
        self.shaped(Shape::Bucket, depth)
    }

    /// Grants each window's share at its start; what is left at its end is lost.
    ///
    /// # Panics
    ///
    /// If `length` is zero.
    #[track_caller]
    pub fn in_windows_of(self, length: Duration) -> Self {
        assert!(!length.is_zero(), "a window must have a length");
        self.shaped(Shape::Aligned, length)
    }

    /// Grants the allowance in windows of one period, each of which opens with its first call.
    pub fn from_first_call(self) -> Self {
        self.shaped(Shape::FromFirstCall, self.period)
    }

    /// Counts each call for exactly one period.
    pub fn sliding(self) -> Self {
        self.shaped(Shape::Sliding, self.period)
    }

    /// Counts in windows of one period, and lets each window's count fade evenly over the next.
    pub fn weighted(self) -> Self {
        self.shaped(Shape::Weighted, self.period)
    }

    /// Refuses everything for this long after one call too many.
    pub fn with_ban(mut self, ban: Duration) -> Self {
        self.ban = ban;
        self
    }

    /// Appears in no header. A refusal still states a wait, in a dialect that does.
    pub fn hidden(mut self) -> Self {
        self.is_hidden = true;
        self
    }

    fn shaped(self, shape: Shape, span: Duration) -> Self {
        Self {
            shape,
            span,
            ..self
        }
    }
}
