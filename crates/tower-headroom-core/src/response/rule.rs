//! A way to recognise one kind of failure.

use std::{borrow::Cow, time::Duration};

use http::StatusCode;

use super::{evidence::Evidence, headers, prose};
use crate::{Kind, Limit};

/// Says that responses of a certain look mean a certain [`Kind`].
///
/// A response must meet every sort of condition that the rule has. Conditions of the same sort are
/// alternatives, so this matches a 403 with either code:
///
/// ```
/// use tower_headroom_core::Kind;
/// use tower_headroom_core::response::{Classifier, Rule};
///
/// let no_credit = Rule::new(Kind::Billing).status(403).code("no_credit").code("card_expired");
/// let classifier = Classifier::new().rule(no_credit);
/// ```
///
/// Rules are tried on failures: a status of 400 or more, or an error inside a 2xx. Any other
/// response can match only a rule that names its status, and then by its headers alone. Letter case
/// never matters.
///
/// A rule for a throttle or an overload also declares that the request was not processed, so that
/// any request is sent again. That does not hold for a 2xx, or for a rule that goes by phrases and
/// has no code or header.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    statuses: Vec<u16>,
    codes: Vec<Cow<'static, str>>,
    /// Recognises a family of codes, as a further alternative to `codes`.
    code_family: Option<fn(&str) -> bool>,
    phrases: Vec<String>,
    headers: Vec<(Cow<'static, str>, Cow<'static, str>)>,
    check: Option<fn(&Evidence<'_>) -> bool>,

    pub(super) kind: Kind,
    pub(super) limit: Option<Limit>,
    pub(super) names_account: bool,
    pub(super) maybe_processed: bool,
    pub(super) known_reset: Option<KnownReset>,
}

/// A reset that a vendor documents, but leaves out of the response.
#[derive(Clone, Copy, Debug)]
pub(super) enum KnownReset {
    PacificMidnight,
    /// Applies where the response gives no time at all.
    After(Duration),
}

impl Rule {
    /// A rule that gives `kind`. Until it has a condition, it matches every failure.
    pub const fn new(kind: Kind) -> Self {
        Self {
            statuses: Vec::new(),
            codes: Vec::new(),
            code_family: None,
            phrases: Vec::new(),
            headers: Vec::new(),
            check: None,
            kind,
            limit: None,
            names_account: false,
            maybe_processed: false,
            known_reset: None,
        }
    }

    /// Requires this status, on the response or stated by an error inside a 2xx.
    pub fn status(mut self, status: u16) -> Self {
        self.statuses.push(status);
        self
    }

    /// Requires this value in a field such as `code`, `type`, `status` or `reason`, at any depth of
    /// the error. Write a numeric code as text.
    pub fn code(mut self, code: impl Into<Cow<'static, str>>) -> Self {
        self.codes.push(code.into());
        self
    }

    /// Requires these whole words in the error's text. `-` and `_` count as spaces.
    pub fn phrase(mut self, phrase: impl AsRef<str>) -> Self {
        self.phrases.push(prose::normalise(phrase.as_ref()));
        self
    }

    /// Requires a header with this value.
    pub fn header(
        mut self,
        name: impl Into<Cow<'static, str>>,
        value: impl Into<Cow<'static, str>>,
    ) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Says which limit was hit. Otherwise that is read from the response.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(super) fn statuses(self, statuses: &[u16]) -> Self {
        statuses.iter().copied().fold(self, Self::status)
    }

    pub(super) fn codes(self, codes: &[&'static str]) -> Self {
        codes.iter().copied().fold(self, Self::code)
    }

    pub(super) fn code_family(mut self, has: fn(&str) -> bool) -> Self {
        self.code_family = Some(has);
        self
    }

    pub(super) fn phrases(self, phrases: &[&str]) -> Self {
        phrases.iter().fold(self, Self::phrase)
    }

    /// Requires what the other conditions cannot express.
    pub(super) fn when(mut self, check: fn(&Evidence<'_>) -> bool) -> Self {
        self.check = Some(check);
        self
    }

    /// Marks the rule's codes as being about the whole account.
    pub(super) fn names_account(mut self) -> Self {
        self.names_account = true;
        self
    }

    /// Marks the rule's codes as too vague to prove that nothing was done.
    pub(super) fn maybe_processed(mut self) -> Self {
        self.maybe_processed = true;
        self
    }

    pub(super) fn resets(mut self, reset: KnownReset) -> Self {
        self.known_reset = Some(reset);
        self
    }

    pub(super) fn names(&self, status: StatusCode) -> bool {
        self.statuses.contains(&status.as_u16())
    }

    /// Whether a response matches, with phrases looked for in `text`.
    pub(super) fn matches(&self, evidence: &Evidence<'_>, text: &str) -> bool {
        fn met<T>(alternatives: &[T], holds: impl Fn(&T) -> bool) -> bool {
            alternatives.is_empty() || alternatives.iter().any(holds)
        }
        met(&self.statuses, |&status| {
            status == evidence.status || status == evidence.outer_status
        }) && (!self.has_codes() || evidence.codes().any(|code| self.has_code(code)))
            && met(&self.headers, |(name, wanted)| {
                let values = evidence.headers.get_all(&**name).into_iter();
                values
                    .filter_map(headers::text)
                    .any(|value| value.eq_ignore_ascii_case(wanted))
            })
            && met(&self.phrases, |phrase| prose::find(text, phrase).is_some())
            && self.check.is_none_or(|check| check(evidence))
    }

    /// Whether the rule goes by a header, or by a code that the origin itself has given.
    pub(super) fn rests_on_origin(&self, evidence: &Evidence<'_>) -> bool {
        !self.headers.is_empty() || evidence.own_codes().any(|code| self.has_code(code))
    }

    pub(super) fn rests_on_words(&self) -> bool {
        !self.phrases.is_empty() && !self.has_codes() && self.headers.is_empty()
    }

    /// Whether what it recognises is a throttle or an overload that left the request undone.
    pub(super) fn is_refusal(&self) -> bool {
        (self.kind.is_throttle() || self.kind == Kind::Overloaded) && !self.maybe_processed
    }

    fn has_codes(&self) -> bool {
        !self.codes.is_empty() || self.code_family.is_some()
    }

    fn has_code(&self, code: &str) -> bool {
        self.codes.iter().any(|it| it.eq_ignore_ascii_case(code))
            || self.code_family.is_some_and(|has| has(code))
    }
}
