//! A reqwest client that sends through the layers.
//!
//! ```
//! use tower_headroom::{HeadroomLayer, Report, reqwest::Client};
//! # use tower_headroom_test::{Mock, Reply, serve};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = serve(Mock::new([Reply::rate_limited()])).await?;
//! # let (url, body) = (server.url(), serde_json::json!({"model": "small"}));
//! let client = Client::new(HeadroomLayer::new());
//! let response = client.post(url).bearer_auth("key").json(&body).send().await?;
//!
//! assert_eq!(response.status(), 200);
//! assert_eq!(response.extensions().get::<Report>().unwrap().attempts(), 2);
//! # Ok(())
//! # }
//! ```
//!
//! This crate chooses no TLS backend: switch one on in your own dependency on reqwest.

mod builder;
mod in_memory;
mod transport;

use std::fmt;

use http::{Extensions, Method};
use reqwest::{IntoUrl, Request, Response};
use tower::BoxError;
use tower_layer::Layer;

pub use self::{builder::RequestBuilder, transport::Transport};
use super::convert::Stack;
use crate::HttpService;
pub use crate::engine::SendError;

/// A [`reqwest::Client`] with layers around it. Clones share their connections and their state.
///
/// It takes a [`HeadroomLayer`](crate::HeadroomLayer), or any stack of layers that keeps the error
/// type. It returns reqwest's own responses and errors.
///
/// ```
/// use std::time::Duration;
/// use tower_headroom::{HeadroomLayer, Workload, reqwest::Client};
///
/// let jobs = Client::new(HeadroomLayer::new());
/// // The same quota, but first in its queue.
/// let chat = jobs.clone().workload(Workload::Interactive).deadline(Duration::from_secs(5));
/// ```
#[derive(Clone)]
pub struct Client {
    /// Builds requests. They are sent by its twin at the bottom of the stack.
    http: reqwest::Client,
    stack: Stack<reqwest::Error>,
    options: Extensions,
}

/// The setters of a type with an `options` field.
macro_rules! option_setters {
    ($scope:literal) => {
        #[doc = concat!("Sets the [`Workload`](crate::Workload) of ", $scope, ".")]
        #[must_use = "this returns the changed value"]
        pub fn workload(self, workload: $crate::Workload) -> Self {
            self.extension(workload)
        }

        #[doc = concat!("Sets the [`Tenant`](crate::Tenant) of ", $scope, ".")]
        #[must_use = "this returns the changed value"]
        pub fn tenant(self, tenant: $crate::Tenant) -> Self {
            self.extension(tenant)
        }

        #[doc = concat!("Sets the [`Deadline`](crate::Deadline) of ", $scope, ".")]
        #[must_use = "this returns the changed value"]
        pub fn deadline(self, deadline: std::time::Duration) -> Self {
            self.extension($crate::Deadline(deadline))
        }

        #[doc = concat!("Gives the layers an extension with ", $scope, ",")]
        /// such as [`Cost`](crate::Cost) or [`SafeToResend`](crate::SafeToResend).
        #[must_use = "this returns the changed value"]
        pub fn extension(mut self, value: impl Clone + Send + Sync + 'static) -> Self {
            self.options.insert(value);
            self
        }
    };
}

use option_setters;

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        #[doc = concat!("Starts a `", stringify!($method), "` request.")]
        pub fn $name(&self, url: impl IntoUrl) -> RequestBuilder {
            self.request(Method::$method, url)
        }
    )*};
}

impl Client {
    /// Puts `layers` around a client with reqwest's defaults.
    ///
    /// # Panics
    ///
    /// Where [`reqwest::Client::new`] does: if TLS or the resolver cannot be set up. To handle
    /// that, build the client yourself and use [`with_client`](Self::with_client).
    #[track_caller]
    pub fn new(layers: impl Layer<Transport, Service: HttpService<Error = SendError>>) -> Self {
        let transport =
            Transport::with_defaults().expect("reqwest could not build its default client");
        Self::with_transport(transport, layers)
    }

    /// Puts `layers` around a client of your own.
    ///
    /// This is [`with_transport`](Self::with_transport) with [`Transport::new`], which says what the
    /// layers can see of the client's redirects.
    ///
    /// The layers cannot read the client's default headers, so clients whose keys are set that way
    /// each need their own layers. To keep those keys from a fallback or a pool member at another
    /// origin, such requests go through [another client](Transport::other_origins).
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_headroom::{HeadroomLayer, reqwest::Client};
    ///
    /// let http = reqwest::Client::builder().timeout(Duration::from_secs(120)).build()?;
    /// let client = Client::with_client(http, HeadroomLayer::new());
    /// # Ok::<(), reqwest::Error>(())
    /// ```
    pub fn with_client(
        client: reqwest::Client,
        layers: impl Layer<Transport, Service: HttpService<Error = SendError>>,
    ) -> Self {
        Self::with_transport(Transport::new(client), layers)
    }

    /// Puts `layers` around a service that stands in for the network, such as a mock. No socket is
    /// opened, so it works on Tokio's paused clock.
    ///
    /// A request's `timeout` applies, and no redirect is followed. If the service fails with
    /// [`ConnectionRefused`](std::io::ErrorKind::ConnectionRefused), the caller gets reqwest's
    /// connect error. Any other failure becomes the source of a reqwest error.
    ///
    /// ```
    /// use tower_headroom::{HeadroomLayer, reqwest::Client};
    /// use tower_headroom_test::{Mock, Reply};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> reqwest::Result<()> {
    /// let mock = Mock::new([Reply::rate_limited(), Reply::ok()]);
    /// let client = Client::with_service(mock.clone(), HeadroomLayer::new());
    ///
    /// assert_eq!(client.get("https://api.example.com").send().await?.status(), 200);
    /// assert_eq!(mock.calls().len(), 2);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Where [`new`](Self::new) does.
    #[track_caller]
    pub fn with_service(
        service: impl HttpService<Error: Into<BoxError>>,
        layers: impl Layer<Transport, Service: HttpService<Error = SendError>>,
    ) -> Self {
        let transport = Transport::in_memory(service).expect("reqwest could not build a client");
        Self::with_transport(transport, layers)
    }

    /// Puts `layers` around a [`Transport`]: a client of your own, and what you know of it.
    pub fn with_transport(
        transport: Transport,
        layers: impl Layer<Transport, Service: HttpService<Error = SendError>>,
    ) -> Self {
        Self {
            http: transport.client.clone(),
            stack: Stack::new(layers.layer(transport)),
            options: Extensions::new(),
        }
    }

    option_setters!("each request from this handle");

    methods!(get GET, post POST, put PUT, patch PATCH, delete DELETE, head HEAD);

    /// Starts a request.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder {
        RequestBuilder {
            request: self.http.request(method, url),
            stack: self.stack.clone(),
            options: self.options.clone(),
        }
    }

    /// Sends a request. The response has a [`Report`](crate::Report) in its extensions, and the URL
    /// that answered. As with reqwest, a status such as 429 is not an error.
    ///
    /// # Errors
    ///
    /// If the request is not valid, or its last attempt got no response.
    pub async fn execute(&self, request: Request) -> reqwest::Result<Response> {
        self.stack.send(request, self.options.clone()).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
