//! Reads a response.
//!
//! Give a [`Peek`] the start of the body for as long as it [wants more](Peek::wants_more), then ask
//! a [`Classifier`] for the [`Verdict`].
//!
//! ```
//! use std::time::{Duration, SystemTime};
//!
//! use bytes::Bytes;
//! use http::{HeaderMap, StatusCode};
//! use tower_headroom_core::response::{Classifier, Peek};
//! use tower_headroom_core::{Kind, Limit};
//!
//! let (status, headers) = (StatusCode::TOO_MANY_REQUESTS, HeaderMap::new());
//! let mut peek = Peek::new(status, &headers, Peek::DEFAULT_LIMIT);
//! peek.feed(&Bytes::from(r#"{"error":"Over 900 tokens per minute. Try again in 1.5s."}"#));
//!
//! let verdict = Classifier::new().classify(status, &headers, &peek, SystemTime::now);
//! assert_eq!(verdict.kind, Kind::RateLimited);
//! assert_eq!(verdict.limit, Some(Limit::Tokens));
//! assert_eq!(verdict.wait, Some(Duration::from_millis(1500)));
//! ```

mod codes;
mod evidence;
mod fields;
mod headers;
mod hints;
mod ietf;
mod output;
mod peek;
mod prose;
mod rule;
mod time;
mod vendors;
mod wording;

use std::{sync::Arc, time::SystemTime};

use http::{HeaderMap, StatusCode};

pub use output::OutputScanner;
pub(crate) use peek::is_output;
pub use peek::{Peek, Shape};
pub use rule::Rule;

use crate::{Kind, Verdict};
use evidence::Evidence;
use time::Clock;

/// Says what a response means. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct Classifier {
    own_rules: Option<Arc<Vec<Rule>>>,
}

impl Classifier {
    /// A classifier with the built-in rules.
    pub const fn new() -> Self {
        Self { own_rules: None }
    }

    /// Adds a rule. Added rules are tried in order, before the built-in ones.
    #[must_use]
    pub fn rule(mut self, rule: Rule) -> Self {
        Arc::make_mut(self.own_rules.get_or_insert_default()).push(rule);
        self
    }

    /// Reads a response from its head and as much of its body as `peek` has seen. Where the body
    /// says nothing, the status decides.
    ///
    /// `now` is called only when a moment must be read and there is no usable `Date` header.
    pub fn classify(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        peek: &Peek,
        now: impl Fn() -> SystemTime,
    ) -> Verdict {
        let clock = Clock::new(headers, &now);
        let mut verdict = self
            .read_failure(status, headers, peek, &clock)
            .unwrap_or_else(|| {
                let kind = match peek.ended_without_output() {
                    true => Kind::ServerError,
                    false => Kind::Ok,
                };
                Verdict {
                    quota: headers::read_quota(headers, &clock),
                    ..Verdict::new(kind)
                }
            });
        if verdict.kind != Kind::Ok {
            verdict.should_retry = hints::should_retry(headers);
        }
        verdict
    }

    fn read_failure(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        peek: &Peek,
        clock: &Clock<'_>,
    ) -> Option<Verdict> {
        let own_rules = self.own_rules.as_deref().map_or(&[][..], Vec::as_slice);
        let error = peek.error();
        if error.is_none() && !own_rules.iter().any(|rule| rule.names(status)) {
            return None;
        }

        let body = error.as_deref().unwrap_or_default();
        let evidence = Evidence::gather(status, headers, peek.shape(), body, clock);
        let own_rule = own_rules.iter().find(|rule| {
            (error.is_some() || rule.names(status)) && rule.matches(&evidence, &evidence.text)
        });
        let rule = match own_rule {
            Some(rule) => rule,
            None => error.and_then(|_| vendors::rule_for(&evidence))?,
        };

        let mut verdict = Verdict::new(rule.kind);
        if rule.kind != Kind::Ok {
            let is_unprocessed = match own_rule {
                _ if status == StatusCode::TOO_MANY_REQUESTS => true,
                _ if status.is_success() => false,
                Some(rule) => rule.is_refusal() && !rule.rests_on_words(),
                None => {
                    !matches!(rule.kind, Kind::ServerError | Kind::Rejected)
                        && vendors::proves_refusal(&evidence)
                }
            };
            verdict.maybe_processed = !is_unprocessed;
            verdict.names_account = rule.names_account && rule.rests_on_origin(&evidence);
            verdict.model_gone =
                rule.kind == Kind::Rejected && vendors::says_model_is_gone(&evidence);
            verdict.limit = rule.limit.or_else(|| evidence.limit(rule.kind));
            (verdict.wait, verdict.reset) =
                hints::wait_and_reset(rule, verdict.limit, &evidence, clock);
        }
        verdict.quota = evidence.quota;
        Some(verdict)
    }
}
