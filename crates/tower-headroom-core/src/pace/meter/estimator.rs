//! Follows one limit through its readings.
//!
//! Headers are old news, so a meter keeps an anchor, which is the last reading, and a model, which
//! carries it forward to the present. A reading that the model did not foresee sets off a refit.

use std::time::Duration;

use super::{
    delay::Delay,
    errors::{Errors, Step},
    fit::{self, Evidence, MINUTE, Model},
    history::{Dated, History},
    sample::{Placed, Sample},
};
use crate::{
    INSTANT, LONGEST_SILENCE, Quota, Reading, Seconds, Unit,
    pace::{
        JITTER,
        log::{Log, Mark, PAUSE},
        shape::{Anchor, AnyShape, Bucket, Edge, Forecast, Shape, View},
    },
};

#[derive(Clone, Debug)]
pub(in crate::pace) struct Meter {
    pub(super) unit: Unit,
    pub(super) limit: Option<u64>,
    window: Option<Duration>,
    /// How much the limit holds.
    pub(super) capacity: f64,
    /// The most that it has been seen to hold.
    most_seen: f64,
    /// What it held at first, if its headers are late.
    most_implied: f64,
    pub(super) model: Model,
    pub(super) anchor: Anchor,
    /// The last point at which nothing was used.
    pub(super) whole: Mark,
    pub(super) errors: Errors,
    history: History,
    delay: Delay,
    fitted_at: Seconds,
    /// The seconds that a window has been seen to outlast.
    outlasted: Seconds,
    /// The longest silence before a call tests the model.
    pub(super) patience: Seconds,
    /// Whether a success has ever reported this limit.
    pub(super) is_routine: bool,
    /// Until then, strangers are taken to draw on the limit.
    pub(super) shared_until: Seconds,
    /// The processes known to share this limit, this one included.
    pub(super) sharers: f64,
}

impl Meter {
    /// A meter that still has to [`observe`](Self::observe) its `first` sample.
    pub(super) fn new(first: &Sample) -> Self {
        let Reading { limit, window, .. } = first.reading;
        let capacity = limit.map_or(first.remaining() + first.cost, |limit| limit as f64);
        Self {
            unit: first.unit,
            limit,
            window,
            capacity: capacity.max(1.0),
            most_seen: 1.0,
            most_implied: 0.0,
            model: Model::UNKNOWN,
            anchor: Anchor {
                mark: first.run,
                remaining: capacity,
                ..Anchor::default()
            },
            whole: first.run,
            errors: Errors::new(first.cost),
            history: History::new(first),
            delay: Delay::new(first),
            fitted_at: Seconds::NEG_INFINITY,
            outlasted: 0.0,
            patience: MINUTE + PAUSE,
            is_routine: false,
            shared_until: 0.0,
            sharers: 1.0,
        }
    }

    pub(super) fn is_for(&self, unit: Unit, reading: &Reading) -> bool {
        (self.unit, self.limit, self.window) == (unit, reading.limit, reading.window)
    }

    /// Whether the success of `call` shows that this limit has changed or is no longer reported.
    pub(super) fn is_replaced(&self, call: Mark, quota: &Quota) -> bool {
        let is_overdue = call.at - self.history.latest.sample.answered_at >= MINUTE;
        call.number() > self.history.latest.sample.sent.number()
            && !quota.iter().any(|(unit, it)| self.is_for(unit, it))
            && (!self.is_routine || is_overdue || quota.get(self.unit).is_some())
    }

    pub(super) fn has_lapsed(&self, now: Seconds) -> bool {
        now - self.history.latest.sample.answered_at > 2.0 * LONGEST_SILENCE
    }

    pub(super) fn shape(&self) -> &dyn Shape {
        self.model.shape.get()
    }

    pub(super) fn bucket(&self) -> Option<Bucket> {
        match self.model.shape {
            AnyShape::Bucket(bucket) => Some(bucket),
            _ => None,
        }
    }

    pub(super) fn is_stated_bucket(&self) -> bool {
        self.bucket().is_some_and(|bucket| bucket.is_stated)
    }

    /// When a window's last call should leave, if the window may be shorter than it seems. The call
    /// is accepted either way, and its answer settles the matter.
    pub(super) fn length_test_at(&self, now: Seconds, log: &Log) -> Option<Seconds> {
        let (opened, length) = (self.anchor.opened?, self.period());
        match (self.model.shape, self.history.longest_reset) {
            _ if length <= fit::BLURRED || self.bucket().is_some() => None,
            // Its length was read from a refusal, which another user may have caused.
            (_, None) if self.outlasted < length / 2.0 => {
                let began = if now < opened.at + length {
                    opened
                } else {
                    log.run()
                };
                Some(began.at + 0.55 * length)
            }
            // Rounding can make a reset seem a second later.
            (AnyShape::Fixed(fixed), Some(longest))
                if fixed.edge == Edge::Opened
                    && longest <= length
                    && self.outlasted < length - 1.0 =>
            {
                let end = fixed.end_after(&self.view(&self.anchor, log), now);
                Some(end - 1.0 + self.guard(now))
            }
            _ => None,
        }
    }

