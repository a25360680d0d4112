//! Tells a failure that many requests share from scattered ones.

use std::collections::VecDeque;

use super::Block;

/// The failures that are remembered, which is also the longest run that is ever needed.
const MOST_REMEMBERED: usize = 48;

/// A run counts when scattered failures would line up like it less often than this.
const CHANCE: f64 = 1e-4;

/// The share of failures is measured over about this many calls.
const RECENT_CALLS: f64 = 512.0;

/// Imagined successes that keep the first few failures from looking like the usual share.
const PRIOR_CALLS: f64 = 8.0;

/// Counts failures in the order in which their calls were sent. By order of arrival a sound
/// provider looks down, as failures come quickly and successes slowly.
#[derive(Clone, Debug, Default)]
pub(super) struct Breaker {
    sent: u64,
    failures: u64,
    last_passed: u64,
    /// The failures that were sent after `last_passed`, in sending order.
    failed: VecDeque<Failed>,
    recent_sent: f64,
    recent_failed: f64,
}

#[derive(Clone, Copy, Debug)]
struct Failed {
    number: u64,
    block: Block,
    source: Option<u64>,
}

/// Calls that were sent one after another and failed in the same way. A call that is still in
/// flight ends a run, as a success does.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Run {
    pub(crate) calls: usize,
    /// The different requests, classes or lanes among them.
    pub(crate) sources: usize,
    /// The length from which chance no longer explains a run.
    by_chance: usize,
}

impl Run {
    /// Whether it has `least` different sources, and more where failures are common.
    pub(crate) fn proves(self, least: usize) -> bool {
        self.sources >= least.max(self.by_chance)
    }
}

impl Breaker {
    /// Numbers a call that leaves.
    pub(super) fn send(&mut self) -> u64 {
        if self.recent_sent >= RECENT_CALLS {
            self.recent_sent /= 2.0;
            self.recent_failed /= 2.0;
        }
        self.recent_sent += 1.0;
        self.sent += 1;
        self.sent
    }

    /// The calls that have passed or are still in flight.
    pub(super) fn not_failed(&self) -> u64 {
        self.sent.saturating_sub(self.failures)
    }

    pub(super) fn is_failing(&self) -> bool {
        !self.failed.is_empty()
    }

    /// Call `number` got an answer that was no failure.
    pub(super) fn pass(&mut self, number: u64) {
        self.last_passed = self.last_passed.max(number);
        while self.failed.front().is_some_and(|it| it.number < number) {
            self.failed.pop_front();
        }
    }

    /// Call `number` failed. A `source` of `None` is known to fail by its own fault.
    pub(super) fn fail(&mut self, number: u64, block: Block, source: Option<u64>) -> Run {
        self.failures += 1;
        self.recent_failed += 1.0;
        if number < self.last_passed {
            return Run::default();
        }
        if self.failed.len() == MOST_REMEMBERED {
            self.failed.pop_front();
        }
        let at = self.failed.partition_point(|it| it.number < number);
        let failed = Failed {
            number,
            block,
            source,
        };
        self.failed.insert(at, failed);
        self.run_around(at)
    }

    fn run_around(&self, at: usize) -> Run {
        let follows = |later: &usize| {
            let (before, after) = (self.failed[later - 1], self.failed[*later]);
            before.number + 1 == after.number && before.block == after.block
        };
        let first = at - (1..=at).rev().take_while(follows).count();
        let last = at + (at + 1..self.failed.len()).take_while(follows).count();
        let run = self.failed.range(first..=last);
        let mut sources: Vec<_> = run.filter_map(|it| it.source).collect();
        sources.sort_unstable();
        sources.dedup();

        let calls = last - first + 1;
        let usual_share = (self.recent_failed - calls as f64).max(0.0)
            / ((self.recent_sent - calls as f64).max(0.0) + PRIOR_CALLS);
        let by_chance = (CHANCE.ln() / usual_share.min(0.99).ln()).ceil() as usize;
        Run {
            calls,
            sources: sources.len(),
            by_chance: by_chance.min(MOST_REMEMBERED / 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays calls in order, and says whether the last one proved an outage. A letter is a failure
    /// of that request, `+` a success, and `.` a call that is still in flight.
    fn proves_outage(calls: &str) -> bool {
        let (mut breaker, mut run) = (Breaker::default(), Run::default());
        for call in calls.bytes() {
            let number = breaker.send();
            match call {
                b'+' => breaker.pass(number),
                b'.' => {}
                request => run = breaker.fail(number, Block::Outage, Some(request.into())),
            }
        }
        run.proves(5)
    }

    #[test]
    fn only_different_requests_with_nothing_between_them_count() {
        assert!(proves_outage("++abcde"));
        assert!(!proves_outage("ababababab"));
        assert!(!proves_outage("abc+de"));
        assert!(!proves_outage("abc.de"));
    }

    #[test]
    fn a_longer_run_is_needed_where_failures_are_common() {
        let half_fail = "x+".repeat(50);
        assert!(!proves_outage(&format!("{half_fail}abcdefgh")));
        assert!(proves_outage(&format!("{half_fail}abcdefghijklmnop")));
    }
}
