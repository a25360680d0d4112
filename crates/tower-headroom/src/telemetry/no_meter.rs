//! What stands in for the meter without the `metrics` feature. All of it compiles to nothing.

use std::time::Duration;

use tower_headroom_core::{Kind, Seconds, health::Block, pace::Level};

use super::{Label, metric::Metric};

#[derive(Clone, Copy, Default)]
pub(crate) struct Series;

impl Series {
    pub(crate) fn of(_: &str, _: Option<&str>) -> Self {
        Self
    }

    pub(super) fn model(self) -> &'static str {
        ""
    }

    pub(super) fn count(self, _: &'static Metric, _: &'static str, _: u64) {}

    pub(super) fn time(self, _: &'static Metric, _: &'static str, _: impl FnOnce() -> Duration) {}

    pub(super) fn raise(self, _: &'static Metric, _: &'static str) -> Raised {
        Raised(())
    }
}

pub(super) struct Candidate;

impl Candidate {
    pub(super) fn unless_proven<'a>(_: Series, _: impl FnOnce() -> &'a str) -> Self {
        Self
    }

    pub(super) fn series(self, _: Option<&str>, _: bool) -> Option<Series> {
        None
    }
}

#[derive(Default)]
pub(crate) struct Raised(());

/// Callers drop it to lower the gauge, so it is a guard with the feature and without.
impl Drop for Raised {
    fn drop(&mut self) {}
}

#[derive(Default)]
pub(crate) struct LaneGauges;

impl LaneGauges {
    pub(crate) fn update<L: Iterator<Item = Level>>(
        &mut self,
        _: &Label,
        _: Seconds,
        _: (Option<Block>, Option<Kind>),
        _: impl FnOnce() -> L,
    ) {
    }
}
