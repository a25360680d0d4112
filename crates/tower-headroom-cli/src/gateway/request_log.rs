//! The line of log for each request, and the totals that `headroom run` prints.

use std::{
    borrow::Cow,
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use http::{Method, Response, Uri, request::Parts};
use indicatif::{FormattedDuration, HumanCount};
use tower_headroom::{Body, Kind, Report, Tenant};

/// The status that nginx logs for a caller that left before its answer.
const CALLER_LEFT: u16 = 499;
const LONGEST_WORD: usize = 24;

/// One request. If it is dropped before its end, the caller has hung up.
pub(super) struct Entry<'a> {
    method: Method,
    uri: Uri,
    started: Instant,
    totals: Option<&'a Totals>,
    has_ended: bool,
    pub(super) upstream: Option<&'a Uri>,
    pub(super) tenant: Option<Tenant>,
}

impl<'a> Entry<'a> {
    pub(super) fn begin(head: &Parts, totals: Option<&'a Totals>) -> Self {
        Self {
            method: head.method.clone(),
            uri: head.uri.clone(),
            started: Instant::now(),
            totals,
            has_ended: false,
            upstream: None,
            tenant: None,
        }
    }

    /// `cause` is why the upstream gave no answer.
    pub(super) fn end(mut self, response: Response<Body>, cause: Option<&str>) -> Response<Body> {
        self.has_ended = true;
        self.write(
            response.status().as_u16(),
            response.extensions().get(),
            cause,
        );
        response
    }

    fn write(&self, status: u16, report: Option<&Report>, cause: Option<&str>) {
        if let Some(totals) = self.totals {
            totals.count(status, report);
        }
        if let Some(cause) = cause {
            let upstream = self.upstream.and_then(Uri::host);
            tracing::warn!(target: "headroom", upstream, cause, "no answer");
        }
        let failure = report
            .map(|it| it.verdict().kind)
            .filter(|kind| *kind != Kind::Ok);
        tracing::info!(
            target: "headroom::request",
            message = "request",
            method = self.method.as_str(),
            path = &*without_ids(self.uri.path()),
            status,
            ms = self.started.elapsed().as_millis() as u64,
            waited_ms = report.map(|it| it.waited().as_millis() as u64),
            attempts = report.map(Report::attempts),
            model = report.and_then(Report::model),
            member = report.and_then(Report::member),
            tenant = self.tenant.as_ref().map(Tenant::name),
            verdict = failure.map(Kind::as_str),
            stop = report.and_then(Report::stop).map(|stop| stop.as_str()),
            cached = report.is_some_and(Report::is_cached).then_some(true),
        );
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.write(CALLER_LEFT, None, None);
        }
    }
}

/// Some APIs take a key in the path, so only words and versions are shown, and `*` for the rest.
fn without_ids(path: &str) -> Cow<'_, str> {
    let is_word = |segment: &[u8]| {
        let letters = match segment {
            [b'v', b'0'..=b'9', rest @ ..] => rest,
            _ => segment,
        };
        let is_letter = |byte: &u8| byte.is_ascii_lowercase() || *byte == b'_';
        segment.len() <= LONGEST_WORD && letters.iter().all(is_letter)
    };
    if path.as_bytes().split(|byte| *byte == b'/').all(is_word) {
        return path.into();
    }
    let segments = path
        .split('/')
        .map(|it| if is_word(it.as_bytes()) { it } else { "*" });
    segments.collect::<Vec<_>>().join("/").into()
}

#[derive(Default)]
pub(crate) struct Totals {
    succeeded: AtomicU64,
    failed: AtomicU64,
    abandoned: AtomicU64,
    resends: AtomicU64,
    longest_wait_ms: AtomicU64,
}

impl Totals {
    fn count(&self, status: u16, report: Option<&Report>) {
        let is_ok = report.is_some_and(|report| report.verdict().kind == Kind::Ok);
        let outcome = match status {
            ..400 if is_ok => &self.succeeded,
            CALLER_LEFT if report.is_none() => &self.abandoned,
            _ => &self.failed,
        };
        outcome.fetch_add(1, Relaxed);
        if let Some(report) = report {
            self.resends
                .fetch_add(report.attempts().saturating_sub(1).into(), Relaxed);
            self.longest_wait_ms
                .fetch_max(report.waited().as_millis() as u64, Relaxed);
        }
    }

    fn outcomes(&self) -> [u64; 3] {
        [&self.succeeded, &self.failed, &self.abandoned].map(|count| count.load(Relaxed))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.outcomes() == [0; 3]
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [succeeded, failed, abandoned] = self.outcomes().map(HumanCount);
        write!(f, "Succeeded: {succeeded}. Failed: {failed}. ")?;
        if abandoned.0 > 0 {
            write!(f, "Given up by the command: {abandoned}. ")?;
        }
        let wait = std::time::Duration::from_millis(self.longest_wait_ms.load(Relaxed));
        let resends = HumanCount(self.resends.load(Relaxed));
        write!(
            f,
            "Resends: {resends}. Longest wait: {}.",
            FormattedDuration(wait)
        )
    }
}
