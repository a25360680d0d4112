//! The gateway: an HTTP server in front of the library's stack.

mod access;
mod headers;
mod history;
mod pages;
mod proxy;
mod request_log;
mod routes;
mod server;
mod socket;
mod waiting;

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    sync::Arc,
};

use metrics_exporter_prometheus::PrometheusHandle;
use tower_headroom::Lanes;

pub(crate) use self::request_log::Totals;
use self::{proxy::Proxy, server::Server};
use crate::{
    Error,
    config::{Config, Flags},
};

/// Starts a gateway on the current Tokio runtime.
///
/// `config` is the text of a configuration file for `headroom serve`. Unless it says where to
/// `listen`, the gateway takes a free port on loopback. Its events go to the program's own `tracing`
/// subscriber and its metrics to the program's own recorder, so it has no `/metrics`.
///
/// # Errors
///
/// If `config` has a mistake, a secret that it names is missing, or the address is taken.
pub async fn start(config: &str) -> Result<Gateway, Error> {
    let config = Config::parse(config, None, Flags::default())?;
    let options = Options {
        threads: config.threads,
        ..Options::at(config.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()))
    };
    Gateway::start(config, options)
}

/// A running gateway. Dropping it cuts its connections, and [`shutdown`](Self::shutdown) does not.
#[must_use = "the gateway stops when it is dropped"]
pub struct Gateway {
    server: Server,
    lanes: Lanes,
}

/// What differs between `serve`, `run` and a gateway inside a program.
pub(crate) struct Options {
    pub(crate) address: SocketAddr,
    /// Threads of its own, or `None` to run on the current runtime.
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) metrics: Option<PrometheusHandle>,
    pub(crate) totals: Option<Arc<Totals>>,
}

impl Options {
    pub(crate) fn at(address: SocketAddr) -> Self {
        Self {
            address,
            threads: None,
            metrics: None,
            totals: None,
        }
    }
}

impl Gateway {
    pub(crate) fn start(config: Config, options: Options) -> Result<Self, Error> {
        let (address, threads) = (options.address, options.threads);
        check(&config, address)?;
        let proxy = Proxy::new(config, options)?;
        let lanes = proxy.lanes.clone();
        let server = Server::start(address, threads, proxy)
            .map_err(|error| Error::new(format_args!("cannot listen on {address}: {error}")))?;
        Ok(Self { server, lanes })
    }

    /// Its address, such as `http://127.0.0.1:49152`, with no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    /// The lanes of its stack, for a [snapshot](Lanes::snapshot).
    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    /// Answers queued and new requests with a 503, and returns when the calls in flight have ended.
    pub async fn shutdown(self) {
        self.lanes.close();
        self.lanes.drained().await;
        self.server.close().await;
    }
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway")
            .field("address", &self.server.address)
            .finish_non_exhaustive()
    }
}

/// Whether `config` makes a useful and safe gateway at `address`.
pub(crate) fn check(config: &Config, address: SocketAddr) -> Result<(), Error> {
    if config.upstreams.is_empty() && config.layers.pools.is_empty() {
        return Err(Error::new(
            "requests have nowhere to go: give --upstream, or an [[upstream]] or a [[pool]] in \
             the configuration",
        ));
    }
    let is_exposed = !address.ip().to_canonical().is_loopback();
    if is_exposed && config.holds_keys() && config.clients.is_empty() {
        return Err(Error::new(format_args!(
            "anyone who reaches {address} could spend the keys that the gateway holds. Listen on \
             127.0.0.1, or add a [[client]] with a token to the configuration"
        )));
    }
    Ok(())
}
