//! Hashes the leading messages of a conversation, and keeps a bounded choice of the results.

use std::hash::Hasher;

use foldhash::quality::FoldHasher;

use super::hasher;

const MAX_PREFIXES: usize = 64;
/// Every prefix of up to this many messages is kept, since conversations branch near their start.
const DENSE_START: usize = 24;
/// Beyond that, a prefix whose length is a multiple of 2ⁿ is kept while it lies within this many
/// times 2ⁿ of the end. So prefixes thin out with age, and one that has gone never comes back.
const REACH: usize = 6;

/// The leading messages of a conversation, with its model, system prompt and tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// The hash of their content.
    pub hash: u64,
    /// The length of their content, which shows how much a cache of them saves.
    pub bytes: usize,
}

/// The hash and length of some content so far.
pub(super) struct Digest {
    hasher: FoldHasher<'static>,
    bytes: usize,
}

impl Default for Digest {
    fn default() -> Self {
        Self {
            hasher: hasher(),
            bytes: 0,
        }
    }
}

impl Digest {
    pub(super) fn add(&mut self, content: &[u8]) {
        self.hasher.write(content);
        self.bytes += content.len();
    }

    fn prefix(&self) -> Prefix {
        Prefix {
            hash: self.hasher.finish(),
            bytes: self.bytes,
        }
    }
}

#[derive(Default)]
pub(super) struct Conversation {
    pub(super) messages: Digest,
    /// The sum of the model, system prompt and tools, which may come in any order, and after the
    /// messages too.
    preamble_hash: u64,
    preamble_bytes: usize,
    /// The messages so far, from the first that is no system prompt.
    length: usize,
    /// Prefixes of the messages alone, each with its length.
    kept: Vec<(usize, Prefix)>,
}

impl Conversation {
    pub(super) fn add_preamble(&mut self, part: &Digest) {
        let Prefix { hash, bytes } = part.prefix();
        if bytes > 0 {
            self.preamble_hash = self.preamble_hash.wrapping_add(hash);
            self.preamble_bytes += bytes;
        }
    }

    pub(super) fn end_message(&mut self, is_system: bool) {
        if is_system && self.length == 0 {
            return;
        }
        self.length += 1;
        self.kept.push((self.length, self.messages.prefix()));
        if self.kept.len() >= 4 * MAX_PREFIXES {
            self.thin_out();
        }
    }

    pub(super) fn into_prefixes(mut self) -> Vec<Prefix> {
        self.thin_out();
        // Only a conversation of about 100,000 messages still has too many.
        self.kept.truncate(MAX_PREFIXES);
        let with_preamble = |(_, messages): &(usize, Prefix)| Prefix {
            hash: messages.hash.wrapping_add(self.preamble_hash),
            bytes: messages.bytes + self.preamble_bytes,
        };
        self.kept.iter().map(with_preamble).collect()
    }

    fn thin_out(&mut self) {
        self.kept.retain(|&(length, _)| {
            length <= DENSE_START || self.length - length < REACH << length.trailing_zeros()
        });
    }
}
