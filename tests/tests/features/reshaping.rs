//! A fallback at another vendor can have its answers put into the shape that the caller expects.

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};
use tower::BoxError;
use tower_headroom::{Body, HeadroomLayer, ModelFallbackLayer, Target};
use tower_headroom_test::{Mock, Reply};

use crate::{fleet::*, support::*};

/// Turns a chat completion into a message.
fn as_message(response: Response<Body>) -> Response<Body> {
    response.map(|body| {
        Body::new(StreamBody::new(stream::once(async {
            let chat: Value = serde_json::from_slice(&body.bytes().await?)?;
            let text = &chat["choices"][0]["message"]["content"];
            let message = json!({"content": [{"type": "text", "text": text}]});
            Ok::<_, BoxError>(Frame::data(Bytes::from(message.to_string())))
        })))
    })
}

fn client(mock: Mock) -> impl Client {
    let target = Target::model("spare")
        .at(origin(1).bearer("key-1").unwrap())
        .reshape(|mut request| {
            *request.uri_mut() = format!("https://1.example.com{CHAT}").parse().ok()?;
            Some(request)
        })
        .reshape_response(as_message);
    HeadroomLayer::new()
        .fallback(ModelFallbackLayer::new().target(target))
        .layer(mock)
}

#[tokio::test(start_paused = true)]
async fn the_fallbacks_answer_is_reshaped_and_keeps_its_report() {
    let body = completion(1, 1).to_string();
    let reply = Reply::ok().header("content-length", body.len()).body(body);
    let mock = Mock::new([Reply::overloaded(), reply]);
    let answer = client(mock.clone())
        .send(ask_with(MESSAGES, "Hello", json!({})).interactive())
        .await;

    assert_eq!(mock.calls()[1].uri.path(), CHAT);
    assert_eq!(
        answer.json(),
        json!({"content": [{"type": "text", "text": "ok"}]})
    );
    assert_eq!(
        (answer.report.model(), answer.report.attempts()),
        (Some("spare"), 2)
    );
    let length = answer.headers.get("content-length");
    assert!(length.is_none_or(|length| *length == answer.text.len().to_string()));
}

#[tokio::test(start_paused = true)]
async fn the_primarys_answer_is_left_alone() {
    let answer = client(Mock::default())
        .send(ask_with(MESSAGES, "Hello", json!({})))
        .await;
    assert_eq!(answer.json()["object"], "chat.completion");
}
