//! Chooses among a pool's members, and moves a request to another model or provider.

use std::fmt;

use tower_layer::Layer;

use crate::{
    engine::{
        Engine, HttpService, Inner, Next, Resend,
        route::{Pool, Router},
        service,
    },
    message::{Options, Origin, Target, option_setters},
};

/// Moves a request to another model or provider when its own cannot serve it.
///
/// Interactive work moves on at the first failure, or when the primary's queue would make it wait.
/// Background work moves on after two failed retries, or at once from a lane that is down or
/// closed. Every request starts at its primary, so traffic returns when that recovers.
///
/// Only the model changes. A request that is signed, too large to replay, or may have had a side
/// effect stays where it is. [`Report::fallback`](crate::Report::fallback) says who answered.
///
/// ```
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::{ModelFallbackLayer, Report, Target};
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = ModelFallbackLayer::new()
///     .for_model("large", Target::model("small"))
///     .layer(Mock::new([Reply::overloaded()]));
///
/// let response = client.oneshot(chat("large", "Hello")).await?;
/// let report = response.extensions().get::<Report>().unwrap();
/// assert_eq!(report.model(), Some("small"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct ModelFallbackLayer {
    pub(super) options: Options,
    pub(super) router: Router,
}

impl ModelFallbackLayer {
    /// A layer with no targets yet.
    pub fn new() -> Self {
        Self {
            options: Options::default(),
            router: Router::new(),
        }
    }

    option_setters!();

    /// Sends the requests for a pool's model to its members, before any fallback. A target that
    /// names that model goes to the pool too.
    #[must_use]
    pub fn pool(mut self, pool: Pool) -> Self {
        self.router.add_pool(pool);
        self
    }

    /// Adds the credentials of `origin` to each request for it, at the moment that it is sent.
    /// With [`Origin::bearer_with`], a key can then be rotated while requests wait.
    #[must_use]
    pub fn credentials(mut self, origin: Origin) -> Self {
        self.router.credentials.push(origin);
        self
    }

    /// Adds a target for text generation whose model has no list of its own. Targets are tried in
    /// order.
    #[must_use]
    pub fn target(mut self, target: Target) -> Self {
        self.router.add_target(None, target);
        self
    }

    /// Adds a target to the list for requests that name `model`.
    #[must_use]
    pub fn for_model(mut self, model: impl Into<String>, target: Target) -> Self {
        self.router.add_target(Some(model.into()), target);
        self
    }

    /// Also moves background work on whenever its primary is saturated, which adds the targets'
    /// quotas up.
    #[must_use]
    pub fn spill(mut self) -> Self {
        self.router.spill = true;
        self
    }

    /// Also moves on after a billing failure, to targets at another [`Origin`]. That account then
    /// pays for all the traffic.
    #[must_use]
    pub fn on_billing(mut self) -> Self {
        self.router.on_billing = true;
        self
    }

    /// Lowers [`Lanes::max_queued`](crate::Lanes::max_queued) for requests that have a pool or a
    /// fallback.
    #[must_use]
    pub fn max_queued(mut self, requests: usize) -> Self {
        self.router.most_queued.requests = requests;
        self
    }

    /// Lowers [`Lanes::max_queued_bytes`](crate::Lanes::max_queued_bytes) for them.
    #[must_use]
    pub fn max_queued_bytes(mut self, bytes: u64) -> Self {
        self.router.most_queued.bytes = bytes;
        self
    }
}

impl Default for ModelFallbackLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ModelFallbackLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pools, targets) = self.router.settings();
        f.debug_struct("ModelFallbackLayer")
            .field("pools", &pools)
            .field("targets", &targets)
            .finish_non_exhaustive()
    }
}

impl<S: HttpService> Layer<S> for ModelFallbackLayer {
    type Service = ModelFallback<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ModelFallback {
            engine: Engine::new(
                Inner::new(inner)
                    .under(Resend(None))
                    .under(self.router.clone())
                    .under(self.options),
            ),
        }
    }
}

service! {
    /// The service of a [`ModelFallbackLayer`].
    ModelFallback
}
