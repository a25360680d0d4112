//! Fits the layers to a client that has a request body type of its own.

use std::{
    fmt,
    future::poll_fn,
    marker::PhantomData,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body as HttpBody;
use http_body_util::Full;
use tower::BoxError;
use tower_layer::Layer;
use tower_service::Service;

use crate::{Body, Refusal, ResponseFuture};

/// A request body that is made from all its bytes at once.
pub trait WholeBody: Sized + Send + 'static {
    /// None if the bytes do not fit the type.
    fn from_bytes(bytes: Bytes) -> Option<Self>;
}

impl WholeBody for Full<Bytes> {
    fn from_bytes(bytes: Bytes) -> Option<Self> {
        Some(Self::new(bytes))
    }
}

impl WholeBody for String {
    fn from_bytes(bytes: Bytes) -> Option<Self> {
        Self::from_utf8(bytes.into()).ok()
    }
}

/// Goes innermost, around a client that takes `Full<Bytes>`, `String` or another [`WholeBody`].
///
/// It reads each request's body to its end. A client whose body can wrap a stream needs only
/// tower's `map_request`, as in `|request: Request<Body>| request.map(axum::body::Body::new)`.
///
/// ```
/// use std::convert::Infallible;
/// use http::{Request, Response};
/// use tower::{ServiceBuilder, ServiceExt};
/// use tower_headroom::{AdaptBodyLayer, HeadroomLayer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = ServiceBuilder::new()
///     .layer(HeadroomLayer::new())
///     .layer(AdaptBodyLayer::<String>::new())
///     .service_fn(|request: Request<String>| async {
///         Ok::<_, Infallible>(Response::new(request.into_body()))
///     });
///
/// let response = client.oneshot(Request::new(String::from("echo"))).await?;
/// assert_eq!(response.into_body().bytes().await?, "echo");
/// # Ok(())
/// # }
/// ```
pub struct AdaptBodyLayer<B>(PhantomData<fn(B)>);

impl<B> AdaptBodyLayer<B> {
    /// An adapter to the body type `B`.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<S, B, R> Layer<S> for AdaptBodyLayer<B>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    B: WholeBody,
    R: HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    type Service = AdaptBody<S, B>;

    fn layer(&self, inner: S) -> Self::Service {
        let send = |mut inner: S, request: Request<Body>| {
            ResponseFuture(Box::pin(async move {
                let (head, body) = request.into_parts();
                let Some(body) = body.bytes().await.ok().and_then(B::from_bytes) else {
                    return Ok(Refusal::UnreadableBody.response(None));
                };
                poll_fn(|cx| inner.poll_ready(cx)).await?;
                let response = inner.call(Request::from_parts(head, body)).await?;
                Ok(response.map(Body::new))
            }))
        };
        AdaptBody { inner, send }
    }
}

/// The service of an [`AdaptBodyLayer`].
pub struct AdaptBody<S: Service<Request<B>>, B> {
    inner: S,
    /// Holds the `'static` bounds, which on the `Service` impl would break `BoxError` clients.
    send: fn(S, Request<Body>) -> ResponseFuture<S::Error>,
}

impl<S: Service<Request<B>> + Clone, B> Service<Request<Body>> for AdaptBody<S, B> {
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        (self.send)(self.inner.clone(), request)
    }
}

impl<B> Default for AdaptBodyLayer<B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B> Clone for AdaptBodyLayer<B> {
    fn clone(&self) -> Self {
        Self::new()
    }
}

impl<B> fmt::Debug for AdaptBodyLayer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdaptBodyLayer").finish_non_exhaustive()
    }
}

impl<S: Service<Request<B>> + Clone, B> Clone for AdaptBody<S, B> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            send: self.send,
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for AdaptBody<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdaptBody").finish_non_exhaustive()
    }
}
