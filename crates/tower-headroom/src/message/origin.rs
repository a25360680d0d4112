//! A provider or account other than the request's own, and its credentials.

use std::{error::Error, fmt, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderName, HeaderValue, Uri, header::AUTHORIZATION, request::Parts};
use tower::BoxError;
use tower_headroom_core::request;

type Lookup = Arc<dyn Fn() -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync>;

/// Another provider or account, with its own credentials.
///
/// It gets only the headers and query parameters that describe a request's content, such as
/// `content-type`, and those that are set here.
#[derive(Clone)]
pub struct Origin {
    base: Uri,
    headers: HeaderMap,
    /// The headers whose values are looked up at each send, and what goes before each value.
    lookups: Vec<(HeaderName, &'static str, Lookup)>,
}

impl Origin {
    /// The provider at `url`. A path in it goes before the request's own, without repeating a
    /// shared part: at `https://example.com/openai/v1`, `/v1/embeddings` becomes
    /// `/openai/v1/embeddings`.
    ///
    /// # Errors
    ///
    /// Unless `url` is an `http` or `https` URL without a user or a query.
    pub fn new(url: &str) -> Result<Self, InvalidOrigin> {
        let base: Uri = url
            .trim()
            .parse()
            .map_err(|_| InvalidOrigin("its URL is malformed"))?;
        if !matches!(base.scheme_str(), Some("http" | "https")) {
            return Err(InvalidOrigin("its URL must start with https:// or http://"));
        }
        if base.query().is_some() || base.authority().is_some_and(|a| a.as_str().contains('@')) {
            return Err(InvalidOrigin(
                "its URL has a user or a query; give credentials as a header",
            ));
        }
        Ok(Self {
            base,
            headers: HeaderMap::new(),
            lookups: Vec::new(),
        })
    }

    /// Sends `key` as a bearer token.
    ///
    /// # Errors
    ///
    /// If `key` is empty, or has characters that no header may have.
    pub fn bearer(self, key: &str) -> Result<Self, InvalidOrigin> {
        Ok(self.header(AUTHORIZATION, secret("Bearer ", key)?))
    }

    /// Sends a header, such as `x-api-key`. Its value is treated as a secret.
    #[must_use]
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        self.headers.insert(name, value);
        self
    }

    /// Sends a bearer token that `lookup` gives just before each send, so that it can change
    /// while requests wait. What has been learned of the quota stays.
    ///
    /// It is called for every send, so keep the token in memory. If it fails, the attempt ends in
    /// [`NoCredential`](crate::Refusal::NoCredential), and is tried again.
    ///
    /// ```
    /// use tower_headroom::Origin;
    ///
    /// # fn main() -> Result<(), tower_headroom::InvalidOrigin> {
    /// let (renew, token) = tokio::sync::watch::channel(String::from("first"));
    /// let origin = Origin::new("https://api.example.com")?.bearer_with(move || {
    ///     let token = token.borrow().clone();
    ///     async { Ok(token) }
    /// });
    /// renew.send_replace("second".into());
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn bearer_with<F>(self, lookup: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.with_lookup(AUTHORIZATION, "Bearer ", Arc::new(move || lookup().boxed()))
    }

    /// Like [`bearer_with`](Self::bearer_with), for a header such as `api-key`.
    #[must_use]
    pub fn header_with<F>(
        self,
        name: HeaderName,
        lookup: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, BoxError>> + Send + 'static,
    {
        self.with_lookup(name, "", Arc::new(move || lookup().boxed()))
    }

    fn with_lookup(mut self, name: HeaderName, prefix: &'static str, lookup: Lookup) -> Self {
        self.lookups.push((name, prefix, lookup));
        self
    }

    /// Its URL.
    pub fn url(&self) -> &Uri {
        &self.base
    }

    /// Whether a credential of its own cannot be seen until a send.
    pub(crate) fn has_lookup(&self) -> bool {
        !self.lookups.is_empty()
    }

    /// What names its account. It holds the credentials that are fixed.
    pub(crate) fn account(&self) -> Vec<u8> {
        let (mut head, ()) = http::Request::new(()).into_parts();
        (head.uri, head.headers) = (self.base.clone(), self.headers.clone());
        let mut account = Vec::new();
        request::account(&head, |part| account.extend_from_slice(part));
        account
    }

    /// Whether `uri` has its scheme, host and port.
    pub(crate) fn serves(&self, uri: &Uri) -> bool {
        let port = |uri: &Uri| match uri.scheme_str() {
            Some("http") => uri.port_u16().unwrap_or(80),
            _ => uri.port_u16().unwrap_or(443),
        };
        let hosts = uri.host().zip(self.base.host());
        uri.scheme() == self.base.scheme()
            && port(uri) == port(&self.base)
            && hosts.is_some_and(|(one, other)| one.eq_ignore_ascii_case(other))
    }

    /// Points a request here, without anything that is meant only for its own origin.
    pub(super) fn address(&self, head: &mut Parts) -> Option<()> {
        head.uri = self.join(&head.uri)?;
        head.headers = request::portable_headers(&head.headers);
        self.add_fixed_headers(head);
        // The version that suits the primary may not suit this host.
        head.version = http::Version::default();
        Some(())
    }

    pub(crate) fn add_fixed_headers(&self, head: &mut Parts) {
        head.headers.extend(self.headers.clone());
    }

    /// Adds the credentials that are looked up.
    pub(crate) async fn look_up(&self, headers: &mut HeaderMap) -> Result<(), BoxError> {
        for (name, prefix, lookup) in &self.lookups {
            headers.try_insert(name, secret(prefix, &lookup().await?)?)?;
        }
        Ok(())
    }

    fn join(&self, request: &Uri) -> Option<Uri> {
        let (prefix, path) = (self.base.path().trim_end_matches('/'), request.path());
        let last_segment = &prefix[prefix.rfind('/').unwrap_or(0)..];
        let shared_end = path
            .find(&format!("{last_segment}/"))
            .map(|at| at + last_segment.len());
        let mut joined = format!("{prefix}{}", &path[shared_end.unwrap_or(0)..]);
        let query = request::portable_query(request.query().unwrap_or_default());
        if !query.is_empty() {
            joined = format!("{joined}?{query}");
        }
        let mut parts = self.base.clone().into_parts();
        parts.path_and_query = Some(joined.parse().ok()?);
        Uri::from_parts(parts).ok()
    }
}

fn secret(prefix: &str, key: &str) -> Result<HeaderValue, InvalidOrigin> {
    // A key that comes from a file often has a byte order mark or a line break.
    let key = key.trim_start_matches('\u{feff}').trim();
    if key.is_empty() {
        return Err(InvalidOrigin("its key is empty"));
    }
    let mut value = HeaderValue::try_from(format!("{prefix}{key}"))
        .map_err(|_| InvalidOrigin("its key has characters that a header cannot carry"))?;
    value.set_sensitive(true);
    Ok(value)
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Origin")
            .field("url", &self.base)
            .finish_non_exhaustive()
    }
}

/// Why an [`Origin`] could not be made. It does not repeat the input, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidOrigin(&'static str);

impl fmt::Display for InvalidOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "invalid origin: {}", self.0)
    }
}

impl Error for InvalidOrigin {}
