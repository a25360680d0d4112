//! What callers put into requests and find in responses.

mod body;
mod options;
mod origin;
mod progress;
mod refusal;
mod report;
mod target;
mod tenant;

use http::{HeaderName, header::HOST, request::Parts};

pub use self::{
    body::{Body, BodyError},
    options::{Cost, Deadline, SafeToResend, Workload},
    origin::{InvalidOrigin, Origin},
    progress::{Progress, Status},
    refusal::Refusal,
    report::{Report, Stop},
    target::Target,
    tenant::Tenant,
};
pub(crate) use self::{
    options::{Options, option_setters},
    refusal::Refused,
};

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Marks a local response for those who see only HTTP, and names its cause.
pub(crate) const LOCAL: HeaderName = HeaderName::from_static("x-headroom-local");

/// The official SDKs, and our own retry layer, do not retry a response that has this as `false`.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// The host that a request is for, without a port or anything that was copied in with it.
pub(crate) fn host(head: &Parts) -> &str {
    let from_header = || {
        let address = head.headers.get(HOST)?.to_str().ok()?.rsplit('@').next()?;
        let has_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
        let split = address.rsplit_once(':').filter(has_port);
        Some(split.map_or(address, |(host, _)| host))
    };
    head.uri.host().or_else(from_header).unwrap_or_default()
}
