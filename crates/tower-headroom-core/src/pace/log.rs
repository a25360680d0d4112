//! What a lane has sent, and when.

use std::collections::VecDeque;

use super::load::{Load, Prices, SIZE_MEMORY};
use crate::{Seconds, Unit};

/// A long log keeps each send's time to within its age over this: where a model needs the times,
/// and where none does yet.
const DETAIL: (f64, f64) = (128.0, 8.0);

/// How many refused calls are remembered. Older ones count as charged, which errs on the safe side.
const MOST_REFUNDS: usize = 1024;

/// A gap between sends of this many seconds ends a run of them.
pub(super) const PAUSE: Seconds = 0.5;

/// A point in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Mark {
    pub(super) at: Seconds,
    /// Everything sent so far, refused or not.
    sent: Load,
}

impl Mark {
    /// How many calls had been sent.
    pub(super) fn number(&self) -> u64 {
        self.sent.calls as u64
    }

    /// The point just before this send, whose size was `load`.
    pub(super) fn before(self, load: Load) -> Self {
        let mut sent = self.sent - load;
        sent.calls = self.sent.calls - 1.0;
        Self { sent, ..self }
    }

    /// The same totals, at another moment.
    pub(super) fn moved_to(self, at: Seconds) -> Self {
        Self { at, ..self }
    }
}

/// Running totals of a lane's sends, from which the cost of any span of time can be read.
#[derive(Clone, Debug, Default)]
pub(super) struct Log {
    pub(super) prices: Prices,
    marks: VecDeque<Mark>,
    /// How many marks were left by the last thinning.
    thinned_to: usize,
    /// The numbers of refused calls in order, each with the total refused up to it.
    refunds: VecDeque<(u64, Load)>,
    /// The total of the refunds that have been dropped.
    old_refunds: Load,
    run: Mark,
    typical: Load,
}

impl Log {
    /// Adds a send. `is_modelled` says whether anything relies on the exact times.
    pub(super) fn record(&mut self, now: Seconds, load: Load, is_modelled: bool) -> Mark {
        let last = self.last();
        let at = now.max(last.at);
        if self.marks.is_empty() || at - last.at >= PAUSE {
            self.run = last.moved_to(at);
        }
        if self.marks.len() >= (2 * self.thinned_to).max(DETAIL.0 as usize) {
            self.thin(at, if is_modelled { DETAIL.0 } else { DETAIL.1 });
        }
        let mut sent = last.sent + load;
        sent.calls = last.sent.calls + 1.0;
        self.typical += (load - self.typical) * (1.0 / sent.calls.min(SIZE_MEMORY));
        self.marks.push_back(Mark { at, sent });
        self.last()
    }

    /// A dropped send counts as made at the next mark, which is never too hopeful.
    fn thin(&mut self, now: Seconds, detail: f64) {
        let mut kept = 1;
        for index in 1..self.marks.len() {
            let mark = self.marks[index];
            let next = self.marks.get(index + 1).map_or(f64::MAX, |next| next.at);
            let is_last_at_once = next > mark.at;
            if is_last_at_once && next - self.marks[kept - 1].at > (now - mark.at) / detail {
                self.marks[kept] = mark;
                kept += 1;
            }
        }
        self.marks.truncate(kept);
        self.thinned_to = kept;
    }

    /// Takes back a call that was refused.
    pub(super) fn refund(&mut self, call: Mark, load: Load) {
        let number = call.number();
        let place = self.refunds.partition_point(|(n, _)| *n <= number);
        self.refunds.insert(place, (number, self.refunded(number)));
        for (_, total) in self.refunds.range_mut(place..) {
            *total += load;
        }
        if self.refunds.len() > MOST_REFUNDS
            && let Some((_, total)) = self.refunds.pop_front()
        {
            self.old_refunds = total;
        }
    }

    fn refunded(&self, number: u64) -> Load {
        let count = self.refunds.partition_point(|(n, _)| *n <= number);
        let last = count.checked_sub(1);
        last.map_or(self.old_refunds, |last| self.refunds[last].1)
    }

    /// Whether `call` can be one of this log's sends.
    pub(super) fn knows(&self, call: Mark) -> bool {
        let place = self.marks.partition_point(|m| m.number() < call.number());
        self.marks.get(place).is_some_and(|next| {
            *next == call || next.number() > call.number() && next.at >= call.at
        })
    }

    /// The latest send.
    pub(super) fn last(&self) -> Mark {
        self.marks.back().copied().unwrap_or_default()
    }

    /// The totals as they stood at `moment`.
    pub(super) fn at(&self, moment: Seconds) -> Mark {
        let last = match self.last() {
            last if last.at <= moment => Some(last),
            _ => (self.marks.partition_point(|mark| mark.at <= moment))
                .checked_sub(1)
                .map(|index| self.marks[index]),
        };
        last.unwrap_or_default().moved_to(moment)
    }

    /// The point just before the first send after `moment`.
    pub(super) fn first_after(&self, moment: Seconds) -> Mark {
        let next = self.marks.partition_point(|mark| mark.at <= moment);
        let at = self.marks.get(next).map_or(moment, |mark| mark.at);
        self.at(moment).moved_to(at)
    }

    /// The point just before the first of the latest sends up to `to` that cost `amount` together.
    pub(super) fn reaching_back(&self, to: Mark, unit: Unit, amount: f64) -> Mark {
        let earlier = self
            .marks
            .partition_point(|mark| self.spent(unit, *mark, to) >= amount);
        let before = earlier
            .checked_sub(1)
            .map_or(Mark::default(), |last| self.marks[last]);
        before.moved_to(self.marks.get(earlier).map_or(to.at, |first| first.at))
    }

    /// The point just before the first send of the latest unbroken run.
    pub(super) fn run(&self) -> Mark {
        self.run
    }

    /// What was sent after `from`, up to and including `to`, and not refused.
    pub(super) fn between(&self, from: Mark, to: Mark) -> Load {
        if to.number() <= from.number() {
            return Load::default();
        }
        to.sent - from.sent - (self.refunded(to.number()) - self.refunded(from.number()))
    }

    /// The same in `unit`.
    pub(super) fn spent(&self, unit: Unit, from: Mark, to: Mark) -> f64 {
        self.prices.of(unit, self.between(from, to)).max(0.0)
    }

    /// The size of a usual request.
    pub(super) fn typical(&self) -> Load {
        self.typical
    }

    /// What a usual request costs in `unit`, and at least 1.
    pub(super) fn typical_cost(&self, unit: Unit) -> f64 {
        self.prices.of(unit, self.typical).max(1.0)
    }

    /// The calls sent in the last second.
    pub(super) fn recent_calls(&self, now: Seconds) -> f64 {
        (self.last().number() - self.at(now - 1.0).number()) as f64
    }
}
