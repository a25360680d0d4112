//! Falls back to another vendor's OpenAI-compatible endpoint:
//! `cargo run --example other_vendor --features reqwest`.
//!
//! Such endpoints differ from OpenAI's in details. The one simulated here rejects newer request
//! fields, and has a finish reason of its own. Change the two functions to suit your vendor.

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response, header};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tower::BoxError;
use tower_headroom::{
    Body, BodyError, HeadroomLayer, InvalidOrigin, ModelFallbackLayer, Origin, Target, Workload,
    reqwest::Client,
};
use tower_headroom_test::{Call, Mock, Reply};

fn layer() -> Result<HeadroomLayer, InvalidOrigin> {
    let vendor = Origin::new("https://vendor.example.com/openai/v1")?.bearer("vendor-key")?;
    let target = Target::model("vendor-large")
        .at(vendor)
        .reshape(to_vendor)
        .reshape_response(from_vendor);
    Ok(HeadroomLayer::new().fallback(ModelFallbackLayer::new().target(target)))
}

/// The request as the vendor takes it, or `None` to keep it away from the vendor.
fn to_vendor(request: Request<Bytes>) -> Option<Request<Bytes>> {
    let (mut head, body) = request.into_parts();
    if !head.uri.path().ends_with("/chat/completions") {
        return None;
    }
    let mut fields: serde_json::Map<_, _> = serde_json::from_slice(&body).ok()?;
    if let Some(limit) = fields.remove("max_completion_tokens") {
        fields.insert("max_tokens".into(), limit);
    }
    fields.remove("store");
    // `from_vendor` reads the answer, so it must not be compressed.
    head.headers.remove(header::ACCEPT_ENCODING);
    Some(Request::from_parts(
        head,
        Value::from(fields).to_string().into(),
    ))
}

/// A whole answer as OpenAI would word it. A stream passes as it is, so that nothing delays it.
fn from_vendor(response: Response<Body>) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    let content_type = head.headers.get(header::CONTENT_TYPE);
    if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json")) {
        return Response::from_parts(head, body);
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let reworded = stream::once(async {
        let bytes = body.bytes().await?;
        Ok::<_, BodyError>(Frame::data(reword(&bytes).unwrap_or(bytes)))
    });
    Response::from_parts(head, Body::new(StreamBody::new(reworded)))
}

fn reword(answer: &[u8]) -> Option<Bytes> {
    let mut answer: Value = serde_json::from_slice(answer).ok()?;
    for choice in answer.get_mut("choices")?.as_array_mut()? {
        if choice["finish_reason"] == "model_length" {
            choice["finish_reason"] = "length".into();
        }
    }
    Some(answer.to_string().into())
}

/// Both providers: the first is overloaded, and the vendor is strict.
fn providers(call: &Call) -> Reply {
    let request = call.json();
    if call.uri.host() != Some("vendor.example.com") {
        return Reply::overloaded();
    }
    if request
        .get("max_completion_tokens")
        .or(request.get("store"))
        .is_some()
    {
        return Reply::new(422).json(&json!({"message": "The request has an unknown field."}));
    }
    let message = json!({"role": "assistant", "content": "Hello from the vendor"});
    Reply::new(200)
        .json(&json!({"choices": [{"message": message, "finish_reason": "model_length"}]}))
}

async fn ask(network: Mock, path: &str, request: Value) -> Result<reqwest::Response, BoxError> {
    let client = Client::with_service(network, layer()?).workload(Workload::Interactive);
    let post = client.post(format!("https://api.example.com/v1/{path}"));
    Ok(post.bearer_auth("first-key").json(&request).send().await?)
}

fn chat() -> Value {
    let messages = json!([{"role": "user", "content": "Hello"}]);
    json!({"model": "large", "messages": messages, "max_completion_tokens": 5, "store": false})
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let response = ask(Mock::from_fn(providers), "chat/completions", chat()).await?;
    println!("{} answered:", response.url());
    println!("{}", response.text().await?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_chat_is_reshaped_both_ways() {
        let network = Mock::from_fn(providers);
        let response = ask(network.clone(), "chat/completions", chat()).await;
        let answer: Value = response.unwrap().json().await.unwrap();
        assert_eq!(answer["choices"][0]["finish_reason"], "length");

        let call = network.calls().pop().unwrap();
        assert_eq!(call.uri.path(), "/openai/v1/chat/completions");
        assert_eq!(call.headers["authorization"], "Bearer vendor-key");
        assert_eq!(call.json()["model"], "vendor-large");
        assert_eq!(call.json()["max_tokens"], 5);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_not_held_back() {
        let event = "data: {\"choices\":[{\"delta\":{\"content\":\"Hello\"}}]}\n\n";
        let network = Mock::new([Reply::overloaded(), Reply::events([event]).stall()]);
        let mut request = chat();
        request["stream"] = true.into();
        let mut response = ask(network, "chat/completions", request).await.unwrap();
        assert_eq!(response.url().host_str(), Some("vendor.example.com"));
        assert_eq!(response.chunk().await.unwrap().unwrap(), event);
    }

    #[tokio::test(start_paused = true)]
    async fn another_api_stays_with_the_first_provider() {
        let network = Mock::from_fn(providers);
        let request = json!({"model": "large", "input": "Hello"});
        let response = ask(network.clone(), "responses", request).await.unwrap();
        assert_eq!(response.status(), 503);
        assert!(
            network
                .calls()
                .iter()
                .all(|call| call.uri.host() == Some("api.example.com"))
        );
    }
}
