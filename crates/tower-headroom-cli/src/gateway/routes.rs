//! Which upstream a path belongs to, and the key that a request gets there.

use std::cmp::Reverse;

use http::{HeaderMap, Request, Uri, request::Parts, uri::PathAndQuery};

use crate::config::{Config, HeldKey, NO_UPSTREAM, Provider};

/// The longest prefix comes first.
pub(super) struct Routes(Vec<Route>);

pub(super) struct Route {
    prefix: String,
    pub(super) url: Uri,
    /// The path of `url`, with no slash at the end.
    base: String,
    headers: HeaderMap,
    key: Option<HeldKey>,
}

impl Routes {
    pub(super) fn new(config: &Config) -> Self {
        let upstreams = config.upstreams.iter();
        let mut routes: Vec<_> = upstreams
            .map(|it| Route::new(&it.prefix, &it.provider))
            .collect();
        if config.upstream("").is_none() && !config.layers.pools.is_empty() {
            let nowhere = Provider::without_key(&format!("http://{NO_UPSTREAM}"));
            routes.push(Route::new("", &nowhere.expect("the URL is valid")));
        }
        routes.sort_by_key(|route| Reverse(route.prefix.len()));
        Self(routes)
    }

    pub(super) fn find(&self, path: &str) -> Option<&Route> {
        self.0
            .iter()
            .find(|route| after(path, &route.prefix).is_some())
    }

    /// Puts the newest key on a request that is about to leave.
    pub(super) fn renew_key<B>(&self, request: &mut Request<B>) {
        for key in self.0.iter().filter_map(|route| route.key.as_ref()) {
            key.renew(request);
        }
    }
}

impl Route {
    fn new(prefix: &str, provider: &Provider) -> Self {
        Self {
            prefix: prefix.into(),
            url: provider.url().clone(),
            base: provider.url().path().trim_end_matches('/').into(),
            headers: provider.headers.clone(),
            key: (provider.key.clone()).map(|key| HeldKey::new(key, provider.url())),
        }
    }

    /// Addresses the request to this upstream. It fails if the URL would be too long.
    pub(super) fn direct(&self, head: &mut Parts) -> Option<()> {
        let mut target = self.url.clone().into_parts();
        target.path_and_query = Some(self.join(head.uri.path_and_query()?)?);
        head.uri = Uri::from_parts(target).ok()?;
        if let Some(key) = &self.key {
            key.put_on(&mut head.headers);
        }
        for (name, value) in &self.headers {
            head.headers.insert(name, value.clone());
        }
        Some(())
    }

    fn join(&self, asked: &PathAndQuery) -> Option<PathAndQuery> {
        if self.prefix.is_empty() && self.base.is_empty() {
            return Some(asked.clone());
        }
        let mut rest = after(asked.as_str(), &self.prefix)?;
        // Both the upstream's URL and the caller's base URL may end in `/v1`.
        let last = &self.base[self.base.rfind('/').unwrap_or(0)..];
        if matches!(last.as_bytes(), [b'/', b'v', b'0'..=b'9', ..]) {
            rest = after(rest, last).unwrap_or(rest);
        }
        let root = if self.base.is_empty() && !rest.starts_with('/') {
            "/"
        } else {
            ""
        };
        [&self.base, root, rest].concat().try_into().ok()
    }
}

/// What follows `prefix` in `path`, if the prefix ends where a segment does.
pub(super) fn after<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    (path.strip_prefix(prefix)).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
}
