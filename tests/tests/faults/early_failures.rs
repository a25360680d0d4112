//! Until an inference call's first output, a failure is a failure, whatever the status said.

use futures_util::future::join_all;
use http::Request;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::time::Instant;
use tower::ServiceExt;
use tower_headroom::{BatchLayer, HeadroomLayer, Kind};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

fn streamed() -> Request<String> {
    post(
        RESPONSES,
        json!({"model": "main", "input": "Hello", "stream": true}),
    )
}

fn created() -> String {
    event(
        "response.created",
        json!({"response": {"status": "in_progress"}}),
    )
}

fn output() -> String {
    event("response.output_text.delta", json!({"delta": "Hi"}))
}

fn failure(code: &str) -> String {
    event(
        "error",
        json!({"error": {"code": code, "message": "It failed."}}),
    )
}

fn whole_stream() -> String {
    created() + &output() + &event("response.completed", json!({"response": {}}))
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_before_its_output_is_resent_unseen() {
    let overload = || failure("server_is_overloaded");
    let item = json!({"item": {"type": "message", "content": []}});
    let empty_item = event("response.output_item.added", item);
    let ping = || ": ping\n\n".to_owned();
    for first in [
        Reply::events([created(), empty_item, overload()]).gap(secs(0.05)),
        Reply::events([created(), overload()]).gap(secs(3.0)),
        Reply::events([created(), ping(), ping(), overload()]).gap(secs(8.0)),
        Reply::events([created()]),
        Reply::events([ping()]),
        Reply::events([""; 0]),
        Reply::events([created()]).gap(secs(1.0)).cut_off(),
        Reply::new(200).chunks([created(), overload()]),
    ] {
        let mock = Mock::new([first.clone(), Reply::events([whole_stream()])]);
        let answer = HeadroomLayer::new().layer(mock).send(streamed()).await;
        assert_eq!(answer.text, whole_stream(), "{first:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn output_is_not_delayed_and_nothing_is_resent_after_it() {
    let events = [created(), output(), failure("server_is_overloaded")];
    let mock = Mock::new([Reply::events(events.clone()).gap(secs(4.0))]);
    let (client, start) = (HeadroomLayer::new().layer(mock.clone()), Instant::now());
    let response = client.oneshot(streamed()).await.unwrap();
    assert_within(start.elapsed().as_secs_f64(), 4.0, 4.01);
    let body = response.into_body().collect().await.unwrap().to_bytes();
    assert_eq!((body, mock.calls().len()), (events.concat().into(), 1));
}

fn broken_off() -> Reply {
    let reply = Reply::new(200).header("content-type", "application/json");
    reply
        .chunks([r#"{"choices":[{"message":{"content":"Hel"#])
        .gap(secs(0.5))
        .cut_off()
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_breaks_off_is_resent() {
    let answer = HeadroomLayer::new()
        .layer(Mock::new([broken_off()]))
        .send(ask("Hello"))
        .await;
    assert_eq!(answer.json()["choices"][0]["message"]["content"], "ok");
}

#[tokio::test(start_paused = true)]
async fn it_is_resent_only_once_as_it_may_have_been_billed() {
    let mock = Mock::default().then_always(broken_off());
    let client = HeadroomLayer::new().layer(mock.clone());
    let response = client.oneshot(ask("Hello")).await.unwrap();
    assert_eq!(mock.calls().len(), 2);
    assert!(!response.status().is_success() || response.into_body().bytes().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_merged_answer_that_breaks_off_does_not_look_whole_to_its_members() {
    let layer = HeadroomLayer::new().batch(BatchLayer::new());
    let client = layer.layer(Mock::default().then_always(broken_off()));
    let embed = |input| post("/v1/embeddings", json!({"model": "embed", "input": input}));
    let calls = ["a", "b", "c"].map(|input| client.clone().oneshot(embed(input)));
    for response in join_all(calls).await {
        assert!(response.unwrap().into_body().bytes().await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_by_the_requests_own_fault_is_not_resent() {
    for code in [
        "invalid_prompt",
        "invalid_image",
        "image_content_policy_violation",
    ] {
        let error =
            json!({"response": {"status": "failed", "error": {"code": code, "message": "No."}}});
        let mock = Mock::new([Reply::events([created(), event("response.failed", error)])]);
        let report = HeadroomLayer::new()
            .layer(mock)
            .send(streamed())
            .await
            .report;
        assert_eq!(
            (report.verdict().kind, report.attempts()),
            (Kind::Rejected, 1),
            "{code}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_verdict_and_not_the_status_decides_on_a_resend() {
    let graphql =
        json!({"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]});
    let xml = "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>";
    for (reply, attempts) in [
        (Reply::new(200).json(&graphql), 2),
        (
            Reply::new(400).json(&json!({"__type": "ThrottlingException"})),
            2,
        ),
        (
            Reply::new(400).header("content-type", "text/xml").body(xml),
            2,
        ),
        (Reply::new(500).header("stripe-should-retry", false), 1),
        (
            error(500, "insufficient_balance", "Insufficient balance."),
            1,
        ),
        (Reply::new(501), 1),
    ] {
        let client = HeadroomLayer::new().layer(Mock::new([reply.clone()]));
        assert_eq!(
            client.send(get("/things")).await.report.attempts(),
            attempts,
            "{reply:?}"
        );
    }
}
