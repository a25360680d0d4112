//! The usage hook hears each call's real tokens once.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tower_headroom::{
    CallUsage, HeadroomLayer, Lanes, ModelFallbackLayer, ResponseCacheLayer, Target, Tenant,
};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

/// The layer, and a line for each use of its hook.
fn listening() -> (HeadroomLayer, Arc<Mutex<Vec<String>>>) {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let heard = lines.clone();
    let lanes = Lanes::new().on_usage(move |usage: &CallUsage| {
        let tenant = usage.tenant.as_ref().map_or("nobody", Tenant::name);
        let (host, model) = (&usage.host, usage.model.as_deref().unwrap());
        let (input, output) = (usage.input_tokens, usage.output_tokens);
        heard
            .lock()
            .push(format!("{tenant}: {input}+{output} of {model} at {host}"));
    });
    (HeadroomLayer::new().lanes(lanes), lines)
}

#[tokio::test(start_paused = true)]
async fn a_whole_answer_is_reported_for_the_model_that_gave_it() {
    let (layer, lines) = listening();
    let layer = layer.fallback(ModelFallbackLayer::new().target(Target::model("spare")));
    let mock = Mock::new([
        Reply::overloaded(),
        Reply::new(200).json(&completion(12, 34)),
    ]);
    layer
        .layer(mock)
        .send(ask("Hello").with(Tenant::new("ann")).interactive())
        .await;
    assert_eq!(*lines.lock(), ["ann: 12+34 of spare at api.example.com"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_reported_at_its_end() {
    let start = json!({"message": {"usage": {"input_tokens": 25, "output_tokens": 1}}});
    let events = [
        event("message_start", start),
        event(
            "content_block_delta",
            json!({"delta": {"type": "text_delta", "text": "Hi"}}),
        ),
        event("message_delta", json!({"usage": {"output_tokens": 60}})),
        event("message_stop", json!({})),
    ];
    let (layer, lines) = listening();
    let client = layer.layer(Mock::new([Reply::events(events).gap(secs(1.0))]));
    let call = client.spawn(ask_with(MESSAGES, "Hello", json!({"stream": true})));
    pass(1.5).await;
    assert!(lines.lock().is_empty());
    call.await.unwrap();
    assert_eq!(*lines.lock(), ["nobody: 25+60 of main at api.example.com"]);
}

#[tokio::test(start_paused = true)]
async fn cache_hits_and_answers_without_usage_are_not_reported() {
    let (layer, lines) = listening();
    let mock = Mock::new([
        Reply::new(200).json(&completion(1, 2)),
        Reply::ok(),
        Reply::new(400),
    ]);
    let client = layer.cache(ResponseCacheLayer::new()).layer(mock);
    for text in ["same", "same", "no usage", "rejected"] {
        client.send(ask(text)).await;
    }
    assert_eq!(*lines.lock(), ["nobody: 1+2 of main at api.example.com"]);
}
