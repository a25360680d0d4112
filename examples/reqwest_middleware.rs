//! A reqwest-middleware chain gets through a 429:
//! `cargo run --example reqwest_middleware --features reqwest-middleware`.

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest_middleware::ClientBuilder;
use serde_json::json;
use tower::BoxError;
use tower_headroom::{
    Deadline, HeadroomLayer, Report,
    reqwest_middleware::{ClientBuilderExt, Transport},
};
use tower_headroom_test::{Mock, Reply, serve};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let busy = Reply::rate_limited().retry_after(Duration::from_secs(1));
    let provider = serve(Mock::new([busy])).await?;

    // Without redirects, a refused connection proves that the request is safe to send again.
    let http = reqwest::Client::builder()
        .redirect(Policy::none())
        .build()?;
    let client = ClientBuilder::new(http)
        .with_headroom_transport(Transport::new().no_redirects(), HeadroomLayer::new())
        .build();

    let response = client
        .post(format!("{}/v1/chat/completions", provider.url()))
        .json(&json!({"model": "small", "messages": [{"role": "user", "content": "Hello"}]}))
        .with_extension(Deadline(Duration::from_secs(30)))
        .send()
        .await?;

    if let Some(report) = response.extensions().get::<Report>() {
        println!("{} after {} attempts", response.status(), report.attempts());
    }
    Ok(())
}
