//! The configuration: read from a file and flags, checked, and turned into the library's layers.

mod file;
mod flags;
mod layers;
mod provider;
mod secret;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fs, io,
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    ops::Range,
    path::Path,
    time::Duration,
};

use toml::Spanned;
use tower_headroom::Workload;

use self::file::{File, Source};
pub(crate) use self::{
    file::parse_workload,
    flags::Flags,
    layers::Layers,
    provider::{HeldKey, Key, Provider},
    secret::Secret,
};
use crate::{Error, log};

/// Above the minute for which load balancers keep an idle connection to us.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(75);
const SHORTEST_TOKEN: usize = 16;

/// The gateway's own pages are under this path.
pub(crate) const OWN_PREFIX: &str = "/_headroom";
/// The host of requests that only a pool can serve. RFC 2606 keeps the name from ever existing.
pub(crate) const NO_UPSTREAM: &str = "no-upstream.invalid";

pub(crate) struct Config {
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) threads: Option<NonZeroUsize>,
    pub(crate) log: log::Format,
    pub(crate) client_timeout: Duration,
    pub(crate) extend_sdk_timeouts: Option<bool>,
    pub(crate) upstreams: Vec<Upstream>,
    pub(crate) clients: Vec<Client>,
    pub(crate) weights: HashMap<String, NonZeroU32>,
    pub(crate) layers: Layers,
}

pub(crate) struct Upstream {
    /// Empty, or with a slash at its start and none at its end.
    pub(crate) prefix: String,
    pub(crate) provider: Provider,
}

/// Someone who may use the gateway.
pub(crate) struct Client {
    pub(crate) token: Secret,
    pub(crate) tenant: Option<String>,
    pub(crate) workload: Option<Workload>,
}

impl Config {
    pub(crate) fn load(mut flags: Flags) -> Result<Self, Error> {
        let Some(path) = flags.config.take() else {
            return Self::parse("", None, flags);
        };
        let text = read_text(&path);
        let text = text.map_err(|error| Error::new(format_args!("{}: {error}", path.display())))?;
        Self::parse(&text, Some(&path), flags)
    }

    /// `path` is where `text` is from.
    pub(crate) fn parse(text: &str, path: Option<&Path>, flags: Flags) -> Result<Self, Error> {
        let folder = path.and_then(Path::parent).unwrap_or(Path::new(""));
        let config = toml::from_str(text)
            .map_err(Mistake::from)
            .and_then(|mut file| {
                flags.apply(&mut file);
                Self::check(&file, folder)
            });
        config.map_err(|mistake| mistake.locate(text, path))
    }

    fn check(file: &File, folder: &Path) -> Result<Self, Mistake> {
        let mut weights = HashMap::new();
        for table in &file.tenant {
            let tenant = table.get_ref();
            if weights
                .insert(tenant.name.0.clone(), tenant.weight)
                .is_some()
            {
                return Err(Mistake::at(table, "another tenant has the same name"));
            }
        }
        Ok(Self {
            listen: file.listen,
            threads: file.threads,
            log: file.log.unwrap_or_default(),
            client_timeout: file.timeouts.client.map_or(CLIENT_TIMEOUT, |it| it.0),
            extend_sdk_timeouts: file.extend_sdk_timeouts,
            upstreams: upstreams(file, folder)?,
            clients: clients(file, folder)?,
            weights,
            layers: Layers::new(file, folder)?,
        })
    }

    /// Whether a caller could spend a key that is not its own.
    pub(crate) fn holds_keys(&self) -> bool {
        let upstreams = self.upstreams.iter().map(|upstream| &upstream.provider);
        (upstreams.chain(&self.layers.providers)).any(|provider| provider.key.is_some())
    }

    /// Every address that a request may go to.
    pub(crate) fn urls(&self) -> Vec<http::Uri> {
        let upstreams = self.upstreams.iter().map(|upstream| &upstream.provider);
        let providers = upstreams.chain(&self.layers.providers);
        providers.map(|provider| provider.url().clone()).collect()
    }

