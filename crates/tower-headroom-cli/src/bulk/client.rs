//! Sends one request through the stack, and makes a record of what came back.

use std::{
    error::Error,
    future::pending,
    iter,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::connector::{HttpsClient, https_client};
use http::{HeaderValue, Method, Request, Response, StatusCode, header, response::Parts};
use http_body_util::{BodyExt, Limited};
use tokio::{sync::watch, time};
use tower::{BoxError, Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_headroom::{Body, Headroom, HeadroomLayer, Kind, Report};

use super::{
    halt::{Halt, Reason},
    input::{Job, Label},
    key::Key,
    record::{Answer, Record, Status},
};

/// Room for the largest batch of embeddings, yet an end to an endless stream.
const MAX_ANSWER: usize = 256 << 20;
/// A server that has never answered gets this many tries, not the ten minutes of an outage.
const FIRST_CONTACT_TRIES: u32 = 3;
/// After a stop, the time for an answer that has arrived to pass up through the stack.
const GRACE: Duration = Duration::from_millis(100);
/// Gemini and xAI refuse a key with a 400, which only its text tells from a bad request.
const BAD_KEY_SIGNS: [&str; 3] = [
    "API_KEY_INVALID",
    "Please pass a valid API key",
    "Incorrect API key provided",
];

/// True while a request is with the provider, not in the stack's queue or backoff.
#[derive(Clone)]
struct InFlight(watch::Sender<bool>);

pub(crate) struct Client {
    stack: Headroom<BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>>,
    key: Key,
    halt: Halt,
}

impl Client {
    pub(crate) fn new(
        key: Key,
        needs_tls: bool,
        timeout: Duration,
        halt: Halt,
    ) -> Result<Self, BoxError> {
        let wire = Arc::new(Wire::new(needs_tls, timeout, halt.clone())?);
        let wire = service_fn(move |request| wire.clone().send(request));
        let stack = HeadroomLayer::new().layer(BoxCloneSyncService::new(wire));
        Ok(Self { stack, key, halt })
    }

    /// Returns `None` if the run stopped while the request was waiting its turn.
    pub(crate) async fn send(&self, label: Label, job: Job) -> Option<Record> {
        let (in_flight, mut flight) = watch::channel(false);
        let mut request = Request::new(Body::from(job.body));
        self.key.sign(job.uri.path(), request.headers_mut());
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, job.uri);
        let headers = request.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(
            header::USER_AGENT,
            HeaderValue::from_static("tower-headroom-bulk"),
        );
        request.extensions_mut().insert(InFlight(in_flight));

        let call = async {
            let (head, body) = self.stack.clone().oneshot(request).await?.into_parts();
            Ok::<_, BoxError>((head, body.collect().await?.to_bytes()))
        };
        let abandoned = async {
            self.halt.stopped().await;
            flight.wait_for(|in_flight| !in_flight).await.ok();
            time::sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            outcome = call => Some(match outcome {
                Ok((head, body)) => self.judge(label, &head, &body),
                Err(error) => Record::ok(label, None).failing(Status::Retry, "no_answer", cause(&*error)),
            }),
            () = abandoned => None,
        }
    }

    /// Makes the record, and stops the run if every other line would fail the same way.
    fn judge(&self, label: Label, head: &Parts, body: &[u8]) -> Record {
        let report = head.extensions.get::<Report>();
        let is_local = report.is_some_and(Report::is_local);
        let record = Record::ok(label, (!is_local).then(|| Answer::new(head, body)));
        let verdict = report.map(Report::verdict);
        let Some(verdict) =
            verdict.filter(|verdict| verdict.kind != Kind::Ok || !head.status.is_success())
        else {
            return record;
        };
        // A redirect is no failure to the stack, but it is no result either.
        let kind = if verdict.kind == Kind::Ok {
            Kind::Rejected
        } else {
            verdict.kind
        };
        let reason = match kind {
            Kind::Billing if verdict.names_account && !is_local => Some(Reason::Billing),
            Kind::QuotaExhausted => Some(Reason::QuotaSpent(verdict.hint())),
            Kind::Rejected if is_bad_key(head.status, body) => {
                Some(Reason::BadKey(self.key.variable))
            }
            _ => None,
        };
        // Other refusals, such as 403 and 404, can be cured without touching the line.
        let blames_line = matches!(head.status.as_u16(), 200 | 400 | 413 | 422);
        let status = match kind {
            Kind::Rejected if blames_line && reason.is_none() => Status::Failed,
            Kind::TooLarge => Status::Failed,
            _ => Status::Retry,
        };
        if let Some(reason) = reason {
            self.halt.stop(reason);
        }
        let message = match is_local {
            true => format!("not sent: {kind}"),
            false => format!("HTTP {}: {kind}", head.status.as_u16()),
        };
        record.failing(status, kind.as_str(), message)
    }
}

fn is_bad_key(status: StatusCode, body: &[u8]) -> bool {
    let text = String::from_utf8_lossy(body);
    status == StatusCode::UNAUTHORIZED || BAD_KEY_SIGNS.iter().any(|sign| text.contains(sign))
}

fn cause(error: &(dyn Error + 'static)) -> String {
    let root = iter::successors(Some(error), |error| (*error).source()).last();
    root.unwrap_or(error).to_string()
}

/// The client under the stack. It reads answers whole, so that one that hangs or breaks off
/// halfway is a failed attempt, which the stack may repeat.
struct Wire {
    http: HttpsClient,
    timeout: Duration,
    halt: Halt,
    has_connected: AtomicBool,
    failed_connects: AtomicU32,
}

impl Wire {
    fn new(needs_tls: bool, timeout: Duration, halt: Halt) -> Result<Self, BoxError> {
        Ok(Self {
            http: https_client(needs_tls)?,
            timeout,
            halt,
            has_connected: false.into(),
            failed_connects: 0.into(),
        })
    }

    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if self.halt.reason().is_some() {
            return pending().await;
        }
        let in_flight = request.extensions_mut().remove::<InFlight>();
        let announce = |state| in_flight.as_ref().map(|flag| flag.0.send_replace(state));
        announce(true);
        let outcome = time::timeout(self.timeout, self.exchange(request)).await;
        announce(false);
        outcome.map_err(|_| format!("timed out after {} s", self.timeout.as_secs()))?
    }

    async fn exchange(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let outcome = self.http.request(request).await;
        match &outcome {
            Err(error) if error.is_connect() => {
                let failures = self.failed_connects.fetch_add(1, Relaxed).saturating_add(1);
                if failures >= FIRST_CONTACT_TRIES && !self.has_connected.load(Relaxed) {
                    self.halt.stop(Reason::Unreachable(cause(error)));
                }
            }
            _ => self.has_connected.store(true, Relaxed),
        }
        let (head, body) = outcome?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await?.to_bytes();
        Ok(Response::from_parts(head, body.into()))
    }
}
