//! Opens a connection: TCP, a proxy's tunnel, TLS, and the HTTP version that the server chooses.

use std::{future::poll_fn, net::IpAddr, pin::Pin, sync::Arc, time::Duration};

use http::{Uri, uri::Scheme};
use hyper::{
    client::conn::{http1, http2},
    rt::{Read, Write},
};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::{
    client::{
        legacy::connect::{Connection, HttpConnector, proxy::Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use rustls::{ClientConfig, RootCertStore, crypto::ring};
use tower::{BoxError, ServiceExt};
use tower_headroom::Body;

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A model may think in silence for minutes, which a NAT would take for a dead connection.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// The most calls on one HTTP/2 connection, whatever the server allows.
const MOST_STREAMS: usize = 100;
/// A connection's window covers those of all its streams, so a slow reader holds up no other.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * (MOST_STREAMS as u32 + 1);

pub(super) enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(Multiplexed),
}

pub(super) struct Multiplexed {
    pub(super) sender: http2::SendRequest<Body>,
    /// How many calls the server takes at once, as of now.
    pub(super) most_streams: Box<dyn Fn() -> usize + Send + Sync>,
}

pub(super) struct Dialer {
    tcp: HttpConnector,
    /// Offers HTTP/2.
    tls: Arc<ClientConfig>,
    tls_to_proxy: Arc<ClientConfig>,
    proxies: Matcher,
}

impl Dialer {
    /// It loads the system's CA certificates only if one of `urls` needs them, so that a plain
    /// HTTP server can be reached from a system that has none.
    pub(super) fn new(urls: &[Uri]) -> Result<Self, Error> {
        let proxies = Matcher::from_env();
        let mut needs_tls = urls.iter().any(is_https);
        for proxy in urls.iter().filter_map(|url| intercept(&proxies, url)) {
            if !matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
                return Err(Error::new(
                    "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names a SOCKS proxy, which is not \
                     supported. Name an HTTP proxy, or list the upstream in NO_PROXY",
                ));
            }
            needs_tls |= is_https(proxy.uri());
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        // It is divided among a host's addresses, so that a dead one leaves time for the next.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));

        let tls_to_proxy = tls_config(needs_tls).map_err(Error::new)?;
        let mut tls = tls_to_proxy.clone();
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self {
            tcp,
            tls: tls.into(),
            tls_to_proxy: tls_to_proxy.into(),
            proxies,
        })
    }

    pub(super) fn proxy_for(&self, url: &Uri) -> Option<Intercept> {
        intercept(&self.proxies, url)
    }

    pub(super) async fn dial(
        &self,
        origin: &Uri,
        proxy: Option<&Intercept>,
    ) -> Result<Sender, BoxError> {
        let dialing = async {
            let Some(proxy) = proxy else {
                let direct = HttpsConnector::from((self.tcp.clone(), self.tls.clone()));
                return handshake(direct.oneshot(origin.clone()).await?).await;
            };
            let to_proxy = HttpsConnector::from((self.tcp.clone(), self.tls_to_proxy.clone()));
            if !is_https(origin) {
                return handshake(to_proxy.oneshot(proxy.uri().clone()).await?).await;
            }
            let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            let tunnelled = HttpsConnector::from((tunnel, self.tls.clone()));
            handshake(tunnelled.oneshot(origin.clone()).await?).await
        };
        let dialed = tokio::time::timeout(CONNECT_TIMEOUT, dialing).await;
        dialed.map_err(|_| "the connection timed out")?
    }
}

async fn handshake<T>(io: T) -> Result<Sender, BoxError>
where
    T: Read + Write + Connection + Send + Unpin + 'static,
{
    if !io.connected().is_negotiated_h2() {
        let (sender, connection) = http1::handshake(io).await?;
        tokio::spawn(connection);
        return Ok(Sender::Http1(sender));
    }
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        // Until the server has stated its limit, a second call might wait for the first to end.
        .initial_max_send_streams(1)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(io)
        .await?;
    // Only the connection knows the server's limit, so its task shares it until it ends.
    let connection = Arc::new(Mutex::new(connection));
    let watched = Arc::downgrade(&connection);
    tokio::spawn(poll_fn(move |cx| {
        Pin::new(&mut *connection.lock()).poll(cx)
    }));
    let stated = move || {
        watched
            .upgrade()
            .map_or(0, |it| it.lock().current_max_send_streams())
    };
    Ok(Sender::Http2(Multiplexed {
        sender,
        most_streams: Box::new(move || stated().min(MOST_STREAMS)),
    }))
}

fn tls_config(needs_roots: bool) -> Result<ClientConfig, BoxError> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds anywhere"
    )]
    let provider = ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let config = match needs_roots {
        true => config.with_native_roots().map_err(|error| {
            format!("https needs CA certificates; install them or set SSL_CERT_FILE ({error})")
        })?,
        false => config.with_root_certificates(RootCertStore::empty()),
    };
    Ok(config.with_no_client_auth())
}

/// A proxy would reach its own loopback, not ours.
fn intercept(proxies: &Matcher, url: &Uri) -> Option<Intercept> {
    let is_remote = !url.host().is_some_and(is_loopback);
    proxies.intercept(url).filter(|_| is_remote)
}

pub(super) fn is_https(url: &Uri) -> bool {
    url.scheme() == Some(&Scheme::HTTPS)
}

/// Whether `host`, as it stands in a URL, is this machine whatever DNS may say.
pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.is_ok_and(|address| address.to_canonical().is_loopback())
        || host.eq_ignore_ascii_case("localhost")
}
