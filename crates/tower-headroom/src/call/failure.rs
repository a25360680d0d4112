//! A failed attempt, and whether its request may be sent again.

use std::time::Duration;

use http::{HeaderName, StatusCode};
use tower_headroom_core::{Kind, request::Facts};

use super::{Call, Outcome};
use crate::{Report, SafeToResend, Stop, report::SHOULD_RETRY, transport::Fault};

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A failure in the terms that retry and fallback decide by.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(crate) kind: Kind,
    /// None for a transport error.
    pub(crate) status: Option<StatusCode>,
    pub(crate) hint: Option<Duration>,
    /// The response says not to retry.
    pub(crate) forbids_retry: bool,
    pub(crate) model_only: bool,
    /// Why a layer below gave up.
    pub(crate) stop: Option<Stop>,
}

impl Failure {
    /// None for a success.
    pub(crate) fn of<E>(outcome: &Outcome<E>, call: &Call) -> Option<Self> {
        let Ok(response) = outcome else {
            let is_fatal = call.state.last.fault == Some(Fault::Fatal);
            return Some(Self {
                kind: if is_fatal {
                    Kind::Rejected
                } else {
                    Kind::ServerError
                },
                status: None,
                hint: None,
                forbids_retry: false,
                model_only: false,
                stop: None,
            });
        };
        let Report { verdict, stop, .. } = Report::of(response)?;
        (verdict.kind != Kind::Ok).then(|| Self {
            kind: verdict.kind,
            status: Some(response.status()),
            hint: call
                .state
                .last
                .advice
                .map_or_else(|| verdict.hint(), |advice| advice.hint),
            forbids_retry: response
                .headers()
                .get(SHOULD_RETRY)
                .is_some_and(|v| v == "false"),
            model_only: !verdict.names_account,
            stop: *stop,
        })
    }

    /// Whether waiting can cure it.
    pub(crate) fn can_pass(&self) -> bool {
        self.kind.is_throttle()
            || self.kind.is_outage()
            || self.kind == Kind::QuotaExhausted && self.hint.is_some()
    }
}

impl Call {
    /// Whether the same request may go to the same place again.
    pub(crate) fn may_resend(&mut self) -> Result<(), Stop> {
        let has_key = self
            .head
            .headers
            .get(IDEMPOTENCY_KEY)
            .is_some_and(|key| !key.is_empty());
        self.may_repeat(has_key && !self.state.moved)
    }

    /// Whether the request may go somewhere else. No idempotency key reaches that far.
    pub(crate) fn may_move(&mut self) -> Result<(), Stop> {
        self.may_repeat(false)
    }

    fn may_repeat(&mut self, deduplicated: bool) -> Result<(), Stop> {
        if !self.keep() {
            return Err(Stop::BodyTooLarge);
        }
        if !self.state.maybe_processed || self.head.method.is_idempotent() {
            return Ok(());
        }
        let harmless = deduplicated
            || self.head.extensions.get::<SafeToResend>().is_some()
            || self.facts().is_some_and(Facts::is_stateless_inference);
        // Even a harmless call costs money, so only one that got no answer is written off.
        match harmless && self.state.unanswered <= 1 {
            true => Ok(()),
            false => Err(Stop::Unsafe),
        }
    }
}
