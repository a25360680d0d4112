use std::time::Duration;

use futures_util::StreamExt;
use rig_core::{
    providers::{
        anthropic::{AnthropicConfig, CLAUDE_HAIKU_4_5},
        openai::{OpenAI, OpenAIConfig},
    },
    streaming::{Item, StreamEvent},
    transcription::TranscriptionRequestBuilder,
};
use serde_json::json;
use tower_headroom::{Workload, reqwest::Client};
use tower_headroom_test::{Dialect, Reply, Server};

use crate::support::*;

fn openai(server: &Server, http: Client) -> OpenAI {
    let config = OpenAIConfig::new("key").with_base_url(url(server, "/v1"));
    config.connect(http)
}

#[tokio::test]
async fn a_429_is_waited_out() {
    let (mock, server) = start([busy(), Reply::ok()]).await;
    let model = openai(&server, Client::new(layer())).chat("small");

    assert_eq!(model.call("Hello").await.unwrap().text(), "ok");
    assert_eq!(mock.calls().len(), 2);
    assert_eq!(mock.calls()[1].uri, CHAT);
    assert_eq!(mock.calls()[1].headers["authorization"], "Bearer key");
}

#[tokio::test]
async fn billing_costs_one_call_and_keeps_the_providers_answer() {
    let (mock, server) = start([Reply::billing()]).await;
    let model = openai(&server, Client::new(layer())).chat("small");

    let error = model.call("Hello").await.unwrap_err();
    let (headers, body) = (
        error.provider_response_headers(),
        error.provider_response_body(),
    );
    assert_eq!(error.provider_response_status().unwrap(), 429);
    assert_eq!(headers.unwrap()["x-should-retry"], "false");
    assert!(body.unwrap().contains("insufficient_quota"));
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn attempts_follow_the_workload_and_do_not_multiply() {
    for (workload, attempts) in [(Workload::Background, ATTEMPTS), (Workload::Interactive, 2)] {
        for streams in [false, true] {
            let (mock, server) = start(vec![busy(); 20]).await;
            let model = openai(&server, Client::new(layer()).workload(workload)).chat("small");
            let outcome = match streams {
                true => model.stream("Hello").unwrap().finish().await,
                false => model.call("Hello").await,
            };
            assert_eq!(
                outcome.unwrap_err().provider_response_status().unwrap(),
                429
            );
            assert_eq!(mock.calls().len(), attempts);
        }
    }
}

#[tokio::test]
async fn a_deadline_ends_the_waiting() {
    let (mock, server) = start([busy_for_long()]).await;
    let http = Client::new(layer()).deadline(Duration::from_secs(5));
    let error = openai(&server, http).chat("small").call("Hello").await;
    assert_eq!(error.unwrap_err().provider_response_status().unwrap(), 429);
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_stream_is_retried_and_not_buffered() {
    let (mock, server) = start([busy(), open_stream()]).await;
    let model = openai(&server, Client::new(layer())).chat("small");

    let mut stream = model.stream("Hello").unwrap();
    let text = loop {
        if let Item::Event(StreamEvent::Text { text, .. }) = stream.next().await.unwrap().unwrap() {
            break text;
        }
    };
    assert_eq!(text, "one");
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn an_upload_is_resent_and_its_file_name_stays_text() {
    let (mock, server) = start([busy(), Reply::new(200).json(&json!({"text": "heard"}))]).await;
    let model = openai(&server, Client::new(layer())).transcription("ears");
    let upload = TranscriptionRequestBuilder::new("content".into())
        .filename("a\"; name=\"other".to_owned())
        .build();

    assert_eq!(model.call(upload).await.unwrap().text, "heard");
    assert_form_resent(&mock, "content");
    assert!(!String::from_utf8_lossy(&mock.calls()[1].body).contains("; name=\"other"));
}

#[tokio::test]
async fn the_simulated_providers_answers_parse() {
    macro_rules! assert_answers {
        ($model:expr) => {
            assert_eq!($model.call("Hello").await.unwrap().text(), ANSWER);
            let streamed = $model.stream("Hello").unwrap().finish().await;
            assert_eq!(streamed.unwrap().text(), ANSWER);
        };
    }
    let server = start_provider(Dialect::OpenAi).await;
    let openai = openai(&server, Client::new(layer()));
    assert_answers!(openai.chat("small"));
    assert_answers!(openai.responses("small"));
    let vector = openai.embedding("small", Some(8)).embed_text("Hello").await;
    assert_eq!(vector.unwrap().vec.len(), 8);

    let server = start_provider(Dialect::Anthropic).await;
    let config = AnthropicConfig::new("key").with_base_url(server.url());
    let anthropic = config.connect(Client::new(layer()));
    assert_answers!(anthropic.completion(CLAUDE_HAIKU_4_5));
}
