//! A request with a side effect is resent only on proof that it was not processed.

use std::io::ErrorKind;

use http::{Method, Request};
use serde_json::json;
use tower::{ServiceExt, util::BoxCloneSyncService};
use tower_headroom::{HeadroomLayer, RateLimitClassifyLayer, Stop};
use tower_headroom_test::{Mock, Reply};
use tower_http::follow_redirect::FollowRedirect;

use crate::support::*;

fn order() -> Request<String> {
    post("/orders", json!({"item": "lamp"}))
}

async fn sends_of(request: Request<String>, first_reply: Reply) -> usize {
    let mock = Mock::new([first_reply]);
    let _ = HeadroomLayer::new()
        .layer(mock.clone())
        .oneshot(request)
        .await;
    mock.calls().len()
}

async fn assert_ordered_once(replies: impl IntoIterator<Item = (u16, serde_json::Value)>) {
    for (status, body) in replies {
        for method in [Method::POST, Method::PATCH] {
            let mock = Mock::default().then_always(Reply::new(status).json(&body));
            let client = HeadroomLayer::new().layer(mock.clone());
            let answer = client.send(request(method, "/orders", "{}".into())).await;
            assert_eq!(mock.calls().len(), 1, "{status} {body}");
            assert_eq!((answer.status, answer.json()), (status, body.clone()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_is_final_whatever_its_body_says() {
    assert_ordered_once([
        (201, json!({"id": 41, "error": "Rate limit exceeded"})),
        (201, json!({"id": 41, "error": "The mailer is overloaded"})),
        (202, json!({"error": {"code": "rate_limit_exceeded"}})),
        (200, json!({"error": {"type": "overloaded_error"}})),
        (
            200,
            json!({"sent": 3, "error": {"code": 429, "message": "2 were throttled"}}),
        ),
        (
            200,
            json!({"errors": [{"extensions": {"code": "THROTTLED"}}]}),
        ),
        (207, json!([{"error": {"code": 429}}, {"id": 42}])),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn words_and_nested_statuses_in_a_server_error_prove_nothing() {
    assert_ordered_once([
        (500, json!({"error": "The warehouse is overloaded"})),
        (503, json!({"message": "Overloaded, try again later"})),
        (
            500,
            json!({"error": {"message": "Too many requests to the database"}}),
        ),
        (
            502,
            json!({"error": {"code": 429, "message": "Upstream said no"}}),
        ),
        (504, json!({"error": {"status": 429}})),
        (
            400,
            json!({"error": {"message": "Rate limit exceeded while sending the receipt"}}),
        ),
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_starts_with_an_overload_is_no_proof() {
    let overload = event("error", json!({"error": {"type": "overloaded_error"}}));
    assert_eq!(sends_of(order(), Reply::events([overload])).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_429_or_a_structured_overload_is_proof() {
    let overload = json!({"type": "error", "error": {"type": "overloaded_error"}});
    for reply in [
        Reply::new(429),
        throttled_for(2.0),
        Reply::new(529).json(&overload),
    ] {
        assert_eq!(sends_of(order(), reply).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_after_a_redirect_is_proof() {
    let refused = Reply::transport_error(ErrorKind::ConnectionRefused);
    for after_redirect in [Reply::rate_limited(), Reply::overloaded(), refused] {
        let mock = Mock::from_fn(move |call| match call.method {
            Method::POST => Reply::new(303).header("location", "https://shop.example.com/receipt"),
            _ => after_redirect.clone(),
        });
        let follower = FollowRedirect::new(mock.clone());
        let boxed = BoxCloneSyncService::new(follower.clone());
        let _ = HeadroomLayer::new().layer(follower).oneshot(order()).await;
        let _ = HeadroomLayer::new().layer(boxed).oneshot(order()).await;
        assert_eq!(count(&mock, |call| call.method == Method::POST), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_from_the_first_hop_is_proof_under_a_redirect_layer_too() {
    let mock = Mock::new([Reply::rate_limited()]);
    let client = HeadroomLayer::new().layer(FollowRedirect::new(mock));
    assert_eq!(client.send(order()).await.report.attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_safe_request_is_resent_after_a_redirect() {
    let moved = Reply::new(307).header("location", "/v2/orders");
    let mock = Mock::new([moved, Reply::rate_limited()]);
    let client = HeadroomLayer::new().layer(FollowRedirect::new(mock));
    assert_eq!(client.send(get("/orders")).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn a_refused_connection_is_proof_once_redirects_are_ruled_out() {
    let refused = || Reply::transport_error(ErrorKind::ConnectionRefused);
    assert_eq!(sends_of(order(), refused()).await, 1);
    assert_eq!(sends_of(ask("Hello"), refused()).await, 2);

    let layer = HeadroomLayer::new().classify(RateLimitClassifyLayer::new().no_redirects());
    let answer = layer.layer(Mock::new([refused()])).send(order()).await;
    assert_eq!(answer.report.attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_makes_a_resend_safe() {
    let keyed = order().header("idempotency-key", "order-1");
    assert_eq!(sends_of(keyed, Reply::new(500)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_chat_is_resent_unless_the_server_may_have_acted_for_it() {
    let tool = |kind: &str| json!({"tools": [{"type": kind, "name": "it"}]});
    for (path, more, sends) in [
        (MESSAGES, tool("bash_20250124"), 2),
        (MESSAGES, tool("text_editor_20250728"), 2),
        (RESPONSES, tool("apply_patch"), 2),
        (RESPONSES, tool("namespace"), 2),
        (RESPONSES, json!({"store": true}), 2),
        (RESPONSES, json!({}), 2),
        (RESPONSES, tool("mcp"), 1),
        (RESPONSES, json!({"conversation": "conv_1"}), 1),
        (MESSAGES, tool("code_execution_20250825"), 1),
        (MESSAGES, json!({"thread": {"type": "create"}}), 1),
    ] {
        let request = ask_with(path, "Hello", more.clone());
        assert_eq!(sends_of(request, Reply::new(500)).await, sends, "{more}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_says_that_a_resend_was_unsafe() {
    let client = HeadroomLayer::new().layer(Mock::new([error(503, "busy", "Overloaded.")]));
    assert_eq!(client.send(order()).await.report.stop(), Some(Stop::Unsafe));
}
