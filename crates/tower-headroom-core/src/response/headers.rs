//! Quota headers, read in one pass.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, header::AGE};

use super::{
    ietf::{self, Policies},
    time::{self, Clock},
};
use crate::{Bucket, Quota, Reading, ResetForm, Unit, hash::stable_hash, media::is_one_of};

/// Room for requests and tokens over six periods or scopes, which is more than any provider sends.
const MAX_METERS: usize = 12;
/// Anthropic rounds the tokens that remain to the nearest thousand.
const ANTHROPIC_TOKEN_ROUNDING: u32 = 1000;
/// Anthropic's fast mode has limits of its own.
const ANTHROPIC_FAST: &str = "anthropic-fast-";

/// How the names of quota headers begin, after any `x-`.
const FAMILIES: [&str; 7] = [
    "ratelimit-",
    "rate-limit-",
    "anthropic-ratelimit-",
    ANTHROPIC_FAST,
    "hubspot-ratelimit-",
    // X
    "user-limit-",
    "app-limit-",
];

/// Scopes that cover only some of a key's requests, so that their figures must not pace the rest.
const NARROW_SCOPES: [&str; 5] = ["end_user", "customer", "tag", "agent", "agent_session"];

/// The name of a quota header without its field: `x-ratelimit-{before}-remaining-{after}`.
#[derive(Clone, Copy, Default, PartialEq)]
struct Name<'a> {
    has_x: bool,
    family: &'a str,
    before: &'a str,
    after: &'a str,
}

/// The headers that describe one limit.
#[derive(Clone, Copy, Default)]
struct Meter<'a> {
    name: Name<'a>,
    /// Indexed by [`Field`].
    values: [Option<&'a HeaderValue>; 5],
}

#[derive(Clone, Copy)]
enum Field {
    Limit,
    Remaining,
    Reset,
    ResetAfter,
    Window,
}

/// How each field is spelled. `reset-after` comes before its prefix, `reset`.
const FIELDS: [(&str, Field); 6] = [
    ("limit", Field::Limit),
    ("remaining", Field::Remaining),
    ("reset-after", Field::ResetAfter),
    ("reset", Field::Reset),
    ("renewalperiod", Field::Window),
    ("window", Field::Window),
];

/// Every reading in `headers`, and the bucket that they name.
pub(super) fn read_quota(headers: &HeaderMap, clock: &Clock<'_>) -> Quota {
    let mut meters = [Meter::default(); MAX_METERS];
    let mut count = 0;
    let (mut has_ietf_fields, mut is_cached) = (false, false);
    let (mut bucket, mut call_limit) = (None, None);

    for (header, value) in headers {
        match header.as_str() {
            ietf::STATE | ietf::POLICY => has_ietf_fields = true,
            "x-ratelimit-resource" => bucket = Some(named(value.as_bytes(), false)),
            "x-ratelimit-bucket" => bucket = Some(named(value.as_bytes(), true)),
            "x-shopify-shop-api-call-limit" => call_limit = used_of_limit(value),
            _ if header == AGE => is_cached |= self::count(value) > Some(0),
            header => {
                let Some((name, field)) = split_name(header) else {
                    is_cached |= reports_cache_hit(header, value);
                    continue;
                };
                let known = meters[..count].iter().position(|meter| meter.name == name);
                if let Some(meter) = meters.get_mut(known.unwrap_or(count)) {
                    meter.name = name;
                    meter.values[field as usize] = Some(value);
                    count += usize::from(known.is_none());
                }
            }
        }
    }

    let meters = &meters[..count];
    let policies = has_ietf_fields.then(|| Policies::parse(headers));
    let mut quota = Quota::default();
    // A cache repeats the figures of an earlier call, which may have been someone else's.
    if !is_cached {
        let listed = policies
            .as_ref()
            .map_or(Vec::new(), |it| it.readings(headers, MAX_METERS));
        quota = Quota::with_capacity(count + listed.len() + usize::from(call_limit.is_some()));
        let metered = meters
            .iter()
            .filter_map(|it| it.read(policies.as_ref(), clock));
        for (unit, reading) in metered.chain(listed).chain(call_limit) {
            quota.add(unit, reading);
        }
    }
    let is_fast = meters.iter().any(|it| it.name.family == ANTHROPIC_FAST);
    let fast = is_fast.then(|| named(ANTHROPIC_FAST.as_bytes(), false));
    quota.set_bucket(bucket.or(fast).or_else(|| policies?.bucket()));
    quota
}

fn named(name: &[u8], per_resource: bool) -> Bucket {
    let id = stable_hash(name.trim_ascii());
    Bucket { id, per_resource }
}

/// Whether this is a header such as `x-cache` or `cf-cache-status` that says "hit".
fn reports_cache_hit(header: &str, value: &HeaderValue) -> bool {
    let mut words = value.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    (header.ends_with("-cache") || header.ends_with("cache-status"))
        && words.any(|word| is_one_of(word, &["hit", "stale", "updating"]))
}

