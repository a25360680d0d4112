//! Deals the rows of an answer out to the requests that were merged.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Members, usage, vectors, write_member};
use crate::media::BYTE_ORDER_MARK;

/// Room for a row's `index` and `object` and its punctuation, so that a part is allocated once.
const ROW_FRAME: usize = 64;

/// A row's members, with their values as JSON.
type Row<'a> = BTreeMap<&'a str, &'a str>;

/// One request's part in a merged call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portion {
    /// How many inputs it had.
    pub rows: usize,
    /// Its size beside the others', by which `usage` is divided.
    pub weight: u64,
}

/// An answer for each portion, with its rows indexed from 0 and its share of `usage`. The shares
/// add up to the total.
///
/// It is `None` unless there is exactly one row for each input.
pub fn split(answer: &[u8], portions: &[Portion]) -> Option<Vec<Vec<u8>>> {
    let answer = answer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(answer);
    let (frame, vectors) = vectors::lift(str::from_utf8(answer).ok()?);
    let Answer { mut others, rows } = serde_json::from_str(&frame).ok()?;
    let inputs = (portions.iter()).try_fold(0_usize, |sum, it| sum.checked_add(it.rows))?;
    let rows = in_order(refill(rows, vectors)?).filter(|rows| rows.len() == inputs)?;
    let usages = match others.remove("usage") {
        Some(total) => usage::divide(total, portions)?,
        None => Vec::new(),
    };

    let mut envelope = vec![b'{'];
    for (name, value) in others {
        write_member(&mut envelope, name, value.get());
        envelope.push(b',');
    }
    let mut undealt = &rows[..];
    let part = |(index, portion): (usize, &Portion)| {
        let own = undealt.split_off(..portion.rows)?;
        Some(write(&envelope, own, usages.get(index).map(String::as_str)))
    };
    portions.iter().enumerate().map(part).collect()
}

/// Puts the vectors back, if every one of them came from a row.
fn refill<'a>(rows: Vec<Members<'a>>, vectors: Vec<&'a str>) -> Option<Vec<Row<'a>>> {
    let mut vectors = vectors.into_iter();
    let mut member = |(name, value): (&'a str, &'a RawValue)| match (name, value.get()) {
        ("embedding", vectors::HOLE) => Some((name, vectors.next()?)),
        member => Some(member),
    };
    let row = |row: Members<'a>| row.into_iter().map(&mut member).collect();
    let rows = rows.into_iter().map(row).collect::<Option<_>>()?;
    vectors.next().is_none().then_some(rows)
}

/// The rows by their `index`, if each has a vector and a place of its own.
fn in_order(rows: Vec<Row<'_>>) -> Option<Vec<Row<'_>>> {
    let mut places = vec![None; rows.len()];
    for mut row in rows {
        // Gemini leaves a zero out. It can be read so only if all the other places are taken.
        let index = row.remove("index").unwrap_or("0");
        let place = places.get_mut(index.parse::<usize>().ok()?)?;
        let has_vector = *row.get("embedding")? != "null";
        if !has_vector || place.replace(row).is_some() {
            return None;
        }
    }
    places.into_iter().collect()
}

fn write(envelope: &[u8], rows: &[Row<'_>], usage: Option<&str>) -> Vec<u8> {
    let values = rows.iter().flat_map(Row::values);
    let size = values.map(|value| value.len()).sum::<usize>()
        + (rows.len() + 1) * ROW_FRAME
        + usage.map_or(0, str::len);
    let mut json = Vec::with_capacity(envelope.len() + size);
    json.extend_from_slice(envelope);
    json.extend_from_slice(br#""data":["#);
    for (index, row) in rows.iter().enumerate() {
        json.extend_from_slice(if index == 0 { b"{" } else { b",{" });
        write_member(&mut json, "index", &index.to_string());
        for (name, value) in row {
            json.push(b',');
            write_member(&mut json, name, value);
        }
        json.push(b'}');
    }
    json.push(b']');
    if let Some(usage) = usage {
        json.push(b',');
        write_member(&mut json, "usage", usage);
    }
    json.push(b'}');
    json
}

/// Read by hand, because a derived reader cannot keep unknown members as they are.
#[derive(Default)]
struct Answer<'a> {
    rows: Vec<Members<'a>>,
    others: Members<'a>,
}

impl<'de> Deserialize<'de> for Answer<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Answer<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an embeddings answer")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key()? {
            match name {
                "data" if self.rows.is_empty() => self.rows = map.next_value()?,
                "data" => return Err(A::Error::duplicate_field("data")),
                _ => drop(self.others.insert(name, map.next_value()?)),
            }
        }
        Ok(self)
    }
}
