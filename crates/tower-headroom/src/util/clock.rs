//! Tokio's clock, in the form that the core's state machines take.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep_until};
use tower_headroom_core::Seconds;

/// Longer waits are cut to this, thirty years, so that adding one to an instant cannot overflow.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// Counts seconds from the moment that it was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(self) -> Seconds {
        self.seconds(Instant::now())
    }

    pub(crate) fn seconds(self, instant: Instant) -> Seconds {
        instant.saturating_duration_since(self.0).as_secs_f64()
    }

    pub(crate) fn instant(self, seconds: Seconds) -> Instant {
        after(self.0, duration(seconds))
    }
}

pub(crate) fn after(instant: Instant, wait: Duration) -> Instant {
    instant + wait.min(FOREVER)
}

pub(crate) fn duration(seconds: Seconds) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// A timer that costs nothing until it has to wait, which most calls never do.
#[derive(Default)]
pub(crate) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub(crate) fn poll_until(&mut self, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(at)));
        if sleep.deadline() != at {
            sleep.as_mut().reset(at);
        }
        sleep.as_mut().poll(cx)
    }
}
