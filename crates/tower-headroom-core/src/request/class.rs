//! Groups the requests that a provider is likely to limit together.

use std::hash::Hasher;

use fnv::FnvHasher;
use http::request::Parts;

use super::json::span;
use crate::hash::stable_hash;

/// No word in the name of a route is this long.
const LONGEST_WORD: usize = 32;
/// Nor has it this many capitals, as random letters do.
const MOST_CAPITALS: usize = 4;

/// What sets a call apart from others on its route: a tier, a speed or the provider's tools.
#[derive(Clone, Copy, Default)]
pub(super) struct Variant(u64);

impl Variant {
    /// Neither order nor repeats matter, so each feature sets two bits that its name chooses.
    pub(super) fn add(&mut self, feature: &[u8]) {
        let hash = stable_hash(feature);
        self.0 |= 1 << (hash % 64) | 1 << ((hash >> 32) % 64);
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Adds a tier or speed, unless it is the one that a request gets without asking.
    pub(super) fn add_setting(&mut self, value: &[u8]) {
        if !matches!(value, b"" | b"auto" | b"default" | b"standard") {
            self.add(value);
        }
    }
}

/// The class of a request and the hash of its first id. `model` is the part of the path that names
/// the model, which a lane already tells apart.
pub(super) fn class_and_resource(
    head: &Parts,
    model: Option<&str>,
    variant: Variant,
) -> (u64, u64) {
    let path = head.uri.path().as_bytes();
    let (before, after) = match model.and_then(|model| span(path, model.as_bytes())) {
        Some(model) => (&path[..model.start], &path[model.end..]),
        None => (path, &[][..]),
    };
    let mut class = FnvHasher::default();
    let mut resource = None;
    class.write(head.method.as_str().as_bytes());
    for segment in segments(before).chain(segments(after)) {
        class.write(b"/");
        if is_id(segment) {
            resource.get_or_insert_with(|| stable_hash(segment));
        } else {
            class.write(segment);
        }
    }
    class.write(&variant.0.to_le_bytes());
    (class.finish(), resource.unwrap_or(0))
}

/// Google puts a method after a colon, as in `operations/7:cancel`.
fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (path.split(|byte| matches!(byte, b'/' | b':'))).filter(|segment| !segment.is_empty())
}

/// Whether a segment names one object, as opposed to a route. An id that is a plain word, such as
/// a user's name, cannot be told.
fn is_id(segment: &[u8]) -> bool {
    let is_plain = |word: &[u8]| {
        word.len() <= LONGEST_WORD
            && word.iter().all(u8::is_ascii_alphabetic)
            && word.iter().filter(|it| it.is_ascii_uppercase()).count() <= MOST_CAPITALS
    };
    let mut words = segment.split(|byte| matches!(byte, b'.' | b'-' | b'_'));
    !words.all(|word| is_plain(word) || is_version(word))
}

/// `v1`, `v10` or `v1beta2`.
fn is_version(word: &[u8]) -> bool {
    let [b'v', b'0'..=b'9', rest @ ..] = word else {
        return false;
    };
    matches!(rest, [] | [b'0'..=b'9']) || rest.starts_with(b"alpha") || rest.starts_with(b"beta")
}
