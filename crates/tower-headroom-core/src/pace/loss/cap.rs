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

/// An even pace that is refused at the same number in flight this many times in a row has met a cap.
const SAME_PEAKS: u32 = 3;

/// Looks for a cap behind each run of refusals.
#[derive(Clone, Debug, Default)]
pub(super) struct CapSearch {
    /// The latest run, unless a cap cannot explain it.
    run: Option<Run>,
    /// The calls in flight when the limit was last spent, and how often in a row it was the same.
    last_full: (usize, u32),
    /// A cap has been tried, and did not stop the refusals.
    pub(super) is_refuted: bool,
}

impl CapSearch {
    /// Notes a refusal on a lane that is not blocked.
    pub(super) fn note(&mut self, now: Seconds, call: &Receipt, is_new_run: bool) {
        match &mut self.run {
            Some(run) if !is_new_run => run.add(now, call),
            run => *run = Some(Run::new(now, call)),
        }
    }

    /// Notes a refusal on a blocked lane. One that left with a slot free rules a cap out.
    pub(super) fn extend_run(&mut self, now: Seconds, call: &Receipt, log: &Log) {
        let had_slot =
            |run: &mut Run| call.mark.at >= run.answered.1 && run.full(log) > Some(call.beside);
        self.run.take_if(had_slot);
        self.run.iter_mut().for_each(|run| run.add(now, call));
    }

    pub(super) fn rule_out_run(&mut self) {
        self.run = None;
    }

    /// Whether a cap is likely and would now let a call through.
    pub(super) fn has_freed_slot(&self, lane: Lane<'_>) -> bool {
        let run = self.run.filter(|run| run.is_long() && !self.is_refuted);
        run.and_then(|run| run.full(lane.log)) > Some(lane.in_flight)
    }

    /// The cap that the run points to, now that `probe` has ended it: calls were refused for as long
    /// as so many were in flight, or an even `pace` keeps being refused at the same peak.
    pub(super) fn conclude(
        &mut self,
        probe: &Receipt,
        pace: Option<f64>,
        lane: Lane<'_>,
    ) -> Option<usize> {
        let run = self.run.take().filter(|_| !self.is_refuted)?;
        // A slot may have been free while its answer was still on the way.
        let was_freed = |full: &usize| probe.beside < *full || lane.in_flight <= *full;
        let full = run.full(lane.log).filter(was_freed);
        let (last, times) = self.last_full;
        let is_same = full.is_some_and(|full| full.abs_diff(last) < blur(full));
        self.last_full = (full.unwrap_or(0), if is_same { times + 1 } else { 1 });
        full.filter(|full| match pace {
            None => run.is_long(),
            Some(pace) => self.last_full.1 >= SAME_PEAKS && *full as f64 > pace * lane.latency,
        })
    }
}

/// The first and the last call of a run of refusals.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: Receipt,
    last: Receipt,
    /// When the first refusal came back, and the last.
    answered: (Seconds, Seconds),
}

impl Run {
    fn new(now: Seconds, call: &Receipt) -> Self {
        Self {
            first: *call,
            last: *call,
            answered: (now, now),
        }
    }

    fn add(&mut self, now: Seconds, call: &Receipt) {
        self.answered.1 = now;
        if call.mark.number() < self.first.mark.number() {
            self.first = *call;
        } else if call.mark.number() > self.last.mark.number() {
            self.last = *call;
        }
    }

    /// The accepted calls in flight, if that was about the same at both ends.
    fn full(&self, log: &Log) -> Option<usize> {
        let (first, last) = (beside(&self.first, log), beside(&self.last, log));
        // Under a cap, the count can rise only by calls that took the place of others.
        let replaced = blur(last).min((self.last.ended - self.first.ended) as usize);
        let is_same = (first.saturating_sub(blur(last))..=first + replaced).contains(&last);
        Some(first.min(last)).filter(|full| is_same && *full > 0)
    }

    /// Whether it is longer than a run that a limit on the rate makes before it is noticed.
    fn is_long(&self) -> bool {
        self.answered.1 - self.answered.0 > 4.0 * JITTER
    }
}

/// By how much a count of calls in flight can be off, as some answers are on their way.
fn blur(in_flight: usize) -> usize {
    1 + in_flight / 10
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
