//! What a meter says of the present: how much is left, and when a request will fit.

use super::{
    estimator::Meter,
    fit::{MINUTE, Model},
};
use crate::{
    INSTANT, LONGEST_SILENCE, Seconds, Unit,
    pace::{
        Demand, JITTER, Level, Receipt,
        log::{Log, PAUSE},
        people::People,
        shape::{Anchor, AnyShape, Weighted},
    },
};

/// The seconds of a bucket's refill that only interactive work may use. They also absorb error.
const RESERVE: Seconds = 0.5;

/// The seconds of a measured refill that may be kept in hand against error.
const LONGEST_MARGIN: Seconds = 5.0;

/// No margin or reserve exceeds this share of a limit.
const MOST_KEPT: f64 = 0.25;

/// For this many seconds after a bucket was full, our own count of requests outranks a more hopeful
/// reading. In a burst, a call can overtake many that still wait for a connection.
pub(super) const OWN_COUNT: Seconds = 3.0;

impl Meter {
    /// Notes a send that is about to be logged.
    pub(super) fn send(&mut self, now: Seconds, log: &Log) {
        if self.bucket().is_some() && self.level_at(now + JITTER, log) >= self.capacity {
            self.whole = log.last().moved_to(now);
        }
    }

    /// The anchors that the level must respect: the last reading, and the last time that a bucket
    /// was full, as any refill beyond that was lost.
    fn anchors(&self) -> impl Iterator<Item = Anchor> {
        let is_counted = self.unit == Unit::Requests && self.is_stated_bucket();
        let outranks_until = self.whole.at + if is_counted { OWN_COUNT } else { 0.0 };
        let refills = self.bucket().is_some_and(|bucket| bucket.rate > 0.0);
        let whole = (refills && outranks_until > self.anchor.mark.at).then(|| Anchor {
            mark: self.whole.moved_to(self.whole.at - JITTER),
            remaining: self.capacity,
            ..self.anchor
        });
        whole.into_iter().chain([self.anchor])
    }

    pub(super) fn level_at(&self, now: Seconds, log: &Log) -> f64 {
        let (shape, gain) = (self.shape(), self.gain());
        let at = now - self.guard(now);
        let level = |anchor| shape.forecast(&self.view(&anchor, log), at).level(gain);
        self.anchors().map(level).fold(self.capacity, f64::min)
    }

    /// What to keep in hand against error, and for people.
    fn margin(&self, now: Seconds, demand: &Demand, people: &People, log: &Log) -> f64 {
        let (most, one_call) = (self.capacity * MOST_KEPT, log.typical_cost(self.unit));
        let until_refill = || match self.model.shape {
            AnyShape::Fixed(fixed) => fixed.end_after(&self.view(&self.anchor, log), now) - now,
            _ => RESERVE,
        };
        // Less than a whole call in reserve would serve nobody.
        let is_reserved = !demand.may_use_reserve && one_call <= most;
        let mut reserve = match is_reserved {
            true => people.need(now, until_refill, self.unit, &log.prices),
            false => 0.0,
        };
        // Among several clients the one that gets least has the highest gain. A smaller margin
        // lets it catch up.
        let mut error = self.errors.margin() / self.gain().max(1.0);
        let mut cushion = 0.0;

        if self.is_stated_bucket() {
            // A bucket keeps what is held back, so it can afford more. Others spend between our calls.
            let others = (self.gain() - 1.0).clamp(0.0, 4.0) * one_call;
            let usual = (self.rate() * RESERVE).max(one_call) * f64::from(is_reserved);
            reserve = reserve.max(usual) + others * f64::from(is_reserved);
            // A long run gives up a hundredth of its pace for a while, against rare errors.
            cushion = self.rate() * (now - self.whole.at - MINUTE / 2.0).max(0.0) / 100.0;
        } else if self.bucket().is_some() {
            // Its rate is a guess, and it may be no bucket at all.
            error = error.max((self.rate() * RESERVE / 2.0).max(one_call).min(most / 4.0));
            // The rate is only this client's part, so one that gets little must hold little back.
            error = error.min(self.rate() * LONGEST_MARGIN);
        } else {
            // A window loses it, so keep only what the calls in flight may yet take.
            let unreported = log.spent(self.unit, self.anchor.mark, log.last());
            error = error.min(unreported * self.gain() / 2.0);
            // Whoever takes each unit as it comes back starves the others, so it leaves them some.
            if now < self.shared_until && !matches!(self.model.shape, AnyShape::Fixed(_)) {
                error = error.max(2.0 * one_call / self.gain().max(1.0).powi(2));
            }
        }
        let reserve = reserve.min(most);
        reserve + ((error - reserve).max(0.0) + cushion).min(most)
    }

