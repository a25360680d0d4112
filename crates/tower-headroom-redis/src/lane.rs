//! One lane's keys, and its offers and replies in the script's terms.

use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use redis::Script;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tower_headroom::share::{Exchange, Notice, Offer, Peer, Reply};

use crate::{RedisStore, connection::Connection};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("exchange.lua")));

/// Changes with the layout of the keys, so that two versions never misread each other.
pub(crate) const VERSION: &str = "v2";

const PROCESS: &str = "process:";

/// The server's second, whether it had our lease, the slots granted, and each field with its age
/// in milliseconds and its text.
type Answer = (u64, bool, usize, Vec<(Vec<u8>, u64, Vec<u8>)>);

pub(crate) struct RedisLane {
    connection: Arc<Connection>,
    timeout: std::time::Duration,
    /// The lane's hash and its account's. Their common tag puts both on one node of a cluster.
    keys: [String; 2],
    /// This process's field in the lane's hash.
    field: String,
}

impl RedisLane {
    pub(crate) fn new(store: &RedisStore, account: &[u8], model: &str) -> Self {
        let account = format!("{}:{VERSION}:{{{}}}", store.prefix, digest(account));
        Self {
            connection: Arc::clone(&store.connection),
            timeout: store.timeout,
            keys: [format!("{account}:{}", digest(model.as_bytes())), account],
            field: format!("{PROCESS}{:016x}", rand::random::<u64>()),
        }
    }

    fn encode(&self, offer: &Offer) -> String {
        let lease = json!({
            "field": self.field,
            "stays": offer.presence.is_some(),
            "ceiling": offer.ceiling.min(u32::MAX as usize),
            "slots": offer.slots,
            "in_flight": offer.presence.map_or(0, |presence| presence.in_flight),
            "text": json!(offer.presence).to_string(),
        });
        let news: Vec<_> = offer.news.iter().map(encode_news).collect();
        json!({ "lease": lease, "news": news }).to_string()
    }

    /// Entries that do not parse are skipped. They are overwritten or expire.
    fn decode(&self, (tick, remembers, slots, mut entries): Answer) -> Reply {
        entries.sort_unstable();
        let mut reply = Reply::default();
        (reply.tick, reply.remembers, reply.slots) = (tick, remembers, slots);
        for (field, age, text) in entries {
            if !field.starts_with(PROCESS.as_bytes()) {
                let notice = serde_json::from_slice::<Notice>(&text).ok();
                (reply.news).extend(notice.map(|it| it.heard(age as f64 / 1000.0)));
            } else if field != self.field.as_bytes() {
                let is_before = *field < *self.field.as_bytes();
                let presence = serde_json::from_slice(&text).ok();
                reply.peers.extend(presence.map(|presence| Peer {
                    presence,
                    is_before,
                }));
            }
        }
        reply
    }
}

impl Exchange for RedisLane {
    fn exchange<'a>(&'a self, offer: &'a Offer) -> BoxFuture<'a, Option<Reply>> {
        Box::pin(async {
            let mut call = SCRIPT.key(&self.keys[..]);
            call.arg(self.encode(offer));
            Some(self.decode(self.connection.invoke(&call, self.timeout).await?))
        })
    }
}

fn encode_news(news: &Notice) -> Value {
    json!({
        "hash": if news.is_account_wide() { 2 } else { 1 },
        "field": news.topic(),
        "life": news.lifetime(),
        "text": json!(news).to_string(),
    })
}

/// Half of a SHA-256, in hex. Neither a credential nor a caller's text can be read back from it.
pub(crate) fn digest(name: &[u8]) -> String {
    let digest = Sha256::new()
        .chain_update("tower-headroom")
        .chain_update(name)
        .finalize();
    digest[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
