//! What an error's text says about limits and waits.

use std::time::Duration;

use super::time::{self, Clock};
use crate::Limit;

/// The period that a limit covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Window {
    Short,
    DayOrMore,
}

#[rustfmt::skip]
const WINDOWS: &[(Window, &[&str])] = &[
    (Window::Short, &[
        "per second", "per sec", "per minute", "per min", "/ minute", "/minute", "/ min", "/min",
        "/second", "per hour", "rps", "qps", "rpm", "qpm", "tpm", "itpm", "otpm",
    ]),
    (Window::DayOrMore, &[
        "per day", "per week", "per month", "/ day", "/day", "/ week", "/week", "/ month", "/month",
        "daily", "weekly", "monthly", "rpd", "tpd", "per 86400s", "per 24 hours", "24 hour", "/24h", "per 1 day", "per 1 month", "for today",
        "this month", "今日", "每日",
    ]),
];

#[rustfmt::skip]
const LIMITS: &[(Limit, &[&str])] = &[
    (Limit::Concurrency, &[
        "concurrent", "concurrency", "simultaneous", "parallel request", "parallel requests", "并发",
    ]),
    (Limit::InputTokens, &["input token", "input tokens", "prompt token", "prompt tokens", "itpm"]),
    (Limit::OutputTokens, &[
        "output token", "output tokens", "generated tokens", "completion tokens", "otpm",
    ]),
    (Limit::Tokens, &[
        "tokens per", "tokens /", "tokens/", "token rate", "token limit", "token quota", "tpm", "tpd",
        "too many tokens", "request tokens", "type: tokens",
    ]),
    (Limit::Requests, &[
        "requests per", "request per", "requests /", "requests/", "queries per", "calls per",
        "calls /", "call rate", "call volume", "request rate", "request limit", "rpm", "rpd", "rps",
        "qps", "qpm", "type: requests", "number of requests", "for requests", "tier requests",
        "free models per", "too many requests, please wait",
    ]),
];

/// The words that introduce a wait. A preposition may follow.
const WAIT_LEADS: [&str; 6] = [
    "again",
    "retry",
    "reset",
    "wait",
    "replenished",
    "available in",
];
const WAIT_LINKS: [&str; 8] = [
    "s",
    "in",
    "after",
    "for",
    "at",
    "least",
    "about",
    "approximately",
];

/// Room for any wait spelled out, and a bound on the work for each lead in a hostile body.
const MAX_WAIT_PHRASE: usize = 100;

/// Lower case, with the separators of identifiers as spaces, so that one phrase finds `per day`,
/// `per-day` and `PER_DAY`.
pub(super) fn normalise(text: &str) -> String {
    text.to_lowercase().replace(['-', '_'], " ")
}

/// Where `phrase` first stands as whole words, so that an id with `tpd` in it names no limit.
pub(super) fn find(text: &str, phrase: &str) -> Option<usize> {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    // Most phrases are absent, and `contains` says so far sooner than a search for positions.
    if !text.contains(phrase) {
        return None;
    }
    let mut starts = text.match_indices(phrase).map(|(start, _)| start);
    starts.find(|&start| {
        let joins_before = phrase.starts_with(is_word) && text[..start].ends_with(is_word);
        let joins_after =
            phrase.ends_with(is_word) && text[start + phrase.len()..].starts_with(is_word);
        !joins_before && !joins_after
    })
}

/// Whether `phrase` stands at the start of a clause, give or take a subject such as "your team".
/// A message that repeats its input does so further in.
pub(super) fn opens_clause(text: &str, phrase: &str) -> bool {
    // Three spaces are what normalising makes of a dash.
    const BREAKS: [&str; 6] = ["\n", ". ", ", ", "   ", "error: ", "exception: "];
    find(text, phrase).is_some_and(|start| {
        let clause_starts = BREAKS
            .iter()
            .filter_map(|it| Some(text[..start].rfind(it)? + it.len()));
        let subject = &text[clause_starts.max().unwrap_or(0)..start];
        subject.split_whitespace().count() <= 2 && !subject.contains([':', '[', '('])
    })
}

