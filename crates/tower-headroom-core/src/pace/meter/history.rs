//! The readings of one limit that are kept for a refit, and what they show of its reset time.

use std::collections::VecDeque;

use super::{
    fit::MINUTE,
    sample::{Sample, Timing},
};
use crate::{LONGEST_SILENCE, Seconds, pace::log::Mark};

/// How many readings a refit looks at.
const SAMPLES: usize = 24;

/// A sample, with the latest that its reset can fall under each [`Timing`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Dated {
    pub(super) sample: Sample,
    pub(super) resets: [Option<Seconds>; 2],
    /// Where the window of the reading before it had opened.
    pub(super) opened: Option<Mark>,
}

#[derive(Clone, Debug)]
pub(super) struct History {
    pub(super) kept: VecDeque<Dated>,
    /// The sample from the latest call.
    pub(super) latest: Dated,
    /// The furthest that a stated reset has ever been, in seconds. No window is longer.
    pub(super) longest_reset: Option<Seconds>,
}

impl History {
    pub(super) fn new(first: &Sample) -> Self {
        Self {
            kept: VecDeque::new(),
            latest: Dated {
                sample: *first,
                resets: [None; 2],
                opened: None,
            },
            longest_reset: None,
        }
    }

    /// Dates a sample. Reset times are rounded, so those of one window narrow each other down.
    pub(super) fn date(&mut self, sample: &Sample, capacity: f64, opened: Option<Mark>) -> Dated {
        let last = self.latest;
        let has_refilled = sample.remaining() > last.sample.remaining() + capacity / 2.0;
        let resets = Timing::BOTH.map(|timing| {
            let known = last.resets[timing as usize];
            let Some((earliest, latest)) = sample.reset_span(timing) else {
                return known;
            };
            let narrower = known.filter(|at| !has_refilled && (earliest..latest).contains(at));
            narrower.or(Some(latest))
        });
        let dated = Dated {
            sample: *sample,
            resets,
            opened,
        };
        if sample.sent.number() >= last.sample.sent.number() {
            self.latest = dated;
        }
        let reset = sample.reading.reset.map(|reset| reset.as_secs_f64());
        self.longest_reset = reset.into_iter().chain(self.longest_reset).reduce(f64::max);
        dated
    }

    /// Whether there are still too few samples to trust a fit.
    pub(super) fn is_young(&self) -> bool {
        self.kept.len() < SAMPLES / 2
    }

    /// The seconds between samples that spreads them over two periods.
    pub(super) fn spacing(period: Seconds) -> Seconds {
        period.min(MINUTE) / (SAMPLES / 2) as f64
    }

    /// Adds a sample, in the place of one that is stale or else of the one that adds least.
    pub(super) fn keep(&mut self, dated: Dated, period: Seconds) {
        if self.kept.len() == SAMPLES {
            let at = |index: usize| self.kept[index].sample.answered_at;
            let gap = |index: &usize| at(index + 1) - at(index - 1);
            let crowded = (1..SAMPLES * 3 / 4).min_by(|a, b| gap(a).total_cmp(&gap(b)));
            let memory = 3.0 * period.clamp(MINUTE / 4.0, LONGEST_SILENCE);
            let is_stale = dated.sample.answered_at - at(0) > memory;
            self.kept.remove(crowded.filter(|_| !is_stale).unwrap_or(0));
        }
        self.kept.push_back(dated);
    }
}
