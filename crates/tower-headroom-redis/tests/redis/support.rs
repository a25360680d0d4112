use std::{
    fmt::Debug,
    num::NonZero,
    time::{Duration, Instant},
};

use http::{Request, Response};
use tokio::task::{JoinHandle, JoinSet};
use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};
use tower_headroom::{
    Body, ConcurrencyGateLayer, Cost, Headroom, HeadroomLayer, HttpService, LaneSnapshot,
    LaneStatus, Lanes, QuotaPacerLayer, Rate, Unit, Workload,
};
use tower_headroom_redis::RedisStore;
use tower_headroom_test::{Mock, Reply, chat};

use crate::server::Redis;

/// How long anything that should happen may take on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

/// A part of each process's entry in a stated limit.
pub(crate) const LIMIT_ENTRY: &str = r#""log":"#;

/// A client that shares nothing with another but its store's server.
#[derive(Clone)]
pub(crate) struct Process {
    lanes: Lanes,
    client: BoxCloneSyncService<Request<String>, Response<Body>, String>,
}

/// A store that a loaded machine does not make give up.
pub(crate) fn store(redis: &Redis) -> RedisStore {
    RedisStore::new(&redis.url()).unwrap().timeout(secs(1.0))
}

impl Process {
    pub(crate) fn new(redis: &Redis, mock: &Mock) -> Self {
        Self::with(HeadroomLayer::new(), store(redis), mock)
    }

    pub(crate) fn with<S>(layer: HeadroomLayer, store: RedisStore, inner: &S) -> Self
    where
        S: HttpService + Clone,
        Headroom<S>: Service<Request<String>, Response = Response<Body>, Error: Debug, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let lanes = Lanes::new().share(store);
        let client = layer.lanes(lanes.clone()).layer(inner.clone());
        let client = BoxCloneSyncService::new(client.map_err(|error| format!("{error:?}")));
        Self { lanes, client }
    }

    pub(crate) fn spawn(&self, request: Request<String>) -> JoinHandle<Response<Body>> {
        let client = self.client.clone();
        tokio::spawn(async move { client.oneshot(request).await.unwrap() })
    }

    pub(crate) async fn send(&self, request: Request<String>) -> Response<Body> {
        let response = tokio::time::timeout(PATIENCE, self.client.clone().oneshot(request)).await;
        response.expect("the call should end").unwrap()
    }

    /// How long a call takes, which must succeed.
    pub(crate) async fn time(&self, request: Request<String>) -> Duration {
        let started = Instant::now();
        assert_eq!(self.send(request).await.status(), 200);
        started.elapsed()
    }

    /// Keeps `workers` requests going until the result is dropped.
    pub(crate) fn keep_busy(&self, workers: usize, text: &'static str) -> JoinSet<()> {
        let work = |client: BoxCloneSyncService<_, _, _>| async move {
            loop {
                client.clone().oneshot(chat("main", text)).await.unwrap();
                tokio::task::yield_now().await;
            }
        };
        (0..workers).map(|_| work(self.client.clone())).collect()
    }

    pub(crate) fn lane(&self) -> Option<LaneSnapshot> {
        self.lanes.snapshot().pop()
    }

    pub(crate) fn status(&self) -> Option<LaneStatus> {
        self.lane().map(|lane| lane.status)
    }
}

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) async fn pass(seconds: f64) {
    tokio::time::sleep(secs(seconds)).await;
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "never saw that {what}");
        pass(0.02).await;
    }
}

/// Every field of every key, as `name value`.
pub(crate) fn contents(redis: &Redis) -> Vec<String> {
    let fields = redis.keys().into_iter().flat_map(|key| redis.fields(&key));
    fields
        .map(|(name, value)| format!("{name} {value}"))
        .collect()
}

pub(crate) fn count(redis: &Redis, field: &str) -> usize {
    contents(redis)
        .iter()
        .filter(|line| line.contains(field))
        .count()
}

pub(crate) async fn until_stored(redis: &Redis, field: &str) {
    until(&format!("{field} is stored"), async || {
        count(redis, field) > 0
    })
    .await;
}

pub(crate) fn hello() -> Request<String> {
    chat("main", "Hello")
}

pub(crate) fn urgent() -> Request<String> {
    let mut request = hello();
    request.extensions_mut().insert(Workload::Interactive);
    request
}

pub(crate) fn costing(input_tokens: u64) -> Request<String> {
    let mut request = hello();
    request.extensions_mut().insert(Cost {
        input_tokens,
        output_tokens: 0,
    });
    request
}

/// A refusal that holds the lane for longer than a person waits.
pub(crate) fn long_hold() -> Reply {
    Reply::rate_limited().retry_after(secs(120.0))
}

pub(crate) fn per_second(requests: u64) -> Rate {
    Rate::per_second(Unit::Requests, NonZero::new(requests).unwrap())
}

pub(crate) fn per_minute(unit: Unit, amount: u64) -> Rate {
    Rate::per_minute(unit, NonZero::new(amount).unwrap())
}

pub(crate) fn limited(rate: Rate) -> HeadroomLayer {
    HeadroomLayer::new().pacer(QuotaPacerLayer::new().limit(rate))
}

pub(crate) fn gated(slots: usize) -> HeadroomLayer {
    HeadroomLayer::new().gate(ConcurrencyGateLayer::new().max(NonZero::new(slots).unwrap()))
}

/// The calls whose prompt is `text`.
pub(crate) fn calls_saying(mock: &Mock, text: &str) -> usize {
    let calls = mock.calls();
    calls
        .iter()
        .filter(|call| call.json()["messages"][0]["content"] == text)
        .count()
}

/// Has one new process meet a hold, and says whether another then keeps to it without a call.
pub(crate) async fn shares_a_hold(store: impl Fn() -> RedisStore) -> bool {
    let (first, second) = (Mock::new([long_hold()]), Mock::new([]));
    let process = |mock| Process::with(HeadroomLayer::new(), store(), mock);
    assert_eq!(process(&first).send(urgent()).await.status(), 429);
    for _ in 0..6 {
        pass(0.2).await;
        if process(&second).send(urgent()).await.status() == 429 {
            return true;
        }
    }
    false
}
