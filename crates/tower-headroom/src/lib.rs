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
//! | [`ModelFallbackLayer`] | Chooses among a [`Pool`]'s members, and moves a request to another model. |
//! | [`RetryAfterBackoffLayer`] | Decides whether and when to send again. |
//! | [`QuotaPacerLayer`] | Learns the quota and releases requests at its pace. |
//! | [`ConcurrencyGateLayer`] | Bounds the calls in flight. |
//! | [`RateLimitClassifyLayer`] | Says what a response means. |
//!
//! They add no error type. When they give up, the caller gets the provider's last response, or a
//! local [`Refusal`] if nothing was sent; either way its extensions hold a [`Report`]. A request's
//! extensions can hold a [`Workload`], a [`Deadline`], a [`Tenant`], a [`Cost`], a [`Progress`]
//! and [`SafeToResend`].
//!
//! Calls must run on a Tokio runtime with its timer enabled.
//!
//! # Features
//!
//! None is on by default, and none chooses a TLS backend.
//!
//! | Feature | Adds |
//! |---|---|
//! | `hyper` | Recognises the connect errors of hyper-util's client. |
//! | `reqwest`, `reqwest-middleware`, `async-openai`, `rig`, `aws` | A module that fits the layers to that client. |
//! | `cache`, `batch` | The two opt-in layers. |
//! | `metrics` | Reports through the `metrics` crate. |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(any(feature = "aws", feature = "reqwest"))]
mod clients;
mod engine;
mod layer;
mod message;
mod schedule;
mod telemetry;
mod util;

pub use tower_headroom_core::{
    Kind, Limit, Quota, Reading, ResetForm, Unit, Verdict,
    pace::{Level, Rate},
    response::Rule,
};

#[cfg(feature = "async-openai")]
pub use self::clients::async_openai;
#[cfg(feature = "aws")]
pub use self::clients::aws;
#[cfg(feature = "reqwest")]
pub use self::clients::reqwest;
#[cfg(feature = "reqwest-middleware")]
pub use self::clients::reqwest_middleware;
#[cfg(feature = "rig")]
pub use self::clients::rig;
pub use self::{
    engine::{
        Fault, HttpService, Redirected, ResponseFuture,
        route::{InvalidPool, Member, Pool},
    },
    layer::*,
    message::{
        Body, BodyError, Cost, Deadline, InvalidOrigin, Origin, Progress, Refusal, Report,
        SafeToResend, Status, Stop, Target, Tenant, Workload,
    },
    schedule::{CallUsage, Cap, LaneSnapshot, LaneStatus, Lanes, store as share},
};
