//! Bounds a queue by its requests and by the bytes of their bodies.

use std::fmt;

use parking_lot::Mutex;

use super::Volume;

/// What a queue holds.
#[derive(Default)]
pub(crate) struct Occupancy(Mutex<Volume>);

/// One request's room in a queue, until it is dropped.
pub(crate) struct Space<'a> {
    queue: &'a Occupancy,
    bytes: u64,
}

impl Occupancy {
    /// Room for a request with a body of `bytes`, unless the queue would then hold over `most`.
    pub(crate) fn reserve(&self, bytes: usize, most: Volume) -> Option<Space<'_>> {
        let (mut held, bytes) = (self.0.lock(), bytes as u64);
        if !held.has_room(bytes, most) {
            return None;
        }
        held.add(bytes);
        Some(Space { queue: self, bytes })
    }
}

impl Drop for Space<'_> {
    fn drop(&mut self) {
        self.queue.0.lock().remove(self.bytes);
    }
}

impl fmt::Debug for Occupancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = *self.0.lock();
        held.fmt(f)
    }
}
