//! Keeps a client's default headers away from other origins.
//!
//! reqwest adds them below the layers, and does not say which they are. Any of them may be a key,
//! so a request that a fallback or a pool has moved to another origin goes through another client.

use std::sync::{Arc, OnceLock};

use http::{Request, Uri, uri::Scheme};
use reqwest::redirect::Policy;

use super::redirect::{self, Redirects};

/// Where the caller sent a request, before the layers could move it.
#[derive(Clone)]
pub(super) struct CallerUri(pub(super) Uri);

/// Whether `request` is known to go to the origin that its caller named.
pub(super) fn is_callers<B>(request: &Request<B>) -> bool {
    let (first, now) = (request.extensions().get(), request.uri());
    first.is_some_and(|CallerUri(first)| {
        let (host, first_host) = (now.host().unwrap_or(""), first.host().unwrap_or(""));
        now.scheme() == first.scheme()
            && host.eq_ignore_ascii_case(first_host)
            && port(now) == port(first)
    })
}

fn port(uri: &Uri) -> u16 {
    let is_https = uri.scheme() == Some(&Scheme::HTTPS);
    uri.port_u16().unwrap_or(if is_https { 443 } else { 80 })
}

/// The client for other origins.
#[derive(Clone)]
pub(super) enum OtherOrigins<C> {
    /// The user's choice.
    Given(C),
    /// One with reqwest's defaults. It is built on first use, as loading certificates is slow.
    Plain(Arc<OnceLock<C>>),
}

impl<C: From<reqwest::Client>> OtherOrigins<C> {
    /// The client, and what is known of its redirects. `main` is what is known of the main client's.
    pub(super) fn client(&self, main: Redirects) -> reqwest::Result<(&C, Redirects)> {
        let plain = match self {
            Self::Given(client) if main == Redirects::Never => return Ok((client, main)),
            Self::Given(client) => return Ok((client, Redirects::Unknown)),
            Self::Plain(plain) => plain,
        };
        let client = match plain.get() {
            Some(client) => client,
            None => {
                let client = plain_client(main)?;
                plain.get_or_init(|| client.into())
            }
        };
        Ok((client, Redirects::Observed))
    }
}

impl<C> Default for OtherOrigins<C> {
    fn default() -> Self {
        Self::Plain(Arc::default())
    }
}

fn plain_client(main: Redirects) -> reqwest::Result<reqwest::Client> {
    tracing::info!(
        "other origins are reached with reqwest's default settings; \
         `Transport::other_origins` sets a client for them"
    );
    let policy = match main {
        Redirects::Never => Policy::none(),
        _ => redirect::observed(Policy::default()),
    };
    reqwest::Client::builder().redirect(policy).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_its_scheme_host_and_port() {
        let is_same = |uri: &str| {
            let first = CallerUri(Uri::from_static("https://api.example.com/v1"));
            is_callers(&Request::get(uri).extension(first).body(()).unwrap())
        };
        assert!(is_same("https://API.example.com:443/v2"));
        assert!(!is_same("http://api.example.com:443/v1"));
        assert!(!is_same("https://api.example.com:8443/v1"));
        assert!(!is_same("https://api.example.com.example.org/v1"));
        assert!(!is_callers(&Request::new(())));
    }
}
