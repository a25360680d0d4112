//! Workers that keep a backlog in front of one simulated limiter, and what comes of it.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, ServiceExt};
use tower_headroom::HeadroomLayer;
use tower_headroom_test::{Dialect, Provider, ProviderBuilder, Quota, Step, Unit, chat};

/// What a call of the usual size costs where tokens are limited.
pub(crate) const TOKENS_PER_CALL: u64 = 400;

#[derive(Clone, Debug)]
pub(crate) struct World {
    pub(crate) about: String,
    pub(crate) provider: ProviderBuilder,
    pub(crate) quota: Quota,
    /// What the limit that binds counts.
    pub(crate) unit: Unit,
    pub(crate) clients: usize,
    pub(crate) workers: usize,
    pub(crate) length: Duration,
    /// Set where the limiter's windows outlast the default.
    pub(crate) deadline: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    /// The share of what the limiter offered that was used, in percent.
    pub(crate) used: f64,
    /// Refused calls for each 100 that were accepted.
    pub(crate) refused: f64,
    /// Requests that did not end in a success.
    pub(crate) lost: usize,
    pub(crate) timeline: Vec<Step>,
}

impl World {
    /// One client with 20 workers, for just under 20 minutes, so that no new window opens at the end.
    pub(crate) fn new(about: &str, dialect: Dialect, quota: Quota) -> Self {
        Self {
            about: about.into(),
            provider: Provider::builder(dialect),
            quota,
            unit: Unit::Requests,
            clients: 1,
            workers: 20,
            length: Duration::from_millis(1_199_999),
            deadline: None,
        }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(ProviderBuilder) -> ProviderBuilder) -> Self {
        self.provider = change(self.provider);
        self
    }

    /// Runs on a paused clock of its own.
    pub(crate) fn run(&self, seed: u64) -> Outcome {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build();
        let runtime = runtime.expect("a runtime with only timers starts");
        runtime.block_on(self.simulate(seed))
    }

    async fn simulate(&self, seed: u64) -> Outcome {
        let provider = self.provider.clone().quota(self.quota.clone());
        let provider = provider.seed(seed).answer_tokens(100..=100).build();
        let client = |_| {
            let layer =
                (self.deadline.iter()).fold(HeadroomLayer::new(), |it, at| it.deadline(*at));
            layer.layer(provider.clone())
        };
        let clients: Vec<_> = (0..self.clients).map(client).collect();

        let (mut rng, end) = (Rng::seed_from_u64(seed), Instant::now() + self.length);
        let longest = if self.unit == Unit::Requests { 1 } else { 400 };
        let workers = clients.iter().cycle().take(self.workers).map(|client| {
            let (client, mut rng) = (client.clone(), rng.fork());
            tokio::spawn(async move {
                let mut lost = 0;
                while Instant::now() < end {
                    let words = "page. ".repeat(rng.random_range(0..longest));
                    let body = format!(
                        r#"{{"model":"main","max_tokens":100,"messages":[{{"role":"user","content":"{} {words}"}}]}}"#,
                        rng.random::<u64>(),
                    );
                    let Ok(response) = client.clone().oneshot(chat("", "").map(|_| body)).await;
                    let is_served = response.status().is_success();
                    if !(response.into_body().bytes().await.is_ok() && is_served) {
                        lost += 1;
                        // A worker that fails at once must not stop the paused clock.
                        sleep(Duration::from_secs(1)).await;
                    }
                }
                lost
            })
        });
        let workers: Vec<_> = workers.collect();
        sleep_until(end).await;
        let (stats, mut lost) = (provider.stats(), 0);
        for worker in workers {
            lost += worker.await.expect("no worker panics");
        }

        let offered = self.quota.allowance(self.unit, self.length);
        Outcome {
            used: 100.0 * stats.used(self.unit) / offered.expect("the unit is limited"),
            refused: 100.0 * stats.refused as f64 / stats.accepted.max(1) as f64,
            lost,
            timeline: stats.timeline,
        }
    }
}