    pub(in crate::pace) fn room_at(
        &self,
        now: Seconds,
        demand: &Demand,
        people: &People,
        log: &Log,
    ) -> Seconds {
        let (gain, shape) = (self.gain(), self.shape());
        // A high gain is other users' doing, and they do not make our own request much dearer.
        let surcharge = if self.unit == Unit::Requests {
            1.0
        } else {
            1.5
        };
        let cost = log.prices.of(self.unit, demand.load) * gain.min(surcharge);
        if cost <= 0.0 || self.errors.is_erratic() {
            return now;
        }
        // A request larger than the limit leaves when the limit is whole.
        let wanted = (cost + self.margin(now, demand, people, log)).min(self.capacity) - INSTANT;
        let ahead = log.prices.of(self.unit, demand.ahead) * gain;
        let short = wanted + ahead - self.level_at(now, log);
        if short <= 0.0 {
            let is_last = short > -cost && !demand.may_use_reserve;
            let test_at = is_last.then(|| self.length_test_at(now, log)).flatten();
            return test_at.map_or(now, |at| at.max(now));
        }

        let guard = self.guard(now);
        let reaches = |anchor| {
            let view = self.view(&anchor, log);
            match shape.forecast(&view, now - guard).level(gain) < wanted {
                true => shape.reaches(&view, now - guard, wanted, gain) + guard + INSTANT,
                false => now,
            }
        };
        let first = self.anchors().map(reaches).fold(now, f64::max);
        let per_unit = match self.model == Model::UNKNOWN {
            true => PAUSE / log.typical_cost(self.unit),
            false => 1.0 / self.rate(),
        };
        first.min(self.test_at(log)).max(now) + short.min(ahead) * per_unit
    }

    /// When one call leaves whatever the model says, so that no wrong belief lasts.
    fn test_at(&self, log: &Log) -> Seconds {
        let last_send = log.last().at.max(self.anchor.mark.at);
        let patient = last_send + self.patience;
        match self.model.shape {
            _ if self.model == Model::UNKNOWN => last_send + PAUSE,
            _ if self.is_stated_bucket() => last_send + (2.0 * self.period()).min(LONGEST_SILENCE),
            // It may be a fixed window after all, which is whole again at its reset.
            AnyShape::Weighted(Weighted(window)) => match window.end(&self.anchor) {
                end if end > last_send + 1.0 => patient.min(end + self.guard(end)),
                _ => patient,
            },
            _ => patient,
        }
    }

    /// The seconds until the limit is whole, and a bucket's period, where they are known.
    pub(in crate::pace) fn refill(
        &self,
        now: Seconds,
        log: &Log,
    ) -> (Option<Seconds>, Option<Seconds>) {
        match self.is_stated_bucket() {
            true => {
                let used = self.capacity - self.level(now, log).remaining as f64;
                (Some(used / self.rate()), Some(self.period()))
            }
            false => (
                self.anchor
                    .reset_at
                    .map(|at| at - now)
                    .filter(|wait| *wait > 0.0),
                None,
            ),
        }
    }

    /// The units that come back in a second.
    pub(super) fn rate(&self) -> f64 {
        self.capacity / self.period()
    }

    /// The usual calls that come back in a second.
    pub(super) fn calls_per_second(&self, log: &Log) -> f64 {
        self.rate() / (log.typical_cost(self.unit) * self.gain())
    }

    /// The calls a second that are safe for now, or zero unless half of the limit is left.
    pub(super) fn ample_rate(&self, log: &Log) -> f64 {
        let in_hand = self.anchor.remaining / (log.typical_cost(self.unit) * self.gain());
        self.calls_per_second(log).max(in_hand / MINUTE) * f64::from(!self.is_low())
    }

    fn is_low(&self) -> bool {
        self.anchor.remaining * 2.0 < self.capacity
    }

    /// Whether, by our estimate, there was little or no room as `call` left.
    pub(super) fn was_short(&self, call: &Receipt, log: &Log) -> bool {
        let left = self.level_at(call.mark.at, log) + log.spent(self.unit, call.mark, log.last());
        left < 2.0 * log.prices.of(self.unit, call.load)
    }

    pub(super) fn is_dependable(&self) -> bool {
        self.model != Model::UNKNOWN && !self.errors.is_erratic()
    }

    /// Whether the provider's own figures bear out a shortage, as opposed to our guesses at costs.
    pub(in crate::pace) fn is_confirmed(&self) -> bool {
        let is_counted = self.unit == Unit::Requests && self.gain() < 1.5;
        // How much a crowd of other clients will leave us is a guess as well.
        let is_starved =
            self.bucket().is_some_and(|it| !it.is_stated) && self.period() > 2.0 * MINUTE;
        let is_crowded = is_starved || self.gain() > 3.0 * self.sharers;
        self.is_dependable() && !is_crowded && (self.is_low() || is_counted)
    }

    pub(in crate::pace) fn share_left(&self, now: Seconds, log: &Log) -> f64 {
        (self.level_at(now, log) / self.capacity).clamp(0.0, 1.0)
    }

    pub(in crate::pace) fn level(&self, now: Seconds, log: &Log) -> Level {
        Level {
            unit: self.unit,
            limit: self.limit,
            remaining: self.level_at(now + JITTER, log).max(0.0) as u64,
            per_second: Some(self.rate()).filter(|rate| *rate > 0.0),
        }
    }
}
