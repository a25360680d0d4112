//! A simulated provider on a local port, for trying and timing `headroom` without a key.

use std::{io, num::NonZeroU32, time::Duration};

use clap::Parser;
use tower_headroom_test::{Dialect, Provider, Quota, serve};

/// Serves a simulated OpenAI-style API on a free port, and prints its URL.
#[derive(Parser)]
struct Args {
    /// The quota, in requests a minute.
    #[arg(long, default_value = "100000000")]
    rpm: NonZeroU32,
    /// How long each answer takes.
    #[arg(long, default_value_t = 0)]
    latency_ms: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let args = Args::parse();
    let provider = Provider::builder(Dialect::OpenAi)
        .quota(Quota::requests_per_minute(args.rpm.get().into()))
        .latency(Duration::from_millis(args.latency_ms.into()), 0.0)
        .network_delay(Duration::ZERO..=Duration::ZERO)
        .build();
    let server = serve(provider).await?;
    println!("{}", server.url());
    tokio::signal::ctrl_c().await
}
