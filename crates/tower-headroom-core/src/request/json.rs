//! Walks a JSON body with `serde_json`, building nothing and accepting any type anywhere.

use std::{borrow::Cow, fmt, ops::Range};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::abridged::{Abridged, Cut};
use crate::media::BYTE_ORDER_MARK;

/// Deeper values are skipped, which takes no stack and stays clear of `serde_json`'s limit of 128.
const MAX_DEPTH: u8 = 64;

/// Receives the parts of a value. An array is passed as its elements, one after another.
pub(crate) trait Reader<'de> {
    /// Takes a string, unescaped but not always valid UTF-8.
    fn string(&mut self, _text: &[u8]) {}

    /// Takes the start of a string from [abridged](Abridged) JSON, and its whole length.
    fn long_string(&mut self, start: &[u8], _length: usize) {
        self.string(start);
    }

    fn number(&mut self) {}

    /// Takes a field of an object, and must consume its value.
    fn field<A: MapAccess<'de>>(
        &mut self,
        _name: &[u8],
        value: Value<'_, 'de, A>,
    ) -> Result<(), A::Error> {
        value.skip()
    }

    fn end_object(&mut self) {}
}

/// The body without its byte order mark, if it starts like a JSON object.
pub(crate) fn as_object(body: &[u8]) -> Option<&[u8]> {
    let json = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    json.trim_ascii_start().starts_with(b"{").then_some(json)
}

/// Passes `json` to `reader`, up to the first error.
pub(crate) fn read<'de>(json: &'de [u8], reader: &mut impl Reader<'de>) -> serde_json::Result<()> {
    walk(json, &[], reader)
}

pub(super) fn read_abridged<'de>(
    abridged: &'de Abridged<'_>,
    reader: &mut impl Reader<'de>,
) -> serde_json::Result<()> {
    walk(&abridged.json, &abridged.cuts, reader)
}

fn walk<'de>(
    json: &'de [u8],
    cuts: &'de [Cut],
    reader: &mut impl Reader<'de>,
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let walk = Walk {
        reader,
        json,
        cuts,
        depth: 0,
        string_at: None,
    };
    walk.deserialize(&mut parser)?;
    parser.end()
}

/// Where `part` lies in `whole`, if it was borrowed from there.
pub(crate) fn span(whole: &[u8], part: &[u8]) -> Option<Range<usize>> {
    let start = whole.element_offset(part.first()?)?;
    Some(start..start + part.len())
}

/// The value of a field, not yet parsed.
pub(crate) struct Value<'a, 'de, A> {
    map: &'a mut A,
    name: &'a [u8],
    json: &'de [u8],
    cuts: &'de [Cut],
    depth: u8,
}

impl<'de, A: MapAccess<'de>> Value<'_, 'de, A> {
    pub(crate) fn read(self, reader: &mut impl Reader<'de>) -> Result<(), A::Error> {
        let walk = Walk {
            reader,
            json: self.json,
            cuts: self.cuts,
            depth: self.depth,
            string_at: self.start().filter(|&at| self.json[at] == b'"'),
        };
        self.map.next_value_seed(walk)
    }

    pub(crate) fn skip(self) -> Result<(), A::Error> {
        self.map.next_value().map(|IgnoredAny| ())
    }

    /// The value as it is written.
    pub(crate) fn raw(self) -> Result<&'de str, A::Error> {
        self.map.next_value().map(RawValue::get)
    }

    /// Whether the value is anything but the ways in which clients spell "not set".
    pub(crate) fn truthy(self) -> Result<bool, A::Error> {
        let raw = self.raw()?;
        let is_empty_array = (raw.strip_prefix('[')).is_some_and(|rest| rest.trim_start() == "]");
        Ok(!is_empty_array && !matches!(raw, "null" | "false" | "\"\""))
    }

    /// The value as a count, saturating. Providers also accept one in quotes.
    pub(crate) fn count(self) -> Result<Option<u64>, A::Error> {
        let number = self.raw()?.trim_matches('"').parse::<f64>().ok();
        Ok(number.filter(|n| *n >= 0.0).map(|n| n as u64))
    }

    /// Looks ahead, which serde cannot, from the place of the name. An escaped name has no place.
    fn start(&self) -> Option<usize> {
        let after_name = span(self.json, self.name)?.end + 1;
        let mut rest = self.json.get(after_name..)?.iter();
        Some(after_name + rest.position(|byte| *byte != b':' && !byte.is_ascii_whitespace())?)
    }
}

struct Walk<'a, 'de, R> {
    reader: &'a mut R,
    json: &'de [u8],
    cuts: &'de [Cut],
    depth: u8,
    /// Where the value starts, if it is known to be a string. It is then read as bytes, which needs
    /// no UTF-8 validation.
    string_at: Option<usize>,
}

impl<'de, R: Reader<'de>> DeserializeSeed<'de> for Walk<'_, 'de, R> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if self.string_at.is_some() {
            parser.deserialize_bytes(self)
        } else if self.depth < MAX_DEPTH {
            parser.deserialize_any(self)
        } else {
            parser.deserialize_ignored_any(IgnoredAny).map(drop)
        }
    }
}

impl<'de, R: Reader<'de>> Visitor<'de> for Walk<'_, 'de, R> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.reader.number();
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.reader.number();
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.reader.number();
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.reader.string(text.as_bytes());
        Ok(())
    }

    fn visit_bytes<E>(self, text: &[u8]) -> Result<(), E> {
        match self
            .cuts
            .binary_search_by_key(&self.string_at, |cut| Some(cut.at))
        {
            Ok(cut) => self
                .reader
                .long_string(text, text.len() + self.cuts[cut].omitted),
            Err(_) => self.reader.string(text),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        loop {
            let element = Walk {
                reader: &mut *self.reader,
                json: self.json,
                cuts: self.cuts,
                depth: self.depth + 1,
                string_at: None,
            };
            if elements.next_element_seed(element)?.is_none() {
                return Ok(());
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key_seed(Name)? {
            let value = Value {
                map: &mut map,
                name: &name,
                json: self.json,
                cuts: self.cuts,
                depth: self.depth + 1,
            };
            self.reader.field(&name, value)?;
        }
        self.reader.end_object();
        Ok(())
    }
}

/// Reads the name of a field, borrowing it unless it has escapes.
struct Name;

impl<'de> DeserializeSeed<'de> for Name {
    type Value = Cow<'de, [u8]>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_bytes(self)
    }
}

impl<'de> Visitor<'de> for Name {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a field")
    }

    fn visit_borrowed_bytes<E>(self, name: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(name))
    }

    fn visit_bytes<E>(self, name: &[u8]) -> Result<Self::Value, E> {
        Ok(Cow::Owned(name.to_vec()))
    }

    // With `serde_json/arbitrary_precision`, a number arrives as an object with such a name.
    fn visit_borrowed_str<E>(self, name: &'de str) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(name.as_bytes()))
    }
}
