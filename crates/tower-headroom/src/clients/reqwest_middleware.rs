//! The layers as a link in a reqwest-middleware chain.
//!
//! ```
//! use reqwest_middleware::ClientBuilder;
//! use tower_headroom::{HeadroomLayer, Workload, reqwest_middleware::ClientBuilderExt};
//! # use tower_headroom_test::{Mock, Reply, serve};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = serve(Mock::new([Reply::rate_limited()])).await?;
//! # let url = server.url();
//! let http = reqwest::Client::new();
//! let client = ClientBuilder::new(http).with_headroom(HeadroomLayer::new()).build();
//!
//! let response = client.post(url).with_extension(Workload::Background).send().await?;
//! assert_eq!(response.status(), 200);
//! # Ok(())
//! # }
//! ```

use std::{
    convert::Infallible,
    fmt,
    future::pending,
    io,
    pin::pin,
    task::{Context, Poll},
};

use futures_util::future::{Either, select};
use http::{Extensions, Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware, Next};
use tokio::sync::{mpsc, oneshot};
use tower_layer::Layer;
use tower_service::Service;

use super::{
    convert::{self, Stack},
    origin::{self, OtherOrigins},
    redirect::Redirects,
};
use crate::{Body, HttpService, ResponseFuture, engine::SendError};

/// Adds the layers to a [`ClientBuilder`].
pub trait ClientBuilderExt: sealed::Sealed {
    /// Adds `layers` at this point in the chain, in place of any retry middleware.
    ///
    /// Middleware added earlier runs once a call. Add any that sets a credential there, so that
    /// the layers can tell accounts apart and keep it from a fallback origin. Middleware added later
    /// runs once an attempt, unless that goes to [another origin](Transport::other_origins). The
    /// layers read [`Workload`](crate::Workload) and the like from `with_extension`.
    ///
    /// What [`Client::with_client`](crate::reqwest::Client::with_client) says of redirects and
    /// default headers holds for the builder's client too.
    ///
    /// ```
    /// use reqwest_middleware::ClientBuilder;
    /// use tower_headroom::{HeadroomLayer, reqwest_middleware::ClientBuilderExt};
    ///
    /// let client = ClientBuilder::new(reqwest::Client::new())
    ///     .with_headroom(HeadroomLayer::new())
    ///     .build();
    /// ```
    #[must_use]
    fn with_headroom(
        self,
        layers: impl Layer<Transport, Service: HttpService<Error = SendError<Error>>>,
    ) -> Self;

    /// Like [`with_headroom`](Self::with_headroom), with the settings of a [`Transport`].
    #[must_use]
    fn with_headroom_transport(
        self,
        transport: Transport,
        layers: impl Layer<Transport, Service: HttpService<Error = SendError<Error>>>,
    ) -> Self;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::ClientBuilder {}
}

impl ClientBuilderExt for ClientBuilder {
    fn with_headroom(
        self,
        layers: impl Layer<Transport, Service: HttpService<Error = SendError<Error>>>,
    ) -> Self {
        self.with_headroom_transport(Transport::new(), layers)
    }

    fn with_headroom_transport(
        self,
        transport: Transport,
        layers: impl Layer<Transport, Service: HttpService<Error = SendError<Error>>>,
    ) -> Self {
        self.with(HeadroomMiddleware(Stack::new(layers.layer(transport))))
    }
}

/// One attempt, and where its outcome goes.
struct Attempt {
    request: reqwest::Request,
    reply: oneshot::Sender<Result<reqwest::Response, Error>>,
}

/// The channel from the bottom of the stack back to its call. The rest of the chain is only lent to
/// the call, and a stack cannot hold a borrow, so the call runs each attempt for it.
#[derive(Clone)]
struct AttemptSender(mpsc::UnboundedSender<Box<Attempt>>);

impl AttemptSender {
    async fn send(self, request: reqwest::Request) -> Result<reqwest::Response, Error> {
        let (reply, outcome) = oneshot::channel();
        self.0.send(Box::new(Attempt { request, reply })).ok();
        let dropped = |_| Error::middleware(io::Error::other("the call was dropped"));
        outcome.await.map_err(dropped)?
    }
}

