use std::time::Duration;

use async_openai::{
    config::OpenAIConfig,
    error::OpenAIError,
    types::{
        chat::CreateChatCompletionRequest,
        files::{CreateFileRequestArgs, FileInput, FilePurpose},
        responses::ResponseStreamEvent,
    },
};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;
use tower_headroom::{Workload, reqwest::Client};
use tower_headroom_test::{Dialect, Reply, Server};

use crate::support::*;

fn openai(server: &Server, http: Client) -> async_openai::Client<OpenAIConfig> {
    let config = OpenAIConfig::new().with_api_base(url(server, "/v1"));
    async_openai::Client::with_config(config.with_api_key("key")).with_http_service(http)
}

fn request() -> CreateChatCompletionRequest {
    serde_json::from_value(prompt()).unwrap()
}

#[track_caller]
fn assert_refused(error: Option<OpenAIError>, code: &str) {
    let Some(OpenAIError::ApiError(refusal)) = error else {
        panic!("expected the provider's error: {error:?}");
    };
    assert_eq!(refusal.status_code, 429);
    assert_eq!(refusal.api_error.code.as_deref(), Some(code));
}

#[tokio::test]
async fn a_429_is_waited_out() {
    let (mock, server) = start([busy(), Reply::ok()]).await;
    let openai = openai(&server, Client::new(layer()));

    let answer = openai.chat().create(request()).await.unwrap();
    assert_eq!(answer.choices[0].message.content.as_deref(), Some("ok"));
    assert_eq!(mock.calls().len(), 2);
    assert_eq!(mock.calls()[1].headers["authorization"], "Bearer key");
}

#[tokio::test]
async fn billing_is_not_retried_and_a_local_refusal_is_an_api_error() {
    let (mock, server) = start([Reply::billing(), Reply::billing()]).await;
    let openai = openai(&server, Client::new(layer()));

    // The second request confirms that the account is empty.
    for code in [
        "insufficient_quota",
        "insufficient_quota",
        "headroom_billing",
    ] {
        assert_refused(openai.chat().create(request()).await.err(), code);
    }
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn attempts_follow_the_workload_and_do_not_multiply() {
    for (workload, attempts) in [(Workload::Background, ATTEMPTS), (Workload::Interactive, 2)] {
        for streams in [false, true] {
            let (mock, server) = start(vec![busy(); 20]).await;
            let openai = openai(&server, Client::new(layer()).workload(workload));
            let error = match streams {
                true => openai.chat().create_stream(request()).await.err(),
                false => openai.chat().create(request()).await.err(),
            };
            assert_refused(error, "rate_limit_exceeded");
            assert_eq!(mock.calls().len(), attempts);
        }
    }
}

#[tokio::test]
async fn a_deadline_ends_the_waiting() {
    let (mock, server) = start([busy_for_long()]).await;
    let http = Client::new(layer()).deadline(Duration::from_secs(5));
    let error = openai(&server, http).chat().create(request()).await.err();
    assert_refused(error, "rate_limit_exceeded");
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_stream_is_retried_and_not_buffered() {
    let (mock, server) = start([busy(), open_stream()]).await;
    let openai = openai(&server, Client::new(layer()));

    let mut stream = openai.chat().create_stream(request()).await.unwrap();
    let chunk = stream.next().await.unwrap().unwrap();
    assert_eq!(chunk.choices[0].delta.content.as_deref(), Some("one"));
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn an_upload_is_resent() {
    let file = json!({
        "id": "file-1", "object": "file", "bytes": 7, "created_at": 0,
        "filename": "a.jsonl", "purpose": "batch", "status": "uploaded",
    });
    let (mock, server) = start([busy(), Reply::new(200).json(&file)]).await;
    let upload = CreateFileRequestArgs::default()
        .file(FileInput::from_vec_u8("a.jsonl".into(), "content".into()))
        .purpose(FilePurpose::Batch)
        .build()
        .unwrap();

    let openai = openai(&server, Client::new(layer()));
    assert_eq!(openai.files().create(upload).await.unwrap().id, "file-1");
    assert_form_resent(&mock, "content");
}

#[tokio::test]
async fn the_simulated_providers_answers_parse() {
    let server = start_provider(Dialect::OpenAi).await;
    let openai = openai(&server, Client::new(layer()));
    let input = || json!({"model": "small", "input": "Hello"});

    let chat = openai.chat().create(request()).await.unwrap();
    assert_eq!(chat.choices[0].message.content.as_deref(), Some(ANSWER));

    let chunks = openai.chat().create_stream(request()).await.unwrap();
    let words = chunks.map_ok(|chunk| chunk.choices[0].delta.content.clone().unwrap_or_default());
    assert_eq!(words.try_collect::<String>().await.unwrap(), ANSWER);

    let responses = openai.responses();
    let response = responses.create(serde_json::from_value(input()).unwrap());
    assert_eq!(response.await.unwrap().output_text().unwrap(), ANSWER);

    let events = responses.create_stream(serde_json::from_value(input()).unwrap());
    let words = events.await.unwrap().map_ok(|event| match event {
        ResponseStreamEvent::ResponseOutputTextDelta(event) => event.delta,
        _ => String::new(),
    });
    assert_eq!(words.try_collect::<String>().await.unwrap(), ANSWER);

    let request = serde_json::from_value(input()).unwrap();
    let vectors = openai.embeddings().create(request).await.unwrap();
    assert_eq!(vectors.data[0].embedding.len(), 8);
}
