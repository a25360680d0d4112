//! The inner service, as the bottom of a stack of stages.

use std::{any::type_name, future::poll_fn};

use http::{Request, Response, StatusCode};
use http_body::Body as HttpBody;
use tower::BoxError;
use tower_service::Service;

use crate::{
    Body, Redirected, Report,
    call::{Call, Failure, Outcome},
    classify::Reader,
    stage::Next,
    telemetry::Sending,
    transport::Fault,
};

/// A service that the layers can wrap: any cloneable HTTP client that takes our [`Body`].
///
/// It is implemented for every such service. For a client with a body type of its own, see
/// [`AdaptBodyLayer`](crate::AdaptBodyLayer).
pub trait HttpService:
    Service<
        Request<Body>,
        Response = Response<Self::ResponseBody>,
        Error: Send + 'static,
        Future: Send,
    > + Clone
    + Send
    + Sync
    + 'static
{
    /// The body of its responses.
    type ResponseBody: HttpBody<Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> HttpService for S
where
    S: Service<Request<Body>, Response = Response<B>, Error: Send + 'static, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: HttpBody<Error: Into<BoxError>> + Send + 'static,
{
    type ResponseBody = B;
}

pub(crate) struct Inner<S> {
    service: S,
    follows_redirects: bool,
}

impl<S> Inner<S> {
    pub(crate) fn new(service: S) -> Self {
        // tower-http's redirect layer passes connect errors on unchanged, so only its name shows
        // that one may have come after the request was processed.
        Self {
            service,
            follows_redirects: type_name::<S>().contains("FollowRedirect"),
        }
    }
}

impl<S: HttpService> Next for Inner<S> {
    type Error = S::Error;

    async fn send(&self, call: &mut Call) -> Outcome<S::Error> {
        (call.state.last, call.answered_at) = Default::default();
        // A clone is made ready only now: capacity held while queueing would block other lanes.
        let mut service = self.service.clone();
        if let Err(error) = poll_fn(|cx| service.poll_ready(cx)).await {
            call.state.last.fault = Some(Fault::Fatal);
            return Err(error);
        }

        let send = Sending::begin(call);
        call.state.note_in_flight(true);
        let (sending, link) = {
            let (request, link) = call.hand_down();
            (service.call(request), link)
        };
        let mut outcome = sending.await.map(|response| response.map(Body::new));
        let sent_here = !link.take_back(&mut call.state);
        if sent_here {
            call.state.sends += 1;
            call.state.first_sent.get_or_insert(send.at);
        }

        let reader = call.state.reader.as_deref().unwrap_or(Reader::DEFAULT);
        match &mut outcome {
            Ok(response) if Report::of(response).is_none() => {
                let mut report = Report::new(reader.read(response).await);
                report.model = call.model().map(Into::into);
                let redirected = response.extensions().get::<Redirected>().is_some();
                if report.verdict.maybe_processed || redirected {
                    call.state.maybe_processed = true;
                    call.state.unanswered += u32::from(is_timeout(response.status()));
                }
                send.end(call, Some((response.status(), &report.verdict)));
                response.extensions_mut().insert(report);
            }
            // An error that arose between two of our layers, such as a timeout, counts as well.
            Err(error) if call.state.last.fault.is_none() => {
                let fault = reader.fault(error, self.follows_redirects);
                call.state.last.fault = Some(fault);
                if fault == Fault::Unanswered {
                    call.state.maybe_processed = true;
                    call.state.unanswered += 1;
                }
                send.end(call, None);
            }
            _ => {}
        }
        if call.state.progress.is_some() && Failure::of(&outcome, call).is_some() {
            call.state.note_in_flight(false);
        }
        outcome
    }
}

/// Whether a proxy or provider gave up on a request that was still being worked on.
fn is_timeout(status: StatusCode) -> bool {
    // 524 is Cloudflare's, and 408 is Bedrock's model timeout.
    matches!(status.as_u16(), 408 | 504 | 524)
}