    /// How long after a predicted refill it is safe to count on it.
    pub(super) fn guard(&self, now: Seconds) -> Seconds {
        let delay = match self.model.shape {
            AnyShape::Bucket(_) => 0.0,
            _ => self.delay.get(now, self.period()),
        };
        self.shape().guard(self.capacity) + delay
    }

    pub(super) fn period(&self) -> Seconds {
        self.shape().period(self.capacity)
    }

    pub(super) fn view<'a>(&self, anchor: &'a Anchor, log: &'a Log) -> View<'a> {
        View {
            log,
            unit: self.unit,
            capacity: self.capacity,
            anchor,
            until: log.last(),
        }
    }

    pub(super) fn gain(&self) -> f64 {
        // Input may be charged below our estimate. A request is never less than a request, and
        // output that seems so has only not been charged yet.
        let is_exact = matches!(self.unit, Unit::Requests | Unit::OutputTokens);
        let least = if is_exact || self.sharers > 1.0 {
            self.sharers
        } else {
            0.0
        };
        self.errors.gain().max(least)
    }

    /// Learns from a reading. `latency` is the usual age of one.
    pub(super) fn observe(&mut self, sample: &Sample, log: &Log, latency: Seconds) {
        self.is_routine |= sample.accepted;
        let silence = sample.sent.at - self.history.latest.sample.sent.at;
        if sample.is_short() && silence >= self.patience - INSTANT {
            self.patience = (self.patience * 2.0).min(LONGEST_SILENCE);
        }
        self.most_seen = self.most_seen.max(sample.remaining() + sample.cost);
        // Late headers have had all the calls in flight taken off.
        if self.history.kept.is_empty() {
            self.most_implied = sample.remaining() + log.spent(self.unit, sample.run, log.last());
        }
        self.resize();
        let is_delayed = self.delay.note(sample, self.period());
        let dated = (self.history).date(sample, self.capacity, self.anchor.opened);
        let mut placed = self.model.place(&dated, self.capacity, log);
        if placed.anchor.mark.number() < self.anchor.mark.number() {
            return self.observe_straggler(dated);
        }

        let foreseen = self.model.foresee(&self.view(&self.anchor, log), &placed);
        let miss = fit::miss(foreseen, self.gain(), self.capacity, &placed);
        let mut expected = (foreseen[0].level(self.gain()) + foreseen[1].level(self.gain())) / 2.0;
        let (before, is_first) = (self.model, self.history.kept.is_empty());
        let one_call = log.typical_cost(self.unit);
        if !is_delayed || self.history.is_young() || miss.abs() > self.capacity / 8.0 {
            self.review(dated, miss, log);
        }

        let is_continuous = !is_first && self.model.is_like(&before);
        if !is_continuous {
            placed = self.model.place(&dated, self.capacity, log);
            self.errors.restart(one_call);
        }
        if !is_continuous && !is_first {
            expected = expected.min(sample.remaining());
        }
        let counted = self.own_count(&placed, log);
        let mut remaining = self.believed(sample, &placed, counted.unwrap_or(expected));
        // After a stall a call can overtake many, and show more than our own sends have left.
        if let Some(opened) = self.opening_for(sample) {
            let sent = log.spent(self.unit, opened, placed.anchor.mark);
            (remaining, placed.anchor.opened) = (remaining.min(self.capacity - sent), Some(opened));
        }
        if is_continuous {
            let mut step = self.step(&placed, foreseen, remaining);
            step.lost = counted.map_or(step.lost, |_| step.spent);
            self.errors.note(Step {
                latency,
                miss,
                ..step
            });
        }
        (self.errors).note_windfall(!is_first && miss > (self.capacity / 20.0).max(2.0 * one_call));
        // Once they have shown, a trace of them is enough.
        if self.gain()
            > if sample.answered_at < self.shared_until {
                1.05
            } else {
                2.0
            }
        {
            self.shared_until = sample.answered_at + LONGEST_SILENCE;
        }
        if let Some(opened) = placed.anchor.opened.filter(|_| sample.accepted) {
            self.outlasted = self.outlasted.max(sample.sent.at - opened.at);
        }
        self.anchor = Anchor {
            remaining,
            ..placed.anchor
        };
    }

    /// Where the window opened, if it counts requests and has surely given none back by `sample`.
    fn opening_for(&self, sample: &Sample) -> Option<Mark> {
        let at = sample.moment(self.model.timing) + fit::BLURRED;
        let is_counted = self.unit == Unit::Requests && self.bucket().is_none();
        let lasts =
            |opened: &Mark| at < opened.at + self.period() && Some(at) < self.anchor.reset_at;
        self.anchor.opened.filter(|it| is_counted && lasts(it))
    }

