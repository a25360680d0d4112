//! All the layers, in their order, on one set of lanes.

use std::sync::Arc;

use tower_layer::Layer;

#[cfg(feature = "batch")]
use super::BatchLayer;
#[cfg(feature = "cache")]
use super::ResponseCacheLayer;
use super::{
    ConcurrencyGateLayer, ModelFallbackLayer, QuotaPacerLayer, RateLimitClassifyLayer,
    RetryAfterBackoffLayer, RetryBudgetLayer,
};
use crate::{
    engine::{Admit, Engine, HttpService, Inner, Next, Resend, route::Pool, service},
    message::{Options, Origin, option_setters},
    schedule::{Lanes, store::Store},
};

/// The whole stack: budget, fallback, retry, pacer, gate and classifier.
///
/// Told no limit, it uses nearly all of a quota, almost never meets a 429, never repeats a side
/// effect, and says at once when waiting cannot help. To change a part, pass it that part's layer.
/// Clones, and all services made from them, share their state.
///
/// ```
/// use std::num::NonZero;
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_headroom::{ConcurrencyGateLayer, HeadroomLayer};
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let gate = ConcurrencyGateLayer::new().max(NonZero::new(64).unwrap());
/// let client = ServiceBuilder::new()
///     .layer(HeadroomLayer::new().gate(gate))
///     .service(Mock::new([Reply::rate_limited()]));
///
/// let response = client.oneshot(chat("small", "Hello")).await?;
/// assert_eq!(response.status(), 200);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct HeadroomLayer {
    options: Options,
    lanes: Lanes,
    /// The user has given it its lanes.
    has_lanes: bool,
    pools: Vec<Pool>,
    credentials: Vec<Origin>,
    #[cfg(feature = "cache")]
    cache: Option<ResponseCacheLayer>,
    #[cfg(feature = "batch")]
    batch: Option<BatchLayer>,
    budget: RetryBudgetLayer,
    fallback: ModelFallbackLayer,
    retry: RetryAfterBackoffLayer,
    pacer: QuotaPacerLayer,
    gate: ConcurrencyGateLayer,
    classify: RateLimitClassifyLayer,
}

impl HeadroomLayer {
    /// Every layer with its defaults, and no fallback targets.
    pub fn new() -> Self {
        Self::default()
    }

    option_setters!();

    /// Uses `lanes`, to set their bounds, to read their snapshot or to share them. Without this, the
    /// preset uses any that its pacer or gate was given.
    #[must_use]
    pub fn lanes(self, lanes: Lanes) -> Self {
        let lanes = lanes.or_shared_as(&self.lanes);
        Self {
            lanes,
            has_lanes: true,
            ..self
        }
    }

    fn or_lanes(self, lanes: Option<&Lanes>) -> Self {
        match lanes.filter(|_| !self.has_lanes) {
            Some(lanes) => self.lanes(lanes.clone()),
            None => self,
        }
    }

    /// Sends the requests for a pool's model to its members: see [`Pool`].
    #[must_use]
    pub fn pool(mut self, pool: Pool) -> Self {
        self.pools.push(pool);
        self
    }

    /// Adds an origin's credentials at send time: see [`ModelFallbackLayer::credentials`].
    #[must_use]
    pub fn credentials(mut self, origin: Origin) -> Self {
        self.credentials.push(origin);
        self
    }

    /// Shares the quota with every process that uses the same `store`: see [`Lanes::share`].
    #[must_use]
    pub fn share(self, store: impl Store) -> Self {
        let lanes = self.lanes.share(store);
        Self { lanes, ..self }
    }

    /// Answers repeated requests from `cache`, before they reach any other layer.
    #[cfg(feature = "cache")]
    #[must_use]
    pub fn cache(self, cache: ResponseCacheLayer) -> Self {
        let cache = Some(cache);
        Self { cache, ..self }
    }

    /// Merges small requests by `batch`, below the cache and above all else.
    #[cfg(feature = "batch")]
    #[must_use]
    pub fn batch(self, batch: BatchLayer) -> Self {
        let batch = Some(batch);
        Self { batch, ..self }
    }

    /// Replaces the retry budget.
    #[must_use]
    pub fn budget(self, budget: RetryBudgetLayer) -> Self {
        Self { budget, ..self }
    }

    /// Sets where requests go when their model cannot serve them.
    #[must_use]
    pub fn fallback(self, fallback: ModelFallbackLayer) -> Self {
        Self { fallback, ..self }
    }

    /// Replaces the retry settings.
    #[must_use]
    pub fn retry(self, retry: RetryAfterBackoffLayer) -> Self {
        Self { retry, ..self }
    }

    /// Replaces the pacer's settings.
    #[must_use]
    pub fn pacer(self, pacer: QuotaPacerLayer) -> Self {
        let this = self.or_lanes(pacer.has_lanes.then_some(&pacer.lanes));
        Self { pacer, ..this }
    }

    /// Replaces the gate's settings.
    #[must_use]
    pub fn gate(self, gate: ConcurrencyGateLayer) -> Self {
        let this = self.or_lanes(gate.has_lanes.then_some(&gate.lanes));
        Self { gate, ..this }
    }

    /// Replaces the classifier.
    #[must_use]
    pub fn classify(self, classify: RateLimitClassifyLayer) -> Self {
        Self { classify, ..self }
    }
}

impl<S: HttpService> Layer<S> for HeadroomLayer {
    type Service = Headroom<S>;

    fn layer(&self, inner: S) -> Self::Service {
        // A setting on any part holds from the top, where the request is first read.
        let parts = [
            self.fallback.options,
            self.retry.options,
            self.pacer.options,
            self.gate.options,
        ];
        let options = parts.into_iter().fold(self.options, Options::or);
        self.lanes.pace(&self.pacer.caps);
        self.gate.register(&self.lanes);
        let mut router = self.fallback.router.clone();
        self.pools.iter().for_each(|it| router.add_pool(it.clone()));
        router.credentials.extend(self.credentials.iter().cloned());
        let stages = Inner::last(inner)
            .under(self.classify.clone())
            .under(Admit(self.lanes.clone()))
            .under(Resend(Some(self.retry.policy.clone())))
            .under(router)
            .under(Arc::clone(&self.budget.0));
        Headroom {
            engine: self.with_batch(stages, options),
        }
    }
}

// Each choice of optional stages is a stack of its own type, so one that is left out costs nothing.
impl HeadroomLayer {
    fn with_batch<N: Next>(&self, stages: N, options: Options) -> Engine<N::Error> {
        #[cfg(feature = "batch")]
        if let Some(batch) = &self.batch {
            let stages = batch.over(stages, Some(&self.lanes));
            return self.with_cache(stages, options.or(batch.options));
        }
        self.with_cache(stages, options)
    }

    fn with_cache<N: Next>(&self, stages: N, options: Options) -> Engine<N::Error> {
        #[cfg(feature = "cache")]
        if let Some(cache) = &self.cache {
            let stages = stages.under(cache.stage(Some(&self.lanes)));
            return Engine::new(stages.under(options.or(cache.options)));
        }
        Engine::new(stages.under(options))
    }
}

service! {
    /// The service of a [`HeadroomLayer`].
    Headroom
}
