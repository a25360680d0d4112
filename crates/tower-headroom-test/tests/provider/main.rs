//! The metered provider, on the paused clock.

mod answers;
mod apis;
mod dialects;
mod metering;

use std::time::Duration;

use http::{Request, Response};
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_headroom_test::{Body, Dialect, Provider, ProviderBuilder, Quota};

const SECOND: Duration = Duration::from_secs(1);

/// No delay and no noise: a [`prompt`] is 100 tokens and its answer 50.
fn exact(dialect: Dialect, quota: Quota) -> ProviderBuilder {
    Provider::builder(dialect)
        .quota(quota)
        .network_delay(Duration::ZERO..=Duration::ZERO)
        .latency(Duration::ZERO, 0.0)
        .tokeniser(4.0, 0.0)
        .answer_tokens(50..=50)
}

fn prompt() -> Value {
    json!({"model": "small", "max_tokens": 300, "messages": [{"role": "user", "content": "word".repeat(92)}]})
}

async fn post(provider: &Provider, path: &str, body: impl ToString) -> Response<Body> {
    let Ok(response) = provider
        .clone()
        .oneshot(Request::post(path).body(body.to_string()).unwrap())
        .await;
    response
}

async fn send(provider: &Provider) -> Response<Body> {
    post(provider, "/v1/chat/completions", prompt()).await
}

/// Sends until a call is refused, and counts those accepted before it.
async fn drain(provider: &Provider) -> u32 {
    let mut accepted = 0;
    while send(provider).await.status() == 200 {
        accepted += 1;
    }
    accepted
}

async fn json_of(response: Response<Body>) -> Value {
    serde_json::from_str(&response.into_body().text().await.unwrap()).unwrap()
}
