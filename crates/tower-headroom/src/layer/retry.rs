//! Decides whether and when to send again.

use std::{num::NonZeroU32, time::Duration};

use http::uri::Authority;
use tower_headroom_core::Backoff;
use tower_layer::Layer;

use crate::{
    engine::{Engine, HttpService, Inner, Next, Resend, RetryPolicy, service},
    message::{Options, Workload, option_setters},
};

/// Sends a failed request again, when that can help and is safe.
///
/// A wait that the provider states is a floor; without one, the wait doubles, with full jitter.
/// Attempts and deadline follow the request's [`Workload`]. When it gives up, the caller gets the
/// last response, with the reason in its [`Report`](crate::Report).
///
/// A request that may have been processed is resent only if its method is idempotent, it has an
/// `Idempotency-Key` or is marked [`SafeToResend`](crate::SafeToResend), or it is a stateless
/// inference call.
///
/// ```
/// use std::time::Duration;
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::RetryAfterBackoffLayer;
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let mock = Mock::new([Reply::rate_limited().retry_after(Duration::from_secs(2))]);
/// let client = RetryAfterBackoffLayer::new().layer(mock.clone());
///
/// let response = client.oneshot(chat("small", "Hello")).await?;
/// assert_eq!(response.status(), 200);
/// assert!(mock.calls()[1].at >= Duration::from_secs(2));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct RetryAfterBackoffLayer {
    pub(super) options: Options,
    pub(super) policy: RetryPolicy,
}

impl RetryAfterBackoffLayer {
    /// A layer with each [`Workload`]'s defaults.
    pub fn new() -> Self {
        Self::default()
    }

    option_setters!();

    /// Sets how often a request of `workload` is sent at most, the first time included.
    #[must_use]
    pub fn attempts(mut self, workload: Workload, attempts: NonZeroU32) -> Self {
        self.policy.attempts[workload as usize] = Some(attempts);
        self
    }

    /// Sets the waits of `workload` where the provider states none: at random up to `first`,
    /// doubling with each failure up to `longest`.
    #[must_use]
    pub fn backoff(mut self, workload: Workload, first: Duration, longest: Duration) -> Self {
        self.policy.backoff[workload as usize] = Some(Backoff::doubling(first, longest));
        self
    }

    /// Gives an `Idempotency-Key` to each request for `host` that needs and lacks one, which makes
    /// it safe to resend. List only hosts that honour the header.
    #[must_use]
    pub fn idempotency_keys_for(mut self, host: Authority) -> Self {
        self.policy.keyed_hosts.push(host);
        self
    }
}

impl<S: HttpService> Layer<S> for RetryAfterBackoffLayer {
    type Service = RetryAfterBackoff<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryAfterBackoff {
            engine: Engine::new(
                Inner::new(inner)
                    .under(Resend(Some(self.policy.clone())))
                    .under(self.options),
            ),
        }
    }
}

service! {
    /// The service of a [`RetryAfterBackoffLayer`].
    RetryAfterBackoff
}
