//! The inner service, as the bottom of a stack of stages.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use http::{Request, Response, StatusCode, Uri, request::Parts};
use http_body::Body as HttpBody;
use tokio::time::{Instant, timeout};
use tower::BoxError;
use tower_headroom_core::{Kind, Verdict};
use tower_service::Service;

use super::{
    Call, Fault, Inspector, Next, Outcome,
    handover::Link,
    inspect::{Expected, Inspected},
    route::Routes,
    transport,
};
use crate::{
    message::{self, Body, Refusal, Report, Status},
    telemetry::Sending,
    util::clock::Timer,
};

/// A credential is looked up while the call holds its slot, so that must not take for ever.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// Whether one of our services further in chooses among routes. None if there can be no such
    /// service, so that nothing is handed down.
    routes_below: Option<Arc<AtomicBool>>,
}

/// The route of one attempt.
struct Chosen {
    routes: Arc<Routes>,
    route: usize,
    /// False where the request goes on unchanged, so that a service further in may choose again.
    is_final: bool,
}

impl<S> Inner<S> {
    /// The bottom of a layer that may have more of ours inside it.
    pub(crate) fn new(service: S) -> Self {
        Self {
            service,
            routes_below: Some(Arc::default()),
        }
    }

    /// The bottom of the preset, which leaves nothing for other layers to do.
    pub(crate) fn last(service: S) -> Self {
        Self {
            service,
            routes_below: None,
        }
    }

    /// The attempt's route, unless the choice is better left to a service further in.
    fn choose(&self, call: &mut Call) -> Option<Chosen> {
        let routes = call.context.routes.clone()?;
        let (route, is_final) = match call.attempt.route {
            Some(route) => (route, true),
            None if self
                .routes_below
                .as_ref()
                .is_some_and(|it| it.load(Relaxed)) =>
            {
                return None;
            }
            None => {
                let route = routes.pick(call);
                routes.announce(call, route);
                call.attempt.route = Some(route);
                (route, !routes.leaves_alone(route))
            }
        };
        Some(Chosen {
            routes,
            route,
            is_final,
        })
    }

    /// Lets any of our services further in go on with the call.
    fn hand_down(&self, call: &Call, head: &mut Parts, is_settled: bool) -> Option<Link> {
        let routes_below = self.routes_below.as_ref()?;
        let mut context = call.context.clone();
        if is_settled {
            (context.routes, context.settled) = (None, Some(call.route()));
        }
        let link = Link::new(call, context, routes_below);
        head.extensions.insert(link.clone());
        Some(link)
    }
}

impl<S: HttpService> Next for Inner<S> {
    type Error = S::Error;

    async fn send(&self, call: &mut Call) -> Outcome<S::Error> {
        let chosen = self.choose(call);
        let (mut head, body) = match chosen
            .as_ref()
            .filter(|it| !it.routes.leaves_alone(it.route))
        {
            None => call.request.take(),
            Some(it) => match Box::pin(adapt(call, &it.routes, it.route)).await {
                Ok(request) => request,
                Err(response) => return Ok(it.routes.finish(it.route, *response)),
            },
        };
        // A clone is made ready only now: capacity held while queueing would block other lanes.
        let mut service = self.service.clone();
        if let Err(error) = poll_fn(|cx| service.poll_ready(cx)).await {
            call.attempt.fault = Some(Fault::Fatal);
            return Err(error);
        }

        let link = self.hand_down(
            call,
            &mut head,
            chosen.as_ref().is_some_and(|it| it.is_final),
        );
        let (sent_at, uri, sends_before) = (Instant::now(), head.uri.clone(), call.history.sends);
        let (sending, expected) = (call.trace.sending(&head), Expected::of(call, sent_at));
        call.count_send(sent_at);
        call.set_status(Status::Sent);
        let result = {
            let mut answer = pin!(service.call(Request::from_parts(head, body)));
            let mut timer = Timer::default();
            // One of our services further in has its own timeout, which leaves out its queue.
            let is_timed_here = || !link.as_ref().is_some_and(Link::is_taken);
            poll_fn(
                |cx| match (answer.as_mut().poll(cx), expected.first_output_by) {
                    (Poll::Ready(result), _) => {
                        Poll::Ready(Some(result.map(|it| it.map(Body::new))))
                    }
                    (_, Some(at)) if is_timed_here() => timer.poll_until(at, cx).map(|()| None),
                    _ => Poll::Pending,
                },
            )
            .await
        };

        let is_handed_back = link.is_some_and(|link| link.take_back(call));
        let is_read_below =
            is_handed_back && !call.attempt.is_in_flight && call.attempt.fault.is_some();
        let outcome = match result {
            Some(Ok(response)) if Report::of(&response).is_some() => Ok(response),
            Some(Err(error)) if is_read_below => Err(error),
            result => {
                // An error that arose between two of our services, such as a timeout, counts too.
                if call.history.sends == sends_before {
                    call.count_send(sent_at);
                }
                call.attempt.is_recorded = false;
                read(call, result, (&uri, &expected), (sending, sent_at)).await
            }
        };
        call.attempt.is_in_flight = false;
        let is_finished_below = |it: &Chosen| !it.is_final && is_handed_back;
        match (outcome, chosen.filter(|it| !is_finished_below(it))) {
            (Ok(response), Some(Chosen { routes, route, .. })) => {
                let is_gone = |report| routes.is_gone(route, response.status(), report);
                call.attempt.is_gone = Report::of(&response).is_some_and(is_gone);
                Ok(routes.finish(route, response))
            }
            (outcome, _) => outcome,
        }
    }
}

