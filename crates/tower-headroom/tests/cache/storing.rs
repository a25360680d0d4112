//! Which answers are kept.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use http_body_util::BodyExt;
use serde_json::json;
use tower_headroom::{HeadroomLayer, ModelFallbackLayer, ResponseCacheLayer, Target};
use tower_headroom_test::{Mock, Reply, chat};

use crate::{DONE, WORD, always, cached, support::*};

const ERROR: &str = "event: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n";

/// Also checks that a replay has the first answer's bytes.
async fn is_kept(reply: Reply) -> bool {
    let client = cached(&always(reply));
    let first = client.send(hello()).await.into_body().bytes().await;
    let second = client.send(hello()).await;
    let is_hit = report(&second).is_cached();
    assert_eq!(first.ok(), second.into_body().bytes().await.ok());
    is_hit
}

fn typed(media: &str, body: &'static str) -> Reply {
    Reply::new(200).chunks([body]).header("content-type", media)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn zipped_events(bytes: Vec<u8>) -> Reply {
    Reply::events([bytes]).header("content-encoding", "gzip")
}

#[tokio::test(start_paused = true)]
async fn complete_answers_are_kept() {
    let gemini = "data: {\"candidates\":[{\"finishReason\":\"STOP\"}]}\r\n\r\n";
    let replies = [
        Reply::ok(),
        Reply::new(200).json(&json!({"choices": []})),
        Reply::new(200).json(&json!({"status": "completed", "error": null, "output": []})),
        Reply::events([WORD, DONE]),
        Reply::events([WORD, "data: [DONE]"]),
        Reply::events([
            WORD,
            "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n",
        ]),
        Reply::events([WORD, "data: {\"type\":\"response.completed\"}\n\n"]),
        Reply::events([gemini]),
        typed(
            "application/x-ndjson",
            "{\"done\":false}\n{\"done\":true}\n",
        ),
        typed("audio/mpeg", "sound"),
        zipped_events(gzip(&[WORD, DONE].concat())),
    ];
    for (index, reply) in replies.into_iter().enumerate() {
        assert!(is_kept(reply).await, "reply {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn failed_unfinished_and_private_answers_are_not() {
    let mut cut_gzip = gzip(&[WORD, DONE].concat());
    cut_gzip.truncate(cut_gzip.len() - 4);
    let cohere = "data: {\"type\":\"message-end\",\"delta\":{\"finish_reason\":\"ERROR\"}}\n\n";
    let replies = [
        Reply::overloaded(),
        Reply::events([": ping\n\n", DONE]),
        Reply::events([
            "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n",
            DONE,
        ]),
        Reply::ok().header("cache-control", "s-maxage=0"),
        Reply::ok().header("expires", "Sun, 06 Nov 1994 08:49:37 GMT"),
        Reply::new(202).json(&json!({"id": "job"})),
        Reply::new(200).json(&json!({"error": {"message": "no"}})),
        Reply::new(200).json(&json!({"choices": [{"error": {"code": 502}}]})),
        Reply::new(200).json(&json!({"id": "r", "status": "in_progress"})),
        Reply::ok().header("cache-control", "no-store"),
        Reply::ok().header("cache-control", "no-cache"),
        Reply::ok().header("vary", "Origin, User-Agent"),
        Reply::ok().header("content-encoding", "novel"),
        typed("application/json", r#"{"choices":[{"text":"Hi"#),
        typed("text/html", "<p>Sign in</p>"),
        typed("application/x-ndjson", "{\"done\":false}\n"),
        typed("audio/mpeg", "sou").cut_off(),
        Reply::events([WORD]),
        Reply::events([WORD]).cut_off(),
        Reply::events([WORD, ERROR, DONE]),
        Reply::events([WORD, DONE, ERROR]),
        Reply::events([WORD, "data: {\"error\":{\"code\":500}}\n\n", DONE]),
        Reply::events([WORD, "data: {\"type\":\"response.failed\"}\n\n", DONE]),
        Reply::events([WORD, cohere]),
        zipped_events(gzip(&[WORD, ERROR, DONE].concat())),
        zipped_events(cut_gzip),
    ];
    for (index, reply) in replies.into_iter().enumerate() {
        assert!(!is_kept(reply).await, "reply {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_live_and_kept_only_if_dropped_after_its_close() {
    for (frames, is_hit) in [(2, false), (3, true)] {
        let mock = always(Reply::events([WORD, WORD, DONE]).gap(secs(1.0)).stall());
        let (client, start) = (cached(&mock), tokio::time::Instant::now());
        let mut body = client.send(hello()).await.into_body();
        for second in 0..frames {
            body.frame().await.unwrap().unwrap();
            assert_eq!(start.elapsed().as_secs(), second);
        }
        drop(body);
        assert_eq!(mock.in_flight(), 0);
        assert_eq!(report(&client.send(hello()).await).is_cached(), is_hit);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_answer_is_not_kept() {
    let fallback = ModelFallbackLayer::new().target(Target::model("spare"));
    let preset = HeadroomLayer::new().fallback(fallback);
    let mock = Mock::new([Reply::overloaded()]);
    let client = preset.cache(ResponseCacheLayer::new()).layer(mock.clone());
    for _ in 0..3 {
        client.send(urgent()).await;
    }
    assert_eq!(models(&mock), ["main", "spare", "main"]);
}

#[tokio::test(start_paused = true)]
async fn the_bound_counts_headers_and_the_oldest_go_first() {
    let layer = ResponseCacheLayer::new().max_bytes(50_000);
    let client = layer.layer(always(Reply::ok().header("x-padding", "x".repeat(9_000))));
    let ask = async |n: u32| report(&client.send(chat("main", &n.to_string())).await).is_cached();
    for n in 0..20 {
        ask(n).await;
    }
    assert_within(layer.stored_bytes() as f64, 36_000.0, 50_000.0);
    assert_eq!((ask(19).await, ask(0).await), (true, false));
}

#[tokio::test(start_paused = true)]
async fn an_answer_over_the_bound_arrives_whole_and_is_not_kept() {
    let layer = ResponseCacheLayer::new().max_entry_bytes(2_000);
    let chunks = || [WORD; 100].into_iter().chain([DONE]);
    let client = layer.layer(always(Reply::events(chunks()).gap(secs(0.01))));
    for response in client.burst(3, hello).await {
        let body = response.into_body().bytes().await.unwrap();
        assert_eq!(body, chunks().collect::<String>());
    }
    assert_eq!(layer.stored_bytes(), 0);
}
