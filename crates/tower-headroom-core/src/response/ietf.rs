//! The `RateLimit` and `RateLimit-Policy` fields of the IETF drafts.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};

use super::time;
use crate::{Bucket, Reading, ResetForm, Unit, hash::stable_hash};

pub(super) const STATE: &str = "ratelimit";
pub(super) const POLICY: &str = "ratelimit-policy";

/// The policies that a response lists, and the state of each.
pub(super) struct Policies {
    policies: Vec<Item>,
    states: Vec<Item>,
}

impl Policies {
    pub(super) fn parse(headers: &HeaderMap) -> Self {
        Self {
            policies: items(headers.get_all(POLICY)),
            states: items(headers.get_all(STATE)),
        }
    }

    /// The limits on requests or tokens that `RateLimit` reports, up to `most` of them.
    pub(super) fn readings(&self, headers: &HeaderMap, most: usize) -> Vec<(Unit, Reading)> {
        let listed = self.states.iter().take(most).filter_map(|state| {
            let policy = self
                .policies
                .iter()
                .find(|it| it.bare_item == state.bare_item);
            let of_policy = |key: &str| policy?.params.get(key);
            let unit = match of_policy("qu").map(name) {
                None | Some(Some("requests" | "request")) => Unit::Requests,
                Some(Some("tokens")) => Unit::Tokens,
                Some(_) => return None,
            };
            let mut reading =
                reading(state.params.get("r"), of_policy("q"), state.params.get("t"))?;
            reading.window = of_policy("w").and_then(span);
            Some((unit, reading))
        });
        listed.chain(self.dictionary_form(headers)).collect()
    }

    /// The window of the policy that allows `limit`.
    pub(super) fn window_of(&self, limit: u64) -> Option<Duration> {
        window_of(&self.policies, limit)
    }

    /// The longest wait that any spent policy states, whatever it counts.
    pub(super) fn spent_reset(&self) -> Option<Duration> {
        let is_spent = |state: &&Item| state.params.get("r").and_then(count) == Some(0);
        let spent = self.states.iter().filter(is_spent);
        spent.filter_map(|state| span(state.params.get("t")?)).max()
    }

    /// The set of the policies' names. `RateLimit` alone may name only the one nearest its limit.
    pub(super) fn bucket(&self) -> Option<Bucket> {
        let listed = match self.policies.is_empty() {
            true => &self.states,
            false => &self.policies,
        };
        let mut names: Vec<_> = listed.iter().filter_map(|it| name(&it.bare_item)).collect();
        names.sort_unstable();
        names.dedup();
        (!names.is_empty()).then(|| Bucket {
            id: stable_hash(names.join("\n").as_bytes()),
            per_resource: false,
        })
    }

    /// The earlier form `limit=100, remaining=50, reset=5`.
    fn dictionary_form(&self, headers: &HeaderMap) -> Option<(Unit, Reading)> {
        let members: Dictionary = Parser::new(headers.get(STATE)?).parse().ok()?;
        let member = |key: &str| match members.get(key)? {
            ListEntry::Item(item) => Some(&item.bare_item),
            ListEntry::InnerList(_) => None,
        };
        let mut reading = reading(member("remaining"), member("limit"), member("reset"))?;
        reading.window = reading.limit.and_then(|limit| self.window_of(limit));
        Some((Unit::Requests, reading))
    }
}

/// The window in the earliest form, where `RateLimit-Limit` itself is `100, 100;w=60`.
pub(super) fn window_in_limit(value: &HeaderValue, limit: u64) -> Option<Duration> {
    let has_parameters = value.as_bytes().contains(&b';');
    has_parameters.then(|| window_of(&items([value]), limit))?
}

/// A policy is `"name";q=100;w=60`, or in earlier drafts `100;w=60`.
fn window_of(policies: &[Item], limit: u64) -> Option<Duration> {
    let allowance = |it: &Item| count(it.params.get("q").unwrap_or(&it.bare_item));
    let matching = policies.iter().filter(|it| allowance(it) == Some(limit));
    matching.filter_map(|it| span(it.params.get("w")?)).max()
}

fn reading(
    remaining: Option<&BareItem>,
    limit: Option<&BareItem>,
    reset: Option<&BareItem>,
) -> Option<Reading> {
    Some(Reading {
        limit: limit.and_then(count),
        reset: reset.and_then(span),
        reset_form: ResetForm::WholeSeconds,
        ..Reading::new(count(remaining?)?)
    })
}

fn items<'a>(lines: impl IntoIterator<Item = &'a HeaderValue>) -> Vec<Item> {
    lines
        .into_iter()
        .filter_map(|line| Parser::new(line).parse::<List>().ok())
        .flatten()
        .filter_map(|entry| match entry {
            ListEntry::Item(item) => Some(item),
            ListEntry::InnerList(_) => None,
        })
        .collect()
}

fn name(item: &BareItem) -> Option<&str> {
    let quoted = item.as_string().map(|string| string.as_str());
    quoted.or_else(|| Some(item.as_token()?.as_str()))
}

fn count(item: &BareItem) -> Option<u64> {
    i64::from(item.as_integer()?).try_into().ok()
}

fn span(item: &BareItem) -> Option<Duration> {
    let count = count(item).filter(|&count| count > 0)?;
    Some(time::seconds(count as f64))
}
