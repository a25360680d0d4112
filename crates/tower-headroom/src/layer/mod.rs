//! The public layers. Each is a few of the engine's stages, and the preset is all of them.

mod adapt;
#[cfg(feature = "batch")]
mod batch;
mod budget;
#[cfg(feature = "cache")]
mod cache;
mod classify;
mod fallback;
#[cfg(any(feature = "batch", feature = "cache"))]
mod fingerprint;
mod gate;
#[cfg(any(feature = "batch", feature = "cache"))]
mod leader;
mod pacer;
mod preset;
mod retry;

#[cfg(feature = "batch")]
pub use self::batch::{Batch, BatchKind, BatchLayer, Piece};
#[cfg(feature = "cache")]
pub use self::cache::{ResponseCache, ResponseCacheLayer, SkipCache};
pub use self::{
    adapt::{AdaptBody, AdaptBodyLayer, WholeBody},
    budget::{RetryBudget, RetryBudgetLayer},
    classify::{RateLimitClassify, RateLimitClassifyLayer},
    fallback::{ModelFallback, ModelFallbackLayer},
    gate::{ConcurrencyGate, ConcurrencyGateLayer},
    pacer::{QuotaPacer, QuotaPacerLayer},
    preset::{Headroom, HeadroomLayer},
    retry::{RetryAfterBackoff, RetryAfterBackoffLayer},
};
