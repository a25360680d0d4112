//! What a store must do for processes to share their lanes.
//!
//! Use `tower-headroom-redis` unless you are writing a store of your own.

use futures_util::future::BoxFuture;
pub use tower_headroom_core::share::{
    Draw, Grant, Heard, News, Notice, Offer, Peer, Presence, Reply, Scope,
};

/// A place where processes meet.
pub trait Store: Send + Sync + 'static {
    /// This process's handle on one lane. `account` holds a credential, so keep only a digest.
    fn lane(&self, account: &[u8], model: &str) -> Box<dyn Exchange>;

    /// This process's handle on one stated limit. `name` may hold a credential or a tenant's name,
    /// so keep only a digest.
    fn limit(&self, name: &[u8]) -> Box<dyn SharedLimit>;
}

/// One process's handle on one stated limit in a [`Store`].
pub trait SharedLimit: Send + Sync {
    /// Applies `draw` in one atomic step. It gives up as [`Exchange::exchange`] does.
    fn draw<'a>(&'a self, draw: &'a Draw) -> BoxFuture<'a, Option<Grant>>;
}

/// One process's handle on one lane in a [`Store`].
pub trait Exchange: Send + Sync {
    /// Applies `offer` in one atomic step, and answers with the lane as it then stands.
    ///
    /// Requests may be waiting for this, so give up with `None` after a short time, and at once
    /// while the store is known to be out of reach. A presence lapses unless it is renewed; that
    /// happens at least twice a second.
    fn exchange<'a>(&'a self, offer: &'a Offer) -> BoxFuture<'a, Option<Reply>>;
}
