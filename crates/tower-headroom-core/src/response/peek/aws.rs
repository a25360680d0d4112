//! Looks for an exception at the start of an AWS binary event stream, as Bedrock sends it.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BytesMut};
use serde_json::{Value, json};

use super::{
    Progress,
    event::{self, Outcome},
};

/// A frame opens with its own length, the length of its headers and a checksum, of four bytes each.
const PRELUDE: usize = 12;
/// It closes with another checksum.
const TRAILER: usize = 4;
/// The tag of a header value that is a string.
const STRING: u8 = 7;

#[derive(Default)]
pub(super) struct AwsPeek {
    unread: BytesMut,
    error: Option<String>,
}

impl AwsPeek {
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Progress {
        self.unread.extend_from_slice(bytes);
        while let Some(mut prelude) = self.unread.get(..PRELUDE) {
            let (length, headers_length) = (prelude.get_u32() as usize, prelude.get_u32() as usize);
            let Some(frame) = self.unread.get(..length) else {
                break;
            };
            let inner = frame.get(PRELUDE..length.saturating_sub(TRAILER));
            let Some((headers, payload)) = inner.and_then(|it| it.split_at_checked(headers_length))
            else {
                return Progress::Done;
            };
            if let Some(outcome) = judge(headers, payload) {
                if let Outcome::Error(error) = outcome {
                    self.error = Some(error);
                }
                return Progress::Done;
            }
            self.unread.advance(length);
        }
        Progress::More
    }

    /// The exception, in the form of a JSON error.
    pub(super) fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// What a frame settles, if anything.
fn judge(headers: &[u8], payload: &[u8]) -> Option<Outcome> {
    if let Some(code) = header(headers, ":exception-type").or(header(headers, ":error-code")) {
        let error = json!({ "code": code, "error": String::from_utf8_lossy(payload) });
        return Some(Outcome::Error(error.to_string()));
    }
    match (header(headers, ":event-type"), wrapped_event(payload)) {
        (Some("messageStart"), _) => None,
        (Some("chunk"), Some(data)) => event::judge("", data),
        _ => Some(Outcome::Output),
    }
}

/// The model's own event, which Bedrock's `invoke` sends in base64.
fn wrapped_event(payload: &[u8]) -> Option<String> {
    let chunk: Value = serde_json::from_slice(payload).ok()?;
    String::from_utf8(BASE64_STANDARD.decode(chunk["bytes"].as_str()?).ok()?).ok()
}

fn header<'a>(headers: &'a [u8], name: &str) -> Option<&'a str> {
    let start = memchr::memmem::find(headers, name.as_bytes())?;
    let [STRING, high, low, rest @ ..] = &headers[start + name.len()..] else {
        return None;
    };
    str::from_utf8(rest.get(..u16::from_be_bytes([*high, *low]).into())?).ok()
}
