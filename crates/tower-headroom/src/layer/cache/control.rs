//! What a request or a response says to caches.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName,
    header::{CACHE_CONTROL, DATE, EXPIRES, PRAGMA, VARY},
};

use crate::layer::fingerprint;

pub(super) struct Control {
    pub(super) no_store: bool,
    /// How old an answer may be. `no-cache` makes it zero.
    pub(super) max_age: Duration,
}

impl Control {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let (mut no_store, mut max_age) = (false, Duration::MAX);
        for directive in list(headers, CACHE_CONTROL).chain(list(headers, PRAGMA)) {
            let (name, value) = directive.split_once('=').unwrap_or((&directive, ""));
            match name.trim() {
                "no-store" => no_store = true,
                "no-cache" => max_age = Duration::ZERO,
                "max-age" | "s-maxage" => {
                    // RFC 9111 counts an answer as stale when its age limit cannot be read.
                    let seconds = value.trim_matches([' ', '"']).parse().unwrap_or(0);
                    max_age = max_age.min(Duration::from_secs(seconds));
                }
                _ => {}
            }
        }
        if max_age == Duration::MAX && headers.contains_key(EXPIRES) {
            // A date that cannot be read, such as `0`, is in the past.
            let date = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
            let now = date(DATE).unwrap_or_else(SystemTime::now);
            max_age =
                (date(EXPIRES).and_then(|it| it.duration_since(now).ok())).unwrap_or_default();
        }
        Self { no_store, max_age }
    }
}

/// Whether a response depends on something that the key leaves out.
pub(super) fn varies_beyond_key(headers: &HeaderMap) -> bool {
    list(headers, VARY).any(|name| name == "*" || fingerprint::is_volatile(&name))
}

/// The items of a header that is a list, in lower case.
fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(|item| String::from_utf8_lossy(item.trim_ascii()).to_ascii_lowercase())
}
