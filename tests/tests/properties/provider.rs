//! A provider that answers at random, and keeps a record of each send.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;
use tokio::time::Instant;
use tower::{BoxError, ServiceExt, service_fn};
use tower_headroom::Body;
use tower_headroom_test::{Mock, Reply};

use crate::{
    caller::{CallId, Read},
    replies::{self, Meaning, RECEIPT},
    stack::Client,
};

/// The response header that holds the index of the send.
pub(crate) const SEND_INDEX: &str = "x-send";

pub(crate) const CALM_LATENCY: Duration = Duration::from_millis(100);

/// A request that reached the provider.
pub(crate) struct Send {
    /// The calls that it was for: several, if they were merged.
    pub(crate) calls: Vec<usize>,
    pub(crate) at: Instant,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    pub(crate) model: String,
    /// None if the sender left before the answer.
    pub(crate) answered_at: Option<Instant>,
    pub(crate) meaning: Meaning,
    pub(crate) hint: Option<Duration>,
    pub(crate) has_quota: bool,
    pub(crate) read: Read,
}

impl Send {
    pub(crate) fn lane(&self) -> (&[u8], &str) {
        (self.head.headers["authorization"].as_bytes(), &self.model)
    }

    pub(crate) fn class(&self) -> ((&[u8], &str), &str) {
        (self.lane(), self.head.uri.path())
    }
}

impl std::fmt::Debug for Send {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let took = self.answered_at.map(|at| at - self.at);
        let (calls, model, meaning, hint) = (&self.calls, &self.model, self.meaning, self.hint);
        write!(
            f,
            "{calls:?} to {model} at {:?}: {meaning:?} {hint:?} after {took:?}",
            self.at
        )
    }
}

#[derive(Clone)]
pub(crate) struct Provider(Arc<Mutex<State>>);

struct State {
    rng: StdRng,
    /// The answers that it draws from.
    repertoire: Vec<Meaning>,
    wild_quota_chance: f64,
    longest_millis: u64,
    is_calm: bool,
    sends: Vec<Send>,
    players: Vec<Mock>,
}

impl Provider {
    /// Each provider has only some kinds of trouble, so that long runs of each come up.
    pub(crate) fn new(rng: &mut StdRng) -> Self {
        let mut repertoire = vec![Meaning::Success; *[0, 1, 3, 12].choose(rng).unwrap()];
        let troubles = rng.random_range(1..6);
        repertoire.extend((0..troubles).map(|_| Meaning::FAILURES.choose(rng).unwrap()));
        Self(Arc::new(Mutex::new(State {
            repertoire,
            wild_quota_chance: *[0.0, 0.1, 0.9].choose(rng).unwrap(),
            longest_millis: *[1, 200, 3_000, 60_000].choose(rng).unwrap(),
            rng: StdRng::from_rng(rng),
            is_calm: false,
            sends: Vec::new(),
            players: Vec::new(),
        })))
    }

    pub(crate) fn client(&self) -> Client {
        let provider = self.clone();
        Client::new(service_fn(move |request| provider.clone().serve(request)))
    }

    /// From now on, every call succeeds.
    pub(crate) fn calm_down(&self) {
        self.0.lock().is_calm = true;
    }

    pub(crate) fn sends(&self) -> Vec<Send> {
        std::mem::take(&mut self.0.lock().sends)
    }

    pub(crate) fn has_seen(&self, call: usize) -> bool {
        let sends = &self.0.lock().sends;
        sends.iter().any(|send| send.calls.contains(&call))
    }

    /// The calls whose response has neither ended nor been dropped.
    pub(crate) fn open_calls(&self) -> usize {
        self.0.lock().players.iter().map(Mock::in_flight).sum()
    }

    async fn serve(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.bytes().await.expect("a request's body is whole");
        let (index, player) = self.0.lock().take_in(head, body);
        let outcome = player.oneshot(Request::new(Body::empty())).await;
        if let Some(index) = index {
            self.0.lock().sends[index].answered_at = Some(Instant::now());
        }
        Ok(outcome?.map(Body::new))
    }
}

impl State {
    /// Returns the index of the send's record, and a mock that plays the answer.
    fn take_in(&mut self, mut head: Parts, body: Bytes) -> (Option<usize>, Mock) {
        if self.is_calm {
            return (None, Mock::new([Reply::ok().after(CALM_LATENCY)]));
        }
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let id = |input: &Value| input.as_str().unwrap().parse().unwrap();
        let inputs = json["input"].as_array().into_iter().flatten();
        let mut calls: Vec<usize> = inputs.map(id).collect();

        let (index, rng) = (self.sends.len(), &mut self.rng);
        let meaning = *self.repertoire.choose(rng).unwrap();
        let (meaning, answer) = match head.uri.path() {
            "/v1/orders" => (Meaning::Failed, replies::misleading(rng)),
            RECEIPT => return (None, Mock::new([replies::after_redirect(rng)])),
            _ => (meaning, replies::answer(meaning, &calls, rng)),
        };
        let latency = Duration::from_millis(rng.random_range(0..self.longest_millis));
        let mut reply = answer.reply.header(SEND_INDEX, index).after(latency);
        let has_quota = rng.random_bool(self.wild_quota_chance);
        if has_quota {
            reply = replies::with_wild_quota(reply, rng);
        }

        if calls.is_empty() {
            calls.push(head.extensions.get::<CallId>().unwrap().0);
        }
        // A provider keeps what crosses the wire.
        head.extensions.clear();
        self.sends.push(Send {
            calls,
            at: Instant::now(),
            head,
            body,
            model: json["model"].as_str().unwrap_or_default().into(),
            answered_at: None,
            meaning,
            hint: answer.hint,
            has_quota,
            read: answer.read,
        });
        let player = Mock::new([reply]);
        self.players.push(player.clone());
        (Some(index), player)
    }
}
