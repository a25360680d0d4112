//! Endpoints, request formats and accounts.

use tower_headroom_test::chat;

use crate::*;

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

fn prompt_with(field: &str, value: Value) -> Value {
    let mut request = prompt();
    request[field] = value;
    request
}

async fn post_as(
    provider: &Provider,
    header: (&str, &str),
    path: &str,
    body: Value,
) -> Response<Body> {
    let request = Request::post(path).header(header.0, header.1);
    let Ok(response) = provider
        .clone()
        .oneshot(request.body(body.to_string()).unwrap())
        .await;
    response
}

#[tokio::test(start_paused = true)]
async fn another_dialects_request_is_rejected_and_not_metered() {
    use Dialect::{Anthropic, OpenAi};

    let input = json!({"model": "small", "input": "Hello"});
    let system_role = json!([{"role": "system", "content": "Be brief"}]);
    for (dialect, path, body, status) in [
        (OpenAi, MESSAGES, prompt(), 404),
        (OpenAi, CHAT, prompt_with("system", "Be brief".into()), 400),
        (OpenAi, CHAT, input.clone(), 400),
        (OpenAi, RESPONSES, prompt(), 400),
        (OpenAi, RESPONSES, input.clone(), 200),
        (Anthropic, RESPONSES, input, 404),
        (
            Anthropic,
            MESSAGES,
            prompt_with("max_tokens", Value::Null),
            400,
        ),
        (
            Anthropic,
            MESSAGES,
            prompt_with("messages", system_role),
            400,
        ),
        (
            Anthropic,
            MESSAGES,
            prompt_with("stream_options", json!({})),
            400,
        ),
        (
            Anthropic,
            MESSAGES,
            prompt_with("system", "Be brief".into()),
            200,
        ),
    ] {
        let provider = exact(dialect, Quota::unlimited()).build();
        assert_eq!(
            post(&provider, path, &body).await.status(),
            status,
            "{path} {body}"
        );
        assert_eq!(provider.stats().accepted, u64::from(status == 200));
    }
}

#[tokio::test(start_paused = true)]
async fn anthropic_answers_an_openai_chat_in_its_format() {
    let provider = exact(Dialect::Anthropic, Quota::requests_per_minute(2)).build();
    let Ok(response) = provider.oneshot(chat("small", "Hello")).await;
    assert_eq!(
        response.headers()["anthropic-ratelimit-requests-remaining"],
        "1"
    );
    assert_eq!(json_of(response).await["object"], "chat.completion");
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_meters_in_whichever_header() {
    let builder = exact(Dialect::OpenAi, Quota::requests_per_minute(1));
    let provider = builder.key("large", Quota::requests_per_minute(2)).build();
    for (header, status) in [
        (("authorization", "Bearer one"), 200),
        (("x-api-key", "one"), 429),
        (("api-key", "two"), 200),
        (("authorization", "Bearer large"), 200),
        (("api-key", "large"), 200),
        (("api-key", "large"), 429),
    ] {
        assert_eq!(
            post_as(&provider, header, CHAT, prompt()).await.status(),
            status
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_is_metered_and_only_its_account_can_continue_it() {
    let provider = exact(Dialect::OpenAi, Quota::unlimited()).build();
    let mut request =
        json!({"model": "small", "input": "word".repeat(92), "max_output_tokens": 20});
    let first =
        json_of(post_as(&provider, ("api-key", "one"), RESPONSES, request.clone()).await).await;
    assert_eq!(first["usage"]["total_tokens"], 120);

    request["previous_response_id"] = first["id"].clone();
    for (key, status) in [("one", 200), ("two", 400)] {
        let response = post_as(&provider, ("api-key", key), RESPONSES, request.clone()).await;
        assert_eq!(response.status(), status);
    }
}