/// Shopify's `32/40`.
fn used_of_limit(value: &HeaderValue) -> Option<(Unit, Reading)> {
    let (used, limit) = text(value)?.split_once('/')?;
    let (used, limit): (u64, u64) = (used.parse().ok()?, limit.parse().ok()?);
    let mut reading = Reading::new(limit.saturating_sub(used));
    reading.limit = Some(limit);
    (limit > 0).then_some((Unit::Requests, reading))
}

fn split_name(header: &str) -> Option<(Name<'_>, Field)> {
    let bare = header.strip_prefix("x-").unwrap_or(header);
    let family = FAMILIES.into_iter().find(|it| bare.starts_with(it))?;
    let words = &bare[family.len()..];
    let mut start = 0;
    loop {
        let (before, rest) = words.split_at(start);
        let found = FIELDS.iter().find_map(|&(spelling, field)| {
            let after = rest.strip_prefix(spelling)?;
            Some((
                after.strip_prefix('-').or(after.is_empty().then_some(""))?,
                field,
            ))
        });
        if let Some((after, field)) = found {
            let name = Name {
                has_x: bare.len() < header.len(),
                family,
                before: before.trim_end_matches('-'),
                after,
            };
            // Anthropic's unified headers describe a subscription, and count nothing.
            return (!before.starts_with("unified")).then_some((name, field));
        }
        start += rest.find('-')? + 1;
    }
}

impl Meter<'_> {
    fn read(&self, policies: Option<&Policies>, clock: &Clock<'_>) -> Option<(Unit, Reading)> {
        let value = |field: Field| self.values[field as usize];
        let (unit, window) = match (self.name.before, self.name.after) {
            (words, "") => unit_and_window(words)?,
            (scope, _) if NARROW_SCOPES.contains(&scope) => return None,
            // With the unit after the field, the words before it say whose limit this is.
            (_, words) => unit_and_window(words)?,
        };
        let mut reading = Reading::new(count(value(Field::Remaining)?)?);
        reading.limit = value(Field::Limit).and_then(count);
        if reading.limit == Some(0) {
            // Gateways fill in zeros where they know no limit.
            return None;
        }
        reading.window = window
            .or_else(|| time::duration(text(value(Field::Window)?)?))
            .or_else(|| {
                policies
                    .filter(|_| unit == Unit::Requests)?
                    .window_of(reading.limit?)
            })
            .or_else(|| ietf::window_in_limit(value(Field::Limit)?, reading.limit?))
            .filter(|window| !window.is_zero());
        if self.name.family.starts_with("anthropic") && unit != Unit::Requests {
            reading.rounding = ANTHROPIC_TOKEN_ROUNDING;
        }

        let reset = value(Field::ResetAfter).or(value(Field::Reset));
        if let Some((mut reset, mut form)) = reset.and_then(|reset| clock.until_reset(text(reset)?))
        {
            // A count that as seconds would lie many windows ahead is in milliseconds.
            if form == ResetForm::WholeSeconds
                && reading.window.is_some_and(|window| reset / 10 > window)
            {
                (reset, form) = (reset / 1000, ResetForm::Precise);
            }
            // Azure sends a zero where it has no figure.
            let is_whole = reading.limit == Some(reading.remaining);
            if !reset.is_zero() || is_whole || form == ResetForm::Moment {
                (reading.reset, reading.reset_form) = (Some(reset), form);
            }
        }
        Some((unit, reading))
    }
}

/// Reads words such as `req-10-second` or `24hour`. With an unknown one they count something else.
fn unit_and_window(words: &str) -> Option<(Unit, Option<Duration>)> {
    match words {
        "" | "requests" => return Some((Unit::Requests, None)),
        "tokens" => return Some((Unit::Tokens, None)),
        _ => {}
    }
    let (mut unit, mut window, mut periods) = (Unit::Requests, None, 1_u16);
    for word in words.split('-') {
        match word {
            "input" | "prompt" => unit = Unit::InputTokens,
            "output" | "generated" => unit = Unit::OutputTokens,
            "tokens" if unit == Unit::Requests => unit = Unit::Tokens,
            "tokens" | "requests" | "req" | "project" | "per" => {}
            _ => {
                let (digits, period) = time::split_while(word, |byte| byte.is_ascii_digit());
                if !digits.is_empty() {
                    periods = digits.parse().ok()?;
                }
                if !period.is_empty() {
                    window = Some(time::period(period)? * periods.into());
                }
            }
        }
    }
    Some((unit, window))
}

/// The whole number that opens a value, as in `100`, `99.0` or `100, 100;w=60`.
fn count(value: &HeaderValue) -> Option<u64> {
    let mut whole = None;
    for &byte in value.as_bytes().trim_ascii() {
        let digit = match byte {
            b'0'..=b'9' => u64::from(byte - b'0'),
            b'.' | b',' | b';' => break,
            _ => return None,
        };
        whole = Some(whole.unwrap_or(0_u64).checked_mul(10)?.checked_add(digit)?);
    }
    whole
}

pub(super) fn text(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok().map(str::trim_ascii)
}
