//! A pass-through proxy that gives any program the whole stack.
//!
//! ```sh
//! headroom serve --upstream https://api.openai.com
//! ```
//!
//! Point a client's base URL at it. The header `x-workload: interactive` marks a request that a
//! person is waiting for. `GET /metrics` answers in Prometheus's text format.

use std::{
    env,
    io::{self, IsTerminal},
    net::SocketAddr,
    num::NonZeroUsize,
    time::Duration,
};

use crate::connector::{HttpsClient, https_client};
use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::get,
    serve::ListenerExt,
};
use clap::Parser;
use http::{HeaderMap, StatusCode, Uri, Version, header};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::json;
use tokio::net::TcpSocket;
use tower::{BoxError, Layer, ServiceExt};
use tower_headroom::{
    BatchLayer, ConcurrencyGateLayer, Headroom, HeadroomLayer, Lanes, ModelFallbackLayer, Origin,
    ResponseCacheLayer, Target, Workload,
};
use tower_headroom_redis::RedisStore;
use tracing_subscriber::EnvFilter;

/// Room for a whole burst of connections that open at once.
const BACKLOG: u32 = 8_192;

/// Each call in flight takes two sockets, and the usual soft limit is 1,024.
const OPEN_FILES: u64 = 1 << 20;

/// Histogram bounds in seconds, from a quick refusal to a background call's whole deadline.
const BUCKETS: [f64; 13] = [
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0,
];

/// How often samples are counted into their buckets. Until then the recorder keeps each one.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

/// Headers that describe one connection, not the message.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Forwards requests to a rate-limited API, at the pace that it allows.
#[derive(Parser)]
pub(crate) struct Args {
    /// Where to listen.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where requests go, with their path and query.
    #[arg(long, value_name = "URL", value_parser = parse_upstream)]
    upstream: String,
    /// A model to fall back to. Another origin's bearer key comes from FALLBACK_API_KEY.
    #[arg(long, value_name = "MODEL[@URL]", value_parser = parse_fallback)]
    fallback: Vec<Target>,
    /// The most calls in flight for one key and model.
    #[arg(long, value_name = "N")]
    max_concurrency: Option<NonZeroUsize>,
    /// Answer repeated requests from memory.
    #[arg(long)]
    cache: bool,
    /// Merge small embeddings requests.
    #[arg(long)]
    batch: bool,
    /// Share the quota with other processes through this Redis or Valkey server.
    #[arg(
        long,
        value_name = "URL",
        env = "HEADROOM_REDIS_URL",
        hide_env_values = true
    )]
    redis: Option<String>,
}

fn parse_upstream(url: &str) -> Result<String, &'static str> {
    match Origin::new(url) {
        Ok(origin) => Ok(origin.url().to_string().trim_end_matches('/').to_owned()),
        Err(_) => Err("expected a URL such as https://api.example.com, without a user or a query"),
    }
}

fn parse_fallback(text: &str) -> Result<Target, BoxError> {
    // Some model names have an `@` of their own.
    let Some(at) = text.rfind('@').filter(|at| text[*at..].contains("://")) else {
        return Ok(Target::model(text));
    };
    let mut origin = Origin::new(&text[at + 1..])?;
    if let Ok(key) = env::var("FALLBACK_API_KEY") {
        origin = origin.bearer(&key)?;
    }
    Ok(Target::model(&text[..at]).at(origin))
}

#[derive(Clone)]
struct Proxy {
    upstream: String,
    client: Headroom<HttpsClient>,
    lanes: Lanes,
    metrics: PrometheusHandle,
}

