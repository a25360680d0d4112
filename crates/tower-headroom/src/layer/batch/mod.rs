//! Merges small requests into one, and splits the answer.

mod batcher;
mod collector;
mod kind;
mod member;
mod merger;
mod parts;

use std::{
    fmt,
    num::{NonZeroU64, NonZeroUsize},
    sync::Arc,
    time::Duration,
};

use tower_layer::Layer;

use self::batcher::Batcher;
pub use self::kind::{BatchKind, Piece};
use crate::{
    engine::{Engine, HttpService, Inner, Next, service},
    message::{Options, option_setters},
    schedule::Lanes,
    util::{Volume, occupancy::Occupancy},
};

/// Merges small requests into one call, and gives each caller its own part of the answer.
///
/// It knows OpenAI-compatible embeddings, and learns other kinds through [`BatchKind`]. Requests
/// are merged if their URL, headers, other parameters and [`Workload`](crate::Workload) are the
/// same. Above a pacer or a gate, batches grow while the lane is saturated. A request that is merged
/// with no other leaves after a few milliseconds, unchanged.
///
/// A merged call that is rejected or too large is halved, so a bad input fails only its owner. So
/// is one that meets a server error while a single member succeeds. If it ends in a transport error,
/// one caller gets that error and the others a local 502.
///
/// A service and its clones share their batches. Two services never do, as a merged call can go
/// through only one inner service.
///
/// ```
/// use futures_util::future::join_all;
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::BatchLayer;
/// use tower_headroom_test::{Dialect, Provider, Quota};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let provider = Provider::new(Dialect::OpenAi, Quota::requests_per_minute(1));
/// let client = BatchLayer::new().layer(provider.clone());
///
/// let embed = |n| {
///     let body = format!(r#"{{"model":"small","input":"Text {n}"}}"#);
///     let request = http::Request::post("https://api.example.com/v1/embeddings").body(body);
///     client.clone().oneshot(request.unwrap())
/// };
/// let responses = join_all((0..100).map(embed)).await;
/// assert!(responses.into_iter().all(|response| response.unwrap().status() == 200));
/// assert_eq!(provider.stats().accepted, 1);
/// # }
/// ```
#[derive(Clone)]
pub struct BatchLayer {
    pub(crate) options: Options,
    limits: Limits,
    kinds: Vec<Arc<dyn BatchKind>>,
    held: Arc<Occupancy>,
}

#[derive(Clone, Copy, Debug)]
struct Limits {
    items: usize,
    tokens: u64,
    linger: Duration,
    held: Volume,
}

impl BatchLayer {
    /// A layer that merges embeddings.
    pub fn new() -> Self {
        Self {
            options: Options::default(),
            limits: Limits {
                items: 512,
                tokens: 64_000,
                linger: Duration::from_millis(5),
                held: Volume::MOST_QUEUED,
            },
            kinds: Vec::new(),
            held: Arc::default(),
        }
    }

    option_setters!();

    /// Adds a kind of request. Yours are tried in order, before embeddings.
    #[must_use]
    pub fn kind(mut self, kind: impl BatchKind) -> Self {
        self.kinds.push(Arc::new(kind));
        self
    }

    /// Sets the most items in a merged call. The default is 512.
    #[must_use]
    pub fn max_items(mut self, items: NonZeroUsize) -> Self {
        self.limits.items = items.get();
        self
    }

    /// Sets the most input tokens in a merged call. The default is 64,000.
    #[must_use]
    pub fn max_tokens(mut self, tokens: NonZeroU64) -> Self {
        self.limits.tokens = tokens.get();
        self
    }

    /// Sets how long a request waits for others when the lane is not saturated. The default is 5 ms.
    #[must_use]
    pub fn linger(mut self, time: Duration) -> Self {
        self.limits.linger = time;
        self
    }

    /// Sets how many requests may be in batches at once, over all services made from this layer.
    /// More are refused at once. The default is 100,000.
    #[must_use]
    pub fn max_queued(mut self, requests: usize) -> Self {
        self.limits.held.requests = requests;
        self
    }

    /// Sets how many bytes of request bodies may be in batches at once. The default is 4 GiB.
    #[must_use]
    pub fn max_queued_bytes(mut self, bytes: u64) -> Self {
        self.limits.held.bytes = bytes;
        self
    }

    /// The batcher of one service, which stands on `lanes` if it is part of the preset.
    pub(crate) fn over<N: Next>(&self, next: N, lanes: Option<&Lanes>) -> Batcher<N> {
        Batcher::new(self, next, lanes.cloned())
    }
}

impl Default for BatchLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for BatchLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchLayer")
            .field("limits", &self.limits)
            .field("queued", &self.held)
            .finish_non_exhaustive()
    }
}

impl<S: HttpService> Layer<S> for BatchLayer {
    type Service = Batch<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Batch {
            engine: Engine::new(self.over(Inner::new(inner), None).under(self.options)),
        }
    }
}

service! {
    /// The service of a [`BatchLayer`].
    Batch
}
