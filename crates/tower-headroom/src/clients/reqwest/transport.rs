//! A reqwest client as the bottom of a stack.

use std::{
    fmt,
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, ready};
use http::{Request, Response};
use reqwest::{ClientBuilder, redirect::Policy};
use tower::BoxError;
use tower_service::Service;

use super::{SendError, in_memory::InMemory};
use crate::{
    Body, HttpService, ResponseFuture,
    clients::{
        convert,
        origin::{self, OtherOrigins},
        redirect::{self, Redirects},
    },
};

/// The service that a [`Client`](super::Client) puts its layers around: one attempt through reqwest.
///
/// Make one to tell the layers what they cannot see in a reqwest client of your own.
///
/// ```
/// use reqwest::redirect::Policy;
/// use tower_headroom::HeadroomLayer;
/// use tower_headroom::reqwest::{Client, Transport};
///
/// // This client has no default headers, so it can serve every origin.
/// let http = reqwest::Client::builder().redirect(Policy::none()).build()?;
/// let transport = Transport::new(http.clone()).no_redirects().other_origins(http);
/// let client = Client::with_transport(transport, HeadroomLayer::new());
/// # Ok::<(), reqwest::Error>(())
/// ```
#[derive(Clone)]
pub struct Transport {
    pub(super) client: reqwest::Client,
    redirects: Redirects,
    /// None if `client` is known to have no default headers.
    other_origins: Option<OtherOrigins<reqwest::Client>>,
    /// Answers in place of the network.
    in_memory: Option<InMemory>,
}

impl Transport {
    /// Sends through `client`, which may follow redirects.
    ///
    /// The layers see a redirect only when the response comes from another URL. They cannot see one
    /// that leads back to the same URL. A failed connection may have come after a redirect, so a
    /// request with side effects is not resent after one.
    pub fn new(client: reqwest::Client) -> Self {
        Self {
            client,
            redirects: Redirects::Unknown,
            other_origins: Some(OtherOrigins::default()),
            in_memory: None,
        }
    }

    /// Builds a client that follows redirects by `policy`, and shows every one to the layers.
    ///
    /// # Errors
    ///
    /// Where [`ClientBuilder::build`] fails.
    pub fn from_builder(builder: ClientBuilder, policy: Policy) -> reqwest::Result<Self> {
        Ok(Self {
            redirects: Redirects::Observed,
            ..Self::new(builder.redirect(redirect::observed(policy)).build()?)
        })
    }

    /// Declares that your clients were built with [`Policy::none`]. A failed connection then proves
    /// that a request never left, so any request is resent after one.
    #[must_use]
    pub fn no_redirects(mut self) -> Self {
        self.redirects = Redirects::Never;
        self
    }

    /// Sets the client for requests that a fallback or a pool moves to another origin. Every such
    /// origin gets its default headers, so keep keys out of them.
    ///
    /// Without this, those requests go through a client with reqwest's defaults, and so without
    /// your proxy, TLS and timeout settings.
    #[must_use]
    pub fn other_origins(mut self, client: reqwest::Client) -> Self {
        self.other_origins = Some(OtherOrigins::Given(client));
        self
    }

    pub(super) fn with_defaults() -> reqwest::Result<Self> {
        Ok(Self {
            other_origins: None,
            ..Self::from_builder(ClientBuilder::new(), Policy::default())?
        })
    }

    pub(super) fn in_memory(
        service: impl HttpService<Error: Into<BoxError>>,
    ) -> reqwest::Result<Self> {
        Ok(Self {
            client: InMemory::offline_client()?,
            redirects: Redirects::Never,
            other_origins: None,
            in_memory: Some(InMemory::new(service)),
        })
    }

    fn start(&self, request: Request<Body>) -> reqwest::Result<Attempt> {
        let (client, redirects) = match &self.other_origins {
            Some(other) if !origin::is_callers(&request) => other.client(self.redirects)?,
            _ => (&self.client, self.redirects),
        };
        let (client, request) = (client.clone(), convert::into_reqwest_request(request)?);
        Ok(match self.in_memory.clone() {
            None => Box::pin(redirects.attempt(request, move |request| client.execute(request))),
            Some(service) => {
                Box::pin(redirects.attempt(request, |request| service.execute(request, client)))
            }
        })
    }
}

type Attempt = BoxFuture<'static, Result<Response<Body>, SendError>>;

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = SendError;
    type Future = ResponseFuture<SendError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        ResponseFuture(match self.start(request) {
            Ok(attempt) => attempt,
            Err(error) => Box::pin(ready(Err(SendError::new(error, false)))),
        })
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