    /// Some providers state a minute's limit, and show what is left of a shorter window's part.
    fn resize(&mut self) {
        let most = self.most_seen.max(self.most_implied);
        let is_whole = |limit: &f64| self.is_stated_bucket() || most * 2.0 >= *limit;
        let limit = self.limit.map(|limit| (limit as f64).max(1.0));
        self.capacity = limit.filter(is_whole).unwrap_or(self.most_seen);
    }

    /// A reading from before the anchor.
    fn observe_straggler(&mut self, dated: Dated) {
        let sample = dated.sample;
        if sample.sent.at > self.anchor.mark.at - JITTER {
            // It may have reached the limiter last.
            let most = sample.remaining() + f64::from(sample.reading.rounding.max(1)) - JITTER;
            self.anchor.remaining = self.anchor.remaining.min(most);
        }
        if self.history.is_young() {
            self.history.keep(dated, self.period());
        }
    }

    /// Keeps a sample now and then, and refits if it was a surprise, but not too often.
    fn review(&mut self, dated: Dated, miss: f64, log: &Log) {
        let (sample, period) = (dated.sample, self.period());
        let last = self.history.kept.back().map(|last| last.sample);
        let is_due = last
            .is_none_or(|last| sample.answered_at - last.answered_at >= History::spacing(period));
        let noise = if self.unit == Unit::Requests {
            0.0
        } else {
            log.typical_cost(self.unit)
        };
        let is_surprise = match self.bucket() {
            Some(bucket) if bucket.is_stated => {
                !sample.fits_bucket(period) || miss.abs() > noise.max(self.capacity / 20.0)
            }
            // A measured rate is kept up to date.
            Some(bucket) if is_due || bucket.rate == 0.0 => true,
            _ => miss.abs() > noise || sample.is_short(),
        };
        let least_gap = match last {
            Some(last) if sample.is_short() && last.accepted => 0.0,
            _ if miss.abs() > self.capacity / 8.0 => JITTER,
            _ => History::spacing(period).min(PAUSE),
        };
        // A model that waits too long is never surprised. Rounding makes that likely in a short
        // window, so there the contest is opened again from time to time.
        let age = sample.answered_at - self.fitted_at;
        let is_open = age > MINUTE && period <= fit::BLURRED;
        let refits = self.history.is_young() || is_open || is_surprise && age >= least_gap;
        if refits || is_due {
            self.history.keep(dated, period);
        }
        if refits {
            if self.limit.is_none() && self.bucket().is_none() {
                let seen = self
                    .history
                    .kept
                    .iter()
                    .map(|it| it.sample.remaining() + it.sample.cost);
                self.most_seen = seen.fold(1.0, f64::max);
                self.resize();
            }
            let evidence = Evidence {
                history: &self.history,
                log,
                unit: self.unit,
                capacity: self.capacity,
            };
            self.model = evidence.best(Some(self.model).filter(|_| !is_open));
            self.fitted_at = sample.answered_at;
            self.resize();
        }
    }

    /// A sliding log's level by our own sends alone, if the reading leaves no room for anyone else's.
    fn own_count(&self, placed: &Placed, log: &Log) -> Option<f64> {
        let (AnyShape::Sliding(sliding), Unit::Requests) = (self.model.shape, self.unit) else {
            return None;
        };
        let (mark, guard) = (placed.anchor.mark, sliding.guard(self.capacity));
        let left = |length| self.capacity - log.spent(self.unit, log.at(mark.at - length), mark);
        (left(sliding.length + guard) < placed.levels.end).then(|| left(sliding.length))
    }

    /// The level to anchor on. Our own count stands while the reading agrees with it, as that is
    /// rounded and may be out of order.
    fn believed(&self, sample: &Sample, placed: &Placed, expected: f64) -> f64 {
        let exact = (self.bucket()).and_then(|bucket| sample.exact_level(bucket, self.capacity));
        let shift = exact.map_or(0.0, |exact| exact - sample.remaining());
        let most = placed.levels.end + exact.map_or(0.0, |_| shift - 1.0 + INSTANT);
        match expected.min(self.capacity) {
            expected if expected >= most || sample.is_short() => sample.remaining() + shift,
            expected => expected.max(placed.levels.start + shift),
        }
    }

    /// The step from the anchor to the next one, which has `remaining` left.
    fn step(&self, next: &Placed, [late, early]: [Forecast; 2], remaining: f64) -> Step {
        let is_measurable = match self.bucket() {
            Some(bucket) => bucket.rate > 0.0 && early.unspent < self.capacity,
            // Near a window's end, it is open which side of it the calls fell on.
            None => early.unspent - late.unspent <= self.capacity / 8.0,
        };
        let (from, to) = (self.anchor.mark, next.anchor.mark);
        Step {
            elapsed: to.at - from.at,
            calls: to.number().saturating_sub(from.number()) as f64,
            lost: (late.unspent + early.unspent) / 2.0 - remaining,
            spent: if is_measurable { late.spent } else { 0.0 },
            ..Step::default()
        }
    }
}