struct HeadroomMiddleware(Stack<Error>);

#[async_trait::async_trait]
impl Middleware for HeadroomMiddleware {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<reqwest::Response, Error> {
        let (sender, attempts) = mpsc::unbounded_channel();
        let mut options = extensions.clone();
        options.insert(AttemptSender(sender));
        let call = pin!(self.0.send(request, options));
        match select(call, pin!(run_attempts(attempts, next, extensions))).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((never, _)) => match never {},
        }
    }
}

async fn run_attempts(
    mut attempts: mpsc::UnboundedReceiver<Box<Attempt>>,
    next: Next<'_>,
    extensions: &mut Extensions,
) -> Infallible {
    while let Some(attempt) = attempts.recv().await {
        let Attempt { request, mut reply } = *attempt;
        let sending = next.clone().run(request, extensions);
        // An attempt that the layers have dropped is dropped here too.
        let outcome = match select(sending, pin!(reply.closed())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => continue,
        };
        reply.send(outcome).ok();
    }
    pending().await
}

/// The service that [`with_headroom`](ClientBuilderExt::with_headroom) puts its layers around: one
/// attempt through the rest of the chain.
///
/// Make one to tell the layers what they cannot see in the chain's client.
///
/// ```
/// use reqwest::redirect::Policy;
/// use reqwest_middleware::ClientBuilder;
/// use tower_headroom::HeadroomLayer;
/// use tower_headroom::reqwest_middleware::{ClientBuilderExt, Transport};
///
/// // This client has no default headers, so it can serve every origin.
/// let http = reqwest::Client::builder().redirect(Policy::none()).build()?;
/// let transport = Transport::new().no_redirects().other_origins(http.clone());
/// let client = ClientBuilder::new(http)
///     .with_headroom_transport(transport, HeadroomLayer::new())
///     .build();
/// # Ok::<(), reqwest::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Transport {
    redirects: Redirects,
    other_origins: OtherOrigins<ClientWithMiddleware>,
}

impl Transport {
    /// For a client that may follow redirects. A response from another URL counts as redirected.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares that your clients were built with [`Policy::none`](reqwest::redirect::Policy::none).
    /// A failed connection then proves that a request never left, so any request is resent after one.
    #[must_use]
    pub fn no_redirects(mut self) -> Self {
        self.redirects = Redirects::Never;
        self
    }

    /// Sets the client, with or without middleware, for requests that a fallback or a pool moves to
    /// another origin. Every such origin gets its default headers, so keep keys out of them.
    ///
    /// Without this, those requests go through a client with reqwest's defaults. They never pass
    /// the rest of the chain, since that ends in a client whose default headers may hold a key.
    #[must_use]
    pub fn other_origins(mut self, client: impl Into<ClientWithMiddleware>) -> Self {
        self.other_origins = OtherOrigins::Given(client.into());
        self
    }

    async fn send(self, mut request: Request<Body>) -> Result<Response<Body>, SendError<Error>> {
        let unusable = |error: reqwest::Error| SendError::new(error.into(), false);
        let chain = request.extensions_mut().remove::<AttemptSender>();
        if let Some(chain) = chain.filter(|_| origin::is_callers(&request)) {
            let request = convert::into_reqwest_request(request).map_err(unusable)?;
            return self
                .redirects
                .attempt(request, |request| chain.send(request))
                .await;
        }
        let (client, redirects) = self
            .other_origins
            .client(self.redirects)
            .map_err(unusable)?;
        let extensions = &mut request.extensions().clone();
        let request = convert::into_reqwest_request(request).map_err(unusable)?;
        redirects
            .attempt(request, |request| {
                client.execute_with_extensions(request, extensions)
            })
            .await
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = SendError<Error>;
    type Future = ResponseFuture<Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        ResponseFuture(Box::pin(self.clone().send(request)))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
