//! Caps retries at a share of real traffic.

use std::sync::Arc;

use tokio::time::Instant;
use tower_headroom_core::budget::{Budget, Terms};
use tower_layer::Layer;

use crate::engine::{Engine, HttpService, Inner, Next, budget::Budgets, service};

/// Caps retries at a share of real traffic, so that an outage is not amplified.
///
/// Each lane earns retries by its requests, 20% by default, and has a floor of 10 every ten
/// seconds. A throttled resend that obeys a hint or goes through the pacer is free, and a retry
/// that succeeds gives its cost back. When the budget is empty, interactive work gets its last
/// response, and background work waits.
///
/// It goes above a [`RetryAfterBackoffLayer`](crate::RetryAfterBackoffLayer), and warns if there
/// is none. It also implements tower's [`Budget`](tower::retry::budget::Budget), with a single
/// balance, for a `tower::retry` policy. Clones share their balances.
///
/// ```
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_headroom::{Report, RetryAfterBackoffLayer, RetryBudgetLayer, Stop, Workload};
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = ServiceBuilder::new()
///     .layer(RetryBudgetLayer::new().percent(10).floor(0))
///     .layer(RetryAfterBackoffLayer::new().workload(Workload::Interactive))
///     .service(Mock::new([Reply::overloaded()]));
///
/// // One request has earned a tenth of a retry.
/// let response = client.oneshot(chat("small", "Hello")).await?;
/// let report = response.extensions().get::<Report>().unwrap();
/// assert_eq!(report.stop(), Some(Stop::Budget));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RetryBudgetLayer(pub(super) Arc<Budgets>);

impl RetryBudgetLayer {
    /// A budget of 20% of requests, plus 10 retries every ten seconds.
    pub fn new() -> Self {
        Self::on(Terms {
            percent: 20,
            floor: 10,
        })
    }

    /// Sets the retries that a hundred requests earn. The result shares nothing with `self`.
    #[must_use]
    pub fn percent(self, percent: u16) -> Self {
        Self::on(Terms {
            percent,
            ..self.0.terms
        })
    }

    /// Sets the retries allowed every ten seconds, whatever the traffic. The result shares
    /// nothing with `self`.
    #[must_use]
    pub fn floor(self, retries: u32) -> Self {
        Self::on(Terms {
            floor: retries,
            ..self.0.terms
        })
    }

    fn on(terms: Terms) -> Self {
        Self(Budgets::new(terms))
    }
}

impl Default for RetryBudgetLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl tower::retry::budget::Budget for RetryBudgetLayer {
    fn deposit(&self) {
        self.0.with(Instant::now(), None, Budget::deposit);
    }

    fn withdraw(&self) -> bool {
        self.0.with(Instant::now(), None, Budget::withdraw)
    }
}

impl<S: HttpService> Layer<S> for RetryBudgetLayer {
    type Service = RetryBudget<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RetryBudget {
            engine: Engine::new(Inner::new(inner).under(Arc::clone(&self.0))),
        }
    }
}

service! {
    /// The service of a [`RetryBudgetLayer`].
    RetryBudget
}
