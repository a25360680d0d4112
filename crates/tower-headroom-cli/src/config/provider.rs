//! An address with its key and headers: an upstream, a pool's member or a fallback.

use std::{future::ready, path::Path};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, header::AUTHORIZATION};
use toml::Spanned;
use tower::BoxError;
use tower_headroom::Origin;

use super::{Mistake, Secret, file};
use crate::vendor::{self, Vendor};

#[derive(Clone)]
pub(crate) struct Provider {
    origin: Origin,
    pub(crate) key: Option<Key>,
    pub(crate) headers: HeaderMap,
}

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) header: HeaderName,
    pub(crate) secret: Secret,
}

impl Key {
    /// The header's value as of now.
    fn text(&self) -> String {
        let scheme = if self.header == AUTHORIZATION {
            "Bearer "
        } else {
            ""
        };
        [scheme, &self.secret.current()].concat()
    }

    fn value(&self) -> HeaderValue {
        let mut value = HeaderValue::try_from(self.text()).expect("secrets are printable ASCII");
        value.set_sensitive(true);
        value
    }
}

/// An upstream's key. Requests pass the stack with its value at start-up and leave with the newest,
/// so a new key inherits the queue and all that was learned.
pub(crate) struct HeldKey {
    key: Key,
    first: HeaderValue,
    url: Uri,
}

impl HeldKey {
    pub(crate) fn new(key: Key, url: &Uri) -> Self {
        Self {
            first: key.value(),
            key,
            url: url.clone(),
        }
    }

    /// It takes the place of any other key.
    pub(crate) fn put_on(&self, headers: &mut HeaderMap) {
        for name in &vendor::KEY_HEADERS {
            headers.remove(name);
        }
        headers.insert(&self.key.header, self.first.clone());
    }

    /// Brings the key up to date, if the request has this one. It may have gone to a pool's member
    /// or a fallback, which have their own.
    pub(crate) fn renew<B>(&self, request: &mut Request<B>) {
        if matches!(self.key.secret, Secret::File(_))
            && request.uri().authority() == self.url.authority()
            && request.headers().get(&self.key.header) == Some(&self.first)
        {
            request
                .headers_mut()
                .insert(&self.key.header, self.key.value());
        }
    }
}

impl Provider {
    pub(crate) fn without_key(url: &str) -> Result<Self, &'static str> {
        // The URL is left out of the message, since its query may hold a key.
        const UNUSABLE: &str =
            "expected a URL such as https://api.example.com/v1, without a user or a query";
        let origin = Origin::new(url).map_err(|_| UNUSABLE)?;
        let authority = origin.url().authority().ok_or(UNUSABLE)?;
        let has_bad_port = authority.as_str() != authority.host() && authority.port().is_none();
        if authority.host().is_empty() || has_bad_port {
            return Err(UNUSABLE);
        }
        Ok(Self {
            origin,
            key: None,
            headers: HeaderMap::new(),
        })
    }

    /// `table` is where `keys` stand in the file.
    pub(super) fn read<T>(
        table: &Spanned<T>,
        keys: &file::Provider<'_>,
        folder: &Path,
    ) -> Result<Self, Mistake> {
        let url = keys
            .url
            .ok_or_else(|| Mistake::at(table, "`url` is missing"))?;
        let mut provider = Self::without_key(url.get_ref()).map_err(|why| Mistake::at(url, why))?;
        for (name, value) in keys.headers {
            let header = (name.parse::<HeaderName>().ok()).zip(value.get_ref().parse().ok());
            let (name, text) = header.ok_or_else(|| Mistake::at(value, "not a valid header"))?;
            if vendor::KEY_HEADERS.contains(&name) {
                let why = format!("`{name}` is a secret: give it with `key_env` or `key_file`");
                return Err(Mistake::at(value, why));
            }
            provider.headers.insert(name, text);
        }
        let Some(secret) = Secret::find(&keys.key, folder)? else {
            return match keys.key_header {
                Some(name) => Err(Mistake::at(
                    name,
                    "`key_header` needs `key_env` or `key_file`",
                )),
                None => Ok(provider),
            };
        };
        if Vendor::of(provider.url()) != Vendor::Other
            && provider.url().scheme_str() != Some("https")
        {
            return Err(Mistake::at(
                url,
                "use https://, or the key would travel in the clear",
            ));
        }
        let header = match keys.key_header {
            Some(name) => (name.get_ref().parse())
                .map_err(|_| Mistake::at(name, "not a valid header name"))?,
            None => vendor::key_header(provider.url()),
        };
        provider.key = Some(Key { header, secret });
        Ok(provider)
    }

    pub(crate) fn url(&self) -> &Uri {
        self.origin.url()
    }

    pub(super) fn into_origin(self) -> Origin {
        let origin = (self.headers.iter()).fold(self.origin, |origin, (name, value)| {
            origin.header(name.clone(), value.clone())
        });
        match self.key {
            None => origin,
            Some(key) => match key.secret {
                Secret::Fixed(_) => origin.header(key.header.clone(), key.value()),
                Secret::File(_) => origin.header_with(key.header.clone(), move || {
                    ready(Ok::<_, BoxError>(key.text()))
                }),
            },
        }
    }
}
