//! The stack under test.

use std::{num::NonZero, time::Duration};

use futures_util::future::join_all;
use http::{Request, Response, header::AUTHORIZATION};
use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use tokio::time::Instant;
use tower::{BoxError, Layer, ServiceExt, timeout::TimeoutLayer, util::BoxCloneSyncService};
use tower_headroom::{
    BatchLayer, Body, ConcurrencyGateLayer, HeadroomLayer, Lanes, Member, ModelFallbackLayer,
    Origin, QuotaPacerLayer, Rate, RateLimitClassifyLayer, ResponseCacheLayer,
    RetryAfterBackoffLayer, RetryBudgetLayer, Target, Unit,
};
use tower_headroom_test::chat;
use tower_http::follow_redirect::FollowRedirect;

use self::Part::*;
use crate::provider::{CALM_LATENCY, Provider};

const MEMBERS: [&str; 3] = ["east", "west", "north"];

pub(crate) type Client = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Cache,
    Batch,
    Budget,
    Fallback,
    Pool,
    Retry,
    Pacer,
    Gate,
    Classify,
    Timeout,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// Outermost first.
    parts: Vec<Part>,
    is_preset: bool,
}

impl Layout {
    pub(crate) fn preset(options: &[Part]) -> Self {
        let is_in = |part: &Part| {
            options.contains(part) || !matches!(part, Cache | Batch | Fallback | Pool)
        };
        let all = [
            Cache, Batch, Budget, Fallback, Pool, Retry, Pacer, Gate, Classify,
        ];
        Self {
            parts: all.into_iter().filter(is_in).collect(),
            is_preset: true,
        }
    }

    pub(crate) fn separate(parts: impl IntoIterator<Item = Part>) -> Self {
        Self {
            parts: parts.into_iter().collect(),
            is_preset: false,
        }
    }

    pub(crate) fn thinned(mut self, rng: &mut StdRng) -> Self {
        self.parts.retain(|_| rng.random_bool(0.7));
        self
    }

    pub(crate) fn shuffled(mut self, rng: &mut StdRng) -> Self {
        self.parts.shuffle(rng);
        self
    }

    pub(crate) fn with_timeout(mut self, rng: &mut StdRng) -> Self {
        let at = rng.random_range(0..=self.parts.len());
        self.parts.insert(at, Timeout);
        self
    }

    pub(crate) fn has(&self, any: &[Part]) -> bool {
        self.parts.iter().any(|part| any.contains(part))
    }

    /// Whether one of `outer` lies anywhere above one of `inner`.
    pub(crate) fn has_above(&self, outer: &[Part], inner: &[Part]) -> bool {
        let mut parts = self.parts.iter();
        parts.any(|part| outer.contains(part)) && parts.any(|part| inner.contains(part))
    }
}

pub(crate) struct Stack {
    pub(crate) layout: Layout,
    pub(crate) client: Client,
    pub(crate) budget_percent: u16,
    pub(crate) budget_floor: u32,
    total_slots: usize,
    lanes: Lanes,
    batch: BatchLayer,
}

