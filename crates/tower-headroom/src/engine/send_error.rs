//! A reqwest client's error on its way up through the layers.

use std::{any::Any, error::Error, fmt};

use super::transport::downcast_plain;

/// The failure of one attempt, as the layers see it. The caller gets the client's own error back.
///
/// It prints no URL, since a URL may hold a key. The client's error is its
/// [`source`](Error::source).
///
/// ```
/// use tower_headroom::reqwest::SendError;
///
/// fn timed_out(error: &SendError) -> bool {
///     error.get_ref().is_timeout()
/// }
/// ```
pub struct SendError<E = reqwest::Error> {
    error: E,
    /// The connection failed, and no redirect came before it.
    never_sent: bool,
}

impl<E> SendError<E> {
    pub(crate) fn new(error: E, never_sent: bool) -> Self {
        Self { error, never_sent }
    }

    /// The client's own error.
    pub fn get_ref(&self) -> &E {
        &self.error
    }

    pub(crate) fn into_inner(self) -> E {
        self.error
    }
}

impl<E> fmt::Debug for SendError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError")
            .field("never_sent", &self.never_sent)
            .finish_non_exhaustive()
    }
}

impl<E> fmt::Display for SendError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.never_sent {
            true => "the connection could not be made",
            false => "the request failed",
        })
    }
}

impl<E: Error + 'static> Error for SendError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.error)
    }
}

/// Whether `error` is an adapter's, and shows that the request never left.
pub(super) fn was_never_sent(error: &dyn Any) -> bool {
    #[cfg(feature = "reqwest-middleware")]
    if let Some(error) = downcast_plain::<SendError<reqwest_middleware::Error>>(error) {
        return error.never_sent;
    }
    downcast_plain::<SendError>(error).is_some_and(|error| error.never_sent)
}

/// The error that an adapter or reqwest-middleware has wrapped in `error`.
pub(super) fn wrapped_error(error: &dyn Any) -> Option<&dyn Any> {
    #[cfg(feature = "reqwest-middleware")]
    {
        use reqwest_middleware::Error;

        if let Some(error) = downcast_plain::<SendError<Error>>(error) {
            return Some(&error.error);
        }
        if let Some(Error::Reqwest(error)) = downcast_plain(error) {
            return Some(error);
        }
    }
    Some(&downcast_plain::<SendError>(error)?.error)
}
