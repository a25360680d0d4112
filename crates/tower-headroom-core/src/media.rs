//! The format of a body, as its `Content-Type` gives it.

use http::{HeaderMap, header::CONTENT_TYPE};

pub(crate) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The names that providers give to an event which only keeps the connection alive.
pub(crate) const PINGS: [&str; 4] = ["ping", "keepalive", "keep-alive", "heartbeat"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Media {
    Json,
    JsonLines,
    ServerSentEvents,
    AwsEvents,
    /// Sound, a picture or a film.
    Binary,
    /// Any other `text/*`.
    Text,
    /// Any other type, or none.
    Unknown,
}

impl Media {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let value = headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
        let mut parts = value.unwrap_or_default().split(|it| b"/;".contains(it));
        let kind = parts.next().unwrap_or_default();
        let subtype = parts.next().unwrap_or_default();
        // `problem+json` and `graphql-response+json` are JSON by their suffix.
        let syntax = subtype.rsplit(|&it| it == b'+').next().unwrap_or_default();

        if is_one_of(subtype, &["x-ndjson", "jsonl", "stream+json"]) {
            Self::JsonLines
        } else if is_one_of(syntax, &["json"]) {
            Self::Json
        } else if is_one_of(subtype, &["event-stream"]) {
            Self::ServerSentEvents
        } else if is_one_of(subtype, &["vnd.amazon.eventstream"]) {
            Self::AwsEvents
        } else if is_one_of(kind, &["audio", "image", "video"]) {
            Self::Binary
        } else if is_one_of(kind, &["text"]) {
            Self::Text
        } else {
            Self::Unknown
        }
    }
}

/// Whether `value` is among `names`, in any case and with any space around it.
pub(crate) fn is_one_of(value: &[u8], names: &[&str]) -> bool {
    let value = value.trim_ascii();
    names
        .iter()
        .any(|name| value.eq_ignore_ascii_case(name.as_bytes()))
}
