//! One scripted answer.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use crate::body::{Body, Ending, Script};
use crate::traffic::InFlight;

/// What a [`Mock`](crate::Mock) does with one call.
///
/// ```
/// use std::time::Duration;
/// use tower_headroom_test::Reply;
///
/// let slow = Reply::ok().header("x-ratelimit-remaining-requests", 59).after(Duration::from_secs(3));
/// let broken = Reply::events(["data: one\n\n", "data: two\n\n"]).gap(Duration::from_secs(1)).cut_off();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Script,
    delay: Duration,
    failure: Option<io::ErrorKind>,
}

impl Reply {
    /// A response with this status, no headers and an empty body.
    ///
    /// # Panics
    ///
    /// If `status` does not have three digits.
    #[track_caller]
    pub fn new(status: u16) -> Self {
        Self {
            status: StatusCode::from_u16(status).expect("an HTTP status has three digits"),
            headers: HeaderMap::new(),
            body: Script::default(),
            delay: Duration::ZERO,
            failure: None,
        }
    }

    /// A 200 with a small chat completion that says "ok" and reports no usage.
    pub fn ok() -> Self {
        let message = json!({"role": "assistant", "content": "ok"});
        Self::new(200).json(&json!({
            "id": "chatcmpl-mock", "object": "chat.completion", "created": 0, "model": "mock",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        }))
    }

    /// A 429 for too many requests a minute, with no stated wait.
    pub fn rate_limited() -> Self {
        let message = "Rate limit reached on requests per min (RPM).";
        Self::error(429, "requests", "rate_limit_exceeded", message)
    }

    /// A 503 that says the server is overloaded.
    pub fn overloaded() -> Self {
        Self::error(
            503,
            "server_error",
            "server_is_overloaded",
            "The server is overloaded.",
        )
    }

    /// A 429 that says the account has no credit left.
    pub fn billing() -> Self {
        let message = "This account has no credit left. Check your plan and billing details.";
        Self::error(429, "insufficient_quota", "insufficient_quota", message)
    }

    /// A 200 event stream. Each chunk is sent as given, so an event needs its closing blank line.
    pub fn events(chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        Self::new(200)
            .header(CONTENT_TYPE, "text/event-stream")
            .chunks(chunks)
    }

    /// No response: the call fails with this kind of error. On a socket, the server hangs up.
    pub fn transport_error(kind: io::ErrorKind) -> Self {
        Self {
            failure: Some(kind),
            ..Self::new(500)
        }
    }

    pub(crate) fn error(status: u16, kind: &str, code: &str, message: &str) -> Self {
        Self::new(status).json(&json!({"error": {"message": message, "type": kind, "code": code}}))
    }

    /// Sets a header, replacing any earlier value.
    ///
    /// # Panics
    ///
    /// If the name or the value is not allowed in HTTP.
    #[track_caller]
    pub fn header(mut self, name: impl AsRef<str>, value: impl Display) -> Self {
        let name = HeaderName::try_from(name.as_ref()).expect("a valid header name");
        let value = HeaderValue::try_from(value.to_string()).expect("a valid header value");
        self.headers.insert(name, value);
        self
    }

    /// States a wait in `retry-after`, rounded up to seconds, and also in `retry-after-ms` if it
    /// has a fraction.
    pub fn retry_after(self, wait: Duration) -> Self {
        let reply = self.header(RETRY_AFTER, wait.as_secs_f64().ceil());
        match wait.subsec_nanos() {
            0 => reply,
            _ => reply.header("retry-after-ms", wait.as_nanos().div_ceil(1_000_000)),
        }
    }

    /// Replaces the body with these bytes.
    pub fn body(mut self, bytes: impl Into<Bytes>) -> Self {
        self.body.chunks = Some(bytes.into())
            .into_iter()
            .filter(|b| !b.is_empty())
            .collect();
        self.body.streamed = false;
        self
    }

    /// Replaces the body with this JSON, and sets `content-type`.
    pub fn json(self, value: &Value) -> Self {
        self.json_text(value.to_string())
    }

    /// Replaces the body with one of unknown length that arrives in these pieces.
    pub fn chunks(mut self, chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> Self {
        self.body.chunks = chunks.into_iter().map(Into::into).collect();
        self.body.streamed = true;
        self
    }

    /// Waits this long before the status and headers, or before the transport error.
    pub fn after(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Waits this long after each chunk is read before the next one, or before the cut.
    pub fn gap(mut self, gap: Duration) -> Self {
        self.body.gap = gap;
        self
    }

    /// Fails the body after its last chunk, as a broken connection does.
    pub fn cut_off(mut self) -> Self {
        self.body.ending = Ending::CutOff;
        self
    }

    /// Keeps the body open and silent after its last chunk.
    pub fn stall(mut self) -> Self {
        self.body.ending = Ending::Stall;
        self
    }

    /// Repeats the last chunk for ever, a [`gap`](Self::gap) apart. With no chunk, it stalls.
    pub fn endless(mut self) -> Self {
        self.body.ending = Ending::Repeat;
        self
    }

    /// Like [`json`](Self::json) for JSON that is already text.
    pub(crate) fn json_text(mut self, json: String) -> Self {
        self.headers
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.body(json)
    }

    pub(crate) async fn play(self, call: InFlight) -> io::Result<Response<Body>> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        match self.failure {
            Some(kind) => Err(kind.into()),
            None => Ok(self.into_response(Some(call))),
        }
    }

    pub(crate) fn into_response(self, call: Option<InFlight>) -> Response<Body> {
        let mut response = Response::new(Body::new(self.body, call));
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response
    }
}
