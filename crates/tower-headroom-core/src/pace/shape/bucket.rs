//! A token bucket, which refills continuously: OpenAI, Anthropic, nginx, Traefik.

use super::{Forecast, JITTER, Shape, View};
use crate::Seconds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pace) struct Bucket {
    /// Units a second. Zero stands for a limit that has not yet been seen to refill.
    pub(in crate::pace) rate: f64,
    /// Whether the rate follows from the reset times, as opposed to being measured.
    pub(in crate::pace) is_stated: bool,
}

impl Bucket {
    pub(in crate::pace) const fn guessed(rate: f64) -> Self {
        Self {
            rate,
            is_stated: false,
        }
    }
}

impl Shape for Bucket {
    fn period(&self, capacity: f64) -> Seconds {
        capacity / self.rate
    }

    /// The refill is not capped here, as that depends on when the sends were made.
    fn forecast(&self, view: &View<'_>, at: Seconds) -> Forecast {
        Forecast {
            unspent: view.anchor.remaining + self.rate * (at - view.anchor.mark.at),
            spent: view.spent(view.anchor.mark, view.until),
        }
    }

    fn guard(&self, _: f64) -> Seconds {
        JITTER
    }

    fn reaches(&self, view: &View<'_>, from: Seconds, wanted: f64, gain: f64) -> Seconds {
        from + (wanted - self.forecast(view, from).level(gain)) / self.rate
    }
}
