//! Tower layers that keep an HTTP client within an API's rate limits, above all an LLM API's.
//!
//! A 429 can mean "wait a second", "slow down", "come back tomorrow" or "pay". These layers read
//! which it is, learn the quota from the responses, and release requests at its pace.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_headroom::HeadroomLayer;
//! use tower_headroom_test::{Mock, Reply, chat};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let any_http_client = Mock::new([Reply::rate_limited().retry_after(Duration::from_secs(2))]);
//! let client = ServiceBuilder::new().layer(HeadroomLayer::new()).service(any_http_client);
//!
//! let response = client.oneshot(chat("small", "Hello")).await?;
//! assert_eq!(response.status(), 200);
//! # Ok(())
//! # }
//! ```
//!
//! # Layers
//!
//! [`HeadroomLayer`] is all of these, outermost first. Each also works alone.
//!
//! | Layer | Job |
//! |---|---|
//! | `ResponseCacheLayer` (opt-in) | Answers a repeated request from memory. |
//! | `BatchLayer` (opt-in) | Merges small requests into one call. |
//! | [`RetryBudgetLayer`] | Caps retries at a share of real traffic. |
//! | [`ModelFallbackLayer`] | Moves a request to another model or provider. |
//! | [`RetryAfterBackoffLayer`] | Decides whether and when to send again. |
//! | [`QuotaPacerLayer`] | Learns the quota and releases requests at its pace. |
//! | [`ConcurrencyGateLayer`] | Bounds the calls in flight. |
//! | [`RateLimitClassifyLayer`] | Says what a response means. |
//!
//! They add no error type. When they give up, the caller gets the provider's last response, or a
//! local [`Refusal`] if nothing was sent; either way its extensions hold a [`Report`]. A request's
//! extensions can hold a [`Workload`], a [`Deadline`], a [`Cost`] and [`SafeToResend`].
//!
//! Calls must run on a Tokio runtime with its timer enabled.
//!
//! # Features
//!
//! None is on by default, and none chooses a TLS backend.
//!
//! | Feature | Adds |
//! |---|---|
//! | `hyper` | Knows that a connect error of hyper-util's client is safe to resend. |
//! | `reqwest`, `reqwest-middleware`, `async-openai`, `rig` | A module that fits the layers to that client. |
//! | `cache`, `batch` | The two opt-in layers. |
//! | `metrics` | Reports through the `metrics` crate. |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod adapt;
#[cfg(feature = "batch")]
mod batch;
mod body;
mod budget;
#[cfg(feature = "cache")]
mod cache;
mod call;
mod classify;
#[cfg(feature = "reqwest")]
mod clients;
mod clock;
mod fallback;
#[cfg(any(feature = "batch", feature = "cache"))]
mod fingerprint;
mod gate;
mod inner;
mod lanes;
mod occupancy;
mod options;
mod pacer;
mod preset;
mod refusal;
mod report;
mod retry;
mod service;
mod stage;
mod table;
mod telemetry;
mod transport;

pub mod share;

pub use tower_headroom_core::{
    Kind, Limit, Quota, Reading, ResetForm, Unit, Verdict,
    pace::{Level, Rate},
    response::Rule,
};

#[cfg(feature = "batch")]
pub use self::batch::{Batch, BatchKind, BatchLayer, Piece};
#[cfg(feature = "cache")]
pub use self::cache::{ResponseCache, ResponseCacheLayer, SkipCache};
#[cfg(feature = "async-openai")]
pub use self::clients::async_openai;
#[cfg(feature = "reqwest")]
pub use self::clients::reqwest;
#[cfg(feature = "reqwest-middleware")]
pub use self::clients::reqwest_middleware;
#[cfg(feature = "rig")]
pub use self::clients::rig;
pub use self::{
    adapt::{AdaptBody, AdaptBodyLayer, WholeBody},
    body::{Body, BodyError},
    budget::{RetryBudget, RetryBudgetLayer},
    classify::{RateLimitClassify, RateLimitClassifyLayer},
    fallback::{InvalidOrigin, ModelFallback, ModelFallbackLayer, Origin, Target},
    gate::{ConcurrencyGate, ConcurrencyGateLayer},
    inner::HttpService,
    lanes::{LaneSnapshot, LaneStatus, Lanes},
    options::{Cost, Deadline, SafeToResend, Workload},
    pacer::{QuotaPacer, QuotaPacerLayer},
    preset::{Headroom, HeadroomLayer},
    refusal::Refusal,
    report::{Report, Stop},
    retry::{RetryAfterBackoff, RetryAfterBackoffLayer},
    service::ResponseFuture,
    transport::{Fault, Redirected},
};
