//! The account of a call that comes back with its response.

use std::{fmt, sync::Arc, time::Duration};

use compact_str::CompactString;
use http::{HeaderValue, Response};
use tower_headroom_core::{Kind, Verdict};

use super::{Refusal, SHOULD_RETRY, Target};

/// What happened to a call. Every layer leaves one in the response's extensions.
///
/// ```
/// use tower_headroom::{Kind, Report};
///
/// fn needs_money<B>(response: &http::Response<B>) -> bool {
///     let report = response.extensions().get::<Report>();
///     report.is_some_and(|report| report.verdict().kind == Kind::Billing)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) verdict: Verdict,
    pub(crate) attempts: u32,
    pub(crate) waited: Duration,
    pub(crate) model: Option<CompactString>,
    pub(crate) fallback: Option<Target>,
    pub(crate) member: Option<Arc<str>>,
    pub(crate) tried: Vec<String>,
    pub(crate) stop: Option<Stop>,
    pub(crate) local: bool,
    pub(crate) cached: bool,
    pub(crate) batch_size: usize,
}

impl Report {
    pub(crate) fn new(verdict: Verdict) -> Self {
        Self {
            verdict,
            attempts: 0,
            waited: Duration::ZERO,
            model: None,
            fallback: None,
            member: None,
            tried: Vec::new(),
            stop: None,
            local: false,
            cached: false,
            batch_size: 1,
        }
    }

    /// What this response means.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// How many times the request was sent, to all targets together.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The time spent in queues and between attempts.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// The model that this response is from, if a layer read the request and it names one.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The fallback that this response is from, or `None` for the primary.
    pub fn fallback(&self) -> Option<&Target> {
        self.fallback.as_ref()
    }

    /// The name of the pool's [`Member`](crate::Member) that this response is from.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// The models that were tried, in order, if the call went beyond its primary.
    pub fn tried(&self) -> &[String] {
        &self.tried
    }

    /// Why a failed call was not tried again.
    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// Whether a layer made this failure itself, and it is not the provider's answer.
    pub fn is_local(&self) -> bool {
        self.local
    }

    /// Whether the cache gave the answer to an equal request, and this one was not sent.
    pub fn is_cached(&self) -> bool {
        self.cached
    }

    /// How many requests shared the call that this response is from. It is 1 unless they were
    /// merged.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    pub(crate) fn of<B>(response: &Response<B>) -> Option<&Self> {
        response.extensions().get()
    }

    pub(crate) fn of_mut<B>(response: &mut Response<B>) -> Option<&mut Self> {
        response.extensions_mut().get_mut()
    }
}

/// Why a failed call was not tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// No resend can cure this kind of failure.
    Final,
    /// The response carries `x-should-retry: false`.
    Forbidden,
    /// The request may have been processed, and is not safe to repeat.
    Unsafe,
    /// The request's body is over the replay limit.
    BodyTooLarge,
    /// The attempts are used up.
    Attempts,
    /// The next attempt would come after the deadline.
    Deadline,
    /// The retry budget is empty.
    Budget,
    /// The request, or its resend, was refused locally.
    Refused(Refusal),
}

impl Stop {
    /// The name used in logs and metrics, such as `deadline`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Final => "final",
            Self::Forbidden => "forbidden",
            Self::Unsafe => "unsafe",
            Self::BodyTooLarge => "body_too_large",
            Self::Attempts => "attempts",
            Self::Deadline => "deadline",
            Self::Budget => "budget",
            Self::Refused(refusal) => refusal.as_str(),
        }
    }

    /// Notes the stop on a response, and tells retry loops further out to stop as well.
    pub(crate) fn mark<B>(self, response: &mut Response<B>) {
        let Some(report) = Report::of_mut(response) else {
            return;
        };
        report.stop = Some(self);
        // The caller may still have a body that we could not keep, a fresh credential, or another
        // replica to go to.
        let may_do_better = matches!(
            self,
            Self::BodyTooLarge | Self::Refused(Refusal::ShuttingDown)
        ) || report.verdict.kind == Kind::Rejected && !report.local;
        if !may_do_better {
            response
                .headers_mut()
                .try_insert(SHOULD_RETRY, HeaderValue::from_static("false"))
                .ok();
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
