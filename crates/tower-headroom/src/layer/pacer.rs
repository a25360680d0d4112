//! Learns the quota and releases requests at its pace.

use tower_headroom_core::pace::Rate;
use tower_layer::Layer;

use crate::{
    engine::{Admit, Engine, HttpService, Inner, Next, service},
    message::{Options, option_setters},
    schedule::{Cap, LaneFilter, Lanes},
};

/// Learns each lane's quota from responses, and releases requests at its pace.
///
/// It needs no settings. It reads limits on requests and tokens from the headers, finds a rate
/// from refusals where there are none, estimates what each request costs, and corrects that by
/// the `usage` in answers. Interactive work goes first, and has a small reserve to itself.
///
/// Like the [`ConcurrencyGateLayer`](crate::ConcurrencyGateLayer), it keeps calls away from a lane
/// that is held, down or closed. Clones, and all services made from them, share their [`Lanes`].
///
/// ```
/// use std::{num::NonZero, time::Duration};
/// use futures_util::future::join_all;
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::{QuotaPacerLayer, Rate, Unit};
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// let mock = Mock::from_fn(|_| Reply::ok());
/// let one_a_second = Rate::per_second(Unit::Requests, NonZero::new(1).unwrap());
/// let client = QuotaPacerLayer::new().limit(one_a_second).layer(mock.clone());
///
/// join_all((0..4).map(|_| client.clone().oneshot(chat("small", "Hello")))).await;
/// assert_eq!(mock.calls()[3].at.as_secs(), 3);
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct QuotaPacerLayer {
    pub(super) options: Options,
    pub(super) lanes: Lanes,
    /// The user has given it its lanes.
    pub(super) has_lanes: bool,
    pub(super) caps: Vec<Cap>,
}

impl QuotaPacerLayer {
    /// A pacer with lanes of its own, told no limit.
    pub fn new() -> Self {
        Self::default()
    }

    option_setters!();

    /// Keeps each lane within `rate`, as well as within what it learns.
    #[must_use]
    pub fn limit(self, rate: Rate) -> Self {
        self.cap(Cap::for_lanes(rate, LaneFilter::All))
    }

    /// Keeps each lane of `model` within `rate`. For a [`Pool`](crate::Pool) that is each member.
    #[must_use]
    pub fn limit_for(self, model: impl Into<String>, rate: Rate) -> Self {
        self.cap(Cap::for_lanes(rate, LaneFilter::Model(model.into())))
    }

    /// Keeps each lane at `host` within `rate`.
    #[must_use]
    pub fn limit_for_host(self, host: impl Into<String>, rate: Rate) -> Self {
        self.cap(Cap::for_lanes(rate, LaneFilter::Host(host.into())))
    }

    /// Adds a cap on a tenant, an account or everything.
    #[must_use]
    pub fn cap(mut self, cap: Cap) -> Self {
        self.caps.push(cap);
        self
    }

    /// Uses `lanes`, to share one queue with a gate. The limits of all pacers on them hold.
    #[must_use]
    pub fn lanes(mut self, lanes: Lanes) -> Self {
        (self.lanes, self.has_lanes) = (lanes, true);
        self
    }
}

impl<S: HttpService> Layer<S> for QuotaPacerLayer {
    type Service = QuotaPacer<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.lanes.pace(&self.caps);
        QuotaPacer {
            engine: Engine::new(
                Inner::new(inner)
                    .under(Admit(self.lanes.clone()))
                    .under(self.options),
            ),
        }
    }
}

service! {
    /// The service of a [`QuotaPacerLayer`].
    QuotaPacer
}
