//! Merges OpenAI-compatible embeddings requests, and splits their answer.
//!
//! Inputs and vectors are copied as the bytes that they came in, so no number is ever rounded.
//!
//! ```
//! use tower_headroom_core::embeddings::{self, Inputs, Portion};
//!
//! let one = Inputs::read(br#"{"model": "e", "input": "a"}"#).unwrap();
//! let two = Inputs::read(br#"{"input": ["b", "c"], "model": "e"}"#).unwrap();
//! assert_eq!(one.settings, two.settings);
//!
//! let merged = embeddings::merge(&one.settings, [one.list, two.list]);
//! assert_eq!(merged, br#"{"model":"e","input":["a","b", "c"]}"#);
//!
//! let answer = br#"{"data":[{"index":1,"embedding":[0.2]},{"index":0,"embedding":[0.1]}]}"#;
//! let parts = embeddings::split(answer, &[Portion { rows: 1, weight: 1 }; 2]).unwrap();
//! assert_eq!(parts[1], br#"{"data":[{"index":0,"embedding":[0.2]}]}"#);
//! ```

mod answer;
mod usage;
mod vectors;

use std::{collections::BTreeMap, fmt};

use serde_json::value::RawValue;

pub use answer::{Portion, split};

use crate::media::BYTE_ORDER_MARK;

/// An object whose values are left as they are. A name with an escape in it fails to parse.
type Members<'a> = BTreeMap<&'a str, &'a RawValue>;

/// The first byte of the settings, as one request cannot have both texts and tokens.
const TEXTS: u8 = b's';
const TOKENS: u8 = b't';

/// One request, taken apart.
pub struct Inputs<'a> {
    /// Everything but the inputs, in a form that is equal for requests that can be merged.
    pub settings: Vec<u8>,
    /// The inputs, as JSON values with commas between them.
    pub list: &'a [u8],
    /// How many inputs there are.
    pub count: usize,
}

impl<'a> Inputs<'a> {
    /// Reads a body whose `input` is a text, a list of tokens, or a list of either. Any other,
    /// and one with an empty input, is best sent by itself.
    pub fn read(body: &'a [u8]) -> Option<Self> {
        let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
        let mut members: Members<'_> = serde_json::from_slice(body).ok()?;
        // With this, Jina embeds each input in the context of the others.
        if (members.get("late_chunking")).is_some_and(|on| on.get() != "false") {
            return None;
        }
        let input = members.remove("input")?.get();
        let (form, list, count) = match form_of(input) {
            Some(form) => (form, input, 1),
            None => {
                let items: Vec<&RawValue> = serde_json::from_str(input).ok()?;
                let mut forms = items.iter().map(|item| form_of(item.get()));
                let form = forms.next()??;
                let is_uniform = forms.all(|other| other == Some(form));
                is_uniform.then(|| (form, &input[1..input.len() - 1], items.len()))?
            }
        };
        let mut settings = vec![form];
        for (name, value) in members {
            write_member(&mut settings, name, value.get());
            settings.push(b',');
        }
        Some(Self {
            settings,
            list: list.as_bytes(),
            count,
        })
    }
}

// By hand, to keep the inputs out of logs.
impl fmt::Debug for Inputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inputs")
            .field("count", &self.count)
            .finish_non_exhaustive()
    }
}

/// The form of a value that is one input, and not an empty one.
fn form_of(json: &str) -> Option<u8> {
    match json.as_bytes() {
        [b'"', _, .., b'"'] => Some(TEXTS),
        [b'[', ids @ .., b']'] => {
            let is_in_list = |b: &u8| b.is_ascii_digit() || b.is_ascii_whitespace() || *b == b',';
            (!ids.trim_ascii().is_empty() && ids.iter().all(is_in_list)).then_some(TOKENS)
        }
        _ => None,
    }
}

/// The body of one request for all `lists`, in their order. Both come from [`Inputs::read`].
pub fn merge<'a>(settings: &[u8], lists: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let inputs = Vec::from_iter(lists).join(&b',');
    let members = settings.get(1..).unwrap_or_default();
    [b"{", members, br#""input":["#, &inputs, b"]}"].concat()
}

/// `name` is one that was read without escapes, so it needs none.
fn write_member(json: &mut Vec<u8>, name: &str, value: &str) {
    for text in ["\"", name, "\":", value] {
        json.extend_from_slice(text.as_bytes());
    }
}
