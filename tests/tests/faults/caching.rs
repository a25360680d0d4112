//! The cache keeps no failure, and nothing that the server or the request rules out.

use http::Request;
use serde_json::json;
use tower_headroom::{HeadroomLayer, ResponseCacheLayer};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

async fn is_cached(request: impl Fn() -> Request<String>, reply: Reply) -> bool {
    let layer = HeadroomLayer::new().cache(ResponseCacheLayer::new());
    let client = layer.layer(Mock::default().then_always(reply));
    client.send(request()).await;
    client.send(request()).await.report.is_cached()
}

#[tokio::test(start_paused = true)]
async fn a_failed_generation_is_not_cached() {
    let request = || {
        post(
            "/v1beta/models/main:generateContent",
            json!({"contents": []}),
        )
    };
    let reply = |content, reason| {
        Reply::new(200).json(&json!({"candidates": [{"content": content, "finishReason": reason}]}))
    };
    assert!(is_cached(request, reply(json!({"parts": [{"text": "Hi"}]}), "STOP")).await);
    assert!(!is_cached(request, reply(json!({}), "MALFORMED_FUNCTION_CALL")).await);
}

#[tokio::test(start_paused = true)]
async fn a_stream_with_no_output_is_not_cached() {
    let request = || ask_with(CHAT, "Hello", json!({"stream": true}));
    assert!(!is_cached(request, Reply::events([": ping\n\n", "data: [DONE]\n\n"])).await);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_already_stale_is_not_cached() {
    let dated = Reply::ok().header("date", "Tue, 05 Jan 2027 10:00:00 GMT");
    assert!(is_cached(|| ask("Hello"), dated.clone()).await);
    for (name, value) in [
        ("cache-control", "s-maxage=0"),
        ("cache-control", "max-age=600, s-maxage=0"),
        ("expires", "Mon, 04 Jan 2021 10:00:00 GMT"),
        ("expires", "0"),
    ] {
        assert!(
            !is_cached(|| ask("Hello"), dated.clone().header(name, value)).await,
            "{value}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_the_provider_stores_is_not_cached() {
    let text = json!({"type": "message", "content": [{"type": "output_text", "text": "Hi"}]});
    let reply =
        Reply::new(200).json(&json!({"id": "resp_1", "status": "completed", "output": [text]}));
    for (more, expected) in [
        (json!({"store": false}), true),
        (json!({"store": true}), false),
        (json!({}), false),
    ] {
        let request = || ask_with(RESPONSES, "Hello", more.clone());
        assert_eq!(is_cached(request, reply.clone()).await, expected, "{more}");
    }
}
