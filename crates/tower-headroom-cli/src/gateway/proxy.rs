//! Answers one request: with a page of our own, or through the stack.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{CONNECTION, CONTENT_TYPE, HOST},
    request::Parts,
};
use hyper::body::Incoming;
use serde_json::json;
use tower::Service;
use tower_headroom::{Body, Headroom, Lanes, ResponseFuture};

use super::{
    Options, Totals, access::Access, headers::strip_hop_by_hop, pages::Pages, request_log::Entry,
    routes::Routes, socket::Interim, waiting::Reassurance,
};
use crate::{
    Error,
    client::{Client, SendError},
    config::{Config, NO_UPSTREAM},
    error::root_cause,
};

const NO_ROUTE: Rejection = Rejection(
    StatusCode::NOT_FOUND,
    "No upstream of this gateway has a prefix that fits the path.",
);
const NO_POOL: Rejection = Rejection(
    StatusCode::NOT_FOUND,
    "No pool of this gateway has the request's model, and no upstream takes the rest.",
);
const BAD_PATH: Rejection = Rejection(
    StatusCode::BAD_REQUEST,
    "The request's path cannot be forwarded.",
);
const UNREACHABLE: Rejection = Rejection(
    StatusCode::BAD_GATEWAY,
    "The upstream could not be reached.",
);
const UNANSWERED: Rejection = Rejection(StatusCode::BAD_GATEWAY, "The upstream did not answer.");

/// An error that the gateway itself answers with.
#[derive(Clone, Copy)]
pub(super) struct Rejection(pub(super) StatusCode, pub(super) &'static str);

impl Rejection {
    /// The stack has done all the retrying that is safe, so the caller's SDK is told to do none.
    pub(super) fn response(self) -> Response<Body> {
        let body = json!({ "error": { "message": self.1, "type": "gateway_error" } });
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = self.0;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
        response
    }
}

pub(super) struct Proxy {
    stack: Headroom<Wire>,
    wire: Wire,
    access: Access,
    extend_sdk_timeouts: bool,
    totals: Option<Arc<Totals>>,
    pub(super) lanes: Lanes,
    pub(super) pages: Pages,
    pub(super) client_timeout: Duration,
}

impl Proxy {
    pub(super) fn new(config: Config, options: Options) -> Result<Self, Error> {
        let wire = Wire(Arc::new(Upstreams {
            routes: Routes::new(&config),
            client: Client::new(&config.urls(), options.threads.map_or(1, Into::into))?,
        }));
        let access = Access {
            holds_keys: config.holds_keys(),
            clients: config.clients,
            weights: config.weights,
        };
        let (stack, lanes) = config.layers.build(wire.clone());
        Ok(Self {
            stack,
            wire,
            access,
            extend_sdk_timeouts: config.extend_sdk_timeouts.unwrap_or_default(),
            totals: options.totals,
            pages: Pages::new(lanes.clone(), options.metrics),
            lanes,
            client_timeout: config.client_timeout,
        })
    }

    /// All that needs no waiting is done before the future is made, which keeps the future small.
    pub(super) fn handle<'a>(
        &'a self,
        request: Request<Incoming>,
        interim: &'a Interim,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + 'a {
        let (mut head, body) = request.into_parts();
        let started = match self.pages.answer(&mut head, &self.access) {
            Some(page) => Err(Box::new(page)),
            None => {
                let mut entry = Entry::begin(&head, self.totals.as_deref());
                match self.forward(head, body, &mut entry) {
                    Ok(call) => Ok((call, entry)),
                    Err(rejection) => Err(Box::new(entry.end(rejection.response(), None))),
                }
            }
        };
        async move {
            let mut response = match started {
                Err(local) => *local,
                Ok(((call, None), entry)) => conclude(call.await, entry),
                Ok(((call, Some(reassurance)), entry)) => {
                    conclude(Box::pin(reassurance.during(call, interim)).await, entry)
                }
            };
            if self.lanes.is_closed() {
                // The caller's next request then goes through its load balancer again.
                (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(response)
        }
    }

    fn forward<'a>(
        &'a self,
        mut head: Parts,
        body: Incoming,
        entry: &mut Entry<'a>,
    ) -> Result<(ResponseFuture<SendError>, Option<Reassurance>), Rejection> {
        let (tenant, workload) = self.access.admit(&mut head)?;
        if !head.uri.path().starts_with('/') {
            return Err(BAD_PATH);
        }
        let route = self.wire.0.routes.find(head.uri.path()).ok_or(NO_ROUTE)?;
        (entry.upstream, entry.tenant) = (Some(&route.url), tenant.clone());
        head.headers.remove(HOST);
        strip_hop_by_hop(&mut head.headers);
        route.direct(&mut head).ok_or(BAD_PATH)?;

        head.extensions.clear();
        if workload != Default::default() {
            head.extensions.insert(workload);
        }
        if let Some(tenant) = tenant {
            head.extensions.insert(tenant);
        }
        let reassurance = (self.extend_sdk_timeouts).then(|| Reassurance::follow(&mut head));
        head.version = Version::default();
        let call = self.stack.clone().call(Request::from_parts(head, body));
        Ok((call, reassurance.flatten()))
    }
}

fn conclude(outcome: Result<Response<Body>, SendError>, entry: Entry<'_>) -> Response<Body> {
    match outcome {
        Ok(mut response) => {
            strip_hop_by_hop(response.headers_mut());
            *response.version_mut() = Version::default();
            entry.end(response, None)
        }
        Err(error) => {
            let rejection = match error {
                SendError::NeverSent(_) => UNREACHABLE,
                SendError::Unanswered(_) => UNANSWERED,
            };
            entry.end(rejection.response(), Some(&root_cause(&error)))
        }
    }
}

/// The service under the stack.
#[derive(Clone)]
struct Wire(Arc<Upstreams>);

struct Upstreams {
    routes: Routes,
    client: Client,
}

impl Service<Request<Body>> for Wire {
    type Response = Response<Body>;
    type Error = SendError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, SendError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), SendError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if request
            .uri()
            .authority()
            .is_some_and(|it| it.as_str() == NO_UPSTREAM)
        {
            return Box::pin(async { Ok(NO_POOL.response()) });
        }
        self.0.routes.renew_key(&mut request);
        let upstreams = self.0.clone();
        Box::pin(async move { Ok(upstreams.client.send(request).await?.map(Body::new)) })
    }
}
