//! A cap on calls in flight that its refusals do not name.

use std::num::NonZeroUsize;

use super::Lane;
use crate::{
    Seconds,
    ceiling::Ceiling,
    pace::{JITTER, Receipt, log::Log},
};

/// A cap is given up after this many refusals that it did not expect.
const MOST_MISFITS: f64 = 3.0;

/// The first and the last call of a run of refusals, which a cap may explain.
#[derive(Clone, Copy, Debug)]
pub(super) struct Suspects {
    first: Receipt,
    last: Receipt,
    /// When the first refusal came back, and the last.
    answered: (Seconds, Seconds),
}

impl Suspects {
    pub(super) fn new(now: Seconds, call: &Receipt) -> Self {
        Self {
            first: *call,
            last: *call,
            answered: (now, now),
        }
    }

    pub(super) fn add(&mut self, now: Seconds, call: &Receipt) {
        self.answered.1 = now;
        if call.mark.number() < self.first.mark.number() {
            self.first = *call;
        } else if call.mark.number() > self.last.mark.number() {
            self.last = *call;
        }
    }

    /// The accepted calls in flight, if that was about the same at both ends of the run.
    pub(super) fn in_flight(&self, log: &Log) -> Option<usize> {
        let (first, last) = (beside(&self.first, log), beside(&self.last, log));
        // Answers that are on their way blur the count.
        let blur = (1 + last / 10).min((self.last.ended - self.first.ended) as usize);
        let is_same = first.saturating_sub(1 + last / 10) <= last && last <= first + blur;
        Some(first.min(last)).filter(|full| is_same && *full > 0)
    }

    /// Whether a refused `call` left after the run, and with a slot free.
    pub(super) fn is_refuted_by(&self, call: &Receipt, log: &Log) -> bool {
        call.mark.at >= self.answered.1 && self.in_flight(log) > Some(call.beside)
    }

    /// Whether the run is longer than one that a limit on the rate makes before it is noticed.
    pub(super) fn is_long(&self) -> bool {
        self.answered.1 - self.answered.0 > 4.0 * JITTER
    }
}

/// The accepted calls that were in flight as a refused `call` arrived, with any that overtook it.
fn beside(call: &Receipt, log: &Log) -> usize {
    let arrived = log.at(call.mark.at + JITTER / 4.0);
    (log.between(Default::default(), arrived).calls - call.ended).round() as usize
}

#[derive(Clone, Debug)]
pub(super) struct Cap {
    ceiling: Ceiling,
    /// The calls in flight that are known to be allowed.
    proven: usize,
    /// The recent refusals that were no test of a higher ceiling.
    misfits: f64,
}

impl Cap {
    pub(super) fn new(now: Seconds, proven: usize) -> Self {
        let mut ceiling = Ceiling::new(NonZeroUsize::MAX);
        ceiling.adopt(now, proven);
        Self {
            ceiling,
            proven,
            misfits: 0.0,
        }
    }

    pub(super) fn slots(&self, now: Seconds) -> usize {
        self.ceiling.get(now)
    }

    /// Whether the ceiling has risen far beyond anything that was ever in flight.
    pub(super) fn has_lapsed(&self, now: Seconds) -> bool {
        self.slots(now) / 16 > self.proven
    }

    pub(super) fn room_at(&self, now: Seconds, lane: Lane<'_>) -> Seconds {
        match lane.in_flight >= self.proven {
            // One call too many is a fair test only if it is not also too soon.
            true => lane.log.last().at + lane.latency / (2 * self.proven) as f64,
            false => now,
        }
    }

    pub(super) fn succeed(&mut self, now: Seconds, call: &Receipt, log: &Log) {
        self.misfits *= 0.99;
        let (slots, sent) = (self.slots(now), log.last().number());
        self.proven = self.proven.max(call.beside.min(slots - 1));
        (self.ceiling).succeed(now, call.mark.number(), sent, call.beside + 1 >= slots);
    }

    /// `call` was refused, and `in_flight` others are still out. Returns whether the cap is refuted.
    pub(super) fn refuse(
        &mut self,
        now: Seconds,
        call: &Receipt,
        in_flight: usize,
        log: &Log,
    ) -> bool {
        let (number, sent) = (call.mark.number(), log.last().number());
        let was_test = call.beside >= self.proven
            && (self.ceiling).cut(now, number, sent, (call.beside, in_flight));
        self.proven = self.slots(now).min(self.proven);
        self.misfits += f64::from(!was_test);
        self.misfits > MOST_MISFITS
    }
}
