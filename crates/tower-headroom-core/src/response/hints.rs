//! How long a failure says to wait, and when its limit really resets.

use std::time::Duration;

use http::HeaderMap;

use super::{
    evidence::Evidence,
    headers::text,
    ietf::{self, Policies},
    rule::{KnownReset, Rule},
    time::{self, Clock},
};
use crate::{Kind, Limit, Unit, media::is_one_of};

/// The stated wait and the true reset.
pub(super) fn wait_and_reset(
    rule: &Rule,
    limit: Option<Limit>,
    evidence: &Evidence<'_>,
    clock: &Clock<'_>,
) -> (Option<Duration>, Option<Duration>) {
    let stated = retry_after(evidence, clock).or(evidence.wait);
    let is_allowance = rule.kind == Kind::QuotaExhausted;
    if !is_allowance && !rule.kind.is_throttle() {
        return (stated, None);
    }

    // Nothing passes until a fixed window ends, so its end is also a stated wait. The reset of a
    // bucket that refills is not: a request fits long before the bucket is full.
    let plan_end = is_allowance.then(|| plan_reset(evidence, clock)).flatten();
    let window_end = positive(evidence.reset)
        .or(plan_end)
        .or_else(|| window_reset(evidence, clock));
    let wait = stated.or(window_end);

    let named = limit.and_then(Limit::unit).map(|it| evidence.quota.get(it));
    let reading = named.unwrap_or_else(|| Some(evidence.spent()?.1));
    let refilled = positive(reading.and_then(|reading| reading.reset));
    let reset = match rule.known_reset {
        Some(KnownReset::PacificMidnight) => clock.until_pacific_midnight().max(wait),
        Some(KnownReset::After(pause)) if wait.is_none() => Some(pause),
        _ if is_allowance => {
            // A per-minute reading says nothing of when the day's allowance returns.
            let is_long = reading.is_some_and(|reading| !reading.is_per_minute());
            positive(window_end.max(stated)).or(refilled.filter(|_| is_long))
        }
        _ => window_end.or(refilled),
    };
    (wait, reset)
}

/// What the provider tells its own SDK to do.
pub(super) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    let names = ["x-should-retry", "stripe-should-retry"].into_iter();
    let values = names.flat_map(|name| headers.get_all(name));
    let answers = values.filter(|value| is_one_of(value.as_bytes(), &["true", "false"]));
    // Where they disagree, "no" is the safe reading.
    answers
        .map(|value| is_one_of(value.as_bytes(), &["true"]))
        .min()
}

fn positive(span: Option<Duration>) -> Option<Duration> {
    span.filter(|span| !span.is_zero())
}

fn retry_after(evidence: &Evidence<'_>, clock: &Clock<'_>) -> Option<Duration> {
    let precise = ["retry-after-ms", "x-ms-retry-after-ms"].into_iter();
    precise
        .filter_map(|name| evidence.header(name))
        .find_map(time::millis)
        // Traefik's is finer than its `Retry-After`.
        .or_else(|| time::duration(evidence.header("x-retry-in")?))
        .or_else(|| {
            let values = evidence.headers.get_all("retry-after").into_iter();
            values
                .filter_map(text)
                .filter_map(|value| time::duration(value).or_else(|| clock.until_date(value)))
                .max()
        })
}

/// The end of a spent window in the headers that name no unit: `X-RateLimit-*` and the IETF's.
fn window_reset(evidence: &Evidence<'_>, clock: &Clock<'_>) -> Option<Duration> {
    let reset = [
        "x-ratelimit-reset-after",
        "x-ratelimit-reset",
        "x-rate-limit-reset",
        "ratelimit-reset",
    ]
    .into_iter()
    .find_map(|name| evidence.header(name));
    if reset.is_none() && !evidence.headers.contains_key(ietf::STATE) {
        return None;
    }
    let own_reset = || Some(clock.until_reset(reset?)?.0);
    let of_requests = match evidence.quota.get(Unit::Requests) {
        Some(reading) if reading.remaining > 0 => None,
        Some(reading) => reading.reset.or_else(own_reset),
        None => own_reset(),
    };
    positive(of_requests.max(Policies::parse(&evidence.headers).spent_reset()))
}

/// The last reset among the spent windows of a Claude or ChatGPT subscription.
fn plan_reset(evidence: &Evidence<'_>, clock: &Clock<'_>) -> Option<Duration> {
    let resets = evidence.headers.iter().filter_map(|(name, value)| {
        let (name, value) = (name.as_str(), text(value)?);
        let reset = if let Some(window) = name.strip_suffix("-status") {
            // Overage is paid use beyond the plan, and is `rejected` wherever it is switched off.
            let is_plan =
                window.starts_with("anthropic-ratelimit-unified") && !window.ends_with("overage");
            (is_plan && value == "rejected").then(|| format!("{window}-reset"))?
        } else {
            let window = name.strip_suffix("-used-percent")?;
            (time::number(value)? >= 100.0).then(|| format!("{window}-reset-after-seconds"))?
        };
        Some(clock.until_reset(evidence.header(&reset)?)?.0)
    });
    positive(resets.max())
}
