//! One lane's part in a quota that several processes share.
//!
//! Every process keeps pacing by itself. About twice a second it hands a store an [`Offer`] and
//! gets a [`Reply`], from which it learns how many processes are drawing on the quota, what they
//! have found out, and how many slots it may use. A stated limit is shared in the same way, by a
//! [`Draw`] and a [`Grant`].

mod exchange;
mod link;
mod news;
mod slots;

pub use exchange::{Draw, Grant, Heard, Notice, Offer, Peer, Presence, Reply, Scope};
pub(crate) use link::Link;
pub use news::News;
pub(crate) use slots::fair_share;