#[tokio::main]
pub(crate) async fn command(args: Args) -> Result<(), BoxError> {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,tower_headroom_cli=info".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    if let Err(error) = rlimit::increase_nofile_limit(OPEN_FILES) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }

    let origins = args.fallback.iter().filter_map(Target::origin);
    let needs_tls = origins
        .map(|origin| origin.url().to_string())
        .chain([args.upstream.clone()])
        .any(|url| url.starts_with("https:"));
    let lanes = Lanes::new();
    let fallback = args
        .fallback
        .into_iter()
        .fold(ModelFallbackLayer::new(), ModelFallbackLayer::target);
    let mut layer = HeadroomLayer::new().lanes(lanes.clone()).fallback(fallback);
    if let Some(calls) = args.max_concurrency {
        layer = layer.gate(ConcurrencyGateLayer::new().max(calls));
    }
    if args.cache {
        layer = layer.cache(ResponseCacheLayer::new());
    }
    if args.batch {
        layer = layer.batch(BatchLayer::new());
    }
    if let Some(url) = &args.redis {
        layer = layer.share(RedisStore::new(url).map_err(|error| error.to_string())?);
    }
    let proxy = Proxy {
        upstream: args.upstream,
        client: layer.layer(https_client(needs_tls)?),
        lanes,
        metrics: install_recorder()?,
    };
    let app = Router::new()
        .route("/metrics", get(scrape).fallback(forward))
        .fallback(forward)
        .with_state(proxy);

    let socket = if args.listen.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket
        .bind(args.listen)
        .map_err(|error| format!("cannot listen on {}: {error}", args.listen))?;
    let listener = socket.listen(BACKLOG)?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, app).await?)
}

fn install_recorder() -> Result<PrometheusHandle, BoxError> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .install_recorder()?;
    let handle = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            handle.run_upkeep();
        }
    });
    Ok(metrics)
}

async fn scrape(State(proxy): State<Proxy>) -> impl IntoResponse {
    // A snapshot brings the gauges of idle lanes up to date.
    proxy.lanes.snapshot();
    let content_type = (
        header::CONTENT_TYPE,
        "text/plain; version=0.0.4; charset=utf-8",
    );
    ([content_type], proxy.metrics.render())
}

async fn forward(State(proxy): State<Proxy>, mut request: Request) -> Response {
    let path = request
        .uri()
        .path_and_query()
        .map_or("/", |path| path.as_str());
    let uri = path
        .starts_with('/')
        .then(|| format!("{}{path}", proxy.upstream).parse::<Uri>());
    let Some(Ok(uri)) = uri else {
        return error(
            StatusCode::BAD_REQUEST,
            "The request's path cannot be forwarded.",
        );
    };
    let workload = match request.headers_mut().remove("x-workload") {
        None => Workload::Background,
        Some(name) if name.as_bytes().eq_ignore_ascii_case(b"background") => Workload::Background,
        Some(name) if name.as_bytes().eq_ignore_ascii_case(b"interactive") => Workload::Interactive,
        Some(_) => {
            return error(
                StatusCode::BAD_REQUEST,
                "x-workload must be interactive or background.",
            );
        }
    };
    (*request.uri_mut(), *request.version_mut()) = (uri, Version::default());
    request.extensions_mut().clear();
    request.extensions_mut().insert(workload);
    request.headers_mut().remove(header::HOST);
    strip_hop_by_hop(request.headers_mut());

    match proxy.client.oneshot(request).await {
        Ok(mut response) => {
            strip_hop_by_hop(response.headers_mut());
            *response.version_mut() = Version::default();
            response.map(axum::body::Body::new)
        }
        Err(cause) => {
            tracing::warn!(?cause, "the upstream did not answer");
            error(StatusCode::BAD_GATEWAY, "The upstream did not answer.")
        }
    }
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get(header::CONNECTION).cloned();
    let listed = listed
        .iter()
        .flat_map(|names| names.to_str().unwrap_or_default().split(','));
    for name in listed.map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// The stack has done all the retrying that is safe, so the caller's SDK is told to do none.
fn error(status: StatusCode, message: &str) -> Response {
    let body = json!({ "error": { "message": message, "type": "gateway_error" } });
    let headers = [
        ("content-type", "application/json"),
        ("x-should-retry", "false"),
    ];
    (status, headers, body.to_string()).into_response()
}
