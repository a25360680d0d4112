//! Adapters for clients with request types of their own.

#[cfg(feature = "async-openai")]
pub mod async_openai;
#[cfg(feature = "aws")]
pub mod aws;
#[cfg(feature = "reqwest")]
mod convert;
#[cfg(feature = "reqwest")]
mod origin;
#[cfg(feature = "reqwest")]
mod redirect;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(feature = "reqwest-middleware")]
pub mod reqwest_middleware;
#[cfg(feature = "rig")]
pub mod rig;
