//! A stored answer.

use std::time::Duration;

use bytes::Bytes;
use compact_str::CompactString;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version, header};
use tokio::time::Instant;
use tower_headroom_core::{Kind, Verdict};

use super::control::{self, Control};
use crate::{Body, Report};

/// Marks a hit for those who see only HTTP.
const CACHE_HEADER: HeaderName = HeaderName::from_static("x-headroom-cache");

/// About what an entry, its key and moka's records of it take beside the answer.
const ENTRY_OVERHEAD: usize = 512;

/// About what a header takes in its map beside its text.
const HEADER_OVERHEAD: usize = 128;

/// Headers about one connection or one moment.
const TRANSIENT_HEADERS: [&str; 7] = [
    "connection",
    "date",
    "keep-alive",
    "set-cookie",
    "trailer",
    "transfer-encoding",
    "x-should-retry",
];

/// Vendors name the state of a quota in many ways, each with one of these in it.
const QUOTA_WORDS: [&str; 6] = [
    "ratelimit",
    "rate-limit",
    "retry-after",
    "remaining",
    "quota",
    "x-codex-",
];

#[derive(Clone)]
pub(super) struct Entry {
    version: Version,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    model: Option<CompactString>,
    received: Instant,
    /// How old it already was when it came.
    first_age: Duration,
    /// The oldest that the provider lets it get.
    max_age: Duration,
}

impl Entry {
    /// An entry that still lacks its body, if the head allows one.
    pub(super) fn begin(response: &Response<Body>) -> Option<Self> {
        let (report, headers) = (Report::of(response)?, response.headers());
        let control = Control::of(headers);
        let first_age = headers
            .get(header::AGE)
            .and_then(|age| age.to_str().ok()?.parse().ok())
            .map_or(Duration::ZERO, Duration::from_secs);
        let is_storable = response.status() == StatusCode::OK
            && report.verdict.kind == Kind::Ok
            && report.fallback.is_none()
            && !control.no_store
            && first_age < control.max_age
            && !control::varies_beyond_key(headers);
        is_storable.then(|| Self {
            version: response.version(),
            headers: lasting(headers),
            body: Bytes::new(),
            model: report.model.clone(),
            received: Instant::now(),
            first_age,
            max_age: control.max_age,
        })
    }

    /// The bytes that it takes in memory.
    pub(super) fn weight(&self) -> usize {
        let header = |(name, value): (&HeaderName, &HeaderValue)| {
            HEADER_OVERHEAD + name.as_str().len() + value.len()
        };
        ENTRY_OVERHEAD + self.headers.iter().map(header).sum::<usize>() + self.body.len()
    }

    fn age(&self) -> Duration {
        self.first_age.saturating_add(self.received.elapsed())
    }

    pub(super) fn is_younger_than(&self, limit: Duration) -> bool {
        self.age() < limit.min(self.max_age)
    }

    pub(super) fn replay(&self) -> Response<Body> {
        let mut response = Response::new(Body::from(self.body.clone()));
        *response.version_mut() = self.version;
        let headers = response.headers_mut();
        headers.clone_from(&self.headers);
        // These fail only on a map that is already as large as one can be.
        (headers.try_insert(header::AGE, self.age().as_secs().into())).ok();
        (headers.try_insert(CACHE_HEADER, HeaderValue::from_static("hit"))).ok();
        response.extensions_mut().insert(Report {
            cached: true,
            model: self.model.clone(),
            ..Report::new(Verdict::new(Kind::Ok))
        });
        response
    }
}

/// The headers that will still be true later.
fn lasting(headers: &HeaderMap) -> HeaderMap {
    let lasts = |name: &str| {
        !TRANSIENT_HEADERS.contains(&name) && !QUOTA_WORDS.iter().any(|word| name.contains(word))
    };
    let mut kept = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| lasts(name.as_str())) {
        // A clone would keep the connection's whole read buffer alive.
        if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
            copy.set_sensitive(value.is_sensitive());
            kept.append(name, copy);
        }
    }
    kept
}
