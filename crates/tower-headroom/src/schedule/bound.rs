//! Bounds what waits, and keeps one tenant from filling that bound against the others.

use foldhash::HashMap;

use crate::util::Volume;

/// A tenant may hold this many times the room that it leaves.
const TENANT_SHARE: u64 = 8;

#[derive(Default)]
pub(super) struct Bound {
    pub(super) queued: Volume,
    by_tenant: HashMap<u64, Volume>,
    /// Until a request has named a tenant, there is nobody to leave room for.
    pub(super) has_tenants: bool,
}

impl Bound {
    /// Counts a request of `bytes`, unless that would pass `most` or its tenant's share.
    pub(super) fn enter(&mut self, tenant: u64, bytes: u64, most: Volume) -> bool {
        // The fuller the queue, the less one tenant may hold, so there is always room for another.
        let requests_left = most.requests.saturating_sub(self.queued.requests + 1);
        let share = Volume {
            requests: requests_left.saturating_mul(TENANT_SHARE as usize),
            bytes: (most.bytes.saturating_sub(self.queued.bytes)).saturating_mul(TENANT_SHARE),
        };
        let own = self.by_tenant.get(&tenant).filter(|_| self.has_tenants);
        if own.is_some_and(|it| !it.has_room(bytes, share)) || !self.queued.has_room(bytes, most) {
            return false;
        }
        self.queued.add(bytes);
        self.by_tenant.entry(tenant).or_default().add(bytes);
        true
    }

    pub(super) fn leave(&mut self, tenant: u64, bytes: u64) {
        self.queued.remove(bytes);
        if let Some(own) = self.by_tenant.get_mut(&tenant) {
            own.remove(bytes);
            if own.requests == 0 {
                self.by_tenant.remove(&tenant);
            }
        }
    }
}
