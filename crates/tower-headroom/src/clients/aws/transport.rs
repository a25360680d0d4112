//! The SDK's connector as the bottom of a stack.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use aws_smithy_runtime_api::client::{
    http::{HttpConnector, SharedHttpConnector},
    orchestrator::HttpRequest,
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use aws_smithy_types::body::SdkBody;
use http::{Request, Response};
use tokio::time::Instant;
use tower_service::Service;

use super::signature::Signer;
use crate::{Body, ResponseFuture};

/// What the SDK supplies for one call. It travels in the request's extensions.
#[derive(Clone)]
pub(super) struct SdkCall {
    connector: SharedHttpConnector,
    signer: Arc<Signer>,
}

impl SdkCall {
    pub(super) fn new(
        connector: SharedHttpConnector,
        components: RuntimeComponents,
        request: &HttpRequest,
    ) -> Self {
        let signer = Arc::new(Signer::new(components, request));
        Self { connector, signer }
    }
}

/// When a response's head arrived.
#[derive(Clone)]
pub(super) struct ReceivedAt(pub(super) Instant);

/// The service that a [`Client`](super::Client) puts its layers around: one attempt through the
/// SDK's connector.
#[derive(Clone, Debug)]
pub struct Transport(pub(super) ());

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = ConnectorError;
    type Future = ResponseFuture<ConnectorError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), ConnectorError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        ResponseFuture(Box::pin(send(request)))
    }
}

async fn send(mut request: Request<Body>) -> Result<Response<Body>, ConnectorError> {
    let Some(SdkCall { connector, signer }) = request.extensions_mut().remove() else {
        let cause = "a layer dropped the request's extensions";
        return Err(ConnectorError::user(cause.into()));
    };
    signer
        .refresh(&mut request)
        .await
        .map_err(ConnectorError::user)?;
    let request = HttpRequest::try_from(request.map(SdkBody::from_body_1_x))
        .map_err(|error| ConnectorError::user(error.into()))?;

    let response = connector.call(request).await?.try_into_http1x();
    let mut response = response.map_err(|error| ConnectorError::other(error.into(), None))?;
    response.extensions_mut().insert(ReceivedAt(Instant::now()));
    Ok(response.map(Body::new))
}
