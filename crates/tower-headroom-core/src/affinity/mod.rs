//! Says what ties a request to one member of a pool.
//!
//! State such as a stored response or a file lives on the account that made it. A [`StateScanner`]
//! finds it in that account's answer, and [`Keys`] finds it again in a later request. [`Keys`] also
//! recognises a conversation, so that it can return to where its prompt is cached.
//!
//! Everything is a hash under a seed that each process draws at random. No id or prompt is kept,
//! and a hash means nothing to another process.
//!
//! ```
//! use bytes::Bytes;
//! use tower_headroom_core::affinity::{Keys, StateScanner};
//!
//! let mut made = Vec::new();
//! let mut scanner = StateScanner::new(&http::HeaderMap::new());
//! scanner.feed(br#"{"id": "resp_1", "object": "response"}"#, |hash| made.push(hash));
//!
//! let (head, ()) = http::Request::post("/v1/responses").body(())?.into_parts();
//! let body = Bytes::from(r#"{"previous_response_id": "resp_1", "input": "Go on."}"#);
//! assert_eq!(Keys::read(&head, &body).state, made);
//! # Ok::<(), http::Error>(())
//! ```

mod body;
mod keys;
mod prefixes;
mod scanner;
mod tokens;

use std::{
    hash::{BuildHasher, Hasher, RandomState},
    sync::LazyLock,
};

use foldhash::{SharedSeed, quality::FoldHasher};

pub use keys::Keys;
pub use prefixes::Prefix;
pub use scanner::StateScanner;

/// Encrypted state runs to many kilobytes, and this much of it is unique.
const HASHED_STATE_BYTES: usize = 256;

fn hasher() -> FoldHasher<'static> {
    static SEED: LazyLock<SharedSeed> =
        LazyLock::new(|| SharedSeed::from_u64(RandomState::new().hash_one(0)));
    FoldHasher::with_seed(0, &SEED)
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = hasher();
    hasher.write(bytes);
    hasher.finish()
}

/// The hash of an id. Google writes one id as `abc`, `files/abc` or a whole URL.
fn id_hash(id: &[u8]) -> Option<u64> {
    content_hash(id.rsplit(|byte| *byte == b'/').next()?)
}

/// The hash of encrypted state.
fn content_hash(content: &[u8]) -> Option<u64> {
    (!content.is_empty()).then(|| hash(&content[..content.len().min(HASHED_STATE_BYTES)]))
}
