//! The logic behind `tower-headroom`, without I/O, runtime or clock.
//!
//! It reads [requests](request) and [responses](response). Most programs want the `tower-headroom`
//! crate, which re-exports what they need from here.
//!
//! The crate also holds the state machines that decide when a request may leave. Those modules are
//! hidden from these pages. They are no public API, and may change in any release.

mod backoff;
mod ceiling;
mod coding;
mod hash;
mod media;
mod quota;
mod tokens;
mod usage;
mod verdict;

pub mod affinity;
#[doc(hidden)]
pub mod allowance;
#[doc(hidden)]
pub mod budget;
pub mod completion;
pub mod embeddings;
#[doc(hidden)]
pub mod health;
#[doc(hidden)]
pub mod lane;
#[doc(hidden)]
pub mod pace;
pub mod request;
pub mod response;
#[doc(hidden)]
pub mod share;

pub use backoff::Backoff;
pub use quota::{Bucket, Quota, Reading, ResetForm, Unit};
pub use tokens::{Estimate, Usage};
pub use usage::UsageScanner;
pub use verdict::{Kind, Limit, Verdict};

/// A span of time, or a moment counted from any origin that the caller keeps to.
///
/// The state machines do their sums in floating point, where an absurd wait cannot overflow.
pub type Seconds = f64;

/// Whatever a provider has said, one call may leave after this long, so that a single absurd
/// header cannot shut a lane for days.
const LONGEST_SILENCE: Seconds = 600.0;

/// A request without a deadline waits until its lane has shown no sign of life for this long.
pub const LONGEST_STALL: Seconds = 600.0;

/// Moments this close are the same, so that rounding never asks for a wait of nothing.
pub const INSTANT: Seconds = 1e-6;
