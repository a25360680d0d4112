//! The settings that can be given on the command line. They win over the file's.

use std::{env, num::NonZeroUsize, path::PathBuf};

use toml::Spanned;

use super::file::{Fallback, File, Name, Seconds, Upstream};
use crate::log;

const FALLBACK_KEY: &str = "FALLBACK_API_KEY";

#[derive(Default, clap::Args)]
pub(crate) struct Flags {
    /// A TOML file of upstreams, pools, fallbacks, limits, tenants and more.
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Where requests go, with their path and query.
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// A model to fall back to. Another origin's key comes from FALLBACK_API_KEY.
    #[arg(long, value_name = "MODEL[@URL]")]
    fallback: Vec<String>,
    /// The most calls in flight for one key and model.
    #[arg(long, value_name = "N")]
    max_concurrency: Option<NonZeroUsize>,
    /// How long an attempt may take to give its first output [default: 600 for inference].
    #[arg(long, value_name = "SECONDS")]
    first_output_timeout: Option<Seconds>,
    /// How long an answer may pause between outputs [default: 600 for inference].
    #[arg(long, value_name = "SECONDS")]
    stall_timeout: Option<Seconds>,
    /// Answer repeated requests from memory.
    #[arg(long)]
    cache: bool,
    /// Merge small embeddings requests.
    #[arg(long)]
    batch: bool,
    /// Share the quota with other processes through this Redis or Valkey server.
    #[arg(
        long,
        value_name = "URL",
        env = "HEADROOM_REDIS_URL",
        hide_env_values = true
    )]
    redis: Option<String>,
    /// The form of the log on standard error. RUST_LOG chooses its lines [default: text].
    #[arg(long, value_name = "FORMAT")]
    log: Option<log::Format>,
}

impl Flags {
    /// No flag but `--config`.
    pub(crate) fn only(config: Option<PathBuf>) -> Self {
        Self {
            config,
            ..Self::default()
        }
    }

    pub(super) fn apply(self, file: &mut File) {
        if let Some(url) = self.upstream {
            // The key of the file's own upstream must not follow to another host.
            file.upstream.retain(|it| {
                let prefix = it.get_ref().prefix.as_ref();
                prefix.is_some_and(|prefix| !prefix.get_ref().trim_matches('/').is_empty())
            });
            file.upstream.push(unplaced(Upstream {
                url: Some(unplaced(url)),
                ..Upstream::default()
            }));
        }
        let fallbacks = self.fallback.iter().map(|text| unplaced(fallback(text)));
        file.fallback.splice(..0, fallbacks);
        file.max_concurrency = self.max_concurrency.or(file.max_concurrency);
        file.timeouts.first_output = self.first_output_timeout.or(file.timeouts.first_output);
        file.timeouts.stall = self.stall_timeout.or(file.timeouts.stall);
        file.log = self.log.or(file.log);
        if self.cache {
            file.cache.get_or_insert_default();
        }
        if self.batch {
            file.batch.get_or_insert_default();
        }
        if let Some(url) = self.redis {
            let redis = file
                .redis
                .get_or_insert_with(|| unplaced(Default::default()));
            let redis = redis.get_mut();
            (redis.url, redis.url_env, redis.url_file) = (Some(unplaced(url)), None, None);
        }
    }
}

fn fallback(text: &str) -> Fallback {
    // Some model names have an `@` of their own.
    let (model, url) = match text.rsplit_once('@') {
        Some((model, url)) if url.contains("://") => (model, Some(url)),
        _ => (text, None),
    };
    let has_key = url.is_some() && env::var(FALLBACK_KEY).is_ok_and(|key| !key.trim().is_empty());
    Fallback {
        model: Name::try_from(model.to_owned()).ok(),
        url: url.map(|url| unplaced(url.into())),
        key_env: has_key.then(|| unplaced(FALLBACK_KEY.into())),
        key_header: has_key.then(|| unplaced("authorization".into())),
        ..Fallback::default()
    }
}

/// A value that stands on no line of the file.
fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}
