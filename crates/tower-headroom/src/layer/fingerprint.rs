//! Says which requests are the same to the provider.

use http::{HeaderName, request::Parts};
use sha2::{Digest, Sha256};

use crate::{
    engine::Call,
    schedule::{LaneKey, Lanes},
};

/// Headers that differ from one send to the next and have no bearing on the answer. Any other
/// may be a credential or a setting.
const VOLATILE: [&str; 24] = [
    // Framing, and words meant for caches.
    "content-length",
    "transfer-encoding",
    "cache-control",
    "pragma",
    // The client, its retries and its timeouts.
    "user-agent",
    "x-stainless-retry-count",
    "x-stainless-timeout",
    "x-stainless-read-timeout",
    "amz-sdk-invocation-id",
    "amz-sdk-request",
    // Tracing.
    "traceparent",
    "tracestate",
    "b3",
    "x-b3-traceid",
    "x-b3-spanid",
    "x-b3-parentspanid",
    "sentry-trace",
    "x-amzn-trace-id",
    "x-cloud-trace-context",
    "x-datadog-trace-id",
    "x-datadog-parent-id",
    "x-request-id",
    "x-client-request-id",
    "x-ms-client-request-id",
];

pub(crate) fn is_volatile(name: &str) -> bool {
    VOLATILE.contains(&name)
}

/// A digest of a request's method, URL, lasting headers and `content`, and its lane where the user
/// names lanes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint {
    digest: [u8; 32],
    lane: Option<LaneKey>,
}

impl Fingerprint {
    pub(crate) fn of(call: &Call, content: &[u8], lanes: Option<&Lanes>) -> Self {
        let (head, lanes) = (&call.request.head, lanes.filter(|it| it.has_custom_keys()));
        Self {
            digest: digest(head, content),
            lane: lanes.map(|lanes| lanes.key_of(head, None, call.model())),
        }
    }
}

fn digest(head: &Parts, content: &[u8]) -> [u8; 32] {
    let mut hasher = Sha256::new();
    // With its length first, no part can pass for the end of another.
    let mut feed = |part: &[u8]| {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    };
    let uri = &head.uri;
    feed(head.method.as_str().as_bytes());
    feed(uri.scheme_str().unwrap_or_default().as_bytes());
    feed(uri.authority().map_or("", |it| it.as_str()).as_bytes());
    feed(uri.path_and_query().map_or("", |it| it.as_str()).as_bytes());
    feed(content);

    let is_lasting = |(name, _): &(&HeaderName, _)| !is_volatile(name.as_str());
    let mut headers: Vec<_> = head.headers.iter().filter(is_lasting).collect();
    // Stable, as the order of one header's values has meaning.
    headers.sort_by_key(|(name, _)| name.as_str());
    for (name, value) in headers {
        feed(name.as_ref());
        feed(value.as_bytes());
    }
    hasher.finalize().into()
}
