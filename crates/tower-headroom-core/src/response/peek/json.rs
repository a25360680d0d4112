//! Tells a JSON error from an answer by its top-level members, as the bytes arrive.
//!
//! serde_json cannot pause between chunks, and an answer must be let through long before it ends.
//! So this only follows strings and nesting. An error is parsed properly later.

use super::Progress;

/// Longer than any key or value that [`JsonPeek::judge`] looks for.
const WORD: usize = 24;

#[derive(Default)]
pub(super) struct JsonPeek {
    /// The bytes so far, unless they have proved healthy.
    kept: Vec<u8>,
    belief: Belief,
    place: Place,
    /// Open brackets, from the top-level object inwards.
    depth: u32,
    is_escaped: bool,
    key: Key,
    /// The start of the current string.
    word: [u8; WORD],
    word_len: u8,
    /// The body answers an inference call, so it is no report on a stored resource.
    is_inference: bool,
    /// A member has been seen that a GraphQL response cannot have.
    is_not_graphql: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Belief {
    #[default]
    Open,
    Healthy,
    /// An error, unless a later member shows a stored resource or an answer.
    Suspect,
    /// A GraphQL failure, unless it has data too, or turns out not to be GraphQL.
    GraphQlErrors,
    /// The status, or the state of a generation, has said so.
    Failed,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    /// After the `[` in which Google wraps both streamed answers and errors.
    InArray,
    BeforeKey,
    InKey,
    BeforeValue,
    InValue,
    /// After the `[` of `errors`, which is often empty.
    InErrors,
    /// Within a value that has been judged.
    Skipping,
    SkippingString,
    /// The body is no JSON object, so it has no end to wait for.
    NotJson,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Key {
    Error,
    Errors,
    Extensions,
    Data,
    Object,
    Type,
    Status,
    /// Part of an answer, or of a stored resource whose `error` is about that resource.
    Content,
    /// Part of a stored resource, and also of a generation that has failed.
    Record,
    #[default]
    Other,
}

enum Value<'a> {
    String(&'a [u8]),
    /// Any other value, by its first byte.
    Opening(u8),
}

impl JsonPeek {
    /// Keeps any body, and stops early only at the end of a JSON object.
    pub(super) fn of_failure() -> Self {
        Self {
            belief: Belief::Failed,
            ..Self::default()
        }
    }

    pub(super) fn of_inference() -> Self {
        Self {
            is_inference: true,
            ..Self::default()
        }
    }

    pub(super) fn error(&self) -> Option<&[u8]> {
        (!matches!(self.belief, Belief::Open | Belief::Healthy)).then_some(&self.kept)
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) -> Progress {
        let end = self.scan(bytes);
        if self.belief != Belief::Healthy {
            self.kept.extend(&bytes[..end.unwrap_or(bytes.len())]);
        }
        end.map_or(Progress::More, |_| Progress::Done)
    }

    /// Returns how many of the bytes it took to know the outcome, if it is known.
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            match self.place {
                Place::InKey | Place::InValue | Place::SkippingString => {
                    at += self.scan_string(&bytes[at..]);
                }
                Place::NotJson => return None,
                _ => {
                    at += 1;
                    if self.step(bytes[at - 1]) == Progress::Done {
                        self.conclude_healthy_if(self.belief == Belief::Open);
                        return Some(at);
                    }
                }
            }
            if self.belief == Belief::Healthy {
                return Some(at);
            }
        }
        None
    }

    /// Takes one byte outside any string.
    fn step(&mut self, byte: u8) -> Progress {
        match (self.place, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') | (Place::BeforeValue, b':') => {}
            // A byte order mark.
            (Place::Start, 0xEF | 0xBB | 0xBF) => {}
            (Place::Start, b'[') => self.place = Place::InArray,
            (Place::Start | Place::InArray, b'{') => {
                (self.place, self.depth) = (Place::BeforeKey, 1)
            }
            (Place::Start | Place::InArray, _) => {
                self.place = Place::NotJson;
                self.conclude_healthy_if(true);
            }
            (Place::BeforeKey, b'"') => (self.place, self.word_len) = (Place::InKey, 0),
            (Place::BeforeValue, b'"') => (self.place, self.word_len) = (Place::InValue, 0),
            (Place::BeforeValue, b'[') if self.key == Key::Errors => {
                (self.place, self.depth) = (Place::InErrors, 2);
            }
            (Place::InErrors, _) => {
                if byte == b'{' && self.belief == Belief::Open && !self.is_not_graphql {
                    self.belief = Belief::GraphQlErrors;
                }
                self.place = Place::Skipping;
                return self.step(byte);
            }
            (Place::BeforeValue, _) => {
                self.judge(Value::Opening(byte));
                self.place = Place::Skipping;
                self.depth += u32::from(matches!(byte, b'{' | b'['));
            }
            (_, b'"') => self.place = Place::SkippingString,
            (_, b'{' | b'[') => self.depth = self.depth.saturating_add(1),
            (_, b'}' | b']') if self.depth == 1 => return Progress::Done,
            (_, b'}' | b']') => self.depth -= 1,
            (_, b',') if self.depth == 1 => self.place = Place::BeforeKey,
            _ => {}
        }
        Progress::More
    }

