//! Everything that the layers tell an operator: events, a span for each call, and metrics.
//!
//! Nothing here passes on a credential, a prompt or a provider's message. A model's name comes from
//! the caller, so it is always a string field, which subscribers quote and escape.

#[cfg_attr(not(feature = "metrics"), path = "no_meter.rs")]
mod meter;
mod metric;
pub(crate) mod savings;
mod span;

use std::{mem, sync::Arc, time::Duration};

use compact_str::CompactString;
use http::{Response, StatusCode, request::Parts};
use tokio::time::Instant;
use tower_headroom_core::{Kind, Usage, health::Block};
use tracing::{Span, debug, info, trace, warn};

use self::meter::{Candidate, Series};
pub(crate) use self::meter::{LaneGauges, Raised};
use crate::message::{self, Body, Refused, Report, Stop, Workload};

const TARGET: &str = "tower_headroom";

/// Stands where a verdict would, for a send that got no response.
const TRANSPORT_ERROR: &str = "transport_error";

/// What names a lane in logs, metrics and snapshots. It holds no credential.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub(crate) host: CompactString,
    pub(crate) model: Option<CompactString>,
    /// Its pool and its name there.
    pub(crate) member: Option<(Arc<str>, Arc<str>)>,
}

/// One call, as operators see it. All our services in a stack share it.
#[derive(Clone, Default)]
pub(crate) struct Trace {
    span: Option<Arc<Span>>,
    /// The labels of the request as it came, and as it was last sent.
    primary: Series,
    current: Series,
    model: Option<CompactString>,
    is_labelled: bool,
    has_moved: bool,
}

/// One send to the inner service.
pub(crate) struct Sending(Candidate);

/// Counts the tokens of one answer, which may outlive its call.
#[derive(Clone, Copy)]
pub(crate) struct TokenCounter(Series);

impl Trace {
    pub(crate) fn begin(head: &Parts) -> Self {
        let span = span::open(head);
        Self {
            span: (!span.is_disabled()).then(|| Arc::new(span)),
            ..Self::default()
        }
    }

    /// The call's span, if any subscriber wants it.
    pub(crate) fn span(&self) -> Option<Span> {
        self.span.as_deref().cloned()
    }

    /// The model that the request was last meant for.
    pub(crate) fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The request has been read.
    pub(crate) fn read(&mut self, head: &Parts, model: Option<&str>) {
        if self.model.is_none()
            && let (Some(span), Some(model)) = (&self.span, model)
        {
            span::name(span, head, model);
        }
        self.label(message::host(head), model);
    }

    /// The request turns to another member or model. `fell_back` if that is a fallback, and new.
    pub(crate) fn turn_to(&mut self, host: &str, model: Option<&str>, fell_back: Option<&str>) {
        self.has_moved = true;
        self.label(host, model);
        if let Some(from) = fell_back {
            info!(target: TARGET, from, to = model, "falling back");
            (self.primary).count(&metric::FALLBACKS, self.current.model(), 1);
        }
    }

    fn label(&mut self, host: &str, model: Option<&str>) {
        (self.model, self.is_labelled) = (model.map(Into::into), true);
        self.set_series(Series::of(host, model));
    }

    fn set_series(&mut self, series: Series) {
        self.current = series;
        if !self.has_moved {
            self.primary = series;
        }
    }

    /// The request waits, for as long as the result is kept.
    pub(crate) fn queued(&self, workload: Workload) -> Raised {
        self.current.raise(&metric::QUEUED, workload.as_str())
    }

    /// The request has passed the queue. It is in flight for as long as the result is kept.
    pub(crate) fn admitted(&self, workload: Workload, waited: Duration) -> Raised {
        trace!(target: TARGET, model = self.model(), ?waited, "admitted");
        (self.current).time(&metric::QUEUE_WAIT, workload.as_str(), || waited);
        self.current.raise(&metric::IN_FLIGHT, "")
    }

    pub(crate) fn sending(&mut self, head: &Parts) -> Sending {
        if !mem::replace(&mut self.is_labelled, true) {
            self.read(head, None);
        }
        Sending(Candidate::unless_proven(self.current, || {
            message::host(head)
        }))
    }

    /// A send has ended, with a response or with a transport error.
    pub(crate) fn answered(
        &mut self,
        send: Sending,
        took: Duration,
        response: Option<(StatusCode, Kind)>,
    ) {
        let kind = response.map(|(_, kind)| kind);
        let verdict = kind.map_or(TRANSPORT_ERROR, Kind::as_str);
        let status = response.map(|(status, _)| status.as_u16());
        trace!(target: TARGET, model = self.model(), status, kind = verdict, ?took, "answered");
        if let Some(series) = send.0.series(self.model(), kind == Some(Kind::Ok)) {
            self.set_series(series);
        }
        self.current.count(&metric::RESPONSES, verdict, 1);
        (self.current).time(&metric::RESPONSE_DURATION, verdict, || took);
    }

    pub(crate) fn token_counter(&self) -> TokenCounter {
        TokenCounter(self.current)
    }

    pub(crate) fn retrying(
        &self,
        status: Option<StatusCode>,
        kind: Kind,
        delay: Duration,
        attempt: u32,
    ) {
        let kind = status.map_or(TRANSPORT_ERROR, |_| kind.as_str());
        let status = status.map(|status| status.as_u16());
        info!(target: TARGET, model = self.model(), status, kind, ?delay, attempt, "retrying");
        self.current.count(&metric::RETRIES, kind, 1);
    }

    pub(crate) fn gave_up(&self, stop: Stop) {
        debug!(target: TARGET, model = self.model(), stop = stop.as_str(), "not retrying");
    }

    pub(crate) fn budget_empty(&self) {
        info!(target: TARGET, model = self.model(), "the retry budget is empty");
        self.current.count(&metric::BUDGET_REFUSALS, "", 1);
    }

    pub(crate) fn refused(&self, (why, retry_after): Refused) {
        let (cause, retry_after) = (why.as_str(), retry_after.map(tracing::field::debug));
        info!(target: TARGET, model = self.model(), cause, retry_after, "refused locally");
        self.current.count(&metric::LOCAL_REFUSALS, cause, 1);
    }

    /// The call has ended, after `sends` and with `waited` spent between them.
    pub(crate) fn end(
        &self,
        (workload, started): (Workload, Instant),
        (sends, waited): (u32, Duration),
        response: Option<&Response<Body>>,
    ) {
        if cfg!(feature = "metrics") {
            let report = response.and_then(Report::of);
            let verdict = report.map_or(TRANSPORT_ERROR, |report| report.verdict.kind.as_str());
            self.primary.count(&metric::CALLS, verdict, 1);
            (self.primary).time(&metric::CALL_DURATION, workload.as_str(), || {
                started.elapsed()
            });
        }
        if let Some(span) = &self.span {
            span::close(span, sends, waited, response);
        }
    }
}

impl TokenCounter {
    pub(crate) fn count(self, usage: Usage) {
        self.0.count(&metric::TOKENS, "input", usage.input);
        self.0.count(&metric::TOKENS, "output", usage.output);
    }
}

pub(crate) fn lane_changed(lane: &Label, block: Option<Block>) {
    let (host, model) = (lane.host.as_str(), lane.model.as_deref());
    let state = block.map_or("open", Block::as_str);
    match block {
        None | Some(Block::Held) => info!(target: TARGET, host, model, state, "lane changed"),
        _ => warn!(target: TARGET, host, model, state, "lane changed"),
    }
}

pub(crate) fn misconfigured(problem: &'static str) {
    warn!(target: TARGET, "{problem}");
}
