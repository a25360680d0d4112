//! Runs the code in the README and the docs as doctests.

#![cfg(all(
    doctest,
    feature = "async-openai",
    feature = "aws",
    feature = "octocrab",
    feature = "reqwest-middleware",
    feature = "rig"
))]

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/batch.md")]
mod batch {}

#[doc = include_str!("../../docs/cache.md")]
mod cache {}

#[doc = include_str!("../../docs/clients.md")]
mod clients {}

#[doc = include_str!("../../docs/guide.md")]
mod guide {}

#[doc = include_str!("../../docs/layers.md")]
mod layers {}

#[doc = include_str!("../../docs/observability.md")]
mod observability {}

#[doc = include_str!("../../docs/providers.md")]
mod providers {}

#[doc = include_str!("../../docs/redis.md")]
mod redis {}

#[doc = include_str!("../../docs/testing.md")]
mod testing {}

#[doc = include_str!("../../docs/chat.md")]
mod chat {}

#[doc = include_str!("../../docs/pools.md")]
mod pools {}

#[doc = include_str!("../../docs/rest.md")]
mod rest {}
