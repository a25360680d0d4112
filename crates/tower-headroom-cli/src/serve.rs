//! `headroom serve` and `headroom check`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    thread,
    time::Duration,
};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::{
    Error, Gateway,
    cli::say,
    client::Client,
    config::{Config, Flags},
    gateway::{self, Options},
    log::{self, Log},
    signal::Signals,
};

const DEFAULT_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 8080);

/// Each call in flight takes two sockets, and the usual soft limit is 1,024.
const OPEN_FILES: u64 = 1 << 20;

/// Histogram bounds in seconds, from a quick refusal to a background call's whole deadline.
const BUCKETS: [f64; 13] = [
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0,
];

/// How often samples are counted into their buckets. Until then the recorder keeps each one.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

/// The exit status when a second signal cuts the calls in flight.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen [default: 127.0.0.1:8080].
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct CheckArgs {
    /// The file to check.
    file: Option<PathBuf>,
    /// The same, as `serve` takes it.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn command(args: Args) -> Result<ExitCode, Error> {
    let config = Config::load(args.flags)?;
    let _log = Log::install(config.log, log::EVERY_REQUEST);
    raise_file_limit();
    let mut signals = Signals::listen().map_err(Error::new)?;
    let cores = || thread::available_parallelism().ok();
    let options = Options {
        threads: config.threads.or_else(cores),
        metrics: Some(install_recorder()?),
        ..Options::at(
            args.listen
                .or(config.listen)
                .unwrap_or(DEFAULT_ADDRESS.into()),
        )
    };
    let gateway = Gateway::start(config, options)?;
    tracing::info!(target: "headroom", url = gateway.url(), "listening");

    signals.next().await;
    tracing::info!(target: "headroom", "finishing the calls in flight; a second signal cuts them");
    Ok(tokio::select! {
        () = gateway.shutdown() => ExitCode::SUCCESS,
        _ = signals.next() => ExitCode::from(INTERRUPTED),
    })
}

pub(crate) fn check(args: CheckArgs) -> Result<ExitCode, Error> {
    let config = Config::load(Flags::only(args.file.or(args.config)))?;
    let address = config.listen.unwrap_or(DEFAULT_ADDRESS.into());
    gateway::check(&config, address)?;
    Client::new(&config.urls(), 1)?;
    say(format_args!(
        "The configuration is valid. Address: {address}. Upstreams: {}. Pools: {}. Clients: {}.",
        config.upstreams.len(),
        config.layers.pools.len(),
        config.clients.len(),
    ));
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
        tracing::warn!(target: "headroom", %error, "cannot raise the limit on open files");
    }
}

pub(crate) fn install_recorder() -> Result<PrometheusHandle, Error> {
    let builder = PrometheusBuilder::new().set_buckets(&BUCKETS);
    let metrics = builder
        .and_then(PrometheusBuilder::install_recorder)
        .map_err(Error::new)?;
    let handle = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            handle.run_upkeep();
        }
    });
    Ok(metrics)
}