    pub(crate) fn upstream(&self, prefix: &str) -> Option<&Provider> {
        let upstream = self.upstreams.iter().find(|it| it.prefix == prefix);
        upstream.map(|upstream| &upstream.provider)
    }
}

fn upstreams(file: &File, folder: &Path) -> Result<Vec<Upstream>, Mistake> {
    let mut upstreams = Vec::<Upstream>::new();
    for table in &file.upstream {
        let prefix = table.get_ref().prefix.as_ref().map_or(Ok(""), prefix)?;
        if upstreams.iter().any(|other| other.prefix == prefix) {
            let why = "each upstream needs a `prefix` of its own, and only one can have none";
            return Err(Mistake::at(table, why));
        }
        upstreams.push(Upstream {
            prefix: prefix.into(),
            provider: Provider::read(table, &table.get_ref().provider(), folder)?,
        });
    }
    Ok(upstreams)
}

fn prefix(written: &Spanned<String>) -> Result<&str, Mistake> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte);
    match written.get_ref().trim_end_matches('/') {
        "" => Ok(""),
        path if path.starts_with(OWN_PREFIX) => {
            Err(Mistake::at(written, "that path is the gateway's own"))
        }
        path if path.starts_with('/') && path.bytes().all(is_plain) => Ok(path),
        _ => Err(Mistake::at(written, "expected a path such as /openai")),
    }
}

fn clients(file: &File, folder: &Path) -> Result<Vec<Client>, Mistake> {
    let mut clients = Vec::<Client>::new();
    for table in &file.client {
        let client = table.get_ref();
        let source = Source(
            "token",
            client.token_env.as_ref(),
            client.token_file.as_ref(),
        );
        let token = Secret::find(&source, folder)?
            .ok_or_else(|| Mistake::at(table, "a client needs `token_env` or `token_file`"))?;
        if token.current().len() < SHORTEST_TOKEN {
            let why = format!("a token needs at least {SHORTEST_TOKEN} characters");
            return Err(Mistake::at(table, why));
        }
        if (clients.iter()).any(|other| other.token.current() == token.current()) {
            return Err(Mistake::at(table, "another client has the same token"));
        }
        clients.push(Client {
            token,
            tenant: client.tenant.as_ref().map(|name| name.0.clone()),
            workload: client.workload,
        });
    }
    Ok(clients)
}

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces.
fn read_text(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// What is wrong, and where in the file.
struct Mistake {
    span: Range<usize>,
    message: String,
}

impl Mistake {
    fn at<T>(place: &Spanned<T>, message: impl ToString) -> Self {
        Self {
            span: place.span(),
            message: message.to_string(),
        }
    }

    /// Names the line and does not quote it, since someone may have written a key there.
    fn locate(self, text: &str, path: Option<&Path>) -> Error {
        let before = text.bytes().take(self.span.start);
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        let message = self.message;
        match path {
            _ if self.span.end == 0 => Error::new(message),
            Some(path) => Error::new(format_args!("{}, line {line}: {message}", path.display())),
            None => Error::new(format_args!("line {line}: {message}")),
        }
    }
}

/// serde's words, and those of someone who writes the file.
const WORDING: [(&str, &str); 6] = [
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("a sequence", "a list, written as [[…]]"),
    ("a nonzero u32", "a whole number above zero"),
    ("a nonzero u64", "a whole number above zero"),
    ("a nonzero usize", "a whole number above zero"),
];

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message();
        // serde quotes a string of the wrong type, and it may be a key in the wrong place.
        let unquoted = (message.starts_with("invalid type: string"))
            .then(|| message.rsplit_once(", expected "))
            .flatten();
        let message = unquoted.map_or(message.into(), |(_, what)| {
            format!("expected {what}, not text")
        });
        let span = error.span().map(|span| span.start..span.end.max(1));
        Self {
            span: span.unwrap_or_default(),
            message: (WORDING.iter()).fold(message, |text, (its, ours)| text.replace(its, ours)),
        }
    }
}
