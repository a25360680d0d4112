//! Requests, replies and callers for the tests of faults and of features.

#![allow(dead_code, reason = "each test program uses a part")]

use std::{fmt::Debug, time::Duration};

use futures_util::future::join_all;
use http::{Method, Request, Response};
use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::Instant};
use tower::{Service, ServiceExt};
use tower_headroom::{Body, Refusal, Report, Stop, Workload};
use tower_headroom_test::{Call, Mock, Reply, chat};

pub(crate) use tower::Layer;

pub(crate) const CHAT: &str = "/v1/chat/completions";
pub(crate) const MESSAGES: &str = "/v1/messages";
pub(crate) const RESPONSES: &str = "/v1/responses";

pub(crate) const WORKLOADS: [Workload; 2] = [Workload::Background, Workload::Interactive];

/// Any of our services.
pub(crate) trait Client:
    Service<Request<String>, Response = Response<Body>, Error: Debug + Send, Future: Send>
    + Clone
    + Send
    + 'static
{
    /// Starts the call now, and reads its answer to the end.
    fn spawn(&self, request: Request<String>) -> JoinHandle<Answer> {
        let (call, start) = (self.clone().oneshot(request), Instant::now());
        tokio::spawn(async move {
            let (head, body) = call.await.unwrap().into_parts();
            let body = body.bytes().await.unwrap();
            Answer {
                status: head.status.as_u16(),
                report: head.extensions.get::<Report>().unwrap().clone(),
                headers: head.headers,
                text: String::from_utf8_lossy(&body).into_owned(),
                took: start.elapsed().as_secs_f64(),
            }
        })
    }

    async fn send(&self, request: Request<String>) -> Answer {
        self.spawn(request).await.unwrap()
    }

    /// Starts `count` calls now, and then waits for them all.
    fn burst(
        &self,
        count: usize,
        request: impl Fn(usize) -> Request<String>,
    ) -> impl Future<Output = Vec<Answer>> {
        finish((0..count).map(|n| self.spawn(request(n))).collect())
    }

    /// Starts a call every `gap` seconds.
    async fn steadily(
        &self,
        count: usize,
        gap: f64,
        request: impl Fn(usize) -> Request<String>,
    ) -> Vec<Answer> {
        let mut calls = Vec::new();
        for n in 0..count {
            calls.push(self.spawn(request(n)));
            pass(gap).await;
        }
        finish(calls).await
    }
}

impl<S> Client for S where
    S: Service<Request<String>, Response = Response<Body>, Error: Debug + Send, Future: Send>
        + Clone
        + Send
        + 'static
{
}

pub(crate) async fn finish(calls: Vec<JoinHandle<Answer>>) -> Vec<Answer> {
    let answers = join_all(calls).await;
    answers.into_iter().map(Result::unwrap).collect()
}

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: http::HeaderMap,
    pub(crate) text: String,
    pub(crate) report: Report,
    /// Seconds from the call to the end of the body.
    pub(crate) took: f64,
}

impl Answer {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        match self.report.stop() {
            Some(Stop::Refused(refusal)) => Some(refusal),
            _ => None,
        }
    }
}

pub(crate) fn served(answers: &[Answer]) -> usize {
    answers.iter().filter(|it| it.status == 200).count()
}

/// The time within which this share of the calls ended.
pub(crate) fn took(answers: &[Answer], share: f64) -> f64 {
    quantile(answers.iter().map(|answer| answer.took), share)
}

pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share) as usize]
}

pub(crate) fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub(crate) async fn pass(seconds: f64) {
    tokio::time::sleep(secs(seconds)).await;
}

#[track_caller]
pub(crate) fn assert_within(value: f64, least: f64, most: f64) {
    let is_within = (least..=most).contains(&value);
    assert!(is_within, "{value} is not within {least}..={most}");
}

/// A chat with the model `main`.
pub(crate) fn ask(text: impl ToString) -> Request<String> {
    chat("main", &text.to_string())
}

/// A chat with some more fields.
pub(crate) fn ask_with(path: &str, text: impl ToString, more: Value) -> Request<String> {
    let mut body: Value = serde_json::from_str(ask(text).body()).unwrap();
    for (name, value) in more.as_object().unwrap() {
        body[name] = value.clone();
    }
    post(path, body)
}

pub(crate) fn request(method: Method, path: &str, body: String) -> Request<String> {
    Request::builder()
        .method(method)
        .uri(format!("https://api.example.com{path}"))
        .header("authorization", "Bearer test-key")
        .header("content-type", "application/json")
        .body(body)
        .unwrap()
}

pub(crate) fn post(path: &str, body: Value) -> Request<String> {
    request(Method::POST, path, body.to_string())
}

pub(crate) fn get(path: impl AsRef<str>) -> Request<String> {
    request(Method::GET, path.as_ref(), String::new())
}

/// Changes to a request.
pub(crate) trait Amend {
    fn with(self, extension: impl Clone + Send + Sync + 'static) -> Self;
    fn header(self, name: &'static str, value: impl ToString) -> Self;
    fn at_host(self, host: &str) -> Self;
    fn interactive(self) -> Self;
}

impl Amend for Request<String> {
    fn with(mut self, extension: impl Clone + Send + Sync + 'static) -> Self {
        self.extensions_mut().insert(extension);
        self
    }

    fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        let value = value.to_string().parse().unwrap();
        self.headers_mut().insert(name, value);
        self
    }

    fn at_host(mut self, host: &str) -> Self {
        let path = self.uri().path_and_query().unwrap();
        *self.uri_mut() = format!("https://{host}{path}").parse().unwrap();
        self
    }

    fn interactive(self) -> Self {
        self.with(Workload::Interactive)
    }
}

pub(crate) fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::new(status).json(&json!({"error": {"code": code, "message": message}}))
}

pub(crate) fn throttled_for(seconds: f64) -> Reply {
    Reply::rate_limited().retry_after(secs(seconds))
}

/// A whole chat answer that reports these tokens.
pub(crate) fn completion(input: u64, output: u64) -> Value {
    json!({
        "choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": input, "completion_tokens": output},
    })
}

/// A server-sent event whose name is its type.
pub(crate) fn event(name: &str, mut data: Value) -> String {
    data["type"] = name.into();
    format!("event: {name}\ndata: {data}\n\n")
}

/// Whether the call's address or body has `text`.
pub(crate) fn mentions(call: &Call, text: &str) -> bool {
    call.uri.to_string().contains(text) || String::from_utf8_lossy(&call.body).contains(text)
}

pub(crate) fn count(mock: &Mock, is_counted: impl Fn(&Call) -> bool) -> usize {
    mock.calls().iter().filter(|call| is_counted(call)).count()
}

/// When each call reached the mock, in seconds.
pub(crate) fn times(mock: &Mock) -> Vec<f64> {
    let calls = mock.calls();
    calls.iter().map(|call| call.at.as_secs_f64()).collect()
}

/// The most of the sorted `times` that lie in any span of `period` seconds.
pub(crate) fn most_in_any(period: f64, times: &[f64]) -> usize {
    let from = |(index, start): (usize, &f64)| {
        times.partition_point(|time| *time < start + period - 1e-6) - index
    };
    times.iter().enumerate().map(from).max().unwrap_or(0)
}
