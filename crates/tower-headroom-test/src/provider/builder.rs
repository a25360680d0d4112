//! A provider's settings.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::api::Account;
use super::prompt::Prompt;
use super::quote::{Charging, Tariff};
use super::{Dialect, Provider, Quota};

/// Settings for a [`Provider`], from [`Provider::builder`].
///
/// ```
/// use std::time::Duration;
/// use tower_headroom_test::{Charging, Dialect, Limit, Provider, Quota, Unit};
///
/// let provider = Provider::builder(Dialect::Anthropic)
///     .quota(Quota::unlimited().limit(Unit::OutputTokens, Limit::per_minute(8_000)))
///     .model("retired", Quota::unlimited().outage(..))
///     .charging(Charging::AsProduced)
///     .latency(Duration::from_secs(4), 0.5)
///     .seed(7)
///     .build();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ProviderBuilder {
    pub(super) dialect: Dialect,
    pub(super) quota: Quota,
    pub(super) models: HashMap<String, Quota>,
    pub(super) accounts: HashMap<Account, Quota>,
    pub(super) tariff: Tariff,
    pub(super) network: RangeInclusive<Duration>,
    pub(super) dated_on_departure: bool,
    pub(super) late_headers: bool,
    pub(super) clock_ahead: Duration,
    pub(super) stale: f64,
    pub(super) bare_status: Option<u16>,
    pub(super) shedding: f64,
    pub(super) timeline_step: Duration,
}

impl ProviderBuilder {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            quota: Quota::unlimited(),
            models: HashMap::new(),
            accounts: HashMap::new(),
            tariff: Tariff {
                seed: 0,
                charging: Charging::default(),
                bytes_per_token: 4.0,
                tokeniser_noise: 0.1,
                answer_tokens: 120..=400,
                median_latency: Duration::from_millis(500),
                latency_spread: 0.25,
            },
            network: Duration::from_millis(10)..=Duration::from_millis(30),
            dated_on_departure: dialect == Dialect::XRateLimit,
            late_headers: false,
            clock_ahead: Duration::ZERO,
            stale: 0.0,
            bare_status: None,
            shedding: 0.0,
            timeline_step: Duration::from_secs(1),
        }
    }

    /// The quota of each model that has none of its own. Each key and model is metered apart.
    /// Default: unlimited.
    pub fn quota(mut self, quota: Quota) -> Self {
        self.quota = quota;
        self
    }

    /// The quota of one model.
    pub fn model(mut self, name: impl Into<String>, quota: Quota) -> Self {
        self.models.insert(name.into(), quota);
        self
    }

    /// The quota of each model for one key, in place of any other.
    pub fn key(mut self, key: &str, quota: Quota) -> Self {
        self.accounts.insert(Account::with_key(key), quota);
        self
    }

    pub(super) fn quota_of(&self, prompt: &Prompt) -> &Quota {
        let of_key = self.accounts.get(&prompt.account);
        of_key
            .or(self.models.get(&prompt.model))
            .unwrap_or(&self.quota)
    }

    /// Seeds everything random. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.tariff.seed = seed;
        self
    }

    /// How tokens are charged. Default: the prompt plus `max_tokens`.
    pub fn charging(mut self, charging: Charging) -> Self {
        self.tariff.charging = charging;
        self
    }

    /// The bytes of text in a token, and the fraction by which one prompt's count may stray from
    /// that. Default: 4 and 0.1.
    ///
    /// # Panics
    ///
    /// If `bytes_per_token` is under 0.1, or `noise` is not between 0 and 1.
    #[track_caller]
    pub fn tokeniser(mut self, bytes_per_token: f64, noise: f64) -> Self {
        assert!(bytes_per_token >= 0.1, "a token has at least 0.1 bytes");
        assert!(
            (0.0..=1.0).contains(&noise),
            "tokeniser noise is between 0 and 1"
        );
        (self.tariff.bytes_per_token, self.tariff.tokeniser_noise) = (bytes_per_token, noise);
        self
    }

    /// The reported length of an answer, before `max_tokens` cuts it. Default: 120 to 400.
    ///
    /// # Panics
    ///
    /// If the range is empty.
    #[track_caller]
    pub fn answer_tokens(mut self, tokens: RangeInclusive<u32>) -> Self {
        assert!(!tokens.is_empty(), "the range of answer lengths is empty");
        self.tariff.answer_tokens = (*tokens.start()).into()..=(*tokens.end()).into();
        self
    }

    /// How long an answer takes: log-normal, with `spread` the deviation of the logarithm, so that
    /// 0 is constant. Default: 500 ms and 0.25.
    ///
    /// # Panics
    ///
    /// If `spread` is not between 0 and 2.
    #[track_caller]
    pub fn latency(mut self, median: Duration, spread: f64) -> Self {
        assert!(
            (0.0..=2.0).contains(&spread),
            "the latency's spread is between 0 and 2"
        );
        (self.tariff.median_latency, self.tariff.latency_spread) = (median, spread);
        self
    }

    /// How long a call travels before it is metered, so that close calls can swap places. A refusal
    /// takes the middle of the range to come back. Default: 10 to 30 ms.
    ///
    /// # Panics
    ///
    /// If the range is empty.
    #[track_caller]
    pub fn network_delay(mut self, delay: RangeInclusive<Duration>) -> Self {
        assert!(!delay.is_empty(), "the range of network delays is empty");
        self.network = delay;
        self
    }

    /// Sets `Date` when the response leaves, as a proxy in front of the meters would. By default it
    /// is the time of admission, like the quota headers, except in [`Dialect::XRateLimit`].
    pub fn dated_on_departure(mut self) -> Self {
        self.dated_on_departure = true;
        self
    }

    /// Writes the quota headers and `Date` as the response leaves, so that they include later calls.
    pub fn late_headers(mut self) -> Self {
        self.late_headers = true;
        self.dated_on_departure()
    }

    /// Writes reset times by a clock that is this far ahead of `Date`.
    pub fn clock_ahead(mut self, ahead: Duration) -> Self {
        self.clock_ahead = ahead;
        self
    }

    /// Gives this share of answers an `Age` and remainders of 0, as a cache in front would.
    ///
    /// # Panics
    ///
    /// If `share` is not between 0 and 1.
    #[track_caller]
    pub fn stale_headers(mut self, share: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&share),
            "the share of stale answers is between 0 and 1"
        );
        self.stale = share;
        self
    }

    /// Refuses a call that is over a limit with this status and no explanation, as a proxy does.
    /// nginx uses 503.
    pub fn refusing_with(mut self, status: http::StatusCode) -> Self {
        self.bare_status = Some(status.as_u16());
        self
    }

    /// Refuses this share of calls by chance, whatever their rate, as a provider that is short of
    /// shared capacity does. Such a 429 has no quota headers and no stated wait.
    ///
    /// # Panics
    ///
    /// If `share` is not between 0 and 1.
    #[track_caller]
    pub fn shedding(mut self, share: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&share),
            "the share to shed is between 0 and 1"
        );
        self.shedding = share;
        self
    }

    /// The resolution of [`Stats::timeline`](crate::Stats::timeline). Default: one second.
    ///
    /// # Panics
    ///
    /// If `step` is zero.
    #[track_caller]
    pub fn timeline_step(mut self, step: Duration) -> Self {
        assert!(!step.is_zero(), "a step of the timeline must have a length");
        self.timeline_step = step;
        self
    }

    /// Makes the provider and starts its clock.
    pub fn build(self) -> Provider {
        Provider::start(self)
    }
}
