//! A fixed window, whose allowance comes back all at once: Azure, GitHub, express-rate-limit.

use super::{Anchor, Forecast, JITTER, Shape, View};
use crate::Seconds;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::pace) struct Fixed {
    pub(in crate::pace) length: Seconds,
    pub(in crate::pace) edge: Edge,
}

/// Where a window really ends, given a reset time in whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pace) enum Edge {
    /// A whole number of seconds after its first call. The reset was rounded up from that.
    Opened,
    /// No later than the reset.
    Stated,
    /// Up to a second after the reset, which was rounded down.
    Truncated,
}

impl Fixed {
    /// The end of the window that `anchor` is in.
    pub(in crate::pace) fn end(&self, anchor: &Anchor) -> Seconds {
        let at = anchor.mark.at;
        let stated = anchor.reset_at.unwrap_or(at + self.length);
        let end = match (self.edge, anchor.opened) {
            (Edge::Opened, Some(opened)) => {
                opened.at + (stated - opened.at + JITTER / 2.0).floor().min(self.length)
            }
            (Edge::Truncated, _) => stated + 1.0,
            _ => stated,
        };
        // A reset from an earlier window still gives the phase.
        end + ((at - end) / self.length).ceil().max(0.0) * self.length
    }

    /// The end of the window at `at`.
    pub(in crate::pace) fn end_after(&self, view: &View<'_>, at: Seconds) -> Seconds {
        self.around(view, at).1
    }

    /// The start and end of the window at `at`. The anchor's own has no start that matters.
    fn around(&self, view: &View<'_>, at: Seconds) -> (Option<Seconds>, Seconds) {
        let end = self.end(view.anchor);
        if at < end {
            return (None, end);
        }
        // A window may open only with its first call, which leaves a guard's time late.
        let stride = self.length + self.guard(view.capacity);
        let start = end + ((at - end) / stride).floor() * stride;
        (Some(start), start + stride)
    }
}

impl Shape for Fixed {
    fn period(&self, _: f64) -> Seconds {
        self.length
    }

    fn forecast(&self, view: &View<'_>, at: Seconds) -> Forecast {
        match self.around(view, at).0 {
            None => Forecast {
                unspent: view.anchor.remaining,
                spent: view.spent(view.anchor.mark, view.until),
            },
            Some(start) => Forecast {
                unspent: view.capacity,
                spent: view.spent_after(start, view.anchor.mark, view.until),
            },
        }
    }

    fn reaches(&self, view: &View<'_>, from: Seconds, _: f64, _: f64) -> Seconds {
        self.end_after(view, from)
    }
}
