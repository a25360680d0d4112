use std::{future::pending, io, num::NonZero, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::join_all};
use http::{Request, Response};
use serde_json::json;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_headroom::{
    BatchLayer, Body, ConcurrencyGateLayer, HeadroomLayer, ModelFallbackLayer, Refusal, Stop,
    Target,
};
use tower_headroom_test::{Dialect, Provider, Quota, chat};

use crate::{KIB, MIB, report, within_memory};

const MOST_QUEUED: usize = 100_000;

/// Room for a waiting request with its own headers and its small body.
const EACH: usize = 12 * KIB;

/// Makes `count` calls, of which the first on each model takes the only slot and never ends.
/// Returns how many are let in. The others must be refused at once.
async fn let_in(layer: HeadroomLayer, count: usize, request: impl Fn() -> Request<Body>) -> usize {
    let silent = service_fn(|_| pending::<io::Result<Response<Body>>>());
    let gate = ConcurrencyGateLayer::new().max(NonZero::<usize>::MIN);
    let (mut client, mut open) = (layer.gate(gate).layer(silent), Vec::new());
    for _ in 0..count {
        let mut call = client.call(request());
        match (&mut call).now_or_never().map(Result::unwrap) {
            None => open.push(call),
            Some(refusal) => {
                assert_eq!(
                    report(&refusal).stop(),
                    Some(Stop::Refused(Refusal::QueueFull))
                );
            }
        }
    }
    open.len()
}

fn hello() -> Request<Body> {
    chat("main", "Hello").map(Body::from)
}

fn embedding() -> Request<Body> {
    let request = Request::post("https://api.example.com/v1/embeddings");
    request
        .body(r#"{"model":"main","input":"a"}"#.into())
        .unwrap()
}

fn spilling() -> ModelFallbackLayer {
    ModelFallbackLayer::new()
        .target(Target::model("spare"))
        .spill()
}

#[test]
#[ignore = "makes a million calls and holds hundreds of megabytes"]
fn the_lanes_queue_100_000_requests() {
    for count in [1 + MOST_QUEUED, 10 * MOST_QUEUED] {
        within_memory(MOST_QUEUED * EACH, async {
            assert_eq!(
                let_in(HeadroomLayer::new(), count, hello).await,
                1 + MOST_QUEUED
            );
        });
    }
}

#[test]
fn the_lanes_queue_4_gib() {
    let body = Bytes::from(vec![0; 32 * MIB]);
    let request = || hello().map(|_| body.clone().into());
    for count in [1 + 128, 1_280] {
        within_memory(2 * MIB, async {
            assert_eq!(let_in(HeadroomLayer::new(), count, request).await, 1 + 128);
        });
    }
}

#[tokio::test(start_paused = true)]
async fn requests_with_a_fallback_can_have_lower_bounds() {
    let bytes = chat("main", "Hello").body().len() as u64;
    for fallback in [
        spilling().max_queued(10),
        spilling().max_queued_bytes(10 * bytes),
    ] {
        let layer = HeadroomLayer::new().fallback(fallback);
        assert_eq!(let_in(layer, 100, hello).await, 1 + 10);
    }
}

#[test]
#[ignore = "makes a million calls and holds hundreds of megabytes"]
fn batches_hold_100_000_requests() {
    for count in [MOST_QUEUED, 10 * MOST_QUEUED] {
        within_memory(MOST_QUEUED * EACH, async {
            let layer = HeadroomLayer::new().batch(BatchLayer::new());
            assert_eq!(let_in(layer, count, embedding).await, MOST_QUEUED);
        });
    }
}

#[test]
#[ignore = "reads 40 GiB of JSON"]
fn batches_hold_4_gib() {
    let mut body = br#"{"model":"main","input":"a"}"#.to_vec();
    body.resize(32 * MIB, b' ');
    let body = Bytes::from(body);
    let request = || embedding().map(|_| body.clone().into());
    for count in [128, 1_280] {
        within_memory(2 * MIB, async {
            let layer = HeadroomLayer::new().batch(BatchLayer::new());
            assert_eq!(let_in(layer, count, request).await, 128);
        });
    }
}

#[test]
fn a_merged_call_has_512_inputs_at_most() {
    for (count, calls) in [(512, 1), (5_120, 10)] {
        within_memory(count * EACH, async {
            let provider = Provider::new(Dialect::OpenAi, Quota::requests_per_minute(1_000));
            let batch = BatchLayer::new().linger(Duration::from_secs(1));
            let client = batch.layer(provider.clone());
            let responses = join_all((0..count).map(|_| client.clone().oneshot(embedding()))).await;
            for response in responses {
                assert_eq!(report(&response.unwrap()).batch_size(), 512);
            }
            assert_eq!(provider.stats().accepted, calls);
        });
    }
}

#[test]
fn a_merged_call_has_64_000_tokens_at_most() {
    let thousand_tokens = json!({"model": "main", "input": "word ".repeat(799)}).to_string();
    for (count, calls) in [(64, 1), (640, 10)] {
        within_memory(count * 3 * EACH, async {
            let provider = Provider::new(Dialect::OpenAi, Quota::requests_per_minute(1_000));
            let batch = BatchLayer::new().linger(Duration::from_secs(1));
            let client = batch.layer(provider.clone());
            let request = || embedding().map(|_| thousand_tokens.clone());
            for response in join_all((0..count).map(|_| client.clone().oneshot(request()))).await {
                assert_eq!(report(&response.unwrap()).batch_size(), 64);
            }
            assert_eq!(provider.stats().accepted, calls);
        });
    }
}
