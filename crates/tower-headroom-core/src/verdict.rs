//! What a response means.

use std::{fmt, time::Duration};

use crate::{Quota, Unit};

/// What a response means, and what it says of the quota. It holds none of the provider's text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict {
    /// What happened.
    pub kind: Kind,
    /// Which limit was hit, where the response says.
    pub limit: Option<Limit>,
    /// The wait that the response states. An absurdly long one saturates.
    pub wait: Option<Duration>,
    /// The time until the exhausted limit really resets, where that is known. For a daily
    /// allowance it can be far beyond `wait`.
    pub reset: Option<Duration>,
    /// What the headers say of the quota.
    pub quota: Quota,
    /// A code from the origin itself says that the whole account is out of money or allowance.
    /// Wording never does, nor does an error that the origin only passes on.
    pub names_account: bool,
    /// A rejection whose code says that the model or deployment does not exist.
    pub model_gone: bool,
    /// The request may have taken effect, so that only a safe one can be sent again.
    ///
    /// It is true of every failure but those that prove that nothing was done: a 429, or a
    /// vendor's own code for a throttle or overload on an answer that is no 2xx.
    pub maybe_processed: bool,
    /// What `x-should-retry` or `Stripe-Should-Retry` says of a failure.
    pub should_retry: Option<bool>,
}

impl Verdict {
    /// A verdict that says nothing beyond its kind.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            limit: None,
            wait: None,
            reset: None,
            quota: Quota::default(),
            names_account: false,
            model_gone: false,
            maybe_processed: kind == Kind::ServerError,
            should_retry: None,
        }
    }

    /// How long to wait before the request can succeed, as far as the response tells.
    ///
    /// For a spent allowance it is the true reset. Otherwise it is the stated wait, or without
    /// one the reset of the exhausted limit.
    pub fn hint(&self) -> Option<Duration> {
        match self.kind {
            Kind::QuotaExhausted => self.reset.max(self.wait),
            Kind::RateLimited | Kind::SlowDown => self.wait.or(self.reset),
            _ => self.wait,
        }
    }
}

/// The kinds of answer that call for different reactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Not a failure.
    Ok,
    /// A short-term limit was hit. A brief wait cures it.
    RateLimited,
    /// Traffic grew too quickly. It has to fall, then climb gradually.
    SlowDown,
    /// The provider has no capacity just now, whatever the caller's quota.
    Overloaded,
    /// The provider failed, and may have processed the request.
    ServerError,
    /// The allowance for the day, month or plan is spent.
    QuotaExhausted,
    /// The account needs money or a higher spending cap. No wait cures it.
    Billing,
    /// The request exceeds the whole allowance, so it can never succeed on this model.
    TooLarge,
    /// The request itself is at fault: malformed, unauthorised and the like.
    Rejected,
}

impl Kind {
    /// The name used in logs and metrics, such as `rate_limited`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::RateLimited => "rate_limited",
            Self::SlowDown => "slow_down",
            Self::Overloaded => "overloaded",
            Self::ServerError => "server_error",
            Self::QuotaExhausted => "quota_exhausted",
            Self::Billing => "billing",
            Self::TooLarge => "too_large",
            Self::Rejected => "rejected",
        }
    }

    /// Whether the provider asks for fewer calls.
    pub fn is_throttle(self) -> bool {
        matches!(self, Self::RateLimited | Self::SlowDown)
    }

    /// Whether the provider itself is in trouble.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Overloaded | Self::ServerError)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The limit that a refusal names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// Calls in a period.
    Requests,
    /// Input and output tokens together.
    Tokens,
    /// Prompt tokens.
    InputTokens,
    /// Generated tokens.
    OutputTokens,
    /// Calls in flight at once.
    Concurrency,
}

impl Limit {
    /// What the limit counts over time. Concurrency has no such unit.
    pub fn unit(self) -> Option<Unit> {
        match self {
            Self::Requests => Some(Unit::Requests),
            Self::Tokens => Some(Unit::Tokens),
            Self::InputTokens => Some(Unit::InputTokens),
            Self::OutputTokens => Some(Unit::OutputTokens),
            Self::Concurrency => None,
        }
    }

    /// The name used in logs and metrics, such as `input_tokens`.
    pub fn as_str(self) -> &'static str {
        self.unit().map_or("concurrency", Unit::as_str)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
