//! Stops a run early, and remembers why.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use indicatif::HumanDuration;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Interrupted,
    /// Holds the variable that the key is read from.
    BadKey(&'static str),
    Billing,
    /// Holds the time until the reset.
    QuotaSpent(Option<Duration>),
    Unreachable(String),
    /// Holds the last failure.
    NothingSucceeds(String),
    InputChanged,
    FileError,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => write!(f, "interrupted"),
            Self::BadKey(variable) => write!(f, "the server wants a valid key. Check {variable}"),
            Self::Billing => write!(f, "the account needs credit or a higher spending limit"),
            Self::QuotaSpent(None) => write!(f, "the quota for this period is spent"),
            Self::QuotaSpent(Some(reset)) => {
                write!(
                    f,
                    "the quota is spent and resets in {}",
                    HumanDuration(*reset)
                )
            }
            Self::Unreachable(cause) => write!(f, "cannot connect ({cause}). Check the URL"),
            Self::NothingSucceeds(last) => write!(
                f,
                "request after request failed (last: {last}). Check the URL, the key and the model"
            ),
            Self::InputChanged => write!(f, "the input changed during the run"),
            Self::FileError => write!(f, "a file could not be read or written"),
        }
    }
}

/// Once stopped, nothing more is sent. The first reason holds.
#[derive(Clone, Default)]
pub(crate) struct Halt {
    reason: Arc<OnceLock<Reason>>,
    token: CancellationToken,
}

impl Halt {
    pub(crate) fn stop(&self, reason: Reason) {
        self.reason.get_or_init(|| reason);
        self.token.cancel();
    }

    pub(crate) fn reason(&self) -> Option<&Reason> {
        self.reason.get()
    }

    pub(crate) async fn stopped(&self) {
        self.token.cancelled().await;
    }
}
