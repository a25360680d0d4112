//! Reads a response, or an error, far enough to say what it means.

use std::{
    any::Any,
    error::Error,
    fmt, mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{Response, header::CONTENT_ENCODING};
use tokio::time::Instant;
use tower_headroom_core::{
    Kind, Verdict,
    response::{Classifier, Peek, Rule, Shape},
};

use super::{Call, Fault, stall::Watched, transport};
use crate::{message::Body, util::clock};

/// Reasoning models are silent for long.
const INFERENCE_TIMEOUT: Duration = Duration::from_secs(600);

/// How long the start of an ordinary API's success is waited for.
const BRIEF_LOOK: Duration = Duration::from_millis(250);

/// How long a model's stream, and its JSON answer, are held back until their first output.
const STREAM_HOLD: Duration = Duration::from_secs(30);
const ANSWER_HOLD: Duration = Duration::from_secs(120);

/// How much of a model's answer is read before the caller gets it. A stream may repeat the whole
/// request before its first output.
const READ_AHEAD: usize = 1 << 20;

type Judge = Arc<dyn Fn(&dyn Any) -> Option<Fault> + Send + Sync>;

/// The rules and bounds for reading, which the service nearest the client applies.
#[derive(Clone)]
pub(crate) struct Inspector {
    classifier: Classifier,
    /// The hosts that have rules of their own, with those and all others.
    by_host: Vec<(String, Classifier)>,
    judges: Vec<Judge>,
    pub(crate) no_redirects: bool,
    pub(crate) limit: Option<usize>,
    pub(crate) error_patience: Duration,
    pub(crate) answer_patience: Option<Duration>,
    pub(crate) stream_patience: Option<Duration>,
}

/// What is expected of one attempt's answer.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    is_inference: bool,
    streams: bool,
    pub(super) first_output_by: Option<Instant>,
    /// The user has set that timeout, and so wants a failover until it is over.
    holds_until_timeout: bool,
    stall_timeout: Option<Duration>,
    read_ahead: usize,
}

impl Expected {
    pub(super) fn of(call: &Call, sent_at: Instant) -> Self {
        let (options, is_inference) = (&call.context.options, call.is(|it| it.is_inference()));
        let usual = is_inference.then_some(INFERENCE_TIMEOUT);
        Self {
            is_inference,
            streams: call.is(|it| it.streams()),
            first_output_by: (options.first_output_timeout.or(usual))
                .map(|it| clock::after(sent_at, it)),
            holds_until_timeout: options.first_output_timeout.is_some(),
            stall_timeout: options.stall_timeout.or(usual),
            read_ahead: call.context.read_ahead.unwrap_or(READ_AHEAD),
        }
    }
}

/// How the reading of a response ended.
pub(super) enum Inspected {
    Read(Verdict),
    /// It broke off before the caller had any of it.
    CutOff(Verdict),
    TimedOut,
}

impl Inspector {
    pub(crate) const DEFAULT: &Self = &Self {
        classifier: Classifier::new(),
        by_host: Vec::new(),
        judges: Vec::new(),
        no_redirects: false,
        limit: None,
        error_patience: Duration::from_secs(2),
        answer_patience: None,
        stream_patience: None,
    };

    /// Adds a rule for `host`, or for all hosts.
    pub(crate) fn add_rule(&mut self, host: Option<String>, rule: Rule) {
        let is_for = |known: &str| {
            host.as_ref()
                .is_none_or(|it| it.eq_ignore_ascii_case(known))
        };
        if let Some(host) = host
            .as_ref()
            .filter(|_| !self.by_host.iter().any(|it| is_for(&it.0)))
        {
            self.by_host.push((host.clone(), self.classifier.clone()));
        }
        let of_hosts = self
            .by_host
            .iter_mut()
            .filter(|it| is_for(&it.0))
            .map(|it| &mut it.1);
        for classifier in of_hosts.chain(host.is_none().then_some(&mut self.classifier)) {
            *classifier = mem::take(classifier).rule(rule.clone());
        }
    }

