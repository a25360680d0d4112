//! Durations and moments, in the forms that providers write them.

use std::{
    cell::OnceCell,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use http::{HeaderMap, header::DATE};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::ResetForm;

pub(super) const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(60 * 60);
pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Where huge waits saturate: beyond any deadline, yet safe to add to an `Instant`.
const LONGEST: Duration = Duration::from_secs(100 * 365 * DAY.as_secs());
/// No quota is three years from its reset, so a number this large is a Unix time.
const EPOCH_SECONDS_FROM: f64 = 1e8;
/// As seconds, a Unix time this large would be after the year 5000.
const EPOCH_MILLIS_FROM: f64 = 1e11;
/// US Pacific time as a POSIX rule, which needs no time zone database.
const PACIFIC: &str = "PST8PDT,M3.2.0,M11.1.0";

/// The time of a response: its own `Date` if it has one, so that clock skew does not matter.
pub(super) struct Clock<'a> {
    headers: &'a HeaderMap,
    local: &'a dyn Fn() -> SystemTime,
    now: OnceCell<SystemTime>,
}

impl<'a> Clock<'a> {
    pub(super) fn new(headers: &'a HeaderMap, local: &'a dyn Fn() -> SystemTime) -> Self {
        Self {
            headers,
            local,
            now: OnceCell::new(),
        }
    }

    fn now(&self) -> SystemTime {
        *self.now.get_or_init(|| {
            let date = self.headers.get(DATE).and_then(|date| date.to_str().ok());
            date.and_then(|date| httpdate::parse_http_date(date).ok())
                .unwrap_or_else(self.local)
        })
    }

    fn until(&self, moment: SystemTime) -> Duration {
        let wait = moment.duration_since(self.now());
        wait.unwrap_or_default().min(LONGEST)
    }

    /// The time until an RFC 3339 time, an HTTP date or `2026-01-31 12:00:00 UTC`.
    pub(super) fn until_date(&self, text: &str) -> Option<Duration> {
        let in_utc = || {
            let civil: DateTime = text.strip_suffix(" UTC")?.parse().ok()?;
            TimeZone::UTC.to_timestamp(civil).ok()
        };
        let moment = match text.parse::<Timestamp>().ok().or_else(in_utc) {
            Some(moment) => moment.try_into().ok()?,
            None => httpdate::parse_http_date(text).ok()?,
        };
        Some(self.until(moment))
    }

    /// The time until a reset, written as a duration, a Unix time or a date.
    pub(super) fn until_reset(&self, text: &str) -> Option<(Duration, ResetForm)> {
        let span = match number(text) {
            Some(mut epoch) if epoch >= EPOCH_SECONDS_FROM => {
                if epoch >= EPOCH_MILLIS_FROM {
                    epoch /= 1000.0;
                }
                let moment = Duration::try_from_secs_f64(epoch).ok();
                let moment = moment.and_then(|since| UNIX_EPOCH.checked_add(since));
                let wait = moment.map_or(LONGEST, |moment| self.until(moment));
                return Some((wait, ResetForm::Moment));
            }
            Some(plain) => Some(seconds(plain)),
            None => with_units(text),
        };
        match span {
            Some(span) if span.subsec_nanos() == 0 => Some((span, ResetForm::WholeSeconds)),
            Some(span) => Some((span, ResetForm::Precise)),
            None => Some((self.until_date(text)?, ResetForm::Moment)),
        }
    }

    pub(super) fn until_pacific_midnight(&self) -> Option<Duration> {
        let now = Timestamp::try_from(self.now()).ok()?;
        let today = now.to_zoned_datetime(TimeZone::posix(PACIFIC).ok()?);
        let midnight = today.tomorrow().ok()?.start_of_day().ok()?;
        now.duration_until(midnight.timestamp()).try_into().ok()
    }
}

/// A number that is not negative. One too large for a float is infinite; `inf` and `NaN` are junk.
pub(super) fn number(text: &str) -> Option<f64> {
    let is_digit = |c: char| c.is_ascii_digit();
    (text.starts_with(is_digit) && text.ends_with(is_digit)).then(|| text.parse().ok())?
}

pub(super) fn seconds(count: f64) -> Duration {
    Duration::try_from_secs_f64(count).map_or(LONGEST, |span| span.min(LONGEST))
}

pub(super) fn millis(text: &str) -> Option<Duration> {
    number(text).map(|count| seconds(count / 1000.0))
}

/// Bare seconds, or a duration with units.
pub(super) fn duration(text: &str) -> Option<Duration> {
    number(text).map(seconds).or_else(|| with_units(text))
}

fn with_units(text: &str) -> Option<Duration> {
    leading_duration(text).and_then(|(span, rest)| rest.is_empty().then_some(span))
}

/// The duration that opens `text`, such as `7m12.5s` or `1 hour and 5 minutes`, and what follows.
///
/// jiff's parser wants the whole input and rejects what overflows; a hint sits inside a sentence
/// and must saturate.
pub(super) fn leading_duration(text: &str) -> Option<(Duration, &str)> {
    let (mut total, mut rest) = term(text)?;
    while !rest.is_empty() {
        let next = rest.trim_start_matches([',', ' ']);
        let Some((more, after)) = term(next.strip_prefix("and ").unwrap_or(next)) else {
            break;
        };
        (total, rest) = (total + more, after);
    }
    Some((seconds(total), rest))
}

/// One count and its unit, in seconds.
fn term(text: &str) -> Option<(f64, &str)> {
    let (count, rest) = split_while(text, |byte| byte.is_ascii_digit() || byte == b'.');
    let rest = rest.strip_prefix(' ').unwrap_or(rest);
    let (unit, rest) = split_while(rest, |byte| byte.is_ascii_alphabetic());
    let unit = period(unit)?.as_secs_f64();
    Some((number(count)? * unit, rest))
}

/// Splits off a run of the ASCII bytes that `keep` accepts.
pub(super) fn split_while(text: &str, keep: impl Fn(u8) -> bool) -> (&str, &str) {
    let run = text.bytes().position(|byte| !keep(byte));
    text.split_at(run.unwrap_or(text.len()))
}

/// The length of a named unit of time.
pub(super) fn period(name: &str) -> Option<Duration> {
    Some(match name {
        "ms" | "millisecond" | "milliseconds" => Duration::from_millis(1),
        "s" | "sec" | "secs" | "second" | "seconds" | "secondly" => Duration::from_secs(1),
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hr" | "hrs" | "hour" | "hours" | "hourly" => HOUR,
        "d" | "day" | "days" | "daily" => DAY,
        "week" | "weeks" => 7 * DAY,
        "month" | "months" | "monthly" => 30 * DAY,
        _ => return None,
    })
}
