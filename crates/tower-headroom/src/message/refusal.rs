//! Responses that the layers make themselves.

use std::{fmt, time::Duration};

use http::{HeaderValue, Response, StatusCode, header};
use tower_headroom_core::{Kind, Verdict, health::Block};

use super::{Body, LOCAL, Report, Stop};

/// Why a request will not be sent, and when it is worth another try.
pub(crate) type Refused = (Refusal, Option<Duration>);

/// Why a request was answered locally.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// The provider asked for a longer wait than the request has. A 429.
    Held,
    /// The quota or the slots have no room in time. A 429.
    Saturated,
    /// The queue is at its bound. A 429.
    QueueFull,
    /// The allowance for the day, month or plan is spent. A 429.
    QuotaExhausted,
    /// The account needs money. A 429.
    Billing,
    /// The provider is failing every call. A 503.
    Outage,
    /// The request's own body failed. A 400.
    UnreadableBody,
    /// A [`Cap`](crate::Cap) of your own is reached. A 429.
    Cap,
    /// The lanes have been [closed](crate::Lanes::close). A 503, which a caller may retry elsewhere.
    ShuttingDown,
    /// The function that looks up a credential failed. A 503.
    NoCredential,
    /// The request cannot be changed to suit any pool member or fallback that is left. A 400.
    Unsuitable,
    /// The request was sent, but gave no output in time. A 504.
    TimedOut,
}

impl Refusal {
    /// The name used in logs, metrics and the `x-headroom-local` header, such as `queue_full`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Saturated => "saturated",
            Self::QueueFull => "queue_full",
            Self::QuotaExhausted => "quota_exhausted",
            Self::Billing => "billing",
            Self::Outage => "outage",
            Self::UnreadableBody => "unreadable_body",
            Self::Cap => "cap",
            Self::ShuttingDown => "shutting_down",
            Self::NoCredential => "no_credential",
            Self::Unsuitable => "unsuitable",
            Self::TimedOut => "timed_out",
        }
    }

    /// The verdict, status and the error type that providers use for the same thing.
    fn meaning(self) -> (Kind, StatusCode, &'static str) {
        let too_many = StatusCode::TOO_MANY_REQUESTS;
        match self {
            Self::Held | Self::Saturated | Self::QueueFull => {
                (Kind::RateLimited, too_many, "rate_limit_error")
            }
            Self::QuotaExhausted | Self::Cap => {
                (Kind::QuotaExhausted, too_many, "usage_limit_reached")
            }
            Self::Billing => (Kind::Billing, too_many, "insufficient_quota"),
            Self::TimedOut => (
                Kind::ServerError,
                StatusCode::GATEWAY_TIMEOUT,
                "timeout_error",
            ),
            Self::Outage | Self::ShuttingDown | Self::NoCredential => (
                Kind::Overloaded,
                StatusCode::SERVICE_UNAVAILABLE,
                "overloaded_error",
            ),
            Self::UnreadableBody | Self::Unsuitable => (
                Kind::Rejected,
                StatusCode::BAD_REQUEST,
                "invalid_request_error",
            ),
        }
    }

    /// The cause and the remedy.
    fn message(self) -> &'static str {
        match self {
            Self::Held => {
                "the provider asked for a longer wait than this request has. \
                 Try again later, or allow a longer deadline."
            }
            Self::Saturated => {
                "the rate limit leaves no room for this request in time. \
                 Send less, allow a longer deadline, or raise the limit."
            }
            Self::QueueFull => {
                "too much is already waiting. Keep fewer requests open, or raise the queue's bound."
            }
            Self::QuotaExhausted => {
                "the allowance for this period is spent. Wait for its reset, or raise it."
            }
            Self::Billing => {
                "the provider reported a billing problem. Add credit, or raise the spending limit."
            }
            Self::Outage => {
                "the provider is failing every call. Try again shortly, or add a fallback."
            }
            Self::UnreadableBody => "the request's body could not be read. Check its source.",
            Self::Cap => "a cap that this client has set is reached. Wait for it, or raise it.",
            Self::ShuttingDown => "this client is shutting down. Send the request again.",
            Self::NoCredential => "the credential could not be looked up. Check its source.",
            Self::Unsuitable => {
                "the model could not be replaced. Check that the body is plain, valid JSON."
            }
            Self::TimedOut => {
                "the provider gave no output in time. Try again, or allow a longer timeout."
            }
        }
    }

    pub(crate) fn response(self, retry_after: Option<Duration>) -> Response<Body> {
        let (kind, status, error_type) = self.meaning();
        let what = match self {
            Self::TimedOut => "No answer",
            _ => "Not sent",
        };
        // Every part is one of the constants above, so nothing needs escaping.
        let body = format!(
            r#"{{"error":{{"message":"{what}: {}","type":"{error_type}","param":null,"code":"headroom_{self}"}}}}"#,
            self.message(),
        );
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = status;

        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(LOCAL, HeaderValue::from_static(self.as_str()));
        if let Some(wait) = retry_after {
            headers.insert(
                header::RETRY_AFTER,
                (wait.as_secs_f64().ceil() as u64).into(),
            );
        }

        let mut verdict = Verdict::new(kind);
        verdict.wait = retry_after;
        let report = Report {
            local: true,
            ..Report::new(verdict)
        };
        response.extensions_mut().insert(report);
        // These end one attempt, and another may follow.
        if !matches!(self, Self::TimedOut | Self::NoCredential | Self::Unsuitable) {
            Stop::Refused(self).mark(&mut response);
        }
        response
    }

    pub(crate) fn of(block: Block) -> Self {
        match block {
            Block::Held => Self::Held,
            Block::QuotaExhausted => Self::QuotaExhausted,
            Block::Billing => Self::Billing,
            _ => Self::Outage,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
