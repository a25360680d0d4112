//! The headers and query parameters that name a caller's account.

use http::{
    HeaderName, Uri,
    header::COOKIE,
    request::Parts,
    uri::{Authority, PathAndQuery},
};

use crate::media::is_one_of;

/// Headers that choose among the accounts that one credential can use.
pub(super) const ORGANIZATION_HEADER: &str = "openai-organization";
pub(super) const PROJECT_HEADERS: [&str; 3] = [
    "openai-project",
    "anthropic-workspace-id",
    "x-goog-user-project",
];

/// Ordinary parameters speak of keys and tokens too often for a rule, so these are listed.
pub(super) const CREDENTIAL_PARAMETERS: [&str; 12] = [
    "key",
    "api-key",
    "api_key",
    "apikey",
    "subscription-key",
    "token",
    "access_token",
    "auth_token",
    "private_token",
    "client_secret",
    "oauth_consumer_key",
    "oauth_token",
];

/// How the parameters of a signed URL begin.
const SIGNATURE_PARAMETERS: [&str; 2] = ["x-amz-", "oauth_"];

/// Whether a header carries a credential: it is a cookie, or its name speaks of a key, token,
/// secret or authorisation.
///
/// Keys and tokens that belong to one request are none, such as those for idempotency, CSRF,
/// tracing and paging.
pub fn is_credential(name: &HeaderName) -> bool {
    let words = || name.as_str().as_bytes().split(|byte| b"-_".contains(byte));
    // Only the last word counts by its ending, since a vendor's name may end in "key".
    let is_compound = |last: &[u8]| {
        [&b"key"[..], b"token", b"secret"]
            .iter()
            .any(|it| last.ends_with(it))
    };
    let speaks_of_secret = words().any(is_secret) || words().next_back().is_some_and(is_compound);
    name == COOKIE || (speaks_of_secret && !words().any(is_per_request))
}

#[rustfmt::skip]
fn is_secret(word: &[u8]) -> bool {
    matches!(
        word,
        b"key" | b"apikey" | b"token" | b"secret" | b"password" | b"credential" | b"credentials"
            | b"auth" | b"authorization" | b"authorisation" | b"authentication" | b"jwt"
    )
}

#[rustfmt::skip]
fn is_per_request(word: &[u8]) -> bool {
    const STEMS: [&str; 18] = [
        "idempoten", "dedup", "csrf", "xsrf", "verification", "captcha", "recaptcha", "trace", "tracing",
        "correlation", "nonce", "timestamp", "signature", "websocket", "continuation",
        "partition", "routing", "surrogate",
    ];
    matches!(word, b"page" | b"next" | b"cache" | b"lock")
        || STEMS.iter().any(|stem| word.starts_with(stem.as_bytes()))
}

/// Removes all that names the caller's account, so that another key can take its place:
/// credentials in headers and in the URI, cookies, and any organisation or project.
pub fn strip_credentials(head: &mut Parts) {
    let names_account = |name: &&HeaderName| {
        is_credential(name)
            || *name == ORGANIZATION_HEADER
            || PROJECT_HEADERS.contains(&name.as_str())
    };
    let names: Vec<_> = head.headers.keys().filter(names_account).cloned().collect();
    for name in names {
        head.headers.remove(name);
    }

    let (authority, target) = (
        without_user(&head.uri),
        without_secret_parameters(&head.uri),
    );
    if authority.is_some() || target.is_some() {
        let mut parts = std::mem::take(&mut head.uri).into_parts();
        parts.authority = authority.or(parts.authority);
        parts.path_and_query = target.or(parts.path_and_query);
        head.uri = Uri::from_parts(parts).unwrap_or_default();
    }
}

/// The authority without its `user:password@`, if it has that.
fn without_user(uri: &Uri) -> Option<Authority> {
    uri.authority()?.as_str().rsplit_once('@')?.1.parse().ok()
}

/// The path and query without their credentials, if they have any.
fn without_secret_parameters(uri: &Uri) -> Option<PathAndQuery> {
    let is_secret = |pair: &str| {
        let name = pair.split('=').next().unwrap_or_default();
        let name = percent_encoding::percent_decode_str(name)
            .decode_utf8_lossy()
            .to_ascii_lowercase();
        is_one_of(name.as_bytes(), &CREDENTIAL_PARAMETERS)
            || SIGNATURE_PARAMETERS
                .iter()
                .any(|start| name.starts_with(start))
    };
    // Some servers also split at a semicolon, so a secret may follow one.
    let pairs = uri.query()?.split_inclusive(['&', ';']);
    if !pairs.clone().any(is_secret) {
        return None;
    }
    let query: String = pairs.filter(|pair| !is_secret(pair)).collect();
    match query.trim_end_matches(['&', ';']) {
        "" => uri.path().parse().ok(),
        query => format!("{}?{query}", uri.path()).parse().ok(),
    }
}
