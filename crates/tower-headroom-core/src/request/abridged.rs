//! Cuts the long strings out of a JSON body, and keeps their lengths.
//!
//! serde_json stops at each escape, of which source code has one in every few bytes. An estimate
//! needs only a string's length, which can be counted many bytes at a time.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

/// A smaller body, or a shorter string, is parsed sooner than it is cut.
const SMALL_BODY: usize = 4096;
const SHORT_STRING: usize = 640;
/// The search ends early in a body with more strings than one in this many bytes, as it would cost
/// more than it saves.
const BYTES_PER_STRING: usize = 64;
/// The start of a string is kept, since it tells a file from text.
const KEPT: usize = 384;
/// Escapes are counted in blocks of this many bytes, which the compiler vectorises.
const BLOCK: usize = 64;

pub(super) struct Abridged<'a> {
    pub(super) json: Cow<'a, [u8]>,
    pub(super) cuts: Vec<Cut>,
}

/// What is missing from the end of one string.
pub(super) struct Cut {
    /// Where the string's opening quote stands in the abridged JSON.
    pub(super) at: usize,
    /// The number of bytes, without escapes.
    pub(super) omitted: usize,
}

impl<'a> Abridged<'a> {
    /// Cuts the long values of fields that have escapes. A body with none is not copied.
    pub(super) fn of(json: &'a [u8]) -> Self {
        let (mut short, mut cuts) = (Vec::new(), Vec::new());
        let (mut at, mut copied) = (0, 0);
        let mut last = Length::default();
        let most_strings = json.len().saturating_sub(SMALL_BODY) / BYTES_PER_STRING;
        for _ in 0..most_strings {
            let Some(quote) = memchr(b'"', &json[at..]).map(|offset| at + offset) else {
                break;
            };
            let string = &json[quote + 1..];
            let whole = measure(string);
            if string.get(whole.written) != Some(&b'"') {
                break;
            }
            at = quote + whole.written + 2;
            // A cut is found again from its field's name, which must be borrowed from the JSON.
            let name = std::mem::replace(&mut last, whole);
            let is_findable = || {
                name.written > 0
                    && !name.has_escapes()
                    && json[..quote].trim_ascii_end().ends_with(b":")
            };
            if whole.written > SHORT_STRING && whole.has_escapes() && is_findable() {
                let kept = start_of(string);
                cuts.push(Cut {
                    at: short.len() + quote - copied,
                    omitted: whole.unescaped.saturating_sub(kept.unescaped),
                });
                short.extend_from_slice(&json[copied..=quote + kept.written]);
                copied = at - 1;
            }
        }
        if cuts.is_empty() {
            return Self {
                json: json.into(),
                cuts,
            };
        }
        short.extend_from_slice(&json[copied..]);
        Self {
            json: short.into(),
            cuts,
        }
    }
}

/// The length of a part of a string.
#[derive(Clone, Copy, Default)]
struct Length {
    written: usize,
    unescaped: usize,
}

impl Length {
    fn has_escapes(self) -> bool {
        self.unescaped < self.written
    }

    fn add(&mut self, written: usize, unescaped: usize) {
        self.written += written;
        self.unescaped += unescaped;
    }
}

/// About [`KEPT`] bytes of a longer string, which end within no character.
fn start_of(string: &[u8]) -> Length {
    let mut length = measure(&string[..KEPT]);
    let rest = string[length.written..].iter();
    let continuation = rest
        .take(3)
        .take_while(|byte| matches!(byte, 0x80..0xc0))
        .count();
    length.add(continuation, continuation);
    length
}

/// Measures a string up to its closing quote, or up to the last whole escape of one that is cut off.
fn measure(string: &[u8]) -> Length {
    let mut length = Length::default();
    let mut next_block = 0;
    loop {
        let rest = &string[length.written..];
        let plain = memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
        length.add(plain, plain);

        let before = length.written;
        if before >= next_block && rest.get(plain) == Some(&b'\\') {
            while let Some((written, unescaped)) = simple_block(&string[length.written..]) {
                length.add(written, unescaped);
            }
            // What ended the run lies within a block from here.
            next_block = length.written + BLOCK;
        }
        if length.written == before {
            match escape(&string[before..]) {
                Some((written, unescaped)) => length.add(written, unescaped),
                None => return length,
            }
        }
    }
}

/// The lengths of the next block, if it has escapes, and each is a backslash and one other byte.
fn simple_block(bytes: &[u8]) -> Option<(usize, usize)> {
    let block: &[u8; BLOCK + 1] = bytes.first_chunk()?;
    let (mut escapes, mut others) = (0_u8, u8::from(block[0] == b'"'));
    for (&byte, &next) in block.iter().zip(&block[1..]) {
        let is_escape = byte == b'\\';
        let is_complex = is_escape & ((next == b'\\') | (next == b'u'));
        let is_end = !is_escape & (next == b'"');
        escapes += u8::from(is_escape);
        others |= u8::from(is_complex | is_end);
    }
    let written = BLOCK + usize::from(block[BLOCK - 1] == b'\\');
    (escapes > 0 && others == 0).then(|| (written, written - usize::from(escapes)))
}

/// The lengths of the escape that opens `bytes`, if a whole one does.
fn escape(bytes: &[u8]) -> Option<(usize, usize)> {
    match bytes {
        [b'\\', b'u', digits @ ..] => match digits.first_chunk()? {
            // The first half of a surrogate pair.
            [b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _] => match digits.get(4..) {
                Some([b'\\', b'u', _, _, _, _, ..]) => Some((12, 4)),
                _ if digits.len() < 10 && !digits.contains(&b'"') => None,
                _ => Some((6, 3)),
            },
            [b'0', b'0', b'0'..=b'7', _] => Some((6, 1)),
            [b'0', b'0'..=b'7', _, _] => Some((6, 2)),
            _ => Some((6, 3)),
        },
        [b'\\', _, ..] => Some((2, 1)),
        _ => None,
    }
}
