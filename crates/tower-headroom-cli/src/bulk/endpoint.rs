//! Where each line goes. The scheme and host always come from `--url`.

use http::Uri;

const CHAT: &str = "/chat/completions";
pub(crate) const MESSAGES: &str = "/messages";

/// Endings that show `--url` to be a full endpoint, so that its base can be found.
const ENDINGS: [&str; 7] = [
    CHAT,
    MESSAGES,
    "/completions",
    "/embeddings",
    "/images/generations",
    "/moderations",
    "/responses",
];

#[derive(Clone)]
pub(crate) struct Endpoint {
    url: Uri,
    /// Where a bare body with `messages` goes.
    chat: Uri,
}

impl Endpoint {
    pub(crate) fn new(url: &str) -> Result<Self, &'static str> {
        // The message leaves the URL out, since its query may hold a key.
        let url =
            url.trim().parse().ok().filter(is_usable).ok_or(
                "--url must look like https://api.example.com/v1, without a user or password",
            )?;
        let mut endpoint = Self {
            chat: Uri::default(),
            url,
        };
        let path = endpoint.path();
        let last = path.rsplit('/').next().unwrap_or_default();
        let is_base = matches!(last, "" | "openai")
            || is_version(last)
            || path.ends_with(&format!("/deployments/{last}"));
        endpoint.chat = match (is_base, endpoint.url.host()) {
            (false, _) => endpoint.url.clone(),
            (true, Some("api.anthropic.com")) => endpoint.for_entry(&format!("/v1{MESSAGES}"))?,
            (true, _) => endpoint.for_entry(&format!("/v1{CHAT}"))?,
        };
        Ok(endpoint)
    }

    pub(crate) fn url(&self) -> &Uri {
        &self.url
    }

    /// The address for a line that names none.
    pub(crate) fn for_body(&self, has_messages: bool) -> Uri {
        if has_messages { &self.chat } else { &self.url }.clone()
    }

    /// The address for a batch entry's `url`.
    pub(crate) fn for_entry(&self, url: &str) -> Result<Uri, &'static str> {
        const UNUSABLE: &str = "`url` must be a path such as /v1/chat/completions";
        let entry: Uri = url.parse().map_err(|_| UNUSABLE)?;
        let origin = (self.url.scheme(), self.url.authority());
        let path = match entry.scheme() {
            Some(_) if (entry.scheme(), entry.authority()) == origin => entry.path().to_owned(),
            Some(_) => return Err("`url` leads to another host than --url"),
            None if url.starts_with('/') && !url.starts_with("//") => self.join(entry.path()),
            None => return Err(UNUSABLE),
        };
        let query = match (self.url.query(), entry.query()) {
            (Some(ours), Some(its)) if ours != its => format!("?{ours}&{its}"),
            (Some(query), _) | (None, Some(query)) => format!("?{query}"),
            (None, None) => String::new(),
        };
        let mut parts = self.url.clone().into_parts();
        parts.path_and_query = Some((path + &query).try_into().map_err(|_| UNUSABLE)?);
        Uri::from_parts(parts).map_err(|_| UNUSABLE)
    }

    fn path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    /// Puts `entry` under our path, without repeating the version or the endpoint.
    fn join(&self, entry: &str) -> String {
        let ours = self.path();
        let tail = entry
            .strip_prefix("/v1")
            .filter(|tail| tail.starts_with('/'));
        let tail = tail.unwrap_or(entry);
        let base_of_endpoint =
            (ENDINGS.iter().chain([&tail])).find_map(|end| ours.strip_suffix(end));
        let base = base_of_endpoint.unwrap_or(ours);
        let has_version = base
            .split('/')
            .any(|part| is_version(part) || part == "deployments");
        if !base.is_empty()
            && entry
                .strip_prefix(base)
                .is_some_and(|rest| rest.starts_with('/'))
        {
            entry.to_owned()
        } else if has_version || base_of_endpoint.is_some() {
            [base, tail].concat()
        } else {
            [base, entry].concat()
        }
    }
}

fn is_usable(url: &Uri) -> bool {
    matches!(url.scheme_str(), Some("http" | "https"))
        && url.authority().is_some_and(|authority| {
            let after_host = authority.as_str().strip_prefix(authority.host());
            !authority.host().is_empty()
                && !authority.as_str().contains('@')
                && (after_host == Some("") || authority.port().is_some())
        })
}

/// Whether a path segment is like `v1` or `v1beta`.
fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..])
}
