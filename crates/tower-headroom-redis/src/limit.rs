//! One stated limit's key, and its draws and grants in the script's terms.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::future::BoxFuture;
use redis::Script;
use tower_headroom::share::{Draw, Grant, SharedLimit};

use crate::{
    RedisStore,
    connection::Connection,
    lane::{VERSION, digest},
};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("draw.lua")));

pub(crate) struct RedisLimit {
    connection: Arc<Connection>,
    timeout: Duration,
    key: String,
    /// This process's field in the limit's hash.
    field: String,
}

impl RedisLimit {
    pub(crate) fn new(store: &RedisStore, name: &[u8]) -> Self {
        Self {
            connection: Arc::clone(&store.connection),
            timeout: store.timeout,
            key: format!("{}:{VERSION}:limit:{}", store.prefix, digest(name)),
            field: format!("{:016x}", rand::random::<u64>()),
        }
    }
}

impl SharedLimit for RedisLimit {
    fn draw<'a>(&'a self, draw: &'a Draw) -> BoxFuture<'a, Option<Grant>> {
        Box::pin(async move {
            let (mut call, mut grant) = (SCRIPT.key(&self.key), Grant::default());
            call.arg(&self.field).arg(serde_json::to_string(draw).ok()?);
            (
                grant.held,
                grant.used_by_others,
                grant.others,
                grant.room_in,
            ) = self.connection.invoke(&call, self.timeout).await?;
            Some(grant)
        })
    }
}
