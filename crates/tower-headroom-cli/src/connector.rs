//! The HTTPS client that `serve` and `bulk` share.

use std::time::Duration;

use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{ClientConfig, RootCertStore, crypto::ring};
use tower::BoxError;
use tower_headroom::Body;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A hyper client for `http` and `https` URLs.
pub(crate) type HttpsClient = Client<HttpsConnector<HttpConnector>, Body>;

/// Builds the client. It loads the system's CA certificates only if it `needs_tls`, so that a
/// plain HTTP server can be reached from a system that has none.
pub(crate) fn https_client(needs_tls: bool) -> Result<HttpsClient, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));

    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds anywhere"
    )]
    let provider = ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let config = match needs_tls {
        true => config.with_native_roots().map_err(|error| {
            format!("https needs CA certificates; install them or set SSL_CERT_FILE ({error})")
        })?,
        false => config.with_root_certificates(RootCertStore::empty()),
    };
    // HTTP/2 would put every call on one connection, which servers cap at about 100 streams.
    let tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.with_no_client_auth())
        .https_or_http()
        .enable_http1();
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(tls.wrap_connector(tcp)))
}
