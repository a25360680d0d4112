//! What the preset does when things go wrong, on the paused clock.

mod blame;
mod buckets;
mod caching;
mod early_failures;
mod fallback;
mod hangs;
mod outages;
mod side_effects;
mod stated_limits;
mod support;
mod timeouts;
