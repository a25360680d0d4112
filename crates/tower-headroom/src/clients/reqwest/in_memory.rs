//! A Tower service in place of the network, failing with reqwest's own errors.
//!
//! reqwest has no constructor for its errors, so each is made by letting reqwest meet the failure.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{future, stream};
use http::{Request, Response};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Sleep, sleep};
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_layer::layer_fn;

use crate::{Body, HttpService, clients::convert};

#[derive(Clone)]
pub(super) struct InMemory(BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>);

impl InMemory {
    pub(super) fn new(service: impl HttpService<Error: Into<BoxError>>) -> Self {
        let service = service.map_response(|response| response.map(Body::new));
        Self(BoxCloneSyncService::new(service.map_err(Into::into)))
    }

    /// A client that opens no socket, and finds every connection refused.
    pub(super) fn offline_client() -> reqwest::Result<reqwest::Client> {
        let refuse = |_| future::err(failure(io::ErrorKind::ConnectionRefused));
        let connector = layer_fn(move |_| service_fn(refuse));
        let builder = reqwest::Client::builder().no_proxy();
        builder.connector_layer(connector).build()
    }

    /// Like [`reqwest::Client::execute`]. `offline` is an [`offline_client`](Self::offline_client).
    pub(super) async fn execute(
        self,
        request: reqwest::Request,
        offline: reqwest::Client,
    ) -> reqwest::Result<reqwest::Response> {
        let url = request.url().clone();
        let mut timeout = request.timeout().map(|timeout| Box::pin(sleep(*timeout)));
        let sending = self.send(Request::try_from(request)?.map(Body::new));
        let outcome = match &mut timeout {
            Some(timeout) => match future::select(sending, timeout).await {
                future::Either::Left((outcome, _)) => outcome,
                future::Either::Right(_) => Err(failure(io::ErrorKind::TimedOut)),
            },
            None => sending.await,
        };
        match outcome {
            Ok(response) => {
                let response = response.map(|body| reqwest::Body::wrap(Timed { body, timeout }));
                Ok(convert::into_reqwest_response(response, url))
            }
            Err(error) if is_refusal(&error) => offline.get(url).send().await,
            Err(error) => Err(into_reqwest_error(error).await.with_url(url)),
        }
    }

    fn send(
        self,
        request: Request<Body>,
    ) -> future::BoxFuture<'static, Result<Response<Body>, BoxError>> {
        Box::pin(self.0.oneshot(request))
    }
}

fn failure(kind: io::ErrorKind) -> BoxError {
    io::Error::from(kind).into()
}

fn is_refusal(error: &BoxError) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(io::ErrorKind::ConnectionRefused)
}

/// A reqwest error whose source is `error`.
async fn into_reqwest_error(error: BoxError) -> reqwest::Error {
    let frames = stream::iter([Err::<Frame<Bytes>, _>(error)]);
    let body = reqwest::Body::wrap(StreamBody::new(frames));
    body.collect()
        .await
        .expect_err("its only frame is an error")
}

/// A body that fails when its request's timeout ends.
struct Timed {
    body: Body,
    timeout: Option<Pin<Box<Sleep>>>,
}

impl HttpBody for Timed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(timeout) = &mut self.timeout
            && timeout.as_mut().poll(cx).is_ready()
        {
            return Poll::Ready(Some(Err(failure(io::ErrorKind::TimedOut))));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
