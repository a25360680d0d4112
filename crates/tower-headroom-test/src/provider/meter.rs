//! The running level of one limit.

use std::collections::VecDeque;
use std::time::Duration;

use super::limit::{Limit, Shape};
use super::quota::Unit;

/// Rounding must not refuse a call that waited exactly as long as it was told.
const TOLERANCE: f64 = 1e-6;

/// The most debt, in seconds of allowance, that refused calls run up in a bucket. Without a bound,
/// one herd of retries would shut the key for good.
const MAX_PENALTY: Duration = Duration::from_secs(2);

/// Keeps absurd debts within what a date can express.
const LONGEST_SECONDS: f64 = 1e9;

#[derive(Debug)]
pub(super) struct Meter {
    pub(super) unit: Unit,
    pub(super) limit: Limit,
    /// Everything offered to the client so far, whether or not it was used.
    pub(super) granted: f64,
    scale: f64,
    neighbour: f64,
    /// What a bucket lacks, what a sliding log holds, or what the present window has counted.
    used: f64,
    /// What the window before counted.
    previous: f64,
    window_end: Duration,
    /// When each charge in a sliding log expires.
    log: VecDeque<(Duration, f64)>,
    banned_until: Duration,
    now: Duration,
}

impl Meter {
    pub(super) fn new(unit: Unit, limit: Limit) -> Self {
        let mut meter = Self {
            unit,
            limit,
            granted: 0.0,
            scale: 1.0,
            neighbour: 0.0,
            used: 0.0,
            previous: 0.0,
            window_end: match limit.shape {
                Shape::FromFirstCall => Duration::ZERO,
                _ => limit.span,
            },
            log: VecDeque::new(),
            banned_until: Duration::ZERO,
            now: Duration::ZERO,
        };
        meter.granted = meter.worth(limit.span.min(limit.opening));
        if limit.opening < limit.span {
            meter.charge(meter.capacity() - meter.granted);
        }
        meter
    }

    /// The allowance for one period, as the provider publishes it.
    pub(super) fn published(&self) -> f64 {
        self.limit.units * self.scale
    }

    fn worth(&self, time: Duration) -> f64 {
        self.published() * time.as_secs_f64() / self.limit.period.as_secs_f64()
    }

    fn capacity(&self) -> f64 {
        self.worth(self.limit.span)
    }

    fn until_window_ends(&self) -> Duration {
        self.window_end.saturating_sub(self.now)
    }

    fn level(&self) -> f64 {
        let fading = match self.limit.shape {
            Shape::Weighted => {
                self.previous * self.until_window_ends().div_duration_f64(self.limit.span)
            }
            _ => 0.0,
        };
        match self.now < self.banned_until {
            true => 0.0,
            // Real limiters round the fading count down.
            false => self.capacity() - self.used - fading.floor(),
        }
    }

    pub(super) fn advance(&mut self, now: Duration) {
        let (last, span) = (self.now, self.limit.span);
        let now = now.max(last);
        let index = |time: Duration| time.as_nanos() / span.as_nanos();
        let opened = (index(now) - index(last)) as f64;
        let mut taken = self.worth(now - last) * self.neighbour;
        self.granted += match self.limit.shape {
            Shape::Bucket => self.worth(now - last),
            Shape::Weighted => self.worth(now.max(span) - last.max(span)),
            _ => opened * self.capacity(),
        } - taken;
        self.now = now;

        match self.limit.shape {
            Shape::Bucket => taken -= self.worth(now - last),
            Shape::Aligned | Shape::Weighted if opened > 0.0 => {
                let into = into_window(now, span);
                self.previous = if opened == 1.0 { self.used } else { 0.0 };
                (self.used, self.window_end) = (0.0, now - into + span);
                taken = self.worth(into) * self.neighbour;
            }
            Shape::FromFirstCall if now >= self.window_end => {
                (self.used, taken) = (0.0, taken.min(self.capacity() * self.neighbour));
            }
            Shape::Sliding => {
                while let Some((_, cost)) = self.log.pop_front_if(|(expiry, _)| *expiry <= now) {
                    self.used -= cost;
                }
            }
            _ => {}
        }
        if taken != 0.0 {
            self.charge(taken);
        }
    }

