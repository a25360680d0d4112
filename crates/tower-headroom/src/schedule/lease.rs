//! Takes slots back from calls that nobody is attending to.
//!
//! No task watches them: whoever waits for a slot looks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

use foldhash::HashMap;
use futures_util::task::AtomicWaker;
use tower_headroom_core::{Seconds, lane::Ticket};

use super::{key::LaneKey, scheduler::Scheduler};

/// The time between two looks, each of which visits every lease.
const LOOK_EVERY: Seconds = 1.0;

/// How long a slot stays with its call.
#[derive(Default)]
pub(crate) struct Lease {
    /// The bits of the moment at which it ends. [`WOKEN`] is a moment yet to be fixed.
    ends: AtomicU64,
    task: AtomicWaker,
}

/// The call's answer has come, so its lease ends unless it is polled before the next look but one.
const WOKEN: Seconds = -1.0;

impl Lease {
    pub(crate) fn renew(&self, until: Seconds) {
        self.ends.store(until.to_bits(), Relaxed);
    }

    /// Notes that the call is being polled, and wakes `task` whenever this lease is woken.
    pub(crate) fn attend(&self, task: &Waker) {
        self.renew(Seconds::INFINITY);
        self.task.register(task);
    }

    fn has_ended(&self, now: Seconds) -> bool {
        let next_look = (now + LOOK_EVERY / 2.0).to_bits();
        match (self.ends).compare_exchange(WOKEN.to_bits(), next_look, Relaxed, Relaxed) {
            Ok(_) => false,
            Err(ends) => f64::from_bits(ends) <= now,
        }
    }
}

impl Wake for Lease {
    fn wake(self: Arc<Self>) {
        let attended = Seconds::INFINITY.to_bits();
        (self
            .ends
            .compare_exchange(attended, WOKEN.to_bits(), Relaxed, Relaxed))
        .ok();
        self.task.wake();
    }
}

#[derive(Default)]
pub(super) struct Leases {
    /// By the lease's address.
    held: HashMap<usize, (Arc<Lease>, LaneKey, Ticket)>,
    next_look: Seconds,
}

impl Leases {
    pub(super) fn grant(&mut self, lane: LaneKey, ticket: Ticket) -> Arc<Lease> {
        let lease = Arc::new(Lease::default());
        lease.renew(Seconds::INFINITY);
        let address = Arc::as_ptr(&lease).addr();
        self.held
            .insert(address, (Arc::clone(&lease), lane, ticket));
        lease
    }

    /// Returns whether the slot was still held.
    pub(super) fn end(&mut self, lease: &Arc<Lease>) -> bool {
        self.held.remove(&Arc::as_ptr(lease).addr()).is_some()
    }
}

impl Scheduler {
    /// Frees the slots whose leases have ended. Returns whether there were any.
    pub(super) fn free_idle_slots(&mut self) -> bool {
        let now = self.now;
        if now < self.leases.next_look {
            return false;
        }
        self.leases.next_look = now + LOOK_EVERY / 2.0;
        let ended = self
            .leases
            .held
            .extract_if(|_, (lease, ..)| lease.has_ended(now));
        let ended: Vec<_> = ended.map(|(_, (_, lane, ticket))| (lane, ticket)).collect();
        for (lane, ticket) in &ended {
            self.release(*lane, ticket);
        }
        !ended.is_empty()
    }
}