/// A message states its cause first; what follows is advice or an offer of higher limits.
fn first_named<T: Copy>(text: &str, names: &[(T, &[&str])]) -> Option<T> {
    let found = names.iter().filter_map(|&(value, phrases)| {
        let start = phrases.iter().filter_map(|it| find(text, it)).min()?;
        Some((start, value))
    });
    Some(found.min_by_key(|&(start, _)| start)?.1)
}

pub(super) fn window(normalised: &str) -> Option<Window> {
    first_named(normalised, WINDOWS)
}

pub(super) fn limit(normalised: &str) -> Option<Limit> {
    first_named(normalised, LIMITS)
}

/// Whether the text has OpenAI's `Limit N, … Requested M` with more requested than the limit.
pub(super) fn requests_over_limit(normalised: &str) -> bool {
    let figure = |label: &str| {
        let (_, rest) = normalised.split_once(label)?;
        let rest = rest.trim_start_matches('~');
        time::number(time::split_while(rest, |byte| byte.is_ascii_digit()).0)
    };
    matches!(
        (figure("): limit "), figure(", requested ")),
        (Some(limit), Some(requested)) if requested > limit
    )
}

/// Whether `label`, such as `limit: `, is anywhere followed by the number zero.
pub(super) fn states_zero(normalised: &str, label: &str) -> bool {
    normalised.split(label).skip(1).any(|rest| {
        let (figure, _) = time::split_while(rest, |byte| byte.is_ascii_digit() || byte == b'.');
        figure.trim_end_matches('.') == "0"
    })
}

/// The first wait in a sentence such as `try again in 2m3s` or `resets at: <date>`.
pub(super) fn wait(text: &str, clock: &Clock<'_>) -> Option<Duration> {
    let lower = text.to_ascii_lowercase();
    let waits = WAIT_LEADS.iter().filter_map(|lead| {
        lower.match_indices(lead).find_map(|(start, _)| {
            let end = lower.floor_char_boundary(start + MAX_WAIT_PHRASE);
            let rest = skip_links(&lower[start + lead.len()..end]);
            let wait = time::leading_duration(rest)
                .map(|(wait, _)| wait)
                .or_else(|| clock_face(rest))
                .or_else(|| leading_date(&text[end - rest.len()..end], clock))?;
            Some((start, wait))
        })
    });
    Some(waits.min()?.1)
}

fn skip_links(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches([' ', ':', '~']);
        let (word, rest) = time::split_while(text, |byte| byte.is_ascii_alphabetic());
        if !WAIT_LINKS.contains(&word) {
            return text;
        }
        text = rest;
    }
}

/// Azure API Management's `[days.]hh:mm:ss.`, which ends its sentence. A time of day would go on
/// to name a zone.
fn clock_face(text: &str) -> Option<Duration> {
    let (face, rest) = time::split_while(text, |byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
    let face = face.strip_suffix('.').or(rest.is_empty().then_some(face))?;
    let (days, face) = face.split_once('.').unwrap_or(("0", face));
    let (hours, face) = face.split_once(':')?;
    let (minutes, seconds) = face.split_once(':')?;
    let hours = time::number(days)? * 24.0 + time::number(hours)?;
    let minutes = hours * 60.0 + time::number(minutes)?;
    Some(time::seconds(minutes * 60.0 + time::number(seconds)?))
}

/// A date with its zone. One without is left unread, since it is in the vendor's local time.
fn leading_date(text: &str, clock: &Clock<'_>) -> Option<Duration> {
    let (date, _) = time::split_while(text, |byte| b"0123456789-:+. TZUC".contains(&byte));
    let date = date.split(". ").next()?;
    clock.until_date(date.trim_end_matches(['.', ' ']))
}
