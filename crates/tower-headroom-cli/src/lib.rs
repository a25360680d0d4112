//! The `headroom` program, and its gateway for use inside a Rust program.
//!
//! A client that has no hook for middleware can still be given a base URL. [`start`] runs the
//! gateway of `headroom serve` on the caller's Tokio runtime, and takes the same configuration.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower_headroom_cli::Error> {
//! let gateway = tower_headroom_cli::start(
//!     r#"
//!     [[upstream]]
//!     url = "http://localhost:11434"
//!     "#,
//! )
//! .await?;
//! let base_url = format!("{}/v1", gateway.url());
//! // Give `base_url` to the client, and keep `gateway` for as long as it makes calls.
//! gateway.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod bulk;
mod cli;
mod client;
mod config;
mod error;
mod explain;
mod gateway;
mod log;
mod run;
mod serve;
mod signal;
mod tokens;
mod vendor;

#[doc(hidden)]
pub use self::cli::main;
pub use self::{
    error::Error,
    gateway::{Gateway, start},
};
