//! Who may use the gateway, and as which tenant.

use std::{collections::HashMap, num::NonZeroU32};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN},
    request::Parts,
    uri::Authority,
};
use subtle::ConstantTimeEq;
use tower_headroom::{Tenant, Workload};

use super::proxy::Rejection;
use crate::{
    client::is_loopback,
    config::{Client, parse_workload},
    vendor::KEY_HEADERS,
};

/// For a caller whose usual header carries its own key for the provider.
static TOKEN: HeaderName = HeaderName::from_static("x-headroom-token");
static TENANT: HeaderName = HeaderName::from_static("x-tenant");
static WORKLOAD: HeaderName = HeaderName::from_static("x-workload");
/// Browsers send it, and pages cannot remove it.
static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

const NO_TOKEN: Rejection = Rejection(
    StatusCode::UNAUTHORIZED,
    "This gateway needs a client token. Send it as the API key, or in x-headroom-token.",
);
const FROM_BROWSER: Rejection = Rejection(
    StatusCode::FORBIDDEN,
    "This gateway holds keys and has no client tokens, so it takes no request from a browser.",
);
const FOREIGN_HOST: Rejection = Rejection(
    StatusCode::FORBIDDEN,
    "This gateway holds keys and has no client tokens, so it must be called as localhost or by a \
     loopback address.",
);
const TENANT_ONLY: Rejection = Rejection(
    StatusCode::FORBIDDEN,
    "This page shows every tenant's traffic, so it needs a token that has no tenant.",
);
const NO_TRACE: Rejection = Rejection(
    StatusCode::METHOD_NOT_ALLOWED,
    "TRACE is not forwarded, since its answer would repeat the gateway's key.",
);
const CLIMBS: Rejection = Rejection(
    StatusCode::BAD_REQUEST,
    "A path with `..` is not forwarded, since it could leave the upstream's base URL.",
);
const BAD_WORKLOAD: Rejection = Rejection(
    StatusCode::BAD_REQUEST,
    "x-workload must be interactive or background.",
);

pub(super) struct Access {
    pub(super) clients: Vec<Client>,
    pub(super) weights: HashMap<String, NonZeroU32>,
    pub(super) holds_keys: bool,
}

impl Access {
    /// Checks a request for an upstream, and takes out the headers that were meant for us.
    pub(super) fn admit(&self, head: &mut Parts) -> Result<(Option<Tenant>, Workload), Rejection> {
        let client = self.take_token(head)?;
        if self.holds_keys {
            guard_keys(head, client.is_some())?;
        }
        let (tenant, workload) = (head.headers.remove(&TENANT), head.headers.remove(&WORKLOAD));
        let workload = match (client.and_then(|client| client.workload), workload) {
            (Some(fixed), _) => fixed,
            (None, Some(asked)) => parse_workload(asked.as_bytes()).ok_or(BAD_WORKLOAD)?,
            (None, None) => Workload::Background,
        };
        let asked = tenant
            .as_ref()
            .map(|name| String::from_utf8_lossy(name.as_bytes()));
        let name = client
            .and_then(|client| client.tenant.as_deref())
            .or(asked.as_deref());
        let tenant =
            name.filter(|name| !name.is_empty())
                .map(|name| match self.weights.get(name) {
                    Some(weight) => Tenant::new(name).weight(*weight),
                    None => Tenant::new(name),
                });
        Ok((tenant, workload))
    }

    /// Checks a request for one of our own pages. Only here may the token be the password of a
    /// browser's prompt, because the browser then sends it for any site that asks.
    pub(super) fn admit_viewer(&self, head: &mut Parts) -> Result<(), Rejection> {
        let password = head.headers.get(AUTHORIZATION).and_then(basic_password);
        let client = match password.and_then(|password| self.client(&password)) {
            Some(client) => Some(client),
            None => self.take_token(head)?,
        };
        match client {
            Some(client) if client.tenant.is_some() => Err(TENANT_ONLY),
            None if self.holds_keys && !names_loopback(head) => Err(FOREIGN_HOST),
            _ => Ok(()),
        }
    }

    /// Removes the token from every header that has it, so that it reaches no provider.
    fn take_token(&self, head: &mut Parts) -> Result<Option<&Client>, Rejection> {
        let own = head.headers.remove(&TOKEN);
        if self.clients.is_empty() {
            return Ok(None);
        }
        let bearer = |value: &HeaderValue| {
            self.client(without_scheme(value, "bearer ").unwrap_or(value.as_bytes()))
        };
        let mut found = own.as_ref().and_then(bearer);
        for name in &KEY_HEADERS {
            if let Some(client) = head.headers.get_all(name).iter().find_map(bearer) {
                head.headers.remove(name);
                found.get_or_insert(client);
            }
        }
        found.map(Some).ok_or(NO_TOKEN)
    }

    fn client(&self, token: &[u8]) -> Option<&Client> {
        let mut clients = self.clients.iter();
        clients.find(|client| client.token.current().as_bytes().ct_eq(token).into())
    }
}

fn guard_keys(head: &Parts, has_token: bool) -> Result<(), Rejection> {
    // Any web page can make a browser send a request to loopback, or to a name of the page's own
    // that resolves to it.
    if !has_token && (head.headers.contains_key(ORIGIN) || head.headers.contains_key(&FETCH_SITE)) {
        Err(FROM_BROWSER)
    } else if !has_token && !names_loopback(head) {
        Err(FOREIGN_HOST)
    } else if head.method == Method::TRACE {
        Err(NO_TRACE)
    } else if climbs(head.uri.path()) {
        Err(CLIMBS)
    } else {
        Ok(())
    }
}

fn names_loopback(head: &Parts) -> bool {
    head.headers.get(HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| is_loopback(authority.host()))
    })
}

/// Whether a server might read a segment of `path` as `..`, after it has decoded the path.
fn climbs(path: &str) -> bool {
    if !path.contains(['.', '%']) {
        return false;
    }
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    decoded
        .split(['/', '\\', ';'])
        .any(|segment| segment == "..")
}

fn without_scheme<'a>(value: &'a HeaderValue, scheme: &str) -> Option<&'a [u8]> {
    let (start, rest) = value.as_bytes().split_at_checked(scheme.len())?;
    (start.eq_ignore_ascii_case(scheme.as_bytes())).then_some(rest.trim_ascii())
}

fn basic_password(value: &HeaderValue) -> Option<Vec<u8>> {
    let mut pair = STANDARD.decode(without_scheme(value, "basic ")?).ok()?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    Some(pair.split_off(colon + 1))
}
