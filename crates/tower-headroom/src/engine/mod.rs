//! The way of one call: read, route, resend, admit, send.
//!
//! Each of those is a [`Stage`] that knows only the [`Call`] and whatever lies below it.

mod admit;
pub(crate) mod budget;
mod call;
mod handover;
mod history;
mod inspect;
mod prepare;
mod resend;
pub(crate) mod route;
mod send;
#[cfg(feature = "reqwest")]
mod send_error;
mod service;
mod stage;
mod stall;
mod transport;

#[cfg(feature = "reqwest")]
pub use self::send_error::SendError;
pub(crate) use self::{
    admit::Admit,
    call::{Call, Outcome},
    inspect::Inspector,
    resend::{Resend, RetryPolicy},
    send::Inner,
    service::{Engine, service},
    stage::{Next, Stage},
};
#[cfg(feature = "batch")]
pub(crate) use self::{
    call::Context,
    history::{Attempt, History},
};
pub use self::{
    send::HttpService,
    service::ResponseFuture,
    transport::{Fault, Redirected},
};
