//! Separates what an error says itself from the paths, input and advice that it includes.

use super::time;
use crate::media::is_one_of;

/// Words with which a message complains of input that it then repeats.
const COMPLAINTS: [&str; 10] = [
    "invalid",
    "unknown",
    "unexpected",
    "unrecognized",
    "unrecognised",
    "unsupported",
    "malformed",
    "parse",
    "found",
    "such",
];

/// Words before a quotation that is the error's own, such as the name of one of Google's limits.
const INTRODUCTIONS: [&str; 4] = ["metric", "limit", "error:", "message:"];
/// The members that are read of an error which is malformed or cut short.
const OWN_MEMBERS: [&str; 6] = ["message", "error", "type", "code", "status", "detail"];

/// `Unknown field: …` up to its colon. What follows is the caller's text.
pub(super) fn without_echo(message: &str) -> &str {
    let Some(end) = message.find([':', '{']) else {
        return message;
    };
    let lead = &message[..end];
    let mut words = lead.split_ascii_whitespace();
    let is_of_error =
        (words.clone().next_back()).is_some_and(|it| it.eq_ignore_ascii_case("error"));
    let complains = words.any(|word| COMPLAINTS.iter().any(|it| word.eq_ignore_ascii_case(it)));
    if complains && !is_of_error {
        lead
    } else {
        message
    }
}

/// The message without its quotations, paths and addresses.
pub(super) fn own_words(message: &str) -> String {
    let unquoted = without_quotations(message);
    let words = unquoted.split_inclusive(char::is_whitespace);
    words
        .flat_map(|word| {
            let bare = word.trim_end();
            [without_path(bare), &word[bare.len()..]]
        })
        .collect()
}

fn without_quotations(message: &str) -> String {
    let mut kept = String::with_capacity(message.len());
    let mut rest = message;
    while let Some(start) = opening_quote(rest) {
        let (before, quoted) = rest.split_at(start);
        let (quotation, after) = split_quotation(quoted);
        kept.push_str(before);
        let is_key = after.starts_with(':');
        let is_own = match is_key {
            true => OWN_MEMBERS.contains(&quotation),
            false => introduces_own_words(&kept),
        };
        kept.push_str(if is_own { quotation } else { "…" });
        if is_key && is_own {
            kept.push('"');
        }
        rest = after;
    }
    kept + rest
}

/// An apostrophe follows a letter, and an opening quote does not.
fn opening_quote(text: &str) -> Option<usize> {
    let mut quotes = text.match_indices(['\'', '"', '`', '“', '‘']);
    let (start, _) = quotes.find(|(at, _)| !text[..*at].ends_with(char::is_alphanumeric))?;
    Some(start)
}

/// The quotation that opens `text`, and what follows it. One that is never closed runs to the end.
fn split_quotation(text: &str) -> (&str, &str) {
    let mut letters = text.chars();
    let closing = match letters.next() {
        Some('“') => '”',
        Some('‘') => '’',
        other => other.unwrap_or('"'),
    };
    let inner = letters.as_str();
    let splits = inner.match_indices(closing);
    splits
        .map(|(at, quote)| (&inner[..at], &inner[at + quote.len()..]))
        .find(|(quoted, after)| {
            !quoted.ends_with('\\') && !after.starts_with(|c: char| c.is_ascii_alphanumeric())
        })
        .unwrap_or((inner, ""))
}

fn introduces_own_words(before: &str) -> bool {
    let before = before.strip_suffix(' ').unwrap_or(before);
    match before.strip_suffix("\":") {
        Some(key) => OWN_MEMBERS.iter().any(|it| key.ends_with(it)),
        None => is_one_of(
            before.rsplit(' ').next().unwrap_or_default().as_bytes(),
            &INTRODUCTIONS,
        ),
    }
}

/// A word up to its first slash, unless it is a rate (`calls/min`) or one of Google's metrics
/// (`service.googleapis.com/requests_per_day`).
fn without_path(word: &str) -> &str {
    let Some((head, tail)) = word.split_once('/') else {
        return word;
    };
    let period = tail.trim_matches(|c: char| c != '/' && !c.is_ascii_alphabetic());
    let period = period.to_ascii_lowercase();
    let is_rate = tail.is_empty() || (time::period(&period).is_some() && !period.ends_with("ly"));
    let is_metric = head.ends_with(".googleapis.com") && !tail.contains('/');
    if is_rate || is_metric { word } else { head }
}

/// The sentences of a [normalised](super::prose::normalise) text, but for those that begin with
/// "if". They advise, and do not state the cause.
pub(super) fn without_advice(text: &str) -> String {
    let sentences = text
        .split_inclusive('\n')
        .flat_map(|line| line.split_inclusive(". "));
    sentences
        .map(|it| if it.starts_with("if ") { "\n" } else { it })
        .collect()
}

/// The text of a page.
pub(super) fn without_tags(markup: &str) -> String {
    let texts = markup.split('<').filter_map(|part| part.split_once('>'));
    let shown = texts.filter(|(tag, _)| !tag.starts_with("script") && !tag.starts_with("style"));
    let shown = shown
        .map(|(_, text)| text.trim())
        .filter(|it| !it.is_empty());
    shown.flat_map(|text| [text, " "]).collect()
}
