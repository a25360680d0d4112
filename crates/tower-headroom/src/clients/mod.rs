//! Adapters for the clients that send through reqwest.

#[cfg(feature = "async-openai")]
pub mod async_openai;
mod convert;
mod error;
mod origin;
mod redirect;
pub mod reqwest;
#[cfg(feature = "reqwest-middleware")]
pub mod reqwest_middleware;
#[cfg(feature = "rig")]
pub mod rig;

pub(crate) use self::error::{was_never_sent, wrapped_error};
