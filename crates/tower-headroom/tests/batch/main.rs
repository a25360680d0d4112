//! The batch layer, against a mock on a paused clock.

mod failures;
mod merging;
mod server_errors;
#[allow(dead_code)]
#[path = "../layers/support.rs"]
mod support;
mod timing;

use futures_util::future::join_all;
use http::{Request, Response};
use serde_json::{Value, json};
use tower_headroom::{BatchLayer, Body, HeadroomLayer};
use tower_headroom_test::{Call, Mock, Reply};

use crate::support::{Client, Layer};

fn request(body: impl ToString) -> Request<String> {
    Request::post("https://api.example.com/v1/embeddings")
        .header("authorization", "Bearer test-key")
        .body(body.to_string())
        .unwrap()
}

fn embed(number: usize) -> Request<String> {
    request(json!({"model": "e", "input": number.to_string()}))
}

fn inputs(call: &Call) -> Vec<Value> {
    match call.json()["input"].take() {
        Value::Array(items) if !items[0].is_number() => items,
        one => vec![one],
    }
}

/// An answer in which each vector is its own input, with the rows in reverse.
fn echoed(call: &Call) -> Value {
    let row = |(index, input)| json!({"object": "embedding", "index": index, "embedding": input});
    let rows: Vec<_> = inputs(call)
        .into_iter()
        .enumerate()
        .map(row)
        .rev()
        .collect();
    json!({"object": "list", "model": "e", "data": rows, "usage": {"total_tokens": 100}})
}

fn echo(call: &Call) -> Reply {
    Reply::new(200).json(&echoed(call))
}

fn batched(mock: &Mock) -> impl Client + use<> {
    BatchLayer::new().layer(mock.clone())
}

fn preset() -> HeadroomLayer {
    HeadroomLayer::new().batch(BatchLayer::new())
}

async fn send_all(
    client: &impl Client,
    requests: impl IntoIterator<Item = Request<String>>,
) -> Vec<Response<Body>> {
    let calls = join_all(requests.into_iter().map(|request| client.spawn(request))).await;
    calls.into_iter().map(Result::unwrap).collect()
}

async fn json_of(response: Response<Body>) -> Value {
    serde_json::from_slice(&response.into_body().bytes().await.unwrap()).unwrap()
}

/// Checks that `response` is the echo of `embed(number)`.
async fn assert_own(response: Response<Body>, number: usize) {
    let row = json!({"object": "embedding", "index": 0, "embedding": number.to_string()});
    assert_eq!(json_of(response).await["data"], json!([row]));
}

/// The number of inputs in each call.
fn sizes(mock: &Mock) -> Vec<usize> {
    mock.calls().iter().map(|call| inputs(call).len()).collect()
}