    pub(crate) fn add_judge<E: Error + 'static>(
        &mut self,
        judge: impl Fn(&E) -> Option<Fault> + Send + Sync + 'static,
    ) {
        let judge = move |error: &dyn Any| judge(transport::downcast(error)?);
        self.judges.push(Arc::new(judge));
    }

    pub(super) fn fault(&self, error: &dyn Any) -> Fault {
        let known = || match transport::recognise(error) {
            Some(Fault::ConnectFailed) if self.no_redirects => Some(Fault::NeverSent),
            known => known,
        };
        let judged = self.judges.iter().find_map(|judge| judge(error));
        judged.or_else(known).unwrap_or(Fault::Unanswered)
    }

    /// How long a success is held back in case it turns out to be a failure.
    fn patience(&self, shape: Shape, expected: &Expected) -> Duration {
        let (chosen, usual) = match shape {
            Shape::Json if !expected.streams => (self.answer_patience, ANSWER_HOLD),
            _ => (self.stream_patience, STREAM_HOLD),
        };
        chosen.unwrap_or(match expected.is_inference {
            true if expected.holds_until_timeout => Duration::MAX,
            true => usual,
            false => BRIEF_LOOK,
        })
    }

    pub(super) async fn inspect(
        &self,
        host: &str,
        response: &mut Response<Body>,
        expected: &Expected,
    ) -> Inspected {
        let (status, headers) = (response.status(), response.headers());
        let awaits_output = expected.is_inference && status.is_success();
        let mut peek = match awaits_output {
            true => Peek::of_inference(
                status,
                headers,
                self.limit.unwrap_or(READ_AHEAD),
                expected.streams,
            ),
            false => Peek::new(status, headers, self.limit.unwrap_or(Peek::DEFAULT_LIMIT)),
        };
        let body = response.body_mut();
        if !body.buffered().is_empty() {
            peek.feed(body.buffered());
        }
        if peek.wants_more() && !body.is_whole() {
            let patience = match peek.shape() {
                Shape::Error => self.error_patience,
                shape => self.patience(shape, expected),
            };
            let left = |by: Instant| by.saturating_duration_since(Instant::now());
            let time_left = expected.first_output_by.map_or(Duration::MAX, left);
            let feed = |chunk: &_| {
                peek.feed(chunk);
                peek.wants_more()
            };
            body.read_ahead(patience.min(time_left), feed).await;
            let is_open = peek.wants_more() && !body.is_whole() && !body.has_failed();
            if awaits_output
                && is_open
                && expected.first_output_by.map(left) == Some(Duration::ZERO)
            {
                return Inspected::TimedOut;
            }
        }
        if body.is_whole() {
            peek.end();
        }

        let own_rules = self
            .by_host
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(host));
        let classifier = own_rules.map_or(&self.classifier, |it| &it.1);
        let mut verdict = classifier.classify(status, response.headers(), &peek, SystemTime::now);
        if verdict.kind != Kind::Ok {
            return Inspected::Read(verdict);
        }

        // A caller can do nothing with a part of a JSON answer, so it waits for all of it.
        let is_document = awaits_output && !expected.streams && peek.shape() == Shape::Json;
        let is_plain = !response.headers().contains_key(CONTENT_ENCODING);
        let body = response.body_mut();
        if is_document && !peek.wants_more() && !body.is_whole() {
            let stall = expected.stall_timeout.unwrap_or(INFERENCE_TIMEOUT);
            body.read_while_flowing(expected.read_ahead, stall).await;
            if !(body.is_whole()
                || body.has_failed()
                || body.buffered().len() > expected.read_ahead)
            {
                return Inspected::TimedOut;
            }
        }
        // Where a closed connection ends the body, only its last byte shows that it is cut short.
        let is_open_ended = || {
            let json = body.buffered().trim_ascii();
            json.starts_with(b"{") && !json.ends_with(b"}")
        };
        if body.has_failed() && status.is_success()
            || is_document && is_plain && body.is_whole() && is_open_ended()
        {
            (verdict.kind, verdict.maybe_processed) = (Kind::ServerError, true);
            return Inspected::CutOff(verdict);
        }

        let first_output_by = expected
            .first_output_by
            .filter(|_| awaits_output && peek.wants_more());
        if let Some(stall) = expected.stall_timeout.filter(|_| !body.is_whole()) {
            let deadline = first_output_by.unwrap_or_else(|| clock::after(Instant::now(), stall));
            let body = mem::take(body);
            *response.body_mut() = Watched::wrap(body, response.headers(), deadline, stall);
        }
        Inspected::Read(verdict)
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector")
            .field("classifier", &self.classifier)
            .finish_non_exhaustive()
    }
}
