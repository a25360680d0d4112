//! How each kind of provider words its quota headers and refusals.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{AGE, DATE};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::api::Rejection;
use super::ledger::{Refusal, Shortfall};
use super::meter::Meter;
use super::quota::Unit;
use crate::Reply;

/// What a [`Provider`](crate::Provider) tells its clients about its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// `x-ratelimit-{limit,remaining,reset}-*` headers, and waits to the millisecond.
    OpenAi,
    /// `anthropic-ratelimit-*` headers with RFC 3339 resets and tokens rounded to a thousand, waits
    /// in whole seconds, and the Messages API in place of the Responses API.
    Anthropic,
    /// Only `x-ratelimit-remaining-*` headers, and waits in whole seconds.
    Azure,
    /// `X-RateLimit-{Limit,Remaining,Reset}` with a Unix time, as most other APIs send, and waits in
    /// whole seconds.
    XRateLimit,
    /// The IETF draft's `RateLimit` and `RateLimit-Policy`, and waits in whole seconds.
    Ietf,
    /// No quota headers and no stated waits.
    Silent,
}

/// The limit, remaining and reset headers of each unit.
type Names = LazyLock<[[HeaderName; 3]; Unit::ALL.len()]>;
static OPENAI: Names = LazyLock::new(|| names(|unit, field| format!("x-ratelimit-{field}-{unit}")));
static ANTHROPIC: Names =
    LazyLock::new(|| names(|unit, field| format!("anthropic-ratelimit-{unit}-{field}")));
static X_RATE_LIMIT: Names = LazyLock::new(|| {
    names(|unit, field| format!("x-ratelimit-{field}-{unit}").replace("-requests", ""))
});

fn names(pattern: fn(&str, &str) -> String) -> [[HeaderName; 3]; Unit::ALL.len()] {
    let name = |unit, field| pattern(unit, field).parse().expect("letters and hyphens");
    Unit::ALL.map(|unit| ["limit", "remaining", "reset"].map(|field| name(slug(unit), field)))
}

fn slug(unit: Unit) -> &'static str {
    match unit {
        Unit::Requests => "requests",
        Unit::Tokens => "tokens",
        Unit::InputTokens => "input-tokens",
        Unit::OutputTokens => "output-tokens",
    }
}

impl Dialect {
    /// Anthropic serves a prompt above its limit per minute, where the others refuse it for good.
    pub(super) fn allows_debt(self) -> bool {
        self == Self::Anthropic
    }

