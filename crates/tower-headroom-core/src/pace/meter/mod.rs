//! The limits that response headers describe, each with a meter of its own.

mod delay;
mod errors;
mod estimator;
mod fit;
mod history;
mod room;
mod sample;

use self::{estimator::Meter, sample::Sample};
use super::{
    Receipt,
    log::{Log, Mark, PAUSE},
};
use crate::{Kind, Reading, Seconds, Unit, Verdict};

/// More limits than any provider reports for one lane.
const MOST_METERS: usize = 8;

/// The meters may let one call in this many be refused before the loss controller backs them up.
const CALLS_PER_MISS: u64 = 50;

/// A response, with the call that it answers.
#[derive(Clone, Copy)]
pub(super) struct Response<'a> {
    pub(super) now: Seconds,
    pub(super) call: &'a Receipt,
    pub(super) verdict: &'a Verdict,
    /// Whether the call took from the quota.
    pub(super) is_charged: bool,
    /// How long a success usually takes, or zero if there has been none.
    pub(super) latency: Seconds,
}

/// The reading on a refusal that shows no room for `call`.
pub(super) fn spent_limit<'a>(
    call: &Receipt,
    verdict: &'a Verdict,
    log: &Log,
) -> Option<(Unit, &'a Reading)> {
    let mut readings = verdict.quota.iter();
    readings.find(|(unit, reading)| sample::lacks(*unit, reading, log.prices.of(*unit, call.load)))
}

#[derive(Clone, Debug, Default)]
pub(super) struct Meters {
    meters: Vec<Meter>,
    /// The other processes that are known to draw on these limits.
    other_processes: usize,
    /// The calls up to this number left before the last refusal that a meter accounted for.
    missed_through: u64,
    /// The calls up to this number are too few to make up for such refusals.
    misses_paid_by: u64,
}

impl Meters {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Meter> {
        self.meters.iter()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.meters.is_empty()
    }

    pub(super) fn advance(&mut self, now: Seconds) {
        self.meters.retain(|meter| !meter.has_lapsed(now));
    }

    /// Notes a send that is about to be logged. If it ends a wait for a spent limit, returns the
    /// calls a second which that limit sustains.
    pub(super) fn send(&mut self, now: Seconds, log: &Log) -> Option<f64> {
        self.meters.iter_mut().for_each(|m| m.send(now, log));
        let last_send = log.last().at;
        let was_spent = |m: &&Meter| now - last_send >= PAUSE && m.share_left(last_send, log) < 0.1;
        let rates = self
            .iter()
            .filter(was_spent)
            .map(|m| m.calls_per_second(log));
        rates.reduce(f64::min)
    }

    /// Gives each of a response's readings to its meter.
    pub(super) fn observe(&mut self, response: Response<'_>, log: &Log) {
        let Response { call, verdict, .. } = response;
        if verdict.kind == Kind::Ok {
            (self.meters).retain(|meter| !meter.is_replaced(call.mark, &verdict.quota));
        }
        let wait = verdict.wait.filter(|_| verdict.kind == Kind::RateLimited);
        for (unit, reading) in verdict.quota.iter() {
            let sample = Sample {
                unit,
                reading: *reading,
                sent: call.mark,
                answered_at: response.now,
                run: call.run,
                cost: log.prices.of(unit, call.load),
                accepted: response.is_charged,
                wait: wait.map(|wait| wait.as_secs_f64()),
            };
            if self.find(unit, reading).is_none() && self.meters.len() < MOST_METERS {
                self.meters.push(Meter::new(&sample));
            }
            if let Some(meter) = self.meters.iter_mut().find(|m| m.is_for(unit, reading)) {
                meter.sharers = self.other_processes as f64 + 1.0;
                meter.observe(&sample, log, response.latency);
            }
        }
    }

    pub(super) fn share_with(&mut self, other_processes: usize) {
        self.other_processes = other_processes;
        (self.meters.iter_mut()).for_each(|meter| meter.sharers = other_processes as f64 + 1.0);
    }

    /// Takes another process's word for what was left at `mark`, until an answer of our own comes.
    pub(super) fn adopt(&mut self, unit: Unit, reading: Reading, mark: Mark, log: &Log) {
        let sample = Sample {
            unit,
            reading,
            sent: mark,
            answered_at: mark.at,
            run: mark,
            cost: 0.0,
            accepted: true,
            wait: None,
        };
        let mut meter = Meter::new(&sample);
        meter.observe(&sample, log, 0.0);
        (meter.is_routine, meter.sharers) = (false, self.other_processes as f64 + 1.0);
        meter.whole.at -= room::OWN_COUNT;
        self.meters.retain(|meter| meter.unit != unit);
        self.meters.push(meter);
    }

    fn find(&self, unit: Unit, reading: &Reading) -> Option<&Meter> {
        self.iter().find(|meter| meter.is_for(unit, reading))
    }

    /// Whether a meter explains a refusal, and can be left to avoid the next by itself.
    pub(super) fn account_for(&mut self, response: Response<'_>, log: &Log) -> bool {
        let Response { call, verdict, .. } = response;
        let blamed = match spent_limit(call, verdict, log) {
            Some((unit, reading)) => self.find(unit, reading),
            None if verdict.wait.is_none() || verdict.quota.iter().next().is_some() => None,
            None => self.iter().find(|meter| meter.was_short(call, log)),
        };
        // A limit that shows only in refusals cannot be followed between them.
        let is_followed =
            |m: &Meter| m.is_dependable() && (m.is_routine || response.latency == 0.0);
        let number = call.mark.number();
        let is_relapse = number > self.missed_through && number <= self.misses_paid_by;
        if is_relapse || !blamed.is_some_and(is_followed) {
            return false;
        }
        if number > self.missed_through {
            self.missed_through = log.last().number();
        }
        self.misses_paid_by = self.misses_paid_by.max(number) + CALLS_PER_MISS;
        true
    }

    /// The calls a second of the tightest limit whose headers describe a bucket.
    pub(super) fn stated_rate(&self, log: &Log) -> Option<f64> {
        let buckets = self
            .iter()
            .filter(|m| m.is_stated_bucket() && m.is_dependable());
        buckets
            .map(|m| m.rate() / log.typical_cost(m.unit))
            .reduce(f64::min)
    }

    /// The calls a second that every limit has plenty in hand for, or `None` if none is known.
    pub(super) fn ample_rate(&self, log: &Log) -> Option<f64> {
        self.iter().map(|m| m.ample_rate(log)).reduce(f64::min)
    }
}
