//! Each adapter against its real client, over a socket.

#[cfg(feature = "async-openai")]
mod async_openai;
#[cfg(feature = "aws")]
mod aws;
mod faults;
mod in_memory;
#[cfg(feature = "octocrab")]
mod octocrab;
mod origins;
mod redirects;
mod reqwest;
#[cfg(feature = "reqwest-middleware")]
mod reqwest_middleware;
#[cfg(feature = "rig")]
mod rig;
mod support;
