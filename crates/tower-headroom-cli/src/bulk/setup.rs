//! Where a run sends and with which key, from its arguments and the configuration.

use std::{num::NonZeroU64, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use tower::BoxError;
use tower_headroom::{Cap, Rate, Unit};

use super::{Args, endpoint::Endpoint, key::Key};
use crate::{
    config::{self, Config, Flags, Layers, NO_UPSTREAM, Provider},
    vendor::KEY_HEADERS,
};

/// Keeps the stack's own timeouts from coming before `--timeout`.
const MARGIN: Duration = Duration::from_secs(1);
const SECONDS_A_MINUTE: NonZeroU64 = NonZeroU64::new(60).unwrap();

pub(crate) struct Setup {
    pub(crate) endpoint: Endpoint,
    pub(crate) key: Key,
    /// The key of the configuration's upstream, which replaces `key`.
    pub(crate) upstream_key: Option<config::Key>,
    /// These replace any others of the same name.
    pub(crate) headers: HeaderMap,
    pub(crate) timeout: Duration,
    /// Every address that a request may go to.
    pub(crate) urls: Vec<Uri>,
    pub(crate) layers: Layers,
}

impl Setup {
    pub(crate) fn new(args: &Args, env: impl Fn(&str) -> Option<String>) -> Result<Self, BoxError> {
        let config = Config::load(Flags::only(args.config.clone()))?;
        let endpoint = endpoint(args, &config)?;
        let url = endpoint.url();
        let upstream = upstream_of(url, &config);
        let mut headers = upstream.map(|it| it.headers.clone()).unwrap_or_default();
        headers.extend(
            args.header
                .iter()
                .map(|text| header(text))
                .collect::<Result<HeaderMap, _>>()?,
        );

        let is_in_headers = KEY_HEADERS.iter().any(|name| headers.contains_key(name));
        let upstream_key = upstream
            .and_then(|it| it.key.clone())
            .filter(|_| !is_in_headers);
        let is_nowhere = url.host() == Some(NO_UPSTREAM);
        let key = match is_in_headers || upstream_key.is_some() || is_nowhere {
            true => Key::elsewhere(url),
            // Pools may serve every line, with keys of their own.
            false if !config.layers.pools.is_empty() => Key::find(url, env).or(Key::elsewhere(url)),
            false => Key::find(url, env),
        }?;

        let mut layers = config.layers;
        let own = Some(url).filter(|_| !is_nowhere);
        let urls = layers
            .providers
            .iter()
            .map(Provider::url)
            .chain(own)
            .cloned()
            .collect();
        let timeout = Duration::from_secs(args.timeout.get().into());
        (layers.first_output_timeout, layers.stall_timeout) = (Some(timeout + MARGIN), None);
        layers.attempts = args.attempts.or(layers.attempts);
        let caps = [
            (Unit::Requests, args.requests_per_minute),
            (Unit::Tokens, args.tokens_per_minute),
        ];
        for (unit, amount) in caps {
            if let Some(amount) = amount {
                layers.pacer = layers.pacer.cap(Cap::new(Rate::per_minute(unit, amount)));
            }
        }
        // A cap alone would let a minute's requests go at once, and leave others nothing just then.
        if let Some(amount) = args.requests_per_minute {
            let spread = Rate::per_second(Unit::Requests, amount.div_ceil(SECONDS_A_MINUTE));
            layers.pacer = layers.pacer.cap(Cap::new(spread));
        }
        Ok(Self {
            endpoint,
            key,
            upstream_key,
            headers,
            timeout,
            urls,
            layers,
        })
    }
}

/// `--url`, or else the configuration's main upstream, or else its pools alone.
pub(crate) fn endpoint(args: &Args, config: &Config) -> Result<Endpoint, &'static str> {
    let upstream = match &config.upstreams[..] {
        [only] => Some(&only.provider),
        _ => config.upstream(""),
    };
    match (&args.url, upstream) {
        (Some(url), _) => Endpoint::new(url),
        (None, Some(upstream)) => Endpoint::new(&upstream.url().to_string()),
        (None, None) if args.dry_run || !config.layers.pools.is_empty() => {
            Endpoint::new(&format!("http://{NO_UPSTREAM}"))
        }
        (None, None) => Err("give --url, as the configuration has no pool and no main upstream"),
    }
}

/// The upstream whose base URL `url` starts with. Of several, the one without a prefix is meant.
fn upstream_of<'a>(url: &Uri, config: &'a Config) -> Option<&'a Provider> {
    let folder = |url: &Uri| format!("{}/", url.path().trim_end_matches('/'));
    let fitting = config.upstreams.iter().filter(|upstream| {
        let base = upstream.provider.url();
        (base.scheme(), base.authority()) == (url.scheme(), url.authority())
            && folder(url).starts_with(&folder(base))
    });
    fitting
        .min_by_key(|it| it.prefix.len())
        .map(|it| &it.provider)
}

/// The message leaves the text out, since it may hold a key.
fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let header = text.split_once(':').and_then(|(name, value)| {
        name.trim()
            .parse()
            .ok()
            .zip(value.trim().parse::<HeaderValue>().ok())
    });
    let (name, mut value) = header.ok_or("--header must look like 'Name: value'")?;
    value.set_sensitive(true);
    Ok((name, value))
}
