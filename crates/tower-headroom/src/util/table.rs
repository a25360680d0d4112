//! A map that forgets the entries that it can spare.

use std::hash::Hash;

/// The first sweep comes at this size.
const FIRST_SWEEP: usize = 1_024;

/// Sweeps only when it has doubled, so that the cost for each new entry stays constant.
pub(crate) struct Table<K, V> {
    entries: foldhash::HashMap<K, V>,
    sweep_at: usize,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            entries: Default::default(),
            sweep_at: FIRST_SWEEP,
        }
    }
}

impl<K: Eq + Hash, V> Table<K, V> {
    /// The entry for `key`, made if need be. Before the table grows too far, those that fail
    /// `keep` go.
    pub(crate) fn entry(
        &mut self,
        key: K,
        make: impl FnOnce() -> V,
        keep: impl Fn(&V) -> bool,
    ) -> &mut V {
        if self.entries.len() >= self.sweep_at {
            self.entries.retain(|_, value| keep(value));
            self.sweep_at = (self.entries.len() * 2).max(FIRST_SWEEP);
        }
        self.entries.entry(key).or_insert_with(make)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key)
    }

    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }
}
