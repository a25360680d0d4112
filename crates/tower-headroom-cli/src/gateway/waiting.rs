//! Keeps an SDK from timing out while its request is still in our queue.
//!
//! The official Python SDKs time each read of the socket, state that timeout in a header, and skip
//! interim responses. A `102 Processing` therefore starts their clock again. Other clients may take
//! one for the answer, so they get none.

use std::time::Duration;

use http::{HeaderName, Version, request::Parts};
use tokio::time::interval;
use tower_headroom::{Progress, Status};

use super::socket::Interim;

static READ_TIMEOUT: HeaderName = HeaderName::from_static("x-stainless-read-timeout");
const SHORTEST_PERIOD: f64 = 0.05;
const LONGEST_PERIOD: f64 = 30.0;

pub(super) struct Reassurance {
    progress: Progress,
    period: Duration,
}

impl Reassurance {
    /// Starts to follow the request, if its caller is such an SDK.
    pub(super) fn follow(head: &mut Parts) -> Option<Self> {
        let stated = head.headers.get(&READ_TIMEOUT)?.to_str().ok()?;
        let seconds = (stated.parse::<f64>().ok())
            .filter(|seconds| *seconds > 0.0 && head.version == Version::HTTP_11)?;
        let progress = Progress::new();
        head.extensions.insert(progress.clone());
        Some(Self {
            progress,
            period: Duration::from_secs_f64((seconds / 3.0).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)),
        })
    }

    /// Runs `call`. The time that the provider takes over it still counts against the caller's
    /// timeout, which starts afresh when the request leaves.
    pub(super) async fn during<T>(self, call: impl Future<Output = T>, interim: &Interim) -> T {
        let reassure = async {
            let (mut progress, mut periods) = (self.progress, interval(self.period));
            let mut was_waiting = false;
            loop {
                let (status, is_due) = tokio::select! {
                    _ = periods.tick() => (progress.get(), true),
                    status = progress.changed(), if !matches!(progress.get(), Status::Done) => (status, false),
                };
                let is_waiting = matches!(status, Status::Queued { .. } | Status::Retrying { .. });
                if is_waiting != was_waiting || is_waiting && is_due {
                    interim.request();
                }
                was_waiting = is_waiting;
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = call => outcome,
            never = reassure => never,
        };
        interim.withdraw();
        outcome
    }
}