    /// Takes bytes up to the string's next quote or backslash, and returns how many.
    fn scan_string(&mut self, bytes: &[u8]) -> usize {
        if std::mem::take(&mut self.is_escaped) {
            self.remember(&bytes[..1]);
            return 1;
        }
        let stop = match self.place {
            Place::SkippingString => memchr::memchr2(b'"', b'\\', bytes),
            // Names and top-level values end before a vector search would have begun.
            _ => bytes.iter().position(|byte| matches!(byte, b'"' | b'\\')),
        };
        let Some(stop) = stop else {
            self.remember(bytes);
            return bytes.len();
        };
        if bytes[stop] == b'\\' {
            self.remember(&bytes[..stop]);
            self.is_escaped = true;
        } else if self.word_len == 0 {
            self.end_string(&bytes[..stop]);
        } else {
            self.remember(&bytes[..stop]);
            let word = self.word;
            self.end_string(&word[..self.word_len.into()]);
        }
        stop + 1
    }

    fn remember(&mut self, bytes: &[u8]) {
        for (slot, &byte) in self.word[self.word_len.into()..].iter_mut().zip(bytes) {
            *slot = byte;
            self.word_len += 1;
        }
    }

    fn end_string(&mut self, word: &[u8]) {
        if self.place == Place::InKey {
            self.key = match word {
                b"error" => Key::Error,
                b"errors" => Key::Errors,
                b"extensions" => Key::Extensions,
                b"data" => Key::Data,
                b"object" => Key::Object,
                b"type" => Key::Type,
                b"status" => Key::Status,
                b"candidates" | b"content" | b"output" | b"result" | b"results" | b"response"
                | b"text" | b"name" | b"state" | b"done" | b"custom_id" => Key::Content,
                b"created_at" => Key::Record,
                _ => Key::Other,
            };
            self.is_not_graphql |= !matches!(self.key, Key::Errors | Key::Extensions | Key::Data);
            self.conclude_healthy_if(self.is_not_graphql && self.belief == Belief::GraphQlErrors);
            self.place = Place::BeforeValue;
            return;
        }
        if self.place == Place::InValue {
            self.judge(Value::String(word));
        }
        self.place = Place::Skipping;
    }

    /// Weighs one top-level member.
    fn judge(&mut self, value: Value<'_>) {
        let is_open = self.belief == Belief::Open;
        let is_healthy = match (self.key, value) {
            (Key::Error, Value::Opening(b'{' | b't') | Value::String([_, ..]))
            | (Key::Object | Key::Type | Key::Status, Value::String(b"error")) => {
                if is_open {
                    self.belief = Belief::Suspect;
                }
                false
            }
            (Key::Error, _) => is_open,
            (_, Value::Opening(b'n')) | (Key::Extensions, _) => false,
            (Key::Status, Value::String(b"failed")) if self.is_inference => {
                self.belief = Belief::Failed;
                false
            }
            (Key::Object, Value::String(b"response")) | (Key::Record, _) if self.is_inference => {
                false
            }
            // OpenRouter puts its errors in the envelope of a completion.
            (Key::Object, Value::String(kind)) => !kind.starts_with(b"chat.completion"),
            // The state of a job, as opposed to an HTTP status.
            (Key::Status, Value::String([first, ..])) => !first.is_ascii_digit(),
            (Key::Content | Key::Data | Key::Record, _) => true,
            (_, Value::Opening(b'{' | b'[')) => is_open,
            _ => false,
        };
        self.conclude_healthy_if(is_healthy);
    }

    fn conclude_healthy_if(&mut self, is_healthy: bool) {
        if is_healthy && self.belief != Belief::Failed {
            self.belief = Belief::Healthy;
        }
    }
}
