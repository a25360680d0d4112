//! Tells the layers whether an attempt was redirected.
//!
//! A server that redirects a POST has usually done its work. Whatever fails after that is no proof
//! that the request can be sent again.

use std::cell::Cell;

use http::Response;
use reqwest::redirect::Policy;

use super::convert;
use crate::{Body, Redirected, engine::SendError};

tokio::task_local! {
    /// Whether the attempt being polled has met a redirect. reqwest's errors do not say: they carry
    /// the first URL wherever the connection failed.
    static REDIRECTED: Cell<bool>;
}

/// What is known of a client's redirects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Redirects {
    /// It follows none.
    Never,
    /// Its policy is [`observed`].
    Observed,
    /// Only a response from another URL shows one.
    #[default]
    Unknown,
}

impl Redirects {
    /// Makes one attempt with `send`, and notes in its outcome what is known of redirects.
    pub(super) async fn attempt<E: ClientError, F>(
        self,
        request: reqwest::Request,
        send: impl FnOnce(reqwest::Request) -> F,
    ) -> Result<Response<Body>, SendError<E>>
    where
        F: Future<Output = Result<reqwest::Response, E>>,
    {
        let first_url = (self == Self::Unknown).then(|| request.url().clone());
        let sending = async { (send(request).await, REDIRECTED.with(Cell::get)) };
        match REDIRECTED.scope(Cell::new(false), sending).await {
            (Ok(response), observed) => {
                let redirected = observed || first_url.is_some_and(|url| url != *response.url());
                let mut response = convert::from_reqwest_response(response);
                if redirected {
                    response.extensions_mut().insert(Redirected);
                }
                Ok(response)
            }
            (Err(error), observed) => {
                let never_sent = error.is_connect() && !observed && self != Self::Unknown;
                Err(SendError::new(error, never_sent))
            }
        }
    }
}

/// The error of a client that sends through reqwest.
pub(super) trait ClientError {
    fn is_connect(&self) -> bool;
}

impl ClientError for reqwest::Error {
    fn is_connect(&self) -> bool {
        self.is_connect()
    }
}

#[cfg(feature = "reqwest-middleware")]
impl ClientError for reqwest_middleware::Error {
    fn is_connect(&self) -> bool {
        self.is_connect()
    }
}

/// `policy`, telling the current attempt of each redirect.
pub(super) fn observed(policy: Policy) -> Policy {
    Policy::custom(move |attempt| {
        REDIRECTED.try_with(|redirected| redirected.set(true)).ok();
        policy.redirect(attempt)
    })
}
