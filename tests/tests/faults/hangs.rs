//! No call waits on one that is not being polled, and no body is held back or read without end.

use std::{convert::Infallible, num::NonZero, pin::pin};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::{
    runtime::Builder,
    time::{Instant, timeout},
};
use tower::{ServiceExt, service_fn};
use tower_headroom::{
    Body, ConcurrencyGateLayer, HeadroomLayer, HttpService, QuotaPacerLayer, Rate,
    ResponseCacheLayer, RetryAfterBackoffLayer, Unit,
};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

fn paced() -> HeadroomLayer {
    let rate = Rate::per_second(Unit::Requests, NonZero::new(20).unwrap());
    HeadroomLayer::new().pacer(QuotaPacerLayer::new().limit(rate))
}

#[tokio::test(start_paused = true)]
async fn a_buffered_loop_may_call_the_same_client_in_its_body() {
    for layer in [HeadroomLayer::new(), paced()] {
        let client = layer.layer(Mock::default().then_always(Reply::ok().after(secs(0.2))));
        let work = async {
            let calls = stream::iter(0..50).map(|n| client.clone().oneshot(ask(n)));
            let mut answers = calls.buffer_unordered(16);
            while let Some(answer) = answers.next().await {
                assert_eq!(answer.unwrap().status(), 200);
                client.clone().oneshot(ask("More")).await.unwrap();
            }
        };
        // The calls in the body alone take ten seconds.
        timeout(secs(13.0), work).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn queued_calls_that_are_never_polled_again_block_nobody() {
    let one_slot = ConcurrencyGateLayer::new().max(NonZero::new(1).unwrap());
    for layer in [HeadroomLayer::new().gate(one_slot), paced()] {
        let client = layer.layer(Mock::default().then_always(Reply::ok().after(secs(0.1))));
        let ahead = client.burst(25, ask);
        pass(0.001).await;
        let mut parked: Vec<_> = (0..5)
            .map(|n| client.clone().oneshot(ask(n)).boxed())
            .collect();
        for call in &mut parked {
            assert!(call.now_or_never().is_none());
        }
        let behind = timeout(secs(10.0), client.burst(10, ask)).await.unwrap();
        assert_eq!(served(&ahead.await) + served(&behind), 35);

        for call in parked {
            assert_eq!(call.await.unwrap().status(), 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_never_polled_again_does_not_keep_a_lane_shut() {
    let mock = Mock::from_fn(|call| match call.at < secs(20.0) {
        true => Reply::overloaded(),
        false => Reply::ok(),
    });
    let client = HeadroomLayer::new().layer(mock);
    client.steadily(30, 0.1, |n| ask(n).interactive()).await;
    let mut parked = pin!(client.clone().oneshot(ask("Forgotten")));
    assert!(parked.as_mut().now_or_never().is_none());

    pass(20.0).await;
    let answer = client.send(ask("Hello")).await;
    assert_eq!(answer.status, 200);
    assert_within(answer.took, 0.0, 5.0);
}

#[tokio::test(start_paused = true)]
async fn an_equal_request_does_not_wait_for_ever_on_one_that_is_never_polled_again() {
    let layer = HeadroomLayer::new().cache(ResponseCacheLayer::new());
    let client = layer.layer(Mock::new([throttled_for(5.0)]));
    let _refused = client.spawn(ask("First"));
    pass(1.0).await;
    let mut parked = pin!(client.clone().oneshot(ask("Hello")));
    assert!(parked.as_mut().now_or_never().is_none());

    let answer = timeout(secs(40.0), client.send(ask("Hello"))).await;
    assert_eq!(answer.unwrap().status, 200);
}

#[test]
fn calls_left_on_an_idle_runtime_block_nobody() {
    let runtime = || Builder::new_current_thread().enable_time().build().unwrap();
    let (idle, busy) = (runtime(), runtime());
    let client = paced().layer(Mock::default());
    idle.block_on(async {
        (0..25).for_each(|n| drop(client.spawn(ask(n))));
        pass(0.01).await;
    });
    let answer = busy.block_on(async { timeout(secs(30.0), client.send(ask("Hello"))).await });
    assert_eq!(answer.unwrap().status, 200);
}

#[tokio::test(start_paused = true)]
async fn an_endless_body_of_an_ordinary_api_flows() {
    for (content_type, chunk) in [
        ("application/json", "{\"type\":\"ADDED\",\"object\":{}}\n"),
        ("application/json", "[1,"),
        ("application/x-ndjson", "{\"line\":1}\n"),
        ("text/event-stream", ": ping\n\n"),
        ("text/plain", "A line of a log\n"),
    ] {
        let reply = Reply::new(200).header("content-type", content_type);
        let mock = Mock::new([reply.chunks([chunk]).gap(secs(5.0)).endless()]);
        let (client, start) = (HeadroomLayer::new().layer(mock), Instant::now());
        let response = client.oneshot(get("/api/v1/pods?watch=1")).await.unwrap();
        let first = response.into_body().frame().await.unwrap().unwrap();
        assert_eq!(first.into_data().unwrap(), chunk);
        assert!(start.elapsed() < secs(1.0), "{content_type} {chunk}");
    }
}

/// An upload that sends `bytes` now, and one byte more every `gap` seconds.
fn upload(bytes: usize, gap: f64) -> Request<Body> {
    let drip = stream::repeat(1).then(move |size| pass(gap).map(move |()| size));
    let frame = |size| Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b' '; size])));
    let frames = stream::iter([bytes]).chain(drip).map(frame);
    ask("").map(|_| Body::new(StreamBody::new(frames)))
}

/// A provider that answers without reading the upload.
fn not_reading() -> impl HttpService<Error = Infallible> {
    service_fn(|_| async { Ok(Response::new(Body::empty())) })
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_stalls_is_refused_and_one_that_drips_is_passed_on() {
    for (gap, status) in [(1e6, 400), (5.0, 200)] {
        let call = HeadroomLayer::new()
            .layer(not_reading())
            .oneshot(upload(1_000, gap));
        let response = timeout(secs(40.0), call).await.unwrap().unwrap();
        assert_eq!(response.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn uploads_beyond_the_bound_on_bytes_being_read_are_passed_on() {
    let client = RetryAfterBackoffLayer::new()
        .max_reading_bytes(7 << 20)
        .layer(not_reading());
    for _ in 0..2 {
        let start = |_| tokio::spawn(client.clone().oneshot(upload(2 << 20, 1e6)));
        let calls: Vec<_> = (0..10).map(start).collect();
        pass(1.0).await;
        assert_eq!(calls.iter().filter(|call| !call.is_finished()).count(), 3);
        // Their bytes are free for the next round.
        calls.iter().for_each(|call| call.abort());
        pass(0.1).await;
    }
}
