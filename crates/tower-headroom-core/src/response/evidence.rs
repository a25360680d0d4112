//! The facts about a failed response that rules are matched against.

use std::{borrow::Cow, time::Duration};

use http::{HeaderMap, StatusCode};

use super::{
    Shape,
    fields::{Code, Fields},
    headers,
    prose::{self, Window},
    time::Clock,
    wording,
};
use crate::{Kind, Limit, Quota, Reading, Unit};

/// What rules are matched against.
pub(super) struct Evidence<'a> {
    /// The status that the failure really has: the one its body states, where that differs.
    pub(super) status: u16,
    pub(super) outer_status: u16,
    pub(super) shape: Shape,
    /// The response's headers, and those that its body quotes.
    pub(super) headers: Cow<'a, HeaderMap>,
    pub(super) quota: Quota,
    /// The first period that the text names.
    pub(super) window: Option<Window>,
    /// The wait in a field of the body, or else in its text.
    pub(super) wait: Option<Duration>,
    /// The reset in a field of the body.
    pub(super) reset: Option<Duration>,
    /// What the error itself says, [normalised](prose::normalise), with a line for each message.
    pub(super) words: String,
    /// All of its text, with paths, links and quotations, in the same form.
    pub(super) text: String,
    /// The body also reports work that was done.
    pub(super) has_result: bool,
    codes: Vec<Code>,
}

impl<'a> Evidence<'a> {
    pub(super) fn gather(
        status: StatusCode,
        headers: &'a HeaderMap,
        shape: Shape,
        body: &str,
        clock: &Clock<'_>,
    ) -> Self {
        let mut found = Fields::read(headers, body, clock);
        let mut headers = Cow::Borrowed(headers);
        for (name, value) in &found.headers {
            // `try_insert` fails only on a full map, and then the quoted header is just left out.
            _ = headers.to_mut().try_insert(name, value.clone());
        }
        let quota = headers::read_quota(&headers, clock);

        let words = wording::without_advice(&prose::normalise(&found.message));
        let text = prose::normalise(&found.text);
        // OpenRouter and LiteLLM may give an upstream error's code as their own.
        if found.names_provider || text.lines().any(|line| line.starts_with("litellm.")) {
            found.codes.iter_mut().for_each(|code| code.is_own = false);
        }
        Self {
            status: real_status(status, &found.codes),
            outer_status: status.as_u16(),
            shape,
            headers,
            quota,
            window: prose::window(&words),
            wait: found.wait.or_else(|| prose::wait(&found.message, clock)),
            reset: found.reset,
            words,
            text,
            has_result: found.has_result,
            codes: found.codes,
        }
    }

    pub(super) fn has_code(&self, code: &str) -> bool {
        self.codes().any(|it| it.eq_ignore_ascii_case(code))
    }

    pub(super) fn codes(&self) -> impl Iterator<Item = &str> {
        self.codes.iter().map(|code| code.name.as_str())
    }

    /// The codes that come from the origin itself.
    pub(super) fn own_codes(&self) -> impl Iterator<Item = &str> {
        let own = self.codes.iter().filter(|code| code.is_own);
        own.map(|code| code.name.as_str())
    }

    /// Whether `phrase` stands anywhere, as in a link that shows whose error this is.
    pub(super) fn mentions(&self, phrase: &str) -> bool {
        prose::find(&self.text, phrase).is_some()
    }

    /// Whether the error's own words have `phrase`, which is normalised.
    pub(super) fn says(&self, phrase: &str) -> bool {
        prose::find(&self.words, phrase).is_some()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.codes().all(|code| matches!(code, "" | "0"))
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        headers::text(self.headers.get(name)?)
    }

    /// Of the readings with nothing left, the one that resets last.
    pub(super) fn spent(&self) -> Option<(Unit, &Reading)> {
        let spent = self.quota.iter().filter(|(_, it)| it.remaining == 0);
        spent.max_by_key(|(_, it)| (it.reset, it.window))
    }

    /// The limit that a failure of this kind hit: by its code, its text or its quota headers.
    pub(super) fn limit(&self, kind: Kind) -> Option<Limit> {
        let is_of_limit =
            kind.is_throttle() || matches!(kind, Kind::QuotaExhausted | Kind::TooLarge);
        // Stripe refuses with a 429 while another call has locked the same object.
        if !is_of_limit || self.has_code("lock_timeout") {
            return None;
        }
        // Google lists every limit that was passed, and the daily one is what matters.
        let daily = self.words.lines().filter(|_| kind == Kind::QuotaExhausted);
        let in_text = daily
            .filter(|line| prose::window(line) == Some(Window::DayOrMore))
            .find_map(prose::limit)
            .or_else(|| prose::limit(&self.words));
        let in_code = self.codes().find_map(limit_of_code);
        match (in_code, in_text) {
            // The text may narrow what the code says, but not contradict it.
            (Some(Limit::Tokens), Some(Limit::InputTokens | Limit::OutputTokens))
            | (Some(Limit::Requests), Some(Limit::Concurrency)) => in_text,
            (None, None) => self.spent().map(|(unit, _)| match unit {
                Unit::Requests => Limit::Requests,
                Unit::Tokens => Limit::Tokens,
                Unit::InputTokens => Limit::InputTokens,
                Unit::OutputTokens => Limit::OutputTokens,
            }),
            _ => in_code.or(in_text),
        }
    }
}

fn limit_of_code(code: &str) -> Option<Limit> {
    Some(match code {
        "requests" | "request_quota_exceeded" | "dynamic_request_limited" => Limit::Requests,
        "tokens" | "tokens_usage_based" | "token_quota_exceeded" | "dynamic_token_limited" => {
            Limit::Tokens
        }
        "max_parallel_requests" | "concurrent_requests" => Limit::Concurrency,
        _ if code.contains("concurren") => Limit::Concurrency,
        _ => return None,
    })
}

/// An error inside a 2xx has the status that it states. Any other keeps its own, unless it wraps
/// a 429.
fn real_status(status: StatusCode, codes: &[Code]) -> u16 {
    let mut stated = codes
        .iter()
        .filter_map(|code| code.name.parse::<u16>().ok());
    match status.as_u16() {
        200..300 => stated.find(|it| (400..600).contains(it)).unwrap_or(200),
        400 | 500 | 502 if stated.any(|it| it == 429) => 429,
        other => other,
    }
}
