//! Headers that describe one connection, and not the message.

use http::{
    HeaderMap, HeaderName,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
};

/// RFC 9110, sections 7.6.1 and 11.7, and two that only make sense with those.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "expect"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authentication-info"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}

pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    // Most messages have none, or only `connection: keep-alive`, so one pass finds that out.
    let mut found: Vec<HeaderName> = Vec::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_hop_by_hop(name)) {
        found.push(name.clone());
        if name == TRANSFER_ENCODING {
            found.push(CONTENT_LENGTH);
        } else if name == CONNECTION && value != "keep-alive" {
            let listed = value.as_bytes().split(|byte| *byte == b',');
            found.extend(listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok()));
        }
    }
    for name in found {
        headers.remove(name);
    }
}
