//! Tells a finished, successful answer from one that failed or was cut short on the way.
//!
//! ```
//! use bytes::Bytes;
//! use http::{HeaderMap, header::CONTENT_TYPE};
//! use tower_headroom_core::completion::{Ending, is_complete};
//!
//! let headers = HeaderMap::from_iter([(CONTENT_TYPE, "text/event-stream".parse().unwrap())]);
//! let judge = |body| is_complete(&headers, &Bytes::from(body), Ending::Clean, 1 << 20);
//!
//! assert!(judge("data: {\"text\":\"Hi\"}\n\ndata: [DONE]\n\n"));
//! assert!(!judge("data: {\"text\":\"Hi\"}\n\n"));
//! assert!(!judge(": ping\n\ndata: [DONE]\n\n"));
//! ```

mod document;

use std::num::NonZero;

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_LENGTH};
use sse_core::{MessageEvent, SseDecoder, SseEvent};

pub use crate::coding::decompress;
use crate::media::{BYTE_ORDER_MARK, Media};
use crate::response::is_output;
use document::{Document, Meaning};

/// How the reading of a body stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The transport said that there is no more.
    Clean,
    /// The reader left, so only the bytes themselves can show that they are all there.
    Abandoned,
}

/// Whether the body of a 200 is a whole answer with no error anywhere in it.
///
/// A stream needs some output and its closing event. Anything that cannot be judged counts as incomplete: an
/// unknown format or coding, or more than `limit` bytes after decompression.
pub fn is_complete(headers: &HeaderMap, body: &Bytes, ending: Ending, limit: usize) -> bool {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let ending = match header(CONTENT_LENGTH).map(str::parse::<usize>) {
        Some(length) if length != Ok(body.len()) => return false,
        Some(_) => Ending::Clean,
        None => ending,
    };
    let Some(body) = decompress(headers, body, limit) else {
        return false;
    };
    let text = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&body);
    match Media::of(headers) {
        Media::ServerSentEvents => events_are_complete(text, ending),
        Media::JsonLines => {
            let lines = serde_json::Deserializer::from_slice(text).into_iter::<Document<'_>>();
            closes(lines.map(|line| Document::meaning(line.ok())), ending)
        }
        Media::Binary => ending == Ending::Clean && !body.is_empty(),
        _ => json_is_complete(text),
    }
}

fn json_is_complete(json: &[u8]) -> bool {
    // Without `alt=sse`, Gemini streams the elements of one array.
    if json.trim_ascii_start().starts_with(b"[") {
        let parts: Vec<Document<'_>> = serde_json::from_slice(json).unwrap_or_default();
        let meanings = parts.into_iter().map(|part| Document::meaning(Some(part)));
        return closes(meanings, Ending::Clean);
    }
    serde_json::from_slice::<Document<'_>>(json).is_ok_and(|answer| answer.is_final_answer())
}

fn events_are_complete(mut stream: &[u8], ending: Ending) -> bool {
    let blank_lines: [&[u8]; 3] = [b"\n\n", b"\n\r\n", b"\r\r"];
    if ending == Ending::Abandoned && !blank_lines.iter().any(|end| stream.ends_with(end)) {
        return false;
    }
    // Some servers hang up without the blank line that ends their last event.
    let mut last_lines = &b"\n\n"[..];
    let mut decoder = SseDecoder::with_limit(NonZero::<usize>::MIN.saturating_add(stream.len()));
    let events = std::iter::from_fn(|| {
        (decoder.next(&mut stream)).or_else(|| decoder.next(&mut last_lines))
    });
    let mut has_output = false;
    let meanings = events.map(|event| match event {
        Ok(SseEvent::Message(message)) => {
            let meaning = meaning_of(&message);
            has_output =
                has_output || meaning != Meaning::Close && is_output(&message.event, &message.data);
            meaning
        }
        Ok(SseEvent::Retry(_)) => Meaning::Nothing,
        Err(_) => Meaning::Failure,
    });
    closes(meanings, ending) && has_output
}

fn meaning_of(event: &MessageEvent) -> Meaning {
    match (Meaning::of_name(&event.event), event.data.trim()) {
        (named @ (Meaning::Failure | Meaning::Nothing), _) => named,
        (_, "[DONE]") => Meaning::Close,
        (_, "") => Meaning::Nothing,
        (named, data) => match Document::meaning(serde_json::from_str(data).ok()) {
            Meaning::Content => named,
            meaning => meaning,
        },
    }
}

fn closes(parts: impl Iterator<Item = Meaning>, ending: Ending) -> bool {
    let (mut closed, mut finished) = (false, false);
    for part in parts {
        match part {
            Meaning::Failure => return false,
            Meaning::Nothing => {}
            Meaning::Content => closed = false,
            Meaning::Finish => finished = true,
            Meaning::Close => closed = true,
        }
    }
    closed || finished && ending == Ending::Clean
}
