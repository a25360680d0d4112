//! genai has no hook for middleware, so its calls go through a gateway inside the program:
//! `cargo run --manifest-path examples/genai/Cargo.toml`.

use std::{error::Error, time::Duration};

use genai::{
    Client, ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::ChatRequest,
    resolver::{AuthData, Endpoint},
};
use tower_headroom_test::{Mock, Reply, serve};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mock = Mock::new([Reply::rate_limited().retry_after(Duration::from_secs(1))]);
    let provider = serve(mock.clone()).await?;

    // For OpenAI itself, the URL is https://api.openai.com.
    let config = format!("[[upstream]]\nurl = '{}'", provider.url());
    let gateway = tower_headroom_cli::start(&config).await?;
    let target = ServiceTarget {
        endpoint: Endpoint::from_owned(format!("{}/v1/", gateway.url())),
        auth: AuthData::from_single("your key"),
        model: ModelIden::new(AdapterKind::OpenAI, "small"),
    };

    let question = ChatRequest::from_user("Hello");
    let answer = Client::new()?.exec_chat(target, question, None).await?;
    let text = answer.first_text().unwrap_or_default();
    println!("{text:?}, after {} calls", mock.calls().len());

    gateway.shutdown().await;
    Ok(())
}
