//! How many calls a lane may have in flight.

use std::num::NonZeroUsize;

use crate::{LONGEST_SILENCE, Seconds};

/// The successes at the ceiling before it is raised: after a first cut, and at most. Each raise
/// that is refused costs a call, so the most sets the lasting share of refusals.
const PATIENCE: (u32, u32) = (16, 256);

/// How long a first cut stands before it begins to fade. One refusal may be a passing matter.
const FIRST_TERM: Seconds = 10.0;

/// A ceiling on calls in flight that falls when the provider refuses one too many.
///
/// It rises again by one call, then two, then four, at each run of successes and each term that
/// passes. A cut that is confirmed makes both of those longer.
#[derive(Clone, Debug)]
pub(crate) struct Ceiling {
    most: usize,
    /// The ceiling that the last cut left.
    cut_to: usize,
    /// The raises since that cut, as of `changed_at`.
    raises: u32,
    changed_at: Seconds,
    /// The last call sent before the last cut. Its refusal belongs to the same episode.
    cut_through: u64,
    /// The last call sent before the last change of either kind. It has not tested the ceiling.
    changed_through: u64,
    successes: u32,
    patience: u32,
    term: Seconds,
    /// The most calls that an accepted one has lately left beside.
    borne: usize,
}

impl Ceiling {
    /// A ceiling that starts at `most` and never exceeds it.
    pub(crate) fn new(most: NonZeroUsize) -> Self {
        Self {
            most: most.get(),
            cut_to: most.get(),
            raises: 0,
            changed_at: 0.0,
            cut_through: 0,
            changed_through: 0,
            successes: 0,
            patience: PATIENCE.0,
            term: FIRST_TERM,
            borne: 0,
        }
    }

    fn raises(&self, now: Seconds) -> u32 {
        let terms = (now - self.changed_at) / self.term;
        self.raises.saturating_add(terms as u32)
    }

    /// The ceiling at `now`.
    pub(crate) fn get(&self, now: Seconds) -> usize {
        let added = 2_usize.saturating_pow(self.raises(now)) - 1;
        self.cut_to.saturating_add(added).min(self.most)
    }

    /// Call number `refused` was one too many. It left beside `others.0` calls, `others.1` are in
    /// flight now, and `sent` have left so far. Returns whether it was testing a raise.
    pub(crate) fn cut(
        &mut self,
        now: Seconds,
        refused: u64,
        sent: u64,
        others: (usize, usize),
    ) -> bool {
        let current = self.get(now);
        if refused <= self.cut_through {
            // The cut counted this call as in flight, before its refusal had come back.
            self.cut_to = others.1.clamp(self.cut_to - 1, self.cut_to).max(1);
            return false;
        }
        // More calls than these were allowed just now, so it may be this request's own trouble.
        // If the limit has really fallen, the next few refusals get past this.
        if others.0.max(others.1) < self.borne.max(1) {
            self.borne = self.borne * 3 / 4;
            return false;
        }
        let was_raised = self.raises(now) > 0 && current < self.most;
        self.lower(now, others.0.max(others.1).min(current - 1));
        (self.cut_through, self.changed_through) = (sent, sent);
        was_raised
    }

    fn lower(&mut self, now: Seconds, calls: usize) {
        let confirms = self.cut_to < self.most && calls <= self.cut_to.saturating_mul(2);
        (self.patience, self.term) = match confirms && now - self.changed_at < LONGEST_SILENCE {
            true => (
                (self.patience * 2).min(PATIENCE.1),
                (self.term * 4.0).min(LONGEST_SILENCE / 2.0),
            ),
            false => (PATIENCE.0, FIRST_TERM),
        };
        (self.cut_to, self.raises) = (calls.max(1), 0);
        (self.changed_at, self.successes) = (now, 0);
    }

    /// Takes another process's word for the ceiling, and learns from its raise or cut as from ours.
    pub(crate) fn adopt(&mut self, now: Seconds, calls: usize) {
        let (calls, current) = (calls.clamp(1, self.most), self.get(now));
        if calls < current {
            self.lower(now, calls);
        } else if calls > current {
            (self.cut_to, self.raises) = (calls - 1, 1);
            (self.changed_at, self.successes) = (now, 0);
        }
    }

    /// A call that left beside this many others was accepted.
    pub(crate) fn note_accepted(&mut self, beside: usize) {
        self.borne = self.borne.max(beside);
    }

    /// Call number `call` succeeded, of `sent` so far.
    /// `filled_slots` says whether every slot was taken while it ran.
    pub(crate) fn succeed(&mut self, now: Seconds, call: u64, sent: u64, filled_slots: bool) {
        // Only a ceiling that is reached has been tested.
        if self.get(now) == self.most || !filled_slots || call <= self.changed_through {
            return;
        }
        self.successes += 1;
        // Once a raise has held, the limit has moved, and the next need not wait as long.
        let raises = self.raises(now);
        if self.successes >= self.patience >> raises.saturating_mul(2).min(PATIENCE.1.ilog2()) {
            (self.raises, self.changed_at) = (raises + 1, now);
            (self.successes, self.changed_through) = (0, sent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_fades_and_lasts_longer_each_time_that_it_is_confirmed() {
        let mut ceiling = Ceiling::new(NonZeroUsize::new(1_000).unwrap());
        ceiling.cut(0.0, 1, 1, (4, 4));
        assert_eq!(
            [9.0, 10.0, 30.0, 100.0].map(|now| ceiling.get(now)),
            [4, 5, 11, 1_000]
        );

        assert!(ceiling.cut(10.0, 2, 2, (4, 4)));
        assert_eq!(
            [49.0, 50.0, 3_600.0].map(|now| ceiling.get(now)),
            [4, 5, 1_000]
        );
    }
}
