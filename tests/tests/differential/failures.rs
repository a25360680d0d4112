//! The ways in which a send can fail, each with what a plain retry loop does about it.

use std::io::{self, ErrorKind};

use http::Response;

use self::Failure::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    BadRequest,
    QuotesABudget,
    Unauthorized,
    PaymentRequired,
    StorageFull,
    NotFound,
    UserOverBudget,
    /// Names the account, so it is only drawn for a whole account.
    NoCredit,
    DailyLimit,
    TooLarge,
    Throttled,
    /// With a hint of this many seconds.
    ThrottledFor(u64),
    /// With a hint, and headers that show room for others.
    ThrottledDespiteRoom(u64),
    TooManyAtOnce,
    SlowDown,
    LockTimeout,
    Overloaded,
    OverloadedInA200,
    Unavailable,
    UnavailableFor(u64),
    InternalError,
    BadGateway,
    GatewayTimeout,
    ConnectionRefused,
    ConnectionReset,
}

/// When a failed request may be sent again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Resend {
    Never,
    Always,
    IfSafe,
    /// If it is safe, and for a POST only once, as it may have been billed.
    Unanswered,
}

impl Failure {
    pub(crate) const REJECTIONS: [Self; 9] = [
        BadRequest,
        QuotesABudget,
        Unauthorized,
        PaymentRequired,
        StorageFull,
        NotFound,
        UserOverBudget,
        DailyLimit,
        TooLarge,
    ];

    pub(crate) const THROTTLES: [Self; 8] = [
        Throttled,
        Throttled,
        ThrottledFor(2),
        ThrottledFor(30),
        ThrottledDespiteRoom(60),
        TooManyAtOnce,
        SlowDown,
        LockTimeout,
    ];

    pub(crate) const SERVER_FAILURES: [Self; 10] = [
        Overloaded,
        Overloaded,
        OverloadedInA200,
        Unavailable,
        UnavailableFor(5),
        InternalError,
        BadGateway,
        GatewayTimeout,
        ConnectionRefused,
        ConnectionReset,
    ];

    pub(crate) fn resend(self) -> Resend {
        match self {
            Throttled | ThrottledFor(_) | ThrottledDespiteRoom(_) => Resend::Always,
            TooManyAtOnce | SlowDown | LockTimeout | Overloaded => Resend::Always,
            OverloadedInA200 | Unavailable | UnavailableFor(_) => Resend::IfSafe,
            InternalError | BadGateway | ConnectionRefused => Resend::IfSafe,
            GatewayTimeout | ConnectionReset => Resend::Unanswered,
            _ => Resend::Never,
        }
    }

    /// The wait that it states, in milliseconds.
    pub(crate) fn hint(self) -> Option<u64> {
        match self {
            ThrottledFor(secs) | ThrottledDespiteRoom(secs) | UnavailableFor(secs) => {
                Some(secs * 1_000)
            }
            _ => None,
        }
    }

    pub(crate) fn response(self) -> io::Result<Response<String>> {
        let (status, code, message) = match self {
            BadRequest => (400, "invalid_value", "The field is not valid."),
            QuotesABudget => (
                400,
                "invalid_value",
                "Unknown tag 'budget has been exceeded'.",
            ),
            Unauthorized => (401, "unauthorized", "You may not use this."),
            PaymentRequired => (402, "payment_required", "This needs more credits."),
            StorageFull => (403, "forbidden", "The storage quota is exceeded."),
            NotFound => (404, "not_found", "There is no such thing."),
            UserOverBudget => (429, "budget_exceeded", "The end user is over budget."),
            NoCredit => (
                429,
                "insufficient_quota",
                "Check your plan and billing details.",
            ),
            DailyLimit => (429, "limit_reached", "The daily limit is reached."),
            TooLarge => (
                429,
                "rate_limit_exceeded",
                "Request too large on tokens per min: Limit 900, Requested 9000.",
            ),
            Throttled | ThrottledFor(_) | ThrottledDespiteRoom(_) => {
                (429, "rate_limit_exceeded", "Too many requests.")
            }
            TooManyAtOnce => (429, "rate_limit_exceeded", "Too many concurrent requests."),
            SlowDown => (429, "slow_down", "Reduce your rate."),
            LockTimeout => (429, "lock_timeout", "Make concurrent changes one by one."),
            Overloaded => (529, "overloaded_error", "Overloaded."),
            OverloadedInA200 => (200, "server_is_overloaded", "Overloaded."),
            Unavailable | UnavailableFor(_) => (503, "unavailable", "Down for now."),
            InternalError => (500, "internal", "Something went wrong."),
            BadGateway => (502, "bad_gateway", "No upstream."),
            GatewayTimeout => (504, "gateway_timeout", "No answer."),
            ConnectionRefused => return Err(ErrorKind::ConnectionRefused.into()),
            ConnectionReset => return Err(ErrorKind::ConnectionReset.into()),
        };
        let mut response = Response::builder()
            .status(status)
            .header("content-type", "application/json");
        if let ThrottledDespiteRoom(_) = self {
            response = response
                .header("x-ratelimit-limit-requests", 100_000)
                .header("x-ratelimit-remaining-requests", 99_999)
                .header("x-ratelimit-reset-requests", "1ms");
        }
        let body =
            format!(r#"{{"error":{{"type":"{code}","code":"{code}","message":"{message}"}}}}"#);
        Ok(response.body(body).unwrap())
    }
}
