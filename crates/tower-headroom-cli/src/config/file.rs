//! The configuration file as it is written. `docs/deploying.md` describes each key.

use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use serde::{Deserialize, Deserializer, de};
use toml::Spanned;
use tower_headroom::{Unit, Workload};

use crate::log;

/// Declares tables in which an unknown key is a mistake.
macro_rules! tables {
    ($($(#[$meta:meta])* $name:ident { $($(#[$about:meta])* $key:ident: $type:ty,)* })*) => {$(
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table")]
        $(#[$meta])*
        pub(super) struct $name { $($(#[$about])* pub(super) $key: $type,)* }
    )*};
}

/// Declares tables that say how to reach a provider. serde's `flatten` would hide unknown keys.
macro_rules! provider_tables {
    ($($name:ident { $($keys:tt)* })*) => {$(
        tables! {
            #[derive(Default)]
            $name {
                $($keys)*
                url: Option<Spanned<String>>,
                key_env: Option<Spanned<String>>,
                key_file: Option<Spanned<PathBuf>>,
                key_header: Option<Spanned<String>>,
                #[serde(default)]
                headers: BTreeMap<String, Spanned<String>>,
            }
        }

        impl $name {
            pub(super) fn provider(&self) -> Provider<'_> {
                Provider {
                    url: self.url.as_ref(),
                    key: Source("key", self.key_env.as_ref(), self.key_file.as_ref()),
                    key_header: self.key_header.as_ref(),
                    headers: &self.headers,
                }
            }
        }
    )*};
}

/// Declares tables that state an amount of each unit for a period.
macro_rules! amount_tables {
    ($($name:ident { $($keys:tt)* })*) => {$(
        tables! {
            $name {
                $($keys)*
                per: Period,
                requests: Option<NonZeroU64>,
                tokens: Option<NonZeroU64>,
                input_tokens: Option<NonZeroU64>,
                output_tokens: Option<NonZeroU64>,
            }
        }

        impl $name {
            pub(super) fn amounts(&self) -> Vec<(Unit, NonZeroU64)> {
                let amounts = [
                    (Unit::Requests, self.requests),
                    (Unit::Tokens, self.tokens),
                    (Unit::InputTokens, self.input_tokens),
                    (Unit::OutputTokens, self.output_tokens),
                ];
                amounts.into_iter().filter_map(|(unit, amount)| Some((unit, amount?))).collect()
            }
        }
    )*};
}

tables! {
    #[derive(Default)]
    #[serde(default)]
    File {
        listen: Option<SocketAddr>,
        threads: Option<NonZeroUsize>,
        log: Option<log::Format>,
        max_concurrency: Option<NonZeroUsize>,
        max_queued: Option<usize>,
        attempts: Option<NonZeroU32>,
        extend_sdk_timeouts: Option<bool>,
        timeouts: Timeouts,
        upstream: Vec<Spanned<Upstream>>,
        pool: Vec<Spanned<Pool>>,
        fallback: Vec<Spanned<Fallback>>,
        limit: Vec<Spanned<Limit>>,
        cap: Vec<Spanned<Cap>>,
        tenant: Vec<Spanned<Tenant>>,
        client: Vec<Spanned<Client>>,
        cache: Option<Cache>,
        batch: Option<Batch>,
        redis: Option<Spanned<Redis>>,
    }

    #[derive(Default)]
    Timeouts {
        first_output: Option<Seconds>,
        stall: Option<Seconds>,
        client: Option<Seconds>,
    }

    Pool {
        model: Name,
        #[serde(default)]
        member: Vec<Spanned<Member>>,
    }

    Tenant {
        name: Name,
        weight: NonZeroU32,
    }

    Client {
        token_env: Option<Spanned<String>>,
        token_file: Option<Spanned<PathBuf>>,
        tenant: Option<Name>,
        #[serde(default, deserialize_with = "workload")]
        workload: Option<Workload>,
    }

    #[derive(Default)]
    Cache {
        time_to_live: Option<Seconds>,
        max_bytes: Option<u64>,
    }

    #[derive(Default)]
    Batch {
        linger: Option<Seconds>,
        max_items: Option<NonZeroUsize>,
    }

    #[derive(Default)]
    Redis {
        url: Option<Spanned<String>>,
        url_env: Option<Spanned<String>>,
        url_file: Option<Spanned<PathBuf>>,
        prefix: Option<Name>,
    }
}

provider_tables! {
    Upstream {
        prefix: Option<Spanned<String>>,
    }

    Member {
        name: Option<Name>,
        model: Option<Name>,
        #[serde(default)]
        tier: u8,
    }

    Fallback {
        #[serde(rename = "for")]
        primary: Option<Name>,
        model: Option<Name>,
    }
}

amount_tables! {
    Limit {
        model: Option<Name>,
        host: Option<Name>,
    }

    Cap {
        tenant: Option<Name>,
        each: Option<Each>,
    }
}

/// The keys that upstreams, members and fallbacks have in common.
pub(super) struct Provider<'a> {
    pub(super) url: Option<&'a Spanned<String>>,
    pub(super) key: Source<'a>,
    pub(super) key_header: Option<&'a Spanned<String>>,
    pub(super) headers: &'a BTreeMap<String, Spanned<String>>,
}

/// Where a secret is: the stem of its two keys, and the values of `…_env` and `…_file`.
pub(super) struct Source<'a>(
    pub(super) &'static str,
    pub(super) Option<&'a Spanned<String>>,
    pub(super) Option<&'a Spanned<PathBuf>>,
);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Period {
    Second,
    Minute,
    Hour,
    Day,
    CalendarDay,
    CalendarMonth,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Each {
    Tenant,
    Account,
}

/// Text that is not blank, without the spaces around it.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name(pub(super) String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim() {
            "" => Err("a name cannot be empty"),
            name => Ok(Self(name.into())),
        }
    }
}

/// A span of time, written as a number of seconds.
#[derive(Clone, Copy)]
pub(crate) struct Seconds(pub(crate) Duration);

impl Seconds {
    const EXPECTED: &str = "a number of seconds, above zero and at most a year";
    const YEAR: f64 = 365.0 * 86_400.0;

    fn new(seconds: f64) -> Option<Self> {
        (seconds > 0.0 && seconds <= Self::YEAR).then(|| Self(Duration::from_secs_f64(seconds)))
    }
}

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = text.parse().ok().and_then(Self::new);
        seconds.ok_or_else(|| format!("expected {}", Self::EXPECTED))
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = f64::deserialize(deserializer).ok().and_then(Self::new);
        seconds.ok_or_else(|| expected(Self::EXPECTED))
    }
}

pub(crate) fn parse_workload(name: &[u8]) -> Option<Workload> {
    [Workload::Interactive, Workload::Background]
        .into_iter()
        .find(|workload| name.eq_ignore_ascii_case(workload.as_str().as_bytes()))
}

fn workload<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Workload>, D::Error> {
    let workload = parse_workload(String::deserialize(deserializer)?.as_bytes());
    (workload.map(Some)).ok_or_else(|| expected("`interactive` or `background`"))
}

fn expected<E: de::Error>(what: impl fmt::Display) -> E {
    E::custom(format_args!("expected {what}"))
}
