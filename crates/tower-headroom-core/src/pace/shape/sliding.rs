//! A sliding log, in which each call counts for a fixed time: Django REST framework, Flask-Limiter.

use super::{Forecast, Shape, View};
use crate::Seconds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pace) struct Sliding {
    pub(in crate::pace) length: Seconds,
}

impl Shape for Sliding {
    fn period(&self, _: f64) -> Seconds {
        self.length
    }

    fn forecast(&self, view: &View<'_>, at: Seconds) -> Forecast {
        view.expiring(at, |from, to, at| {
            view.spent_after(at - self.length, from, to)
        })
    }
}
