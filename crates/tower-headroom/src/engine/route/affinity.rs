//! Remembers where state was made and where prompts are cached.

use std::{mem, sync::Arc};

use foldhash::HashMap;
use http::Response;
use parking_lot::Mutex;
use tower_headroom_core::affinity::{Keys, StateScanner};

use crate::message::Body;

/// Each table remembers at least this many of the latest hashes, and at most twice as many.
const REMEMBERED: usize = 200_000;

/// Providers cache no prompt that is shorter than about this.
const LEAST_CACHED_BYTES: usize = 2_048;

#[derive(Default)]
pub(super) struct Affinity {
    /// The account that holds each piece of state.
    state: Mutex<Recent>,
    /// The destination that each prompt prefix or session was last sent to.
    prompts: Mutex<Recent>,
}

/// A map that forgets its older half when it is full.
#[derive(Default)]
struct Recent {
    new: HashMap<u64, u64>,
    old: HashMap<u64, u64>,
}

impl Recent {
    fn get(&mut self, key: u64) -> Option<u64> {
        self.new.get(&key).copied().or_else(|| {
            let value = self.old.remove(&key)?;
            self.insert(key, value);
            Some(value)
        })
    }

    fn insert(&mut self, key: u64, value: u64) {
        if self.new.len() >= REMEMBERED {
            self.old = mem::take(&mut self.new);
        }
        self.new.insert(key, value);
    }
}

impl Affinity {
    /// The account that holds the state that a request refers to, if that is known.
    pub(super) fn home(&self, keys: &Keys) -> Option<u64> {
        let mut state = self.state.lock();
        keys.state.iter().find_map(|hash| state.get(*hash))
    }

    /// Notes that `account` holds what a request referred to, and whatever its answer makes.
    pub(super) fn note_state(
        self: &Arc<Self>,
        keys: &Keys,
        account: u64,
        response: &mut Response<Body>,
    ) {
        let mut state = self.state.lock();
        for hash in &keys.state {
            if state.get(*hash).is_none() {
                state.insert(*hash, account);
            }
        }
        drop(state);
        let (this, mut scanner) = (
            Arc::clone(self),
            StateScanner::new(response.headers()).answering(keys),
        );
        let see = move |chunk: &bytes::Bytes| {
            scanner.feed(chunk, |hash| this.state.lock().insert(hash, account))
        };
        *response.body_mut() = mem::take(response.body_mut()).tap(see);
    }

    fn conversation(keys: &Keys) -> impl Iterator<Item = u64> {
        let prefixes = keys.prefixes.iter().rev();
        let cached = prefixes.filter(|it| it.bytes >= LEAST_CACHED_BYTES);
        keys.session.into_iter().chain(cached.map(|it| it.hash))
    }

    /// The destination that has most of a request's prompt in its cache.
    pub(super) fn cached_at(&self, keys: &Keys) -> Option<u64> {
        let mut prompts = self.prompts.lock();
        Self::conversation(keys).find_map(|hash| prompts.get(hash))
    }

    pub(super) fn note_prompt(&self, keys: &Keys, destination: u64) {
        let mut prompts = self.prompts.lock();
        Self::conversation(keys).for_each(|hash| prompts.insert(hash, destination));
    }
}
