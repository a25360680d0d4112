//! The layers under the AWS SDK, as for Bedrock.
//!
//! Wrap the SDK's own HTTP client in a [`Client`], give that to the `http_client` setting, and
//! switch the SDK's retries off. Otherwise each of its attempts is a whole call through the layers.
//!
//! ```
//! use aws_smithy_runtime_api::client::http::HttpClient;
//! use tower_headroom::{HeadroomLayer, aws};
//!
//! fn with_headroom(https: impl HttpClient + 'static) -> impl HttpClient {
//!     aws::Client::new(https, HeadroomLayer::new())
//! }
//! ```
//!
//! The SDK signs a request before the layers see it, so a request that has waited is signed again
//! when it leaves, with the SDK's current credentials. That cannot be done for S3, SigV4a or a
//! signed stream. Such a request fails unsent once its signature is four minutes old.
//!
//! The SDK's operation and attempt timeouts include the time spent in the layers. Its connect and
//! read timeouts apply to each send.

mod signature;
mod transport;

use std::{fmt, sync::Once, time::Duration};

use aws_smithy_runtime_api::client::{
    connector_metadata::ConnectorMetadata,
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
        SharedHttpConnector,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::{RuntimeComponents, RuntimeComponentsBuilder},
};
use aws_smithy_types::{body::SdkBody, config_bag::ConfigBag, retry::RetryConfig};
use http::{HeaderValue, Request, Response, StatusCode, header};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};
use tower_layer::Layer;

pub use self::transport::Transport;
use self::transport::{ReceivedAt, SdkCall};
use crate::{Body, HttpService, Report};

/// A response that the layers kept for this long is marked as old.
const NOTABLE_AGE: Duration = Duration::from_secs(1);

type Stack = BoxCloneSyncService<Request<Body>, Response<Body>, ConnectorError>;

/// An HTTP client for the AWS SDK, with layers around it. Clones share their state.
///
/// A [`Report`] is in the extensions of the SDK's raw response. A local 429 arrives as a
/// `ThrottlingException`, and a local 503 as a `ServiceUnavailableException`.
#[derive(Clone)]
pub struct Client {
    inner: SharedHttpClient,
    stack: Stack,
}

impl Client {
    /// Puts `layers` around `inner`, an HTTP client such as those of `aws-smithy-http-client`.
    pub fn new(
        inner: impl HttpClient + 'static,
        layers: impl Layer<Transport, Service: HttpService<Error = ConnectorError>>,
    ) -> Self {
        let stack = layers.layer(Transport(()));
        Self {
            inner: SharedHttpClient::new(inner),
            stack: Stack::new(stack.map_response(|response| response.map(Body::new))),
        }
    }
}

impl HttpClient for Client {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(Connector {
            inner: self.inner.http_connector(settings, components),
            components: components.clone(),
            stack: self.stack.clone(),
        })
    }

    fn validate_base_client_config(
        &self,
        components: &RuntimeComponentsBuilder,
        config: &ConfigBag,
    ) -> Result<(), BoxError> {
        static WARNING: Once = Once::new();
        if config
            .load::<RetryConfig>()
            .is_some_and(RetryConfig::has_retry)
        {
            WARNING.call_once(|| {
                tracing::warn!(
                    "the AWS SDK's retries multiply the layers' attempts; \
                     set `RetryConfig::disabled()`"
                );
            });
        }
        self.inner.validate_base_client_config(components, config)
    }

    fn validate_final_config(
        &self,
        components: &RuntimeComponents,
        config: &ConfigBag,
    ) -> Result<(), BoxError> {
        self.inner.validate_final_config(components, config)
    }

    fn connector_metadata(&self) -> Option<ConnectorMetadata> {
        self.inner.connector_metadata()
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

struct Connector {
    inner: SharedHttpConnector,
    components: RuntimeComponents,
    stack: Stack,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        // The layers read a body to its end, and a two-way stream has none until it is answered.
        if request.headers().get("content-type") == Some("application/vnd.amazon.eventstream") {
            return self.inner.call(request);
        }
        let call = SdkCall::new(self.inner.clone(), self.components.clone(), &request);
        let request = request.try_into_http1x().map(|mut request| {
            request.extensions_mut().insert(call);
            request.map(Body::new)
        });
        match request {
            Ok(request) => {
                let sending = self.stack.clone().oneshot(request);
                HttpConnectorFuture::new(async { into_sdk_response(sending.await?) })
            }
            Err(error) => HttpConnectorFuture::ready(Err(ConnectorError::user(error.into()))),
        }
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}

fn into_sdk_response(response: Response<Body>) -> Result<HttpResponse, ConnectorError> {
    let (mut head, body) = response.into_parts();
    if head.extensions.get().is_some_and(Report::is_local)
        && let Some(name) = exception_name(head.status)
    {
        head.headers
            .insert("x-amzn-errortype", HeaderValue::from_static(name));
    }
    // The SDK sets its signing clock by the `Date` of any response that has no `Age`.
    if let Some(ReceivedAt(at)) = head.extensions.remove()
        && at.elapsed() >= NOTABLE_AGE
    {
        head.headers
            .insert(header::AGE, at.elapsed().as_secs().into());
    }
    let response = Response::from_parts(head, SdkBody::from_body_1_x(body));
    HttpResponse::try_from(response).map_err(|error| ConnectorError::other(error.into(), None))
}

fn exception_name(status: StatusCode) -> Option<&'static str> {
    match status {
        StatusCode::TOO_MANY_REQUESTS => Some("ThrottlingException"),
        StatusCode::SERVICE_UNAVAILABLE => Some("ServiceUnavailableException"),
        _ => None,
    }
}