    /// The headers for each unit's tightest limit. `now` is the time by the limiter's clock.
    pub(super) fn quota_headers(self, meters: &[Meter], now: SystemTime) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(3 * meters.len() + 4);
        for of_unit in meters.chunk_by(|a, b| a.unit == b.unit) {
            let shown = of_unit.iter().filter(|meter| !meter.limit.is_hidden);
            if let Some(meter) = shown.min_by_key(|meter| meter.reported_remainder()) {
                self.describe(meter, meter.reported_remainder(), now, &mut headers);
            }
        }
        headers
    }

    /// The headers of an answer that was cached while every limit was spent.
    pub(super) fn stale_headers(self, meters: &[Meter], now: SystemTime) -> HeaderMap {
        let mut headers = HeaderMap::from_iter([(AGE, 90.into())]);
        for meter in meters.iter().filter(|meter| !meter.limit.is_hidden) {
            self.describe(meter, 0, now, &mut headers);
        }
        headers
    }

    fn describe(self, meter: &Meter, mut left: u64, now: SystemTime, headers: &mut HeaderMap) {
        let (unit, published, until) = (meter.unit, meter.published() as u64, meter.reset());
        let (names, full) = match self {
            Self::Silent => return,
            Self::Azure => (&OPENAI, None),
            Self::OpenAi => (&OPENAI, Some(go_duration(until))),
            Self::Anthropic => {
                if unit != Unit::Requests {
                    left = left.saturating_add(500) / 1000 * 1000;
                }
                (&ANTHROPIC, Some(next_whole_second(now + until)))
            }
            Self::XRateLimit => {
                let epoch = (now + until).duration_since(UNIX_EPOCH).unwrap_or_default();
                (&X_RATE_LIMIT, Some(whole_seconds(epoch).to_string()))
            }
            Self::Ietf => {
                let (name, window) = (slug(unit), whole_seconds(meter.limit.period));
                let policy = format!(r#""{name}";q={published};qu="{name}";w={window}"#);
                let state = format!(r#""{name}";r={left};t={}"#, whole_seconds(until));
                headers.append("ratelimit-policy", ascii(policy));
                headers.append("ratelimit", ascii(state));
                return;
            }
        };
        let [limit, remaining, reset] = &names[unit as usize];
        headers.insert(remaining, left.into());
        if let Some(full) = full {
            headers.insert(limit, published.into());
            headers.insert(reset, ascii(full));
        }
    }

    pub(super) fn refusal(self, refusal: &Refusal) -> Reply {
        match (refusal, self) {
            (Refusal::Billing, Self::Anthropic) => self.invalid("Your credit balance is too low."),
            (Refusal::Billing, _) => Reply::billing(),
            (Refusal::Overloaded, Self::Anthropic) => {
                anthropic_error(529, "overloaded_error", "Overloaded")
            }
            (Refusal::Overloaded, _) => Reply::overloaded(),
            (Refusal::Concurrency, _) => {
                self.throttled("requests", "The limit on concurrent requests is reached.")
            }
            (
                Refusal::TooLarge(Shortfall {
                    unit,
                    limit,
                    requested,
                    ..
                }),
                _,
            ) => {
                let name = limit_name(*unit);
                self.throttled(slug(*unit), &format!("Request too large for this model on {name}: Limit {limit}, Requested {requested}."))
            }
            (Refusal::Rate { shortfall, wait }, _) => self.over_rate(shortfall, *wait),
        }
    }

    fn over_rate(self, shortfall: &Shortfall, wait: Duration) -> Reply {
        let Shortfall {
            unit,
            limit,
            remaining,
            requested,
        } = *shortfall;
        let (millis, seconds) = (whole_millis(wait), whole_seconds(wait));
        let message = match self {
            Self::OpenAi => format!(
                "Rate limit reached for this model on {}: Limit {limit}, Used {}, Requested {requested}. Please try again in {}.",
                limit_name(unit),
                limit.saturating_sub(remaining),
                go_duration(wait),
            ),
            Self::Anthropic => format!(
                "This request would exceed your rate limit of {limit} {} per minute.",
                slug(unit).replace('-', " ")
            ),
            Self::Azure => format!(
                "This deployment has exceeded its {} rate limit. Please retry after {seconds} seconds.",
                if unit == Unit::Requests {
                    "call"
                } else {
                    "token"
                }
            ),
            Self::XRateLimit | Self::Ietf => "Too many requests.".into(),
            Self::Silent => return self.throttled(slug(unit), "Too many requests."),
        };
        let reply = self
            .throttled(slug(unit), &message)
            .header("retry-after", seconds);
        match self {
            Self::OpenAi => reply.header("retry-after-ms", millis),
            _ => reply,
        }
    }

    fn throttled(self, kind: &str, message: &str) -> Reply {
        match self {
            Self::OpenAi => Reply::error(429, kind, "rate_limit_exceeded", message),
            Self::Anthropic => anthropic_error(429, "rate_limit_error", message),
            Self::Azure => {
                Reply::new(429).json(&json!({"error": {"code": "429", "message": message}}))
            }
            Self::XRateLimit | Self::Ietf | Self::Silent => {
                Reply::new(429).json(&json!({"message": message}))
            }
        }
    }

    pub(super) fn rejection(self, rejection: Rejection) -> Reply {
        let error =
            |status, code, message| Reply::error(status, "invalid_request_error", code, message);
        let no_endpoint = "This provider has no such endpoint.";
        match (rejection, self) {
            (Rejection::Invalid(message), _) => self.invalid(message),
            (Rejection::NotFound, Self::Anthropic) => {
                anthropic_error(404, "not_found_error", no_endpoint)
            }
            (Rejection::NotFound, _) => error(404, "unknown_url", no_endpoint),
            (Rejection::UnknownResponse, _) => error(
                400,
                "previous_response_not_found",
                "Previous response not found.",
            ),
        }
    }

    fn invalid(self, message: &str) -> Reply {
        match self {
            Self::Anthropic => anthropic_error(400, "invalid_request_error", message),
            _ => Reply::error(400, "invalid_request_error", "invalid_request", message),
        }
    }
}

pub(super) fn set_date(headers: &mut HeaderMap, date: SystemTime) {
    headers.insert(DATE, ascii(httpdate::fmt_http_date(date)));
}

fn anthropic_error(status: u16, kind: &str, message: &str) -> Reply {
    Reply::new(status).json(&json!({"type": "error", "error": {"type": kind, "message": message}}))
}

fn limit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Requests => "requests per min (RPM)",
        Unit::Tokens => "tokens per min (TPM)",
        Unit::InputTokens => "input tokens per min (ITPM)",
        Unit::OutputTokens => "output tokens per min (OTPM)",
    }
}

/// Rounds up, but not for less than a microsecond, which is only floating-point error.
fn whole_millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000) as u64
}

fn whole_seconds(time: Duration) -> u64 {
    whole_millis(time).div_ceil(1000)
}

/// As Go prints a duration: `120ms`, `9.816s`, `7m12s`.
fn go_duration(time: Duration) -> String {
    let millis = whole_millis(time);
    let (minutes, seconds) = (millis / 60_000, (millis % 60_000) as f64 / 1000.0);
    match millis {
        1..1000 => format!("{millis}ms"),
        0..60_000 => format!("{seconds}s"),
        _ => format!("{minutes}m{seconds}s"),
    }
}

fn next_whole_second(time: SystemTime) -> String {
    let time = Timestamp::try_from(time).unwrap_or(Timestamp::MAX);
    let almost_a_second = SignedDuration::new(0, 999_999_999);
    format!("{:.0}", time.checked_add(almost_a_second).unwrap_or(time))
}

fn ascii(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("times and dates are printable ASCII")
}
