//! Whose quota a request draws on.

use std::hash::Hasher;

use foldhash::{SharedSeed, quality::FoldHasher};
use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::{HeaderName, HeaderValue, request::Parts};

use super::credentials::{
    CREDENTIAL_PARAMETERS, ORGANIZATION_HEADER, PROJECT_HEADERS, is_credential,
};

/// The meaning of a part of an account. A key is the same key in any carrier.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Scheme,
    Host,
    Port,
    Credential,
    AccessKeyId,
    SessionToken,
    Cookie,
    Organization,
    Project,
    Location,
}

/// Schemes of `Authorization` that sign each request afresh, and the parameters that say who did.
const SIGNING_SCHEMES: [(&str, &[&str]); 4] = [
    ("oauth ", &["oauth_consumer_key=", "oauth_token="]),
    ("digest ", &["username="]),
    ("hawk ", &["id="]),
    ("signature ", &["keyid="]),
];

/// Feeds `sink` the bytes that identify the request's account. They include its secrets.
///
/// An account is an origin, its credentials, and any organisation, project or Vertex location.
/// Of a signed credential (SigV4, OAuth 1) only the identity counts, since signatures and session
/// tokens change. Cookies change too, so they count only where there is no other credential.
///
/// Two requests yield the same bytes exactly when those parts are the same, in whatever order their
/// headers and query parameters come.
pub fn account(head: &Parts, mut sink: impl FnMut(&[u8])) {
    let mut feed = |part: Part, bytes: &[u8]| {
        sink(&((bytes.len() as u64) << 8 | part as u64).to_le_bytes());
        sink(bytes);
    };
    origin(head, &mut feed);

    let mut has_credential = false;
    credentials(head, |part, bytes| {
        has_credential |= matches!(part, Part::Credential | Part::AccessKeyId);
        feed(part, bytes);
    });
    if !has_credential {
        for cookie in head.headers.get_all(COOKIE) {
            feed(Part::Cookie, cookie.as_bytes());
        }
    }
    if let Some((project, location)) = vertex_scope(head.uri.path()) {
        feed(Part::Project, project);
        feed(Part::Location, location);
    }
}

/// A 128-bit digest of [`account`], for use within one process.
///
/// It is fast, not cryptographic: choose `seed` at random, and neither store nor show the result.
pub fn account_id(head: &Parts, seed: u64) -> u128 {
    let secret = SharedSeed::from_u64(seed);
    let mut low = FoldHasher::with_seed(seed, &secret);
    let mut high = FoldHasher::with_seed(!seed, &secret);
    account(head, |bytes| {
        low.write(bytes);
        high.write(bytes);
    });
    u128::from(high.finish()) << 64 | u128::from(low.finish())
}

/// Whether the request carries an AWS SigV4 signature, in a header or in a presigned URL. Changing
/// such a request would break the signature.
pub fn is_signed(head: &Parts) -> bool {
    let mut authorizations = head.headers.get_all(AUTHORIZATION).into_iter();
    authorizations.any(|value| signing_key_id(value).is_some()) || presigning_key_id(head).is_some()
}

fn origin(head: &Parts, feed: &mut impl FnMut(Part, &[u8])) {
    let authority = match head.uri.authority() {
        Some(authority) => authority.as_str().as_bytes(),
        None => head
            .headers
            .get(HOST)
            .map_or(&[][..], HeaderValue::as_bytes),
    };
    let (user, address) = match memchr::memrchr(b'@', authority) {
        Some(at) => (Some(&authority[..at]), &authority[at + 1..]),
        None => (None, authority),
    };
    let scheme = head.uri.scheme_str().unwrap_or_default();
    let (host, port) = split_port(address);

    feed(Part::Scheme, scheme.as_bytes());
    // Lowered piece by piece on the stack.
    let mut buffer = [0; 64];
    for piece in host.chunks(buffer.len()) {
        let lower = &mut buffer[..piece.len()];
        lower.copy_from_slice(piece);
        lower.make_ascii_lowercase();
        feed(Part::Host, lower);
    }
    if !matches!(
        (scheme, port),
        (_, b"") | ("http", b"80") | ("https", b"443")
    ) {
        feed(Part::Port, port);
    }
    if let Some(user) = user {
        feed(Part::Credential, user);
    }
}

fn split_port(address: &[u8]) -> (&[u8], &[u8]) {
    match address.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if address[colon] == b':' => (&address[..colon], &address[colon + 1..]),
        _ => (address, &[]),
    }
}

