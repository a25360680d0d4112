//! Lets the processes that use one API key act as one client, through Redis or Valkey.
//!
//! They share what they learn of the quota, holds and closures, stated limits and concurrency
//! slots, still with no limit configured. When Redis fails, each goes on pacing by itself.
//!
//! ```
//! use tower_headroom::HeadroomLayer;
//! use tower_headroom_redis::RedisStore;
//!
//! # fn main() -> Result<(), tower_headroom_redis::InvalidServer> {
//! let layer = HeadroomLayer::new().share(RedisStore::new("redis://:password@localhost")?);
//! # Ok(())
//! # }
//! ```
//!
//! The feature `tls` allows `rediss://` URLs, checked against the system's certificates or
//! those of a private authority.

mod connection;
mod lane;
mod limit;

use std::{error::Error, fmt, sync::Arc, time::Duration};

#[cfg(feature = "tls")]
use redis::ConnectionAddr;
use redis::{Client, ConnectionInfo, IntoConnectionInfo, io::tcp::TcpSettings};
use tower_headroom::share::{Exchange, SharedLimit, Store};

use self::{connection::Connection, lane::RedisLane};

/// Ample for a server in the same region, and too short for a person to notice.
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(100);

/// Lanes stop waiting for a store after this long in any case.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(1);

const MALFORMED: InvalidServer =
    InvalidServer("expected redis://[user][:password@]host[:port][/database]");

/// A Redis or Valkey server that holds shared lanes. Clones share one connection.
#[derive(Clone)]
pub struct RedisStore {
    connection: Arc<Connection>,
    prefix: String,
    timeout: Duration,
}

impl RedisStore {
    /// A store at `redis://[user][:password@]host[:port][/database]`. It connects when it is first
    /// needed, and again by itself after any failure.
    ///
    /// # Errors
    ///
    /// If `url` is not a Redis URL, or is a `rediss://` one without the feature `tls`.
    pub fn new(url: &str) -> Result<Self, InvalidServer> {
        let client = Client::open(parse(url)?);
        client.map(Self::over).map_err(|_| MALFORMED)
    }

    /// A store at a `rediss://` URL whose certificate comes from a private authority. It trusts
    /// the certificates in `pem` in place of the system's.
    ///
    /// # Errors
    ///
    /// If `url` is not a `rediss://` URL, or `pem` holds no certificate.
    #[cfg(feature = "tls")]
    pub fn with_authority(url: &str, pem: &[u8]) -> Result<Self, InvalidServer> {
        use rustls::pki_types::{CertificateDer, pem::PemObject};

        let info = parse(url)?;
        if !matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            return Err(InvalidServer("an authority needs a rediss:// URL"));
        }
        let unreadable = InvalidServer("the authority is not a certificate in PEM form");
        CertificateDer::from_pem_slice(pem).map_err(|_| unreadable.clone())?;
        let certificates = redis::TlsCertificates {
            client_tls: None,
            root_cert: Some(pem.to_vec()),
        };
        let client = Client::build_with_tls(info, certificates);
        client.map(Self::over).map_err(|_| unreadable)
    }

    fn over(client: Client) -> Self {
        Self {
            connection: Arc::new(Connection::new(client)),
            prefix: "headroom".into(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Sets what every key starts with. Only processes with the same prefix share. The default is
    /// `headroom`.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            prefix: prefix.into(),
            ..self
        }
    }

    /// Sets the longest that a request waits for Redis, up to a second. The default is 100 ms.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(LONGEST_TIMEOUT),
            ..self
        }
    }
}

fn parse(url: &str) -> Result<ConnectionInfo, InvalidServer> {
    let url = url.trim();
    let is_tls = url.starts_with("rediss://") || url.starts_with("valkeys://");
    if is_tls && !cfg!(feature = "tls") {
        return Err(InvalidServer(
            "TLS needs the feature `tls` of tower-headroom-redis",
        ));
    }
    let info = url.into_connection_info().map_err(|_| MALFORMED)?;
    #[cfg(feature = "tls")]
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        // The client takes the process's default provider, which this leaves alone if set.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds anywhere"
        )]
        rustls::crypto::ring::default_provider()
            .install_default()
            .ok();
    }
    Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

impl Store for RedisStore {
    fn limit(&self, name: &[u8]) -> Box<dyn SharedLimit> {
        Box::new(limit::RedisLimit::new(self, name))
    }

    fn lane(&self, account: &[u8], model: &str) -> Box<dyn Exchange> {
        Box::new(RedisLane::new(self, account, model))
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// Why a URL or a certificate was not accepted. It does not repeat the URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidServer(&'static str);

impl fmt::Display for InvalidServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid Redis server: {}", self.0)
    }
}

impl Error for InvalidServer {}
