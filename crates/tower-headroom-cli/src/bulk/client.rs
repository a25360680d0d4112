//! Sends one request through the stack, and makes a record of what came back.

use std::{
    collections::HashMap,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header, response::Parts,
    uri::Authority,
};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use tokio::{sync::watch, time};
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_headroom::{Body, Headroom, Kind, Report};

use super::{
    halt::{Halt, Reason},
    key::Key,
    line::{Job, Label},
    record::{Answer, Record, Status},
    setup::Setup,
};
use crate::{
    client::{self, SendError},
    config::{HeldKey, NO_UPSTREAM},
    error::root_cause,
};

const NO_POOL: &str =
    r#"{"error":{"message":"Not sent: no pool has this model, and there is no --url."}}"#;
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
    headers: HeaderMap,
    halt: Halt,
}

impl Client {
    pub(crate) fn new(setup: Setup, halt: Halt) -> Result<Self, BoxError> {
        let held_key = (setup.upstream_key).map(|key| HeldKey::new(key, setup.endpoint.url()));
        let mut headers = setup.headers;
        if let Some(key) = &held_key {
            key.put_on(&mut headers);
        }
        let origins = setup.urls.iter().filter_map(Uri::authority);
        let wire = Arc::new(Wire {
            http: client::Client::new(&setup.urls, 1)?,
            held_key,
            timeout: setup.timeout,
            halt: halt.clone(),
            has_connected: false.into(),
            failed_connects: Mutex::new(origins.map(|origin| (origin.clone(), 0)).collect()),
        });
        let wire = service_fn(move |request| wire.clone().send(request));
        let (stack, _) = setup.layers.build(BoxCloneSyncService::new(wire));
        Ok(Self {
            stack,
            key: setup.key,
            headers,
            halt,
        })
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
        headers.extend(self.headers.clone());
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
                Err(error) => Record::ok(label, None).failing(Status::Retry, "no_answer", root_cause(&*error)),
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

/// The client under the stack. It reads answers whole, so that one that hangs or breaks off
/// halfway is a failed attempt, which the stack may repeat.
struct Wire {
    http: client::Client,
    held_key: Option<HeldKey>,
    timeout: Duration,
    halt: Halt,
    has_connected: AtomicBool,
    /// For each origin that the run may use.
    failed_connects: Mutex<HashMap<Authority, u32>>,
}

impl Wire {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if self.halt.reason().is_some() {
            return pending().await;
        }
        if request.uri().host() == Some(NO_UPSTREAM) {
            return Ok(Response::builder()
                .status(StatusCode::NOT_FOUND)
                .body(NO_POOL.into())?);
        }
        if let Some(key) = &self.held_key {
            key.renew(&mut request);
        }
        let in_flight = request.extensions_mut().remove::<InFlight>();
        let announce = |state| in_flight.as_ref().map(|flag| flag.0.send_replace(state));
        announce(true);
        let outcome = time::timeout(self.timeout, self.exchange(request)).await;
        announce(false);
        outcome.map_err(|_| format!("timed out after {} s", self.timeout.as_secs()))?
    }

    async fn exchange(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let origin = request.uri().authority().cloned();
        let outcome = self.http.send(request).await;
        match &outcome {
            Err(error @ SendError::NeverSent(_)) => self.note_failed_connect(origin, error),
            _ => self.has_connected.store(true, Relaxed),
        }
        let (head, body) = outcome?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await?.to_bytes();
        Ok(Response::from_parts(head, body.into()))
    }

    fn note_failed_connect(&self, origin: Option<Authority>, error: &SendError) {
        let mut failures = self.failed_connects.lock();
        if let Some(count) = origin.and_then(|origin| failures.get_mut(&origin)) {
            *count = count.saturating_add(1);
        }
        let is_hopeless = failures.values().all(|count| *count > 0)
            && failures.values().any(|count| *count >= FIRST_CONTACT_TRIES);
        if is_hopeless && !self.has_connected.load(Relaxed) {
            self.halt.stop(Reason::Unreachable(root_cause(error)));
        }
    }
}
