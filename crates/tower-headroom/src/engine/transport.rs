//! What a transport error says of whether the request left.

use std::{any::Any, error::Error, io};

use http::{Extensions, Uri};
use tower::BoxError;

/// How far a request got before its client failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It never left: the connection, name look-up or handshake failed. It is safe to resend.
    NeverSent,
    /// A connection failed, but a redirect may have come before it. It has cost nothing, yet only a
    /// request that is harmless to repeat is resent.
    ConnectFailed,
    /// It may have been processed: a timeout, a hang-up, or an error that nobody recognises.
    Unanswered,
    /// No resend can help: the request, the client or a redirect is unusable.
    Fatal,
}

/// A response extension that says that the client followed a redirect.
///
/// The first server may have processed the request, so a failure with this marker is no proof that
/// the request can be sent again. The reqwest adapters set it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Redirected;

/// Whether the response to a request for `asked` shows that a redirect was followed.
pub(super) fn was_redirected(asked: &Uri, response: &Extensions) -> bool {
    use {tower_http::follow_redirect::RequestUri, tower_http_06::follow_redirect as older};

    let answered = response.get().map(|RequestUri(uri)| uri);
    let answered = answered.or_else(|| response.get().map(|older::RequestUri(uri)| uri));
    // Clients drop a default port, so ports count only where both have one.
    let differs = |uri: &Uri| {
        let ports = uri.port_u16().zip(asked.port_u16());
        let (host, asked_host) = (
            uri.host().unwrap_or_default(),
            asked.host().unwrap_or_default(),
        );
        (uri.path(), uri.query(), uri.scheme()) != (asked.path(), asked.query(), asked.scheme())
            || !host.eq_ignore_ascii_case(asked_host)
            || ports.is_some_and(|(one, other)| one != other)
    };
    response.get::<Redirected>().is_some() || answered.is_some_and(differs)
}

/// Recognises the errors of known clients.
///
/// Middleware that follows redirects passes connect errors on unchanged, so only an adapter, or the
/// user, can vouch that one came from the first hop.
pub(super) fn recognise(error: &dyn Any) -> Option<Fault> {
    if let Some(error) = downcast::<io::Error>(error) {
        return (error.kind() == io::ErrorKind::ConnectionRefused).then_some(Fault::ConnectFailed);
    }
    #[cfg(feature = "aws")]
    if let Some(error) = downcast(error) {
        return recognise_aws(error);
    }
    #[cfg(feature = "hyper")]
    if let Some(error) = downcast::<hyper_util::client::legacy::Error>(error) {
        return error.is_connect().then_some(Fault::ConnectFailed);
    }
    #[cfg(feature = "reqwest")]
    if let Some(reqwest) = downcast::<reqwest::Error>(error) {
        if reqwest.is_builder() || reqwest.is_redirect() {
            return Some(Fault::Fatal);
        }
        return match super::send_error::was_never_sent(error) {
            true => Some(Fault::NeverSent),
            false => reqwest.is_connect().then_some(Fault::ConnectFailed),
        };
    }
    None
}

/// The AWS SDK's connectors follow no redirects, so a connect error shows that a request never left.
#[cfg(feature = "aws")]
fn recognise_aws(error: &aws_smithy_runtime_api::client::result::ConnectorError) -> Option<Fault> {
    if error.is_user() {
        return Some(Fault::Fatal);
    }
    std::iter::successors(error.source(), |&error| error.source())
        .filter_map(|error| error.downcast_ref())
        .any(hyper_util::client::legacy::Error::is_connect)
        .then_some(Fault::NeverSent)
}

/// Looks at `error` as an `E`: itself, inside a `BoxError`, or as an adapter wraps it.
pub(super) fn downcast<E: Error + 'static>(error: &dyn Any) -> Option<&E> {
    let found = downcast_plain(error);
    #[cfg(feature = "reqwest")]
    let found = found.or_else(|| downcast(super::send_error::wrapped_error(error)?));
    found
}

/// Looks at `error` as an `E`, itself or inside a `BoxError`.
pub(super) fn downcast_plain<E: Error + 'static>(error: &dyn Any) -> Option<&E> {
    error
        .downcast_ref()
        .or_else(|| error.downcast_ref::<BoxError>()?.downcast_ref())
}
