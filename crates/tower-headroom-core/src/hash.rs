//! Hashes that are the same in every process, so that processes can share what they learn.

use std::hash::Hasher;

use fnv::FnvHasher;

pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
