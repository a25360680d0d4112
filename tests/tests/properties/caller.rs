//! One call: what is asked, and how its caller behaves.

use std::{convert::Infallible, future::poll_fn, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture, stream};
use http::{Request, Response, response::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};
use tower::{BoxError, ServiceExt};
use tower_headroom::{Body, Deadline, SafeToResend, Tenant, Workload};

use crate::{provider::Provider, stack::Client};

/// In every credential that a caller sends.
pub(crate) const SECRET: &str = "SECRET";

/// In the name of every tenant.
pub(crate) const TENANT: &str = "TENANT";

/// Longer than forty calls can take, one after another.
const NEVER: Duration = Duration::from_secs(30 * 86_400);

/// A call is woken for its own turn and timers, not by the clock.
const MOST_POLLS: u32 = 20_000;

/// A body that is silent for this long has stalled.
const SILENCE: Duration = Duration::from_secs(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ask {
    /// Equal topics make equal requests.
    Chat {
        topic: usize,
    },
    Embedding,
    Get,
    Job,
    KeyedJob,
    SafeJob,
    /// An ordinary POST, whose answer is misleading or a redirect.
    Order,
}

/// In a request's extensions, which reach the provider even where its headers do not.
#[derive(Clone, Copy)]
pub(crate) struct CallId(pub(crate) usize);

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) id: usize,
    pub(crate) ask: Ask,
    pub(crate) start: Instant,
    pub(crate) workload: Workload,
    pub(crate) deadline: Option<Duration>,
    account: u8,
    is_chunked: bool,
    tenant: Option<u8>,
    cancels_after: Option<Duration>,
    /// If nothing has been sent by then, the caller keeps the call and never polls it again.
    forgets_after: Option<Duration>,
    /// How long the response lies unread, or None if it is dropped so.
    reads_after: Option<Duration>,
}

pub(crate) enum Ending {
    Cancelled,
    Forgotten {
        _call: BoxFuture<'static, Result<Response<Body>, BoxError>>,
    },
    Failed {
        at: Instant,
    },
    Answered {
        at: Instant,
        head: Parts,
        read: Read,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Read {
    Nothing,
    Whole(Vec<u8>),
    CutOff(Vec<u8>),
    Stalled(Vec<u8>),
}

impl Plan {
    /// A call that starts within `spread` milliseconds.
    pub(crate) fn new(
        id: usize,
        spread: u64,
        usual_deadline: Option<Duration>,
        rng: &mut StdRng,
    ) -> Self {
        let topic = rng.random_range(0..6);
        let ask = match rng.random_range(0..12) {
            0 => Ask::Get,
            1 => Ask::Job,
            2 => Ask::KeyedJob,
            3 => Ask::SafeJob,
            4..6 => Ask::Order,
            6..9 => Ask::Embedding,
            _ => Ask::Chat { topic },
        };
        let workload = *[Workload::Interactive, Workload::Background]
            .choose(rng)
            .unwrap();
        let mut sometimes = |chance, most| {
            let time = Duration::from_millis(rng.random_range(0..most));
            rng.random_bool(chance).then_some(time)
        };
        Self {
            id,
            ask,
            start: Instant::now() + sometimes(1.0, spread).unwrap(),
            deadline: sometimes(0.2, 30_000)
                .or(sometimes(0.05, 2))
                .or(usual_deadline.filter(|_| workload == Workload::Background)),
            cancels_after: sometimes(0.1, 20_000).or(sometimes(0.1, 20)),
            forgets_after: sometimes(0.05, 3_000).or(sometimes(0.05, 20)),
            reads_after: sometimes(0.1, 300_000).or(sometimes(0.9, 1)),
            workload,
            account: rng.random_bool(0.2).into(),
            tenant: rng.random_bool(0.5).then(|| rng.random_range(0..3)),
            is_chunked: rng.random_bool(0.2),
        }
    }

    /// The body that a provider should get, if it serves the call with `model`.
    pub(crate) fn body(&self, model: &str) -> String {
        match self.ask {
            Ask::Get => return String::new(),
            Ask::Order => json!({"item": self.id}),
            Ask::Chat { topic } => json!({"model": model, "messages": [topic.to_string()]}),
            Ask::Embedding => json!({"model": model, "input": [self.id.to_string()]}),
            Ask::Job | Ask::KeyedJob | Ask::SafeJob => json!({"model": model, "job": self.id}),
        }
        .to_string()
    }

    fn request(&self) -> Request<Body> {
        let url = |path| format!("https://api.example.com/v1/{path}?key={SECRET}");
        let mut request = match self.ask {
            Ask::Chat { .. } => Request::post(url("chat/completions")),
            Ask::Embedding => Request::post(url("embeddings")),
            Ask::Get => Request::get(url("models")),
            Ask::Order => Request::post(url("orders")),
            Ask::Job => Request::post(url("batches")),
            Ask::KeyedJob => Request::post(url("batches")).header("idempotency-key", self.id),
            Ask::SafeJob => Request::post(url("batches")).extension(SafeToResend),
        };
        if let Some(deadline) = self.deadline {
            request = request.extension(Deadline(deadline));
        }
        if let Some(tenant) = self.tenant {
            request = request.extension(Tenant::new(&format!("{TENANT}{tenant}")));
        }
        let body = self.body("main");
        let request = request
            .header("authorization", format!("Bearer {SECRET}{}", self.account))
            .header("cookie", SECRET)
            .header("content-length", body.len())
            .extension(self.workload)
            .extension(CallId(self.id));
        let frame = |chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk)));
        let frames: Vec<_> = body.as_bytes().chunks(9).map(frame).collect();
        let body = match self.is_chunked {
            true => Body::new(StreamBody::new(stream::iter(frames))),
            false => body.into(),
        };
        request.body(body).unwrap()
    }

    pub(crate) async fn carry_out(self, client: Client, provider: Provider) -> Ending {
        sleep_until(self.start).await;
        let (mut inner, mut polls) = (client.oneshot(self.request()).boxed(), 0);
        let mut call = poll_fn(|cx| {
            polls += 1;
            assert!(polls < MOST_POLLS, "it spins: {self:?}");
            inner.poll_unpin(cx)
        });
        let patience = self.cancels_after.unwrap_or(NEVER);
        let attention = self.forgets_after.unwrap_or(NEVER).min(patience);
        let mut outcome = timeout(attention, &mut call).await;
        if outcome.is_err() && attention < patience {
            if !provider.has_seen(self.id) {
                return Ending::Forgotten { _call: inner };
            }
            outcome = timeout(patience - attention, call).await;
        }
        drop(inner);
        let at = Instant::now();
        match outcome.map(|outcome| outcome.map(Response::into_parts)) {
            Ok(Ok((head, body))) => {
                let read = self.read(body).await;
                Ending::Answered { at, head, read }
            }
            Ok(Err(_)) => Ending::Failed { at },
            Err(_) if self.cancels_after.is_some() => Ending::Cancelled,
            Err(_) => panic!("it never ends: {self:?}"),
        }
    }

    async fn read(&self, mut body: Body) -> Read {
        let Some(delay) = self.reads_after else {
            return Read::Nothing;
        };
        tokio::time::sleep(delay).await;
        let mut bytes = Vec::new();
        loop {
            match timeout(SILENCE, body.frame()).await {
                Ok(Some(Ok(frame))) => bytes.extend(frame.into_data().unwrap()),
                Ok(Some(Err(_))) => return Read::CutOff(bytes),
                Ok(None) => return Read::Whole(bytes),
                Err(_) => return Read::Stalled(bytes),
            }
        }
    }
}
