//! The `headroom` program.

mod bulk;
mod cli;
mod connector;
mod explain;
mod gateway;

#[doc(hidden)]
pub use cli::main;
