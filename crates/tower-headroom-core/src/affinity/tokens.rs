//! Splits JSON into tokens as it arrives, alone or within server-sent events.
//!
//! serde_json cannot pause between chunks, and an answer may be too large to keep.

use super::HASHED_STATE_BYTES;

/// Room for the part of a string that is hashed, even if all of it is written as `\uXXXX`.
const MAX_KEPT: usize = 6 * HASHED_STATE_BYTES + 12;

pub(super) enum Token<'a> {
    /// `{` or `[`.
    Open {
        is_object: bool,
    },
    Close,
    Comma,
    /// The start of a string as it is written, without its quotes.
    String(&'a [u8]),
    False,
}

#[derive(Default)]
pub(super) struct Tokenizer {
    place: Place,
    depth: usize,
    string: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Place {
    /// Outside any document, at the start of a line.
    #[default]
    LineStart,
    /// Outside any document, as in `data: ` or in the array that holds Gemini's stream.
    Outside,
    InComment,
    Between,
    InString,
    AfterBackslash,
}

impl Tokenizer {
    /// Passes `take` each token of each top-level object that `bytes` completes.
    pub(super) fn feed(&mut self, mut bytes: &[u8], mut take: impl FnMut(Token<'_>)) {
        while let Some((&byte, rest)) = bytes.split_first() {
            bytes = rest;
            self.place = match (self.place, byte) {
                (Place::LineStart | Place::Outside | Place::InComment, b'\n' | b'\r') => {
                    Place::LineStart
                }
                (Place::LineStart, b':') | (Place::InComment, _) => Place::InComment,
                (Place::LineStart | Place::Outside | Place::Between, b'{')
                | (Place::Between, b'[') => {
                    self.depth += 1;
                    take(Token::Open {
                        is_object: byte == b'{',
                    });
                    Place::Between
                }
                (Place::LineStart | Place::Outside, _) => Place::Outside,

                (Place::Between, b'}' | b']') => {
                    self.depth -= 1;
                    take(Token::Close);
                    if self.depth == 0 {
                        Place::Outside
                    } else {
                        Place::Between
                    }
                }
                (Place::Between, b'"') => {
                    self.string.clear();
                    Place::InString
                }
                (Place::Between, _) => {
                    match byte {
                        b',' => take(Token::Comma),
                        b'f' => take(Token::False),
                        _ => {}
                    }
                    Place::Between
                }

                (Place::InString, b'"') => {
                    take(Token::String(&self.string));
                    Place::Between
                }
                (Place::InString, b'\\') => {
                    self.keep(&[byte]);
                    Place::AfterBackslash
                }
                (Place::InString | Place::AfterBackslash, _) => {
                    let plain = memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
                    self.keep(&[byte]);
                    self.keep(&rest[..plain]);
                    bytes = &rest[plain..];
                    Place::InString
                }
            };
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = MAX_KEPT - self.string.len();
        self.string
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

/// The start of a string without its escapes, the last of which may be cut short.
pub(super) fn unescape(written: &[u8]) -> Option<String> {
    let parse = |text: &[u8]| serde_json::from_slice(&[b"\"", text, b"\""].concat()).ok();
    parse(written).or_else(|| parse(&written[..memchr::memrchr(b'\\', written)?]))
}
