//! What is left of each stated limit and cap.
//!
//! They are kept apart from the lanes, so that forgetting a lane never refills one.

use std::sync::Arc;

use tower_headroom_core::{
    Seconds, Unit, Usage,
    allowance::{Allowance, Charge, Room},
    pace::Level,
};

use super::{
    cap::{Cap, Covers},
    queue::WaiterId,
    sharing::Connection,
    store::{SharedLimit, Store},
};
use crate::util::{digest, table::Table};

/// Tells one allowance from another.
pub(super) type AllowanceKey = (u64, u64);

/// A cap as it applies to one lane, account or tenant.
#[derive(Clone)]
pub(super) struct Applied {
    pub(super) cap: Arc<Cap>,
    pub(super) key: AllowanceKey,
    /// The store that it is shared through, and its name there.
    shared: Option<(Arc<dyn Store>, Vec<u8>)>,
}

impl Applied {
    /// `subject` is a digest of whom it covers. `shared` has the same in full.
    pub(super) fn new(
        cap: &Arc<Cap>,
        subject: u64,
        shared: Option<(&Arc<dyn Store>, &[u8])>,
    ) -> Self {
        Self {
            cap: Arc::clone(cap),
            key: (digest(cap.name(&[])), subject),
            shared: shared.map(|(store, subject)| (Arc::clone(store), cap.name(subject))),
        }
    }

    pub(super) fn is_providers(&self) -> bool {
        matches!(self.cap.covers, Covers::EachLane(_))
    }
}

/// What a call was charged on one allowance.
#[derive(Clone, Copy)]
pub(super) struct Charged {
    key: AllowanceKey,
    unit: Unit,
    charge: Charge,
}

pub(super) struct Entry {
    pub(super) allowance: Allowance,
    /// The cost of the requests that have left their queues to wait for it.
    pub(super) set_aside: f64,
    /// Those to wake when the store has answered.
    pub(super) awaiting_grant: Vec<WaiterId>,
    pub(super) connection: Option<Arc<Connection<dyn SharedLimit>>>,
}

#[derive(Default)]
pub(super) struct Allowances {
    entries: Table<AllowanceKey, Entry>,
    /// The Unix time at which the scheduler's clock shows zero.
    epoch: Seconds,
    /// The shared ones that have come back into use, and need a task.
    pub(super) joined: Vec<AllowanceKey>,
}

impl Allowances {
    pub(super) fn new(epoch: Seconds) -> Self {
        Self {
            epoch,
            ..Self::default()
        }
    }

    pub(super) fn get_mut(&mut self, key: AllowanceKey) -> Option<&mut Entry> {
        self.entries.get_mut(&key)
    }

    /// The entry of an allowance that is about to be used.
    pub(super) fn entry(&mut self, now: Seconds, applied: &Applied) -> &mut Entry {
        let (cap, shared) = (&applied.cap, applied.shared.as_ref());
        let make = || Entry {
            allowance: Allowance::new(cap.amount, cap.period, self.epoch),
            set_aside: 0.0,
            awaiting_grant: Vec::new(),
            connection: shared.map(|(store, name)| Connection::new(store.limit(name))),
        };
        let keep = |entry: &Entry| !entry.allowance.is_unused(now) || entry.set_aside > 0.0;
        let entry = self.entries.entry(applied.key, make, keep);
        if entry.connection.is_some() && entry.allowance.join(now) {
            self.joined.push(applied.key);
        }
        entry
    }

    /// When `applied` can pay `cost` after `ahead`. If it takes a grant, `waiter` is woken by it.
    pub(super) fn room(
        &mut self,
        now: Seconds,
        applied: &Applied,
        (cost, ahead): (f64, f64),
        interactive: bool,
        waiter: Option<WaiterId>,
    ) -> Room {
        let entry = self.entry(now, applied);
        let room = entry.allowance.room(now, cost, ahead, interactive);
        if let Some(connection) = entry.connection.as_ref().filter(|_| room.awaits_grant) {
            entry.awaiting_grant.extend(waiter);
            connection.changed.notify_one();
        }
        room
    }

    pub(super) fn spend(&mut self, now: Seconds, applied: &Applied, cost: f64) -> Charged {
        Charged {
            key: applied.key,
            unit: applied.cap.unit,
            charge: self.entry(now, applied).allowance.spend(now, cost),
        }
    }

    /// Puts what a call really used in the place of its estimate. `calls` is 0 if it never left.
    pub(super) fn correct(&mut self, now: Seconds, charged: &[Charged], calls: u64, usage: Usage) {
        for Charged { key, unit, charge } in charged {
            let cost = match unit {
                Unit::Requests => calls,
                Unit::InputTokens => usage.input,
                Unit::OutputTokens => usage.output,
                _ => usage.input.saturating_add(usage.output),
            };
            if let Some(entry) = self.entries.get_mut(key) {
                entry.allowance.correct(now, *charge, cost as f64);
                if entry.connection.is_some() && entry.allowance.join(now) {
                    self.joined.push(*key);
                }
            }
        }
    }

    pub(super) fn level(&self, now: Seconds, applied: &Applied) -> Level {
        let (cap, entry) = (&applied.cap, self.entries.get(&applied.key));
        let remaining = entry.map_or(cap.amount, |entry| entry.allowance.remaining(now));
        Allowance::level(cap.unit, cap.amount, cap.period, remaining)
    }
}
