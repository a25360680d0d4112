//! Small tools that know nothing of HTTP.

pub(crate) mod clock;
#[cfg(feature = "batch")]
pub(crate) mod occupancy;
pub(crate) mod table;

use std::{
    hash::{BuildHasher, Hash},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use foldhash::quality::FixedState;

/// Keeps callers from choosing names whose digests collide.
pub(crate) static SEED: LazyLock<u64> = LazyLock::new(rand::random);

/// A digest that means nothing outside this process.
pub(crate) fn digest(value: impl Hash) -> u64 {
    FixedState::with_seed(*SEED).hash_one(value)
}

/// Lets something happen only once, such as a warning.
#[derive(Debug, Default)]
pub(crate) struct Once(AtomicBool);

impl Once {
    /// True for the first caller only.
    pub(crate) fn is_first(&self) -> bool {
        !self.0.load(Relaxed) && !self.0.swap(true, Relaxed)
    }
}

/// A number of requests, and the bytes of their bodies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Volume {
    pub(crate) requests: usize,
    pub(crate) bytes: u64,
}

impl Volume {
    /// The default bound on a queue.
    pub(crate) const MOST_QUEUED: Self = Self {
        requests: 100_000,
        bytes: 4 << 30,
    };

    /// Whether one more request of `bytes` stays within `most`.
    pub(crate) fn has_room(self, bytes: u64, most: Self) -> bool {
        self.requests < most.requests && self.bytes + bytes <= most.bytes
    }

    pub(crate) fn add(&mut self, bytes: u64) {
        (self.requests, self.bytes) = (self.requests + 1, self.bytes + bytes);
    }

    pub(crate) fn remove(&mut self, bytes: u64) {
        (self.requests, self.bytes) = (self.requests - 1, self.bytes - bytes);
    }
}