impl Stack {
    pub(crate) fn new(layout: Layout, provider: &Provider, rng: &mut StdRng) -> Self {
        let mut pick = |choices: &[usize]| *choices.choose(rng).unwrap();
        let lanes = Lanes::new()
            .max_queued(pick(&[5, 1_000, 1_000]))
            .max_queued_bytes(pick(&[1_000, 1 << 30, 1 << 30]) as u64);
        let (budget_percent, budget_floor) = (pick(&[20, 50]) as u16, pick(&[0, 1, 10]) as u32);
        let budget = (RetryBudgetLayer::new().percent(budget_percent)).floor(budget_floor);
        let total_slots = pick(&[2, 5, 50]);
        let gate = ConcurrencyGateLayer::new()
            .max(NonZero::new(pick(&[1, 3, 1_000])).unwrap())
            .max_total(NonZero::new(total_slots).unwrap())
            .lanes(lanes.clone());
        let mut pacer = QuotaPacerLayer::new().lanes(lanes.clone());
        if let Some(limit) = NonZero::new(pick(&[0, 0, 6, 120]) as u64) {
            pacer = pacer.limit(Rate::per_minute(Unit::Requests, limit));
        }
        let member = |name| Member::new(origin(name)).tier((name == "north").into());
        let pool = tower_headroom::Pool::new("main", MEMBERS.map(member)).unwrap();
        let fallback = ModelFallbackLayer::new()
            .target(Target::model("sibling"))
            .target(Target::model("spare").at(origin("spare")));
        let fallback = match pick(&[0, 1, 2]) {
            0 => fallback,
            1 => fallback.spill(),
            _ => fallback.spill().on_billing(),
        };
        let timeout = TimeoutLayer::new(Duration::from_millis(pick(&[700, 5_000, 40_000]) as u64));
        let (cache, batch) = (ResponseCacheLayer::new(), BatchLayer::new());

        let redirects = pick(&[0, 1, 2]);
        let mut client = match redirects {
            0 => provider.client(),
            _ => Client::new(FollowRedirect::new(provider.client())),
        };
        if layout.is_preset {
            let preset = HeadroomLayer::new().lanes(lanes.clone());
            let mut preset = preset.budget(budget).pacer(pacer).gate(gate);
            for part in &layout.parts {
                preset = match part {
                    Cache => preset.cache(cache.clone()),
                    Batch => preset.batch(batch.clone()),
                    Fallback => preset.fallback(fallback.clone()),
                    Pool => preset.pool(pool.clone()),
                    _ => preset,
                };
            }
            client = match redirects {
                1 => Client::new(preset.layer(FollowRedirect::new(provider.client()))),
                _ => Client::new(preset.layer(client)),
            };
        } else {
            for part in layout.parts.iter().rev() {
                client = match part {
                    Cache => Client::new(cache.layer(client)),
                    Batch => Client::new(batch.layer(client)),
                    Budget => Client::new(budget.layer(client)),
                    Fallback => Client::new(fallback.layer(client)),
                    Pool => Client::new(ModelFallbackLayer::new().pool(pool.clone()).layer(client)),
                    Retry => Client::new(RetryAfterBackoffLayer::new().layer(client)),
                    Pacer => Client::new(pacer.layer(client)),
                    Gate => Client::new(gate.layer(client)),
                    Classify => Client::new(RateLimitClassifyLayer::new().layer(client)),
                    Timeout => Client::new(timeout.layer(client)),
                };
            }
        }
        Self {
            layout,
            client,
            budget_percent,
            budget_floor,
            total_slots,
            lanes,
            batch,
        }
    }

    /// For when every call has ended and every response has been dropped.
    pub(crate) async fn assert_nothing_leaked(&self, provider: &Provider) {
        assert_eq!(provider.open_calls(), 0);
        for lane in self.lanes.snapshot() {
            let held = lane.in_flight + lane.queued_interactive + lane.queued_background;
            assert_eq!(held, 0, "{lane:?}");
        }
        let queues = format!("{:?}", (&self.lanes, &self.batch));
        assert_eq!(
            queues.matches("requests: 0, bytes: 0").count(),
            2,
            "{queues}"
        );

        self.assert_every_slot_is_free(provider).await;
    }

    /// Calls that were queued and are never polled again must not stand in anyone's way.
    pub(crate) async fn assert_forgotten_calls_block_nobody(&self, provider: &Provider) {
        // Among separate layers, a call that waits in one may hold a slot of another.
        if self.layout.is_preset {
            self.assert_every_slot_is_free(provider).await;
        }
    }

    /// New lanes can fill every slot under the ceiling over all lanes.
    async fn assert_every_slot_is_free(&self, provider: &Provider) {
        provider.calm_down();
        let start = Instant::now();
        let on_new_lane = |n: usize| {
            let mut request = chat("unpooled", "Hello").map(Body::from);
            request.headers_mut().insert(AUTHORIZATION, n.into());
            self.client.clone().oneshot(request)
        };
        for response in join_all((0..self.total_slots).map(on_new_lane)).await {
            assert_eq!(response.unwrap().status(), 200);
        }
        assert!(start.elapsed() < CALM_LATENCY * 2);
    }
}

/// The host `<name>.example.com`, with the key `<name>-key`.
fn origin(name: &str) -> Origin {
    let origin = Origin::new(&format!("https://{name}.example.com")).unwrap();
    origin.bearer(&format!("{name}-key")).unwrap()
}
