//! The stored answers, and the calls that are on their way to one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use tokio::sync::watch;
use tower_headroom_core::completion::{self, Ending};

use super::{
    Limits,
    entry::Entry,
    flight::{Flight, Phase},
};
use crate::{engine::Call, layer::fingerprint::Fingerprint, message::Progress};

/// Longer than any process runs, and within what moka accepts.
const LONGEST_LIFE: Duration = Duration::from_secs(100 * 365 * 86_400);

/// How far past an entry's bound its body may decompress while it is judged.
const MOST_EXPANSION: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) request: Fingerprint,
    /// The one service that may use the entry, where it is not for all.
    pub(super) service: Option<u64>,
}

pub(super) struct Store {
    pub(super) limits: Limits,
    entries: Cache<Key, Arc<Entry>>,
    flights: Mutex<HashMap<Key, Flight>>,
}

/// What a request that found no answer does next.
pub(super) enum Role {
    /// The answer has just come in.
    Hit(Arc<Entry>),
    Follow(Flight),
    Leader(Leader),
}

impl Store {
    pub(super) fn new(limits: Limits) -> Self {
        let entries = Cache::builder()
            .max_capacity(limits.total_bytes)
            .weigher(|_, entry: &Arc<Entry>| entry.weight().try_into().unwrap_or(u32::MAX))
            // Moka's default turns new entries away once it is full, yet a repeat is most likely
            // soon after the first call.
            .eviction_policy(EvictionPolicy::lru())
            .time_to_live(limits.time_to_live.min(LONGEST_LIFE))
            .build();
        Self {
            limits,
            entries,
            flights: Mutex::default(),
        }
    }

    pub(super) fn get(&self, key: &Key, max_age: Duration) -> Option<Arc<Entry>> {
        // Moka frees old entries by the system's clock. What is served goes by Tokio's.
        let limit = max_age.min(self.limits.time_to_live);
        let entry = self.entries.get(key)?;
        entry.is_younger_than(limit).then_some(entry)
    }

    /// Makes `call` a follower of an equal one if it `may_follow`, and otherwise the leader.
    pub(super) fn join(
        self: &Arc<Self>,
        key: Key,
        call: &mut Call,
        max_age: Duration,
        may_follow: bool,
    ) -> Role {
        let mut flights = self.flights.lock();
        if let Some(flight) = flights.get(&key).filter(|it| may_follow && it.suits(call)) {
            return Role::Follow(flight.clone());
        }
        // A flight stores its answer before it leaves the table, so this look cannot miss one.
        if let Some(entry) = self.get(&key, max_age) {
            return Role::Hit(entry);
        }
        let (phase, listener) = watch::channel(Phase::Calling);
        let progress = Progress::on_behalf_of(call.context.progress.clone());
        flights.insert(key, Flight::new(listener, &progress, call.workload()));
        call.context.progress = Some(progress);
        Role::Leader(Leader {
            store: Arc::clone(self),
            key,
            phase,
        })
    }

    /// The bytes that are stored.
    pub(super) fn size(&self) -> u64 {
        self.entries.run_pending_tasks();
        self.entries.weighted_size()
    }
}

/// Held by the one call that is sent, to tell its followers how it ends. If it is dropped before
/// that, one of them takes over.
pub(super) struct Leader {
    store: Arc<Store>,
    key: Key,
    phase: watch::Sender<Phase>,
}

impl Leader {
    pub(super) fn publish(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }

    /// The most that `entry`'s body may take.
    pub(super) fn body_limit(&self, entry: &Entry) -> usize {
        self.store
            .limits
            .entry_bytes()
            .saturating_sub(entry.weight())
    }

    /// Stores `body` and hands it to the followers, if it is a complete answer.
    pub(super) fn store_if_complete(&self, entry: &Entry, body: &Bytes, ending: Ending) -> bool {
        let limit = self
            .store
            .limits
            .entry_bytes()
            .saturating_mul(MOST_EXPANSION);
        if !completion::is_complete(&entry.headers, body, ending, limit) {
            return false;
        }
        let mut entry = entry.clone();
        // The body may be a small part of a large buffer.
        entry.body = Bytes::copy_from_slice(body);
        let entry = Arc::new(entry);
        self.store.entries.insert(self.key, Arc::clone(&entry));
        // Left to itself, moka overshoots its bound by dozens of entries before it evicts.
        self.store.entries.run_pending_tasks();
        self.publish(Phase::Answered(entry));
        true
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        let mut flights = self.store.flights.lock();
        // An equal interactive request, or a refresh, may have taken this flight's place.
        if (flights.get(&self.key)).is_some_and(|flight| flight.belongs_to(&self.phase)) {
            flights.remove(&self.key);
        }
    }
}