    pub(super) fn set_scale(&mut self, scale: f64) {
        let level = self.capacity() - self.used;
        self.scale = scale;
        if self.limit.shape != Shape::Sliding {
            self.used = (self.capacity() - level).max(0.0);
        }
    }

    pub(super) fn set_neighbour(&mut self, share: f64) {
        self.neighbour = share;
    }

    /// A negative cost is a refund.
    pub(super) fn charge(&mut self, cost: f64) {
        let (cost, expiry) = (
            cost.max(-self.used.max(0.0)),
            self.now.saturating_add(self.limit.span),
        );
        match self.limit.shape {
            Shape::FromFirstCall if self.now >= self.window_end => self.window_end = expiry,
            Shape::Sliding => self.log.push_back((expiry, cost)),
            _ => {}
        }
        self.used += cost;
    }

    pub(super) fn charge_refusal(&mut self) {
        self.charge(match self.limit.shape {
            Shape::Bucket => (self.level() + self.worth(MAX_PENALTY)).clamp(0.0, 1.0),
            _ => 1.0,
        });
    }

    /// Starts the limit's ban, if it has one and none is running.
    pub(super) fn ban(&mut self) {
        if self.now >= self.banned_until {
            self.banned_until = self.now.saturating_add(self.limit.ban);
        }
    }

    /// How long until `cost` fits, leaving the neighbour out as a provider must; `None` if it fits
    /// now. A cost above the capacity fits a full meter, and leaves a debt.
    pub(super) fn wait(&self, cost: f64) -> Option<Duration> {
        let missing = cost.min(self.capacity()) - self.level();
        (missing > TOLERANCE).then(|| {
            self.ban_left()
                .unwrap_or_else(|| self.time_to_gain(missing))
        })
    }

    /// The reset that headers give: when a bucket is full, a window ends or a log's oldest call
    /// expires.
    pub(super) fn reset(&self) -> Duration {
        self.ban_left().unwrap_or_else(|| match self.limit.shape {
            Shape::Bucket => self.time_to_gain(self.used),
            Shape::Sliding => self.time_to_gain(0.0),
            _ => self.until_window_ends(),
        })
    }

    fn ban_left(&self) -> Option<Duration> {
        (self.now < self.banned_until).then(|| self.banned_until - self.now)
    }

    fn time_to_gain(&self, units: f64) -> Duration {
        let (span, rest) = (
            self.limit.span.as_secs_f64(),
            self.until_window_ends().as_secs_f64(),
        );
        let seconds = match self.limit.shape {
            Shape::Bucket => units / self.capacity() * span,
            Shape::Aligned | Shape::FromFirstCall => return self.until_window_ends(),
            Shape::Sliding => {
                let mut missing = units;
                let last = self.log.iter().find(|(_, cost)| {
                    missing -= cost;
                    missing <= TOLERANCE
                });
                return last.map_or(Duration::ZERO, |(expiry, _)| *expiry - self.now);
            }
            Shape::Weighted => match self.previous * rest / span {
                fading if units <= fading => units / self.previous * span,
                fading => rest + (units - fading) / self.used.max(units) * span,
            },
        };
        Duration::from_secs_f64(seconds.clamp(0.0, LONGEST_SECONDS))
    }

    /// The remainder as headers give it: a bucket of any depth is reported as a period deep.
    pub(super) fn reported_remainder(&self) -> u64 {
        let hidden = match self.limit.shape {
            Shape::Bucket => self.published() - self.capacity(),
            _ => 0.0,
        };
        (self.level().max(0.0) + hidden + TOLERANCE) as u64
    }
}

pub(super) fn into_window(now: Duration, length: Duration) -> Duration {
    Duration::from_nanos_u128(now.as_nanos() % length.as_nanos())
}
