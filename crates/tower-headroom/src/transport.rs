//! What a transport error says of whether the request left.

use std::{any::Any, error::Error, io};

use tower::BoxError;

/// How far a request got before its client failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It never left: the connection, name look-up or handshake failed. It is safe to resend.
    NeverSent,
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

/// Recognises the errors of known clients.
///
/// It does not search an error's sources: one that wraps a connect error may come from a client
/// that followed a redirect after the request was processed.
pub(crate) fn recognise(error: &dyn Any) -> Option<Fault> {
    if let Some(error) = downcast::<io::Error>(error) {
        return (error.kind() == io::ErrorKind::ConnectionRefused).then_some(Fault::NeverSent);
    }
    #[cfg(feature = "hyper")]
    if let Some(error) = downcast::<hyper_util::client::legacy::Error>(error) {
        return error.is_connect().then_some(Fault::NeverSent);
    }
    #[cfg(feature = "reqwest")]
    if let Some(reqwest) = downcast::<reqwest::Error>(error) {
        if reqwest.is_builder() || reqwest.is_redirect() {
            return Some(Fault::Fatal);
        }
        // reqwest follows redirects by default, so only an adapter can vouch for a connect error.
        return crate::clients::was_never_sent(error).then_some(Fault::NeverSent);
    }
    None
}

/// Looks at `error` as an `E`: itself, inside a `BoxError`, or as an adapter wraps it.
pub(crate) fn downcast<E: Error + 'static>(error: &dyn Any) -> Option<&E> {
    let found = downcast_plain(error);
    #[cfg(feature = "reqwest")]
    let found = found.or_else(|| downcast(crate::clients::wrapped_error(error)?));
    found
}

/// Looks at `error` as an `E`, itself or inside a `BoxError`.
fn downcast_plain<E: Error + 'static>(error: &dyn Any) -> Option<&E> {
    error
        .downcast_ref()
        .or_else(|| error.downcast_ref::<BoxError>()?.downcast_ref())
}
