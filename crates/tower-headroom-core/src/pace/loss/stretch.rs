//! The time between two moments at which a spent limit began to let calls through.

use crate::{
    Seconds,
    pace::{
        JITTER, Load,
        log::{Log, Mark},
    },
};

/// A limit that refuses everything for this many seconds may be a window.
pub(super) const SHUT: Seconds = 0.9;

/// A point in the log at which a spent limit let a call through again.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reopening {
    /// The point just before that call.
    pub(super) mark: Mark,
    /// The last moment at which the limit is known to have been spent.
    pub(super) spent_at: Seconds,
}

impl From<Mark> for Reopening {
    fn from(mark: Mark) -> Self {
        let spent_at = mark.at;
        Self { mark, spent_at }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) start: Reopening,
    /// When the first of the calls left that were refused at its end.
    pub(super) refused_at: Seconds,
    pub(super) end: Reopening,
}

impl Stretch {
    pub(super) fn elapsed(&self) -> Seconds {
        (self.end.mark.at - self.start.mark.at).max(JITTER)
    }

    /// How long no call got through.
    pub(super) fn blocked(&self) -> Seconds {
        self.end.mark.at - self.refused_at
    }

    /// How much of that the limit is known to have been spent for.
    pub(super) fn shut(&self) -> Seconds {
        self.end.spent_at - self.refused_at
    }

    /// Whether the limit stayed shut for longer than a bucket needs to refill for a call or two.
    pub(super) fn is_window(&self, log: &Log) -> bool {
        let forgone = self.shut() * self.accepted(log).calls / self.elapsed();
        self.blocked() >= SHUT && forgone > 2.5
    }

    pub(super) fn accepted(&self, log: &Log) -> Load {
        log.between(self.start.mark, self.end.mark)
    }

    pub(super) fn refusals(&self, log: &Log) -> f64 {
        let sent = (self.end.mark.number()).saturating_sub(self.start.mark.number());
        sent as f64 - self.accepted(log).calls
    }

    /// The calls that were sent for each that was accepted, up to 2.
    pub(super) fn overrun(&self, log: &Log) -> f64 {
        1.0 + (self.refusals(log) / self.accepted(log).calls.max(1.0)).min(1.0)
    }

    /// The part from where its rate is clearly highest, as a lane that knew no limit may have been
    /// far from this one until shortly before.
    pub(super) fn at_its_busiest(self, log: &Log) -> Self {
        let rate = |stretch: &Self| stretch.accepted(log).calls / stretch.elapsed();
        let ages = (0..12).map(|doublings| f64::from(1 << doublings));
        let starts = ages.map(|age| log.first_after(self.refused_at - age));
        (starts.filter(|start| start.at < self.refused_at))
            .map(|start| Self {
                start: start.into(),
                ..self
            })
            .fold(self, |best, it| match rate(&it) > rate(&best) * 1.1 {
                true => it,
                false => best,
            })
    }
}