impl Call {
    fn count_send(&mut self, at: Instant) {
        let (route, is_fallback) = self.route();
        self.history.sends += 1;
        self.history.tried_mut(route, is_fallback).sends += 1;
        self.history.first_sent.get_or_insert(at);
        self.attempt.is_in_flight = true;
    }
}

/// The request as it goes by `route`, with its credentials, or the response that says why not.
async fn adapt(
    call: &mut Call,
    routes: &Routes,
    route: usize,
) -> Result<(Parts, Body), Box<Response<Body>>> {
    let is_elsewhere = routes.get(route).is_elsewhere();
    let adapted = match is_elsewhere {
        true => (routes.adapt(call, route)).map(|(head, body)| (head, body.into())),
        false => Some(call.request.take()),
    };
    let Some((mut head, body)) = adapted else {
        call.attempt.is_unsent = true;
        return Err(Box::new(Refusal::Unsuitable.response(None)));
    };
    if let Some(origin) = routes
        .credentials(route, &mut head)
        .filter(|it| it.has_lookup())
        && !matches!(
            timeout(LOOKUP_TIMEOUT, origin.look_up(&mut head.headers)).await,
            Ok(Ok(()))
        )
    {
        // It counts as an attempt, so that a source that never recovers ends the call.
        call.count_send(Instant::now());
        call.trace.refused((Refusal::NoCredential, None));
        (call.attempt.is_in_flight, call.attempt.is_unsent) = (false, true);
        return Err(Box::new(Refusal::NoCredential.response(None)));
    }
    call.history.has_moved |= is_elsewhere;
    Ok((head, body))
}

/// Says what came of a send to `uri`, and enters that in the history. `None` is a timeout.
async fn read<E: 'static>(
    call: &mut Call,
    result: Option<Outcome<E>>,
    (uri, expected): (&Uri, &Expected),
    (sending, sent_at): (Sending, Instant),
) -> Outcome<E> {
    let inspector = call
        .context
        .inspector
        .as_deref()
        .unwrap_or(Inspector::DEFAULT);
    let timed_out = || {
        (
            Refusal::TimedOut.response(None),
            Verdict::new(Kind::ServerError),
            true,
        )
    };
    let (mut response, mut verdict, is_unanswered) = match result {
        None => timed_out(),
        Some(Ok(mut response)) => {
            let host = uri
                .host()
                .unwrap_or_else(|| message::host(&call.request.head));
            let is_timeout = is_timeout(response.status());
            match inspector.inspect(host, &mut response, expected).await {
                Inspected::Read(verdict) => (response, verdict, is_timeout),
                Inspected::CutOff(verdict) => (response, verdict, true),
                Inspected::TimedOut => timed_out(),
            }
        }
        Some(Err(error)) => {
            let fault = inspector.fault(&error);
            call.attempt.fault = Some(fault);
            call.history.maybe_processed |=
                matches!(fault, Fault::Unanswered | Fault::ConnectFailed);
            call.history.unanswered += u32::from(fault == Fault::Unanswered);
            let took = call.answered_at() - sent_at;
            call.trace.answered(sending, took, None);
            call.set_status(Status::Starting);
            return Err(error);
        }
    };
    if verdict.kind != Kind::Ok {
        let (kind, is_redirected) = (
            verdict.kind,
            transport::was_redirected(uri, response.extensions()),
        );
        verdict.maybe_processed |= is_redirected;
        // A provider that turns a request down as wrong or unpaid has not carried it out.
        let is_final = matches!(kind, Kind::Rejected | Kind::Billing | Kind::TooLarge);
        let is_declined = is_final && response.status().is_client_error() && !is_redirected;
        call.history.maybe_processed |= verdict.maybe_processed && !is_declined;
        call.history.unanswered += u32::from(is_unanswered && verdict.maybe_processed);
        call.set_status(Status::Starting);
    }
    let took = call.answered_at() - sent_at;
    (call.trace).answered(sending, took, Some((response.status(), verdict.kind)));
    let mut report = response
        .extensions_mut()
        .remove()
        .unwrap_or_else(|| Report::new(verdict));
    report.model = call.trace.model().map(Into::into);
    response.extensions_mut().insert(report);
    Ok(response)
}

/// Whether a proxy or provider gave up on a request that was still being worked on.
fn is_timeout(status: StatusCode) -> bool {
    // 524 is Cloudflare's, and 408 is Bedrock's model timeout.
    matches!(status.as_u16(), 408 | 504 | 524)
}
