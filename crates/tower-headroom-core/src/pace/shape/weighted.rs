//! A weighted sliding window: HAProxy, Cloudflare, Flask-Limiter.
//!
//! It counts calls in fixed windows, and lets the last window's count fade evenly over the next.

use super::{Fixed, Forecast, Shape, View};
use crate::Seconds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pace) struct Weighted(pub(in crate::pace) Fixed);

impl Shape for Weighted {
    fn period(&self, _: f64) -> Seconds {
        self.0.length
    }

    fn forecast(&self, view: &View<'_>, at: Seconds) -> Forecast {
        let (length, end) = (self.0.length, self.0.end(view.anchor));
        view.expiring(at, |from, to, at| {
            let into = (at - end).rem_euclid(length);
            // The stated end is rounded up, so calls from just before it may be the next window's.
            let start = at - into - (length / 4.0).min(2.0);
            let current = view.spent_after(start, from, to);
            let previous = view.spent_after(start - length, from, to) - current;
            current + previous * (1.0 - into / length)
        })
    }
}
