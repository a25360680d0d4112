//! Chooses the model that best explains a limit's recent readings.

use super::{
    errors::GAIN,
    history::{Dated, History},
    sample::{Placed, Sample, Timing},
};
use crate::{
    ResetForm, Seconds, Unit,
    pace::{
        JITTER,
        log::{Log, PAUSE},
        shape::{AnyShape, Bucket, Edge, Fixed, Forecast, Sliding, View, Weighted},
    },
};

/// The period that a limit most often covers.
pub(super) const MINUTE: Seconds = 60.0;

/// In a window of up to this many seconds, a rounded reset says next to nothing.
pub(super) const BLURRED: Seconds = 2.0;

/// A model replaces one that comes before it only with less than this share of that one's error.
const CLEARLY_BETTER: f64 = 0.7;

/// A shape, and when its headers are written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Model {
    pub(super) shape: AnyShape,
    pub(super) timing: Timing,
}

impl Model {
    /// Stands for a limit of which only the remainder is known.
    pub(super) const UNKNOWN: Self = Self {
        shape: AnyShape::Bucket(Bucket::guessed(0.0)),
        timing: Timing::Arrival,
    };

    /// Whether the two differ in no more than a bucket's rate.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let is_bucket = |model: &Self| matches!(model.shape, AnyShape::Bucket(_));
        self == other || self.timing == other.timing && is_bucket(self) && is_bucket(other)
    }

    pub(super) fn place(&self, dated: &Dated, capacity: f64, log: &Log) -> Placed {
        let reset_at = dated.resets[self.timing as usize];
        (dated.sample).place(self.timing, (reset_at, dated.opened), capacity, log)
    }

    /// The forecasts for the moment of `next`, if the refill came as late or as early as it might.
    pub(super) fn foresee(&self, view: &View<'_>, next: &Placed) -> [Forecast; 2] {
        let (shape, until) = (self.shape.get(), next.anchor.mark);
        let guard = shape.guard(view.capacity);
        [-guard, guard].map(|shift| shape.forecast(&View { until, ..*view }, until.at + shift))
    }
}

/// By how much a reading lies above (positive) or below all that was foreseen.
pub(super) fn miss(foreseen: [Forecast; 2], gain: f64, capacity: f64, next: &Placed) -> f64 {
    let [least, most] = foreseen.map(|forecast| forecast.level(gain).clamp(0.0, capacity));
    (next.levels.start - most).max(0.0) + (next.levels.end - least).min(0.0)
}

pub(super) struct Evidence<'a> {
    pub(super) history: &'a History,
    pub(super) log: &'a Log,
    pub(super) unit: Unit,
    pub(super) capacity: f64,
}

