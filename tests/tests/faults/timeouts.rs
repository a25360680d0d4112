//! Silence before the first output fails the attempt, and silence after it ends the body.

use std::convert::Infallible;

use http::{Request, Response};
use serde_json::json;
use tokio::time::Instant;
use tower::{ServiceExt, service_fn};
use tower_headroom::{Body, HeadroomLayer, ModelFallbackLayer, Target};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const PING: &str = ": ping\n\n";

fn streamed() -> Request<String> {
    ask_with(CHAT, "Hello", json!({"stream": true}))
}

fn silences() -> [Reply; 3] {
    [
        Reply::ok().after(secs(1e6)),
        Reply::events([PING]).stall(),
        Reply::events([PING]).gap(secs(1.0)).endless(),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_silent_primary_fails_over() {
    for silence in silences() {
        let layer = HeadroomLayer::new()
            .first_output_timeout(secs(4.0))
            .fallback(ModelFallbackLayer::new().target(Target::model("spare")));
        let mock = Mock::new([silence, Reply::events([WORD])]);
        let answer = layer
            .layer(mock.clone())
            .send(streamed().interactive())
            .await;
        assert_eq!(
            (answer.text.as_str(), answer.report.model()),
            (WORD, Some("spare"))
        );
        assert_within(answer.took, 4.0, 4.3);
        assert_eq!(mock.in_flight(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_a_local_504_that_keeps_the_error_type() {
    let never = |_: Request<Body>| std::future::pending::<Result<Response<Body>, Infallible>>();
    let client = HeadroomLayer::new()
        .first_output_timeout(secs(5.0))
        .layer(service_fn(never));
    for (request, attempts) in [(ask("Hello"), 2), (post("/orders", json!({})), 1)] {
        let answer = client.send(request).await;
        assert_eq!((answer.status, answer.report.attempts()), (504, attempts));
        assert_eq!(answer.headers["x-headroom-local"], "timed_out");
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_only_an_inference_call_times_out_and_after_ten_minutes() {
    let client =
        HeadroomLayer::new().layer(Mock::default().then_always(Reply::ok().after(secs(700.0))));
    assert_eq!(client.send(get("/exports/1")).await.status, 200);
    let answer = client.send(ask("Hello").interactive()).await;
    assert_eq!(answer.status, 504);
    assert_within(answer.took, 600.0, 600.1);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_stream_ends_in_an_error_despite_pings() {
    for stall in [
        Reply::events([WORD]).stall(),
        Reply::events([WORD, PING]).gap(secs(1.0)).endless(),
    ] {
        let (mock, start) = (Mock::new([stall]), Instant::now());
        let client = HeadroomLayer::new()
            .stall_timeout(secs(7.0))
            .layer(mock.clone());
        let response = client.oneshot(streamed()).await.unwrap();
        assert!(response.into_body().bytes().await.is_err());
        assert_within(start.elapsed().as_secs_f64(), 7.0, 7.1);
        assert_eq!((mock.calls().len(), mock.in_flight()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_stalls_part_way_times_out_after_one_silence() {
    let pieces = [r#"{"choices":[{"message":"#, r#"{"content":"#, r#""Hel"#];
    let reply = Reply::ok().chunks(pieces).gap(secs(1.0)).stall();
    let client = HeadroomLayer::new().stall_timeout(secs(20.0));
    let answer = client
        .layer(Mock::new([reply]))
        .send(ask("Hello").interactive())
        .await;
    assert_eq!(answer.status, 504);
    assert_within(answer.took, 22.0, 22.1);
}

#[tokio::test(start_paused = true)]
async fn neither_a_slow_stream_nor_a_slow_reader_is_a_stall() {
    let mock = Mock::default().then_always(Reply::events([WORD; 10]).gap(secs(5.0)));
    let layer = HeadroomLayer::new().first_output_timeout(secs(7.0));
    let client = layer.stall_timeout(secs(7.0)).layer(mock);
    for delay in [0.0, 60.0] {
        let response = client.clone().oneshot(streamed()).await.unwrap();
        pass(delay).await;
        assert_eq!(response.into_body().bytes().await.unwrap(), WORD.repeat(10));
    }
}
