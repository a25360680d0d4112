//! The span of a call, under OpenTelemetry's names.
//!
//! It has nothing of the URL but its origin: queries carry keys, and so do some paths.

use std::time::Duration;

use http::{Method, Response, request::Parts};
use tower_headroom_core::Kind;
use tracing::{Span, field::Empty, info_span};

use super::{TARGET, TRANSPORT_ERROR};
use crate::message::{self, Body, Report};

/// The ends of providers' host names, and their values of `gen_ai.provider.name`.
const PROVIDERS: [(&str, &str); 12] = [
    ("api.openai.com", "openai"),
    ("api.anthropic.com", "anthropic"),
    (".openai.azure.com", "azure.ai.openai"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
    ("api.cohere.com", "cohere"),
    ("api.cohere.ai", "cohere"),
    ("api.deepseek.com", "deepseek"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral_ai"),
    ("api.perplexity.ai", "perplexity"),
    ("api.x.ai", "x_ai"),
];

pub(super) fn open(head: &Parts) -> Span {
    info_span!(
        target: TARGET,
        "headroom",
        otel.kind = "client",
        otel.name = Empty,
        otel.status_code = Empty,
        http.request.method = method(&head.method),
        server.address = message::host(head),
        server.port = port(head),
        gen_ai.provider.name = provider(message::host(head)),
        gen_ai.operation.name = Empty,
        gen_ai.request.model = Empty,
        http.response.status_code = Empty,
        http.request.resend_count = Empty,
        "error.type" = Empty,
        headroom.verdict = Empty,
        headroom.waited = Empty,
        headroom.stop = Empty,
        headroom.fallback = Empty,
    )
}

/// Adds what the request's path and body say.
pub(super) fn name(span: &Span, head: &Parts, model: &str) {
    span.record("gen_ai.request.model", model);
    if let Some(operation) = operation(head.uri.path()) {
        span.record("gen_ai.operation.name", operation);
        span.record("otel.name", format!("{operation} {model}"));
    }
}

pub(super) fn close(span: &Span, sends: u32, waited: Duration, response: Option<&Response<Body>>) {
    // Signed, as OpenTelemetry has no other integers.
    if sends > 1 {
        span.record("http.request.resend_count", i64::from(sends - 1));
    }
    span.record("headroom.waited", waited.as_secs_f64());
    let mut error = Some(TRANSPORT_ERROR);
    if let Some(response) = response
        && let Some(report) = Report::of(response)
    {
        let kind = report.verdict.kind;
        error = (kind != Kind::Ok).then(|| kind.as_str());
        span.record(
            "http.response.status_code",
            i64::from(response.status().as_u16()),
        );
        span.record("headroom.verdict", kind.as_str());
        if let Some(stop) = report.stop {
            span.record("headroom.stop", stop.as_str());
        }
        if report.fallback.is_some() {
            span.record("headroom.fallback", report.model().unwrap_or_default());
        }
    }
    if let Some(error) = error {
        span.record("error.type", error);
        span.record("otel.status_code", "error");
    }
}

fn method(method: &Method) -> &str {
    match method.as_str() {
        known @ ("CONNECT" | "DELETE" | "GET" | "HEAD" | "OPTIONS" | "PATCH" | "POST" | "PUT"
        | "QUERY" | "TRACE") => known,
        _ => "_OTHER",
    }
}

fn port(head: &Parts) -> Option<i64> {
    let default = match head.uri.scheme_str()? {
        "http" => 80,
        _ => 443,
    };
    Some(head.uri.port_u16().unwrap_or(default).into())
}

fn provider(host: &str) -> Option<&'static str> {
    if host.starts_with("bedrock-runtime") && host.ends_with(".amazonaws.com") {
        return Some("aws.bedrock");
    }
    let known = PROVIDERS.iter().find(|(end, _)| host.ends_with(end));
    known.map(|(_, name)| *name)
}

fn operation(path: &str) -> Option<&'static str> {
    let mut segments = path.trim_end_matches('/').rsplit(['/', ':']);
    Some(match segments.next()? {
        "completions" if segments.next() != Some("chat") => "text_completion",
        "completions" | "chat" | "messages" | "responses" | "converse" | "converse-stream" => {
            "chat"
        }
        "embeddings" | "embed" | "embedContent" | "batchEmbedContents" => "embeddings",
        "generateContent" | "streamGenerateContent" => "generate_content",
        _ => return None,
    })
}