impl Evidence<'_> {
    pub(super) fn best(&self, incumbent: Option<Model>) -> Model {
        let stated = self.stated_bucket();
        let limit = self
            .history
            .latest
            .sample
            .reading
            .limit
            .filter(|_| stated.is_some());
        let capacity = limit.map_or(self.capacity, |limit| limit as f64);
        Self { capacity, ..*self }.contest(stated, incumbent)
    }

    /// Candidates are tried from the most cautious on, so that a bolder one has to earn its place.
    fn contest(&self, stated: Option<Bucket>, incumbent: Option<Model>) -> Model {
        let placed = Timing::BOTH.map(|timing| self.placed(timing));
        let candidates = Timing::BOTH.into_iter().flat_map(|timing| {
            let shapes = match stated {
                Some(bucket) => vec![AnyShape::Bucket(bucket)],
                None => self.shapes(&placed[timing as usize], timing),
            };
            shapes.into_iter().map(move |shape| Model { shape, timing })
        });
        // A bucket's rate is always worked out afresh.
        let incumbent =
            incumbent.filter(|it| stated.is_none() && !matches!(it.shape, AnyShape::Bucket(_)));
        let tolerance = self.log.typical_cost(self.unit) / 2.0;
        // Readings that are placed among many sends are vague, and so fit anything.
        let vagueness =
            (placed.each_ref()).map(|it| it.iter().map(Placed::doubt).fold(0.0, f64::max));
        let mut best = (Model::UNKNOWN, f64::INFINITY);
        for model in incumbent.into_iter().chain(candidates) {
            let timing = model.timing as usize;
            let handicap = vagueness[timing] - vagueness[Timing::Arrival as usize];
            let error = self.error(model, &placed[timing]) + handicap.max(0.0);
            if error + tolerance < best.1 * CLEARLY_BETTER {
                best = (model, error);
            }
            if best.1 * CLEARLY_BETTER <= tolerance {
                break;
            }
        }
        best.0
    }

    fn samples(&self) -> impl DoubleEndedIterator<Item = &Sample> {
        self.history.kept.iter().map(|dated| &dated.sample)
    }

    /// The readings in the order in which they were taken.
    fn placed(&self, timing: Timing) -> Vec<Placed> {
        let model = Model {
            timing,
            ..Model::UNKNOWN
        };
        let place = |dated| model.place(dated, self.capacity, self.log);
        let mut placed: Vec<_> = self.history.kept.iter().map(place).collect();
        placed.sort_by_key(|placed| placed.anchor.mark.number());
        placed
    }

    /// How far each reading is from what the one before it foretold. Other users of the key are
    /// allowed for, but a model that needs none is preferred.
    fn error(&self, model: Model, placed: &[Placed]) -> f64 {
        let foresee = |(last, next): (&Placed, &Placed)| {
            let view = View {
                log: self.log,
                unit: self.unit,
                capacity: self.capacity,
                anchor: &last.anchor,
                until: last.anchor.mark,
            };
            model.foresee(&view, next)
        };
        let pairs = || placed.iter().zip(placed.iter().skip(1));
        let forecasts: Vec<_> = pairs().map(foresee).collect();
        let (mut lost, mut spent) = (0.0, 0.0);
        for ([late, _], (_, next)) in forecasts.iter().zip(pairs()) {
            lost += late.unspent.min(self.capacity + late.spent) - next.anchor.remaining;
            spent += late.spent;
        }
        // Among many sends each reading is vague, so a steady excess shows only from end to end.
        let ends = (placed.first().zip(placed.last()))
            .filter(|_| matches!(model.shape, AnyShape::Bucket(it) if it.is_stated))
            .map(|ends| (foresee(ends), ends));
        let error = |gain| -> f64 {
            let unexplained = |foreseen, (last, next): (&Placed, &Placed)| {
                let (miss, doubt) = (miss(foreseen, gain, self.capacity, next), last.doubt());
                miss - miss.clamp(-doubt, doubt)
            };
            let excess = ends.map_or(0.0, |(foreseen, ends)| unexplained(foreseen, ends));
            let misses = forecasts.iter().zip(pairs());
            let misses = misses.map(|(foreseen, pair)| unexplained(*foreseen, pair).abs());
            misses.sum::<f64>() + excess.max(0.0)
        };
        let least = if self.unit == Unit::Requests {
            1.0
        } else {
            GAIN.0
        };
        let (alone, shared) = (
            error(1.0),
            error((lost / spent.max(1.0)).clamp(least, GAIN.1)),
        );
        alone.min(shared + (alone - shared) / 5.0)
    }

    /// The bucket that nearly all the reset times describe, if there is one.
    fn stated_bucket(&self) -> Option<Bucket> {
        let reading = self.samples().next_back()?.reading;
        let limit = reading.limit? as f64;
        let fits = |period: &Seconds| {
            let misfits = self.samples().filter(|sample| !sample.fits_bucket(*period));
            *period > 0.0 && misfits.count() * 8 < self.history.kept.len()
        };
        // Any one reset implies some period, so an unusual one needs readings that differ.
        let low = self.samples().min_by_key(|it| it.reading.remaining)?;
        let high = self.samples().max_by_key(|it| it.reading.remaining)?;
        let reset = |sample: &Sample| sample.reading.reset.unwrap_or_default().as_secs_f64();
        let is_precise = reading.reset_form == ResetForm::Precise;
        let implied = (reset(low) > reset(high) + if is_precise { 0.0 } else { BLURRED })
            .then(|| reset(low) * limit / (limit - low.remaining()).max(1.0));
        let implied = implied
            .into_iter()
            .flat_map(|period| [period.round(), period]);
        // Only a precise reset can tell an hour or a second from chance.
        let usual = [MINUTE, 86_400.0, 3_600.0, 1.0]
            .into_iter()
            .take(if is_precise { 4 } else { 2 });

        let period = match reading.window {
            Some(window) => Some(window.as_secs_f64()).filter(fits),
            None => usual.chain(implied).find(fits),
        };
        period.map(|period| Bucket {
            rate: limit / period,
            is_stated: true,
        })
    }

    /// The shapes worth trying, from the most cautious on.
    fn shapes(&self, placed: &[Placed], timing: Timing) -> Vec<AnyShape> {
        let form = self.history.latest.sample.reading.reset_form;
        let is_rounded = form != ResetForm::Precise;
        let was_refused = self.samples().any(|sample| !sample.accepted);
        let mut shapes = Vec::new();
        let is_possible = |length: &Seconds| timing == Timing::Arrival || self.may_be_late(*length);
        for length in self.lengths(placed).into_iter().filter(is_possible) {
            let bucket =
                |times: f64| AnyShape::Bucket(Bucket::guessed(times * self.capacity / length));
            if is_rounded && length <= BLURRED {
                shapes.extend([1.0, 1.25, 1.6, 2.0, 3.0].map(bucket));
            }
            // In a long window the rounding costs too little to risk being early.
            let may_open = form == ResetForm::Moment && length < MINUTE / 2.0;
            let edges = [
                may_open.then_some(Edge::Opened),
                Some(Edge::Stated),
                (is_rounded && was_refused).then_some(Edge::Truncated),
            ];
            let fixed = edges
                .into_iter()
                .flatten()
                .map(|edge| Fixed { length, edge });
            shapes.extend(fixed.clone().take(1).map(Weighted).map(AnyShape::Weighted));
            shapes.push(AnyShape::Sliding(Sliding { length }));
            shapes.extend(fixed.map(AnyShape::Fixed));
            shapes
                .extend(Some(bucket(1.0)).filter(|it| !self.history.is_young() && self.may_be(it)));
        }
        if shapes.is_empty() && timing == Timing::Arrival {
            shapes.push(Model::UNKNOWN.shape);
        }
        // With late headers, some fast bucket would explain any ramp.
        shapes.extend(
            self.measured_bucket(placed)
                .filter(|it| timing == Timing::Arrival && self.may_be(it)),
        );
        shapes
    }

    /// Whether the headers of a window of this `length` can be written as the answer leaves. They
    /// would then include the calls that were sent meanwhile.
    fn may_be_late(&self, length: Seconds) -> bool {
        let leaves_out = |sample: &&Sample| {
            let took = sample.answered_at - sample.sent.at;
            let meanwhile =
                (self.log).spent(self.unit, sample.sent, self.log.at(sample.answered_at));
            3.0 * took < length && self.capacity - sample.remaining() < meanwhile / 3.0
        };
        self.samples().filter(leaves_out).count() < 2
    }

    /// Whether the resets allow a `bucket`, which would be full once it had refilled what is used.
    fn may_be(&self, bucket: &AnyShape) -> bool {
        let per_unit = bucket.get().period(1.0);
        self.samples().all(|sample| {
            let reset = sample.reading.reset.unwrap_or_default().as_secs_f64();
            reset <= 2.0 * (self.capacity - sample.remaining()).max(1.0) * per_unit + BLURRED
        })
    }

    /// The lengths of window that the readings suggest, in whole seconds.
    fn lengths(&self, placed: &[Placed]) -> Vec<Seconds> {
        if let Some(window) = self.history.latest.sample.reading.window {
            return vec![window.as_secs_f64().max(PAUSE)];
        }
        let reset = |it: &Placed| it.anchor.reset_at.filter(|at| *at > it.anchor.mark.at);
        let mut from_opening = (placed.iter())
            .filter_map(|it| Some(reset(it)? - it.anchor.opened?.at))
            .filter(|span| *span > 0.9);
        let from_call = placed
            .iter()
            .filter_map(|it| Some(reset(it)? - it.anchor.mark.at));
        let from_call = from_call.reduce(f64::max);
        let resets = || placed.iter().filter_map(|it| it.anchor.reset_at);
        let steps = resets().zip(resets().skip(1)).map(|(a, b)| (b - a).round());
        let longest = self.history.longest_reset;
        let is_moment = self.history.latest.sample.reading.reset_form == ResetForm::Moment;
        let openings = || placed.iter().filter_map(|it| Some(it.anchor.opened?.at));
        let between_openings = openings().zip(openings().skip(1)).map(|(a, b)| b - a);
        let guesses = [
            from_opening.clone().reduce(f64::min),
            from_opening.next_back(),
            from_call,
            longest,
            // A reset that is rounded up, against a `Date` that is rounded down, is a second over.
            longest.filter(|_| is_moment).map(|reset| reset - 1.0),
            steps
                .filter(|step| *step >= 1.0 && longest.is_some())
                .last(),
            (between_openings.filter(|span| *span > BLURRED && longest.is_none())).last(),
            // The provider's clock may be ahead of its `Date`.
            from_call.map(|span| span.min(MINUTE)),
        ];
        // A length that is too short is soon refused, so with only waits to go by, lean that way.
        let slack = if longest.is_some() { JITTER / 2.0 } else { 0.0 };
        let mut lengths = Vec::new();
        for guess in guesses.into_iter().flatten() {
            let length = (guess + slack)
                .floor()
                .min(longest.map_or(f64::MAX, f64::ceil))
                .max(1.0);
            if !lengths.contains(&length) {
                lengths.push(length);
            }
        }
        lengths
    }

    /// The bucket that gives back what was seen to come back, once that is more than noise.
    fn measured_bucket(&self, placed: &[Placed]) -> Option<AnyShape> {
        let (first, last) = (&placed.first()?.anchor, placed.last()?);
        let spent = self.log.spent(self.unit, first.mark, last.anchor.mark);
        let refill = last.levels.start - first.remaining + spent;
        let elapsed = last.anchor.mark.at - first.mark.at;
        let is_clear = refill >= self.log.typical_cost(self.unit) && elapsed > PAUSE;
        is_clear.then(|| AnyShape::Bucket(Bucket::guessed(refill / elapsed)))
    }
}
