//! Models of how a limiter gives its allowance back.

mod bucket;
mod fixed;
mod sliding;
mod weighted;

pub(super) use self::{
    bucket::Bucket,
    fixed::{Edge, Fixed},
    sliding::Sliding,
    weighted::Weighted,
};
use super::{
    JITTER,
    log::{Log, Mark},
};
use crate::{Seconds, Unit};

/// What was left of a limit at one point in the log.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Anchor {
    pub(super) mark: Mark,
    pub(super) remaining: f64,
    /// The latest moment at which the provider's last stated reset can fall.
    pub(super) reset_at: Option<Seconds>,
    /// Where the run of sends began that accounts for all that was used, if one does.
    pub(super) opened: Option<Mark>,
}

/// All that a model may look at: an anchor, and the sends after it up to `until`.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) log: &'a Log,
    pub(super) unit: Unit,
    pub(super) capacity: f64,
    pub(super) anchor: &'a Anchor,
    pub(super) until: Mark,
}

impl View<'_> {
    fn spent(&self, from: Mark, to: Mark) -> f64 {
        self.log.spent(self.unit, from, to)
    }

    /// The cost of the sends after both `from` and `moment`, up to `to`.
    fn spent_after(&self, moment: Seconds, from: Mark, to: Mark) -> f64 {
        match moment < from.at {
            true => self.spent(from, to),
            false => self.spent(self.log.at(moment), to),
        }
    }

    /// The forecast for a window in which `counted(from, to, at)` of the sends between two marks
    /// still count at a moment. What others have used is taken to expire as ours does.
    fn expiring(&self, at: Seconds, counted: impl Fn(Mark, Mark, Seconds) -> f64) -> Forecast {
        let Anchor {
            mark, remaining, ..
        } = *self.anchor;
        let start = Mark::default().moved_to(Seconds::NEG_INFINITY);
        let then = counted(start, mark, mark.at);
        let left = match then > 0.0 {
            true => counted(start, mark, at.max(mark.at)) / then,
            false => f64::from(self.anchor.reset_at.is_some_and(|reset| at < reset)),
        };
        Forecast {
            unspent: self.capacity - (self.capacity - remaining) * left,
            spent: counted(mark, self.until, at),
        }
    }
}

/// A limit's level at some moment, in two parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Forecast {
    /// The level if nothing had been sent since the anchor.
    pub(super) unspent: f64,
    /// How much of what was sent since then still counts.
    pub(super) spent: f64,
}

impl Forecast {
    /// The level, if each unit that we spend takes `gain` units from the limit.
    pub(super) fn level(self, gain: f64) -> f64 {
        self.unspent - self.spent * gain
    }
}

/// One way in which limiters work. With no further sends, a forecast never falls as time passes.
pub(super) trait Shape {
    /// The seconds in which the whole `capacity` comes back.
    fn period(&self, capacity: f64) -> Seconds;

    fn forecast(&self, view: &View<'_>, at: Seconds) -> Forecast;

    /// How long after a predicted refill it is safe to count on it.
    fn guard(&self, capacity: f64) -> Seconds {
        (JITTER / 2.0 + self.period(capacity) / 100.0).clamp(JITTER, 0.25)
    }

    /// When the level, which is lower at `from`, reaches `wanted`.
    fn reaches(&self, view: &View<'_>, from: Seconds, wanted: f64, gain: f64) -> Seconds {
        let (mut early, mut late) = (from, from + 2.0 * self.period(view.capacity));
        for _ in 0..14 {
            let middle = (early + late) / 2.0;
            match self.forecast(view, middle).level(gain) < wanted {
                true => early = middle,
                false => late = middle,
            }
        }
        late
    }
}

/// Any of the shapes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AnyShape {
    Bucket(Bucket),
    Fixed(Fixed),
    Sliding(Sliding),
    Weighted(Weighted),
}

impl AnyShape {
    pub(super) fn get(&self) -> &dyn Shape {
        match self {
            Self::Bucket(shape) => shape,
            Self::Fixed(shape) => shape,
            Self::Sliding(shape) => shape,
            Self::Weighted(shape) => shape,
        }
    }
}
