//! Bounds the calls in flight.

use std::num::NonZeroUsize;

use tower_layer::Layer;

use crate::{
    engine::{Admit, Engine, HttpService, Inner, Next, service},
    message::{Options, option_setters},
    schedule::{LaneFilter, Lanes},
};

/// High enough to be no brake: 30,000 requests a minute that each take two minutes fit under it.
const DEFAULT_CEILING: NonZeroUsize = NonZeroUsize::new(65_536).unwrap();

/// Bounds each lane's calls in flight, and keeps calls away from a lane that cannot take them.
///
/// Requests wait in order, interactive work first. A slot lasts while the provider is working, so
/// for the whole of a stream. When the provider names concurrency as the cause of a refusal, the
/// ceiling falls to what was in flight, and then creeps back up.
///
/// A stated wait holds its route, and a run of failures opens a breaker. A spent allowance or a
/// billing failure closes the route, the lane or the account, as far as the evidence goes. A
/// request that cannot leave in time gets a local
/// [`Refusal`](crate::Refusal). Clones, and all services made from them, share their [`Lanes`].
///
/// ```
/// use std::{num::NonZero, time::Duration};
/// use futures_util::future::join_all;
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::ConcurrencyGateLayer;
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let mock = Mock::from_fn(|_| Reply::ok().after(Duration::from_secs(1)));
/// let client = ConcurrencyGateLayer::new().max(NonZero::new(2).unwrap()).layer(mock.clone());
///
/// join_all((0..10).map(|_| client.clone().oneshot(chat("small", "Hello")))).await;
/// assert_eq!(mock.peak_in_flight(), 2);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ConcurrencyGateLayer {
    pub(super) options: Options,
    pub(super) lanes: Lanes,
    /// The user has given it its lanes.
    pub(super) has_lanes: bool,
    max: NonZeroUsize,
    by_host: Vec<(LaneFilter, NonZeroUsize)>,
    max_total: Option<NonZeroUsize>,
}

impl ConcurrencyGateLayer {
    /// A gate with lanes of its own, and a ceiling of 65,536 calls for each.
    pub fn new() -> Self {
        Self {
            options: Options::default(),
            lanes: Lanes::new(),
            has_lanes: false,
            max: DEFAULT_CEILING,
            by_host: Vec::new(),
            max_total: None,
        }
    }

    option_setters!();

    /// Sets the most calls that one lane may have in flight.
    #[must_use]
    pub fn max(mut self, calls: NonZeroUsize) -> Self {
        self.max = calls;
        self
    }

    /// Sets a lower ceiling for each lane at `host`.
    #[must_use]
    pub fn max_for_host(mut self, host: impl Into<String>, calls: NonZeroUsize) -> Self {
        self.by_host.push((LaneFilter::Host(host.into()), calls));
        self
    }

    /// Sets the most calls that all lanes together may have in flight. Lanes take turns for these
    /// slots, whatever their workload.
    #[must_use]
    pub fn max_total(mut self, calls: NonZeroUsize) -> Self {
        self.max_total = Some(calls);
        self
    }

    /// Uses `lanes`, to share one queue with a pacer. Of several gates' ceilings, the lowest holds.
    #[must_use]
    pub fn lanes(mut self, lanes: Lanes) -> Self {
        (self.lanes, self.has_lanes) = (lanes, true);
        self
    }

    /// Puts the gate's rules on `lanes`.
    pub(super) fn register(&self, lanes: &Lanes) {
        let for_all = (LaneFilter::All, self.max);
        lanes.gate(&[&self.by_host[..], &[for_all]].concat(), self.max_total);
    }
}

impl Default for ConcurrencyGateLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: HttpService> Layer<S> for ConcurrencyGateLayer {
    type Service = ConcurrencyGate<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.register(&self.lanes);
        ConcurrencyGate {
            engine: Engine::new(
                Inner::new(inner)
                    .under(Admit(self.lanes.clone()))
                    .under(self.options),
            ),
        }
    }
}

service! {
    /// The service of a [`ConcurrencyGateLayer`].
    ConcurrencyGate
}
