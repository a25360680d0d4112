//! Why the program or the gateway cannot start.

use std::{error, fmt};

/// Why a gateway could not start: a mistake in its configuration, or an address that is taken.
///
/// It names the line at fault, and never repeats a secret.
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, since this is what a `main` that fails prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Error {}

/// The innermost cause of `error`, which is the one that a person can act on.
pub(crate) fn root_cause(error: &(dyn error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| (*error).source()).last();
    root.unwrap_or(error).to_string()
}