/// Feeds the credentials in the query, then those in the headers.
fn credentials(head: &Parts, mut feed: impl FnMut(Part, &[u8])) {
    let mut is_signed = false;
    if let Some(query) = head.uri.query() {
        if let Some(id) = presigning_key_id(head) {
            is_signed = true;
            feed(Part::AccessKeyId, id);
        }
        for name in CREDENTIAL_PARAMETERS {
            parameters(query, name).for_each(|value| feed(Part::Credential, value));
        }
    }

    let mut feed_header = |(name, part): (&HeaderName, Part)| {
        for value in head.headers.get_all(name) {
            if let Some(id) = signing_key_id(value) {
                is_signed = true;
                feed(Part::AccessKeyId, id);
            } else if signer(value).next().is_some() {
                signer(value).for_each(|id| feed(Part::AccessKeyId, id));
            } else if !(is_signed && part == Part::SessionToken) {
                feed(part, without_bearer(value.as_bytes()));
            }
        }
    };
    let mut named = (head.headers.keys()).filter_map(|name| Some((name, part_in(name)?)));
    // Most requests have one such header, which needs no sorting and so no allocation.
    match (named.next(), named.next()) {
        (Some(first), Some(second)) => {
            let mut all: Vec<_> = [first, second].into_iter().chain(named).collect();
            all.sort_unstable_by_key(|(name, _)| name.as_str());
            all.into_iter().for_each(feed_header);
        }
        (Some(only), None) => feed_header(only),
        (None, _) => {}
    }
}

fn part_in(header: &HeaderName) -> Option<Part> {
    match header.as_str() {
        "cookie" => None,
        "x-amz-security-token" => Some(Part::SessionToken),
        ORGANIZATION_HEADER => Some(Part::Organization),
        name if PROJECT_HEADERS.contains(&name) => Some(Part::Project),
        _ => is_credential(header).then_some(Part::Credential),
    }
}

/// The parameters that say who signed, if `value` is in one of the [`SIGNING_SCHEMES`].
fn signer(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let signed = SIGNING_SCHEMES.iter().find_map(|&(scheme, names)| {
        Some((strip_prefix_in_any_case(value.as_bytes(), scheme)?, names))
    });
    let (fields, names) = signed.unwrap_or_default();
    names.iter().filter_map(move |name| {
        let mut fields = fields.split(|byte| *byte == b',');
        fields.find_map(|field| strip_prefix_in_any_case(field.trim_ascii(), name))
    })
}

fn without_bearer(value: &[u8]) -> &[u8] {
    strip_prefix_in_any_case(value, "bearer ")
        .unwrap_or(value)
        .trim_ascii()
}

/// The id in `AWS4-HMAC-SHA256 Credential={id}/{scope}, …`.
fn signing_key_id(value: &HeaderValue) -> Option<&[u8]> {
    let fields = value.as_bytes().strip_prefix(b"AWS4-")?;
    fields
        .split(|byte| matches!(byte, b' ' | b','))
        .find_map(|field| field.strip_prefix(b"Credential="))
        .and_then(before_scope)
}

/// The id in `X-Amz-Credential={id}%2F{scope}`.
fn presigning_key_id(head: &Parts) -> Option<&[u8]> {
    parameters(head.uri.query()?, "x-amz-credential").find_map(before_scope)
}

fn before_scope(credential: &[u8]) -> Option<&[u8]> {
    credential.split(|byte| matches!(byte, b'/' | b'%')).next()
}

/// The values of the query parameters called `name`.
fn parameters<'a>(query: &'a str, name: &str) -> impl Iterator<Item = &'a [u8]> {
    (query.as_bytes().split(|byte| *byte == b'&'))
        .filter_map(move |pair| strip_prefix_in_any_case(pair, name)?.strip_prefix(b"="))
}

fn strip_prefix_in_any_case<'a>(bytes: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = bytes.split_at_checked(prefix.len())?;
    start
        .eq_ignore_ascii_case(prefix.as_bytes())
        .then_some(rest)
}

/// The names in `…/projects/{project}/locations/{location}/…`.
fn vertex_scope(path: &str) -> Option<(&[u8], &[u8])> {
    let mut segments = path.as_bytes().split(|byte| *byte == b'/');
    segments.find(|segment| *segment == b"projects")?;
    let (project, label, location) = (segments.next()?, segments.next()?, segments.next()?);
    (label == b"locations").then_some((project, location))
}
