//! All lanes, queues and allowances, behind one lock.

use std::{collections::VecDeque, num::NonZeroUsize, sync::Arc};

use foldhash::HashMap;
use tower_headroom_core::{
    Kind, Seconds,
    health::{Block, Health},
    lane::{BucketId, Lane},
};

use super::{
    allowances::{Allowances, Applied},
    bound::Bound,
    cap::{Cap, Covers, LaneFilter},
    key::{AccountKey, LaneKey, LaneName},
    lease::Leases,
    queue::{QueueKey, Queues, WaiterId},
    sharing::Connection,
    store::{Exchange, Store},
};
use crate::{
    telemetry::{Label, LaneGauges},
    util::digest,
};

/// What the pacers and gates on one set of lanes ask. Settings add up, and none replaces another.
#[derive(Default)]
pub(super) struct Rules {
    pub(super) is_paced: bool,
    pub(super) caps: Vec<Arc<Cap>>,
    pub(super) ceilings: Vec<(LaneFilter, NonZeroUsize)>,
    /// The ceiling over all lanes together.
    pub(super) total_slots: Option<usize>,
}

/// A lane, and what the scheduler keeps beside it.
pub(super) struct Entry {
    pub(super) lane: Lane,
    pub(super) label: Label,
    /// The stated limits and caps on all of its requests.
    pub(super) caps: Vec<Applied>,
    ceiling: Option<NonZeroUsize>,
    pub(super) claims: Vec<(QueueKey, Claim)>,
    /// The waiters that may come here, which keep it from being forgotten.
    pub(super) waiters: usize,
    /// Those of them that would rather come here than anywhere else, by workload.
    pub(super) queued: [usize; 2],
    pub(super) used_at: Seconds,
    /// The block that was last logged.
    logged: Option<Block>,
    gauges: LaneGauges,
    pub(super) shared: Option<SharedLane>,
}

pub(super) struct SharedLane {
    store: Arc<dyn Store>,
    name: (Vec<u8>, String),
    pub(super) connection: Arc<Connection<dyn Exchange>>,
}

/// What the head of a queue waits for in one lane. Later queues leave that to it, so that small
/// requests cannot starve a large one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// The end of a barrier, which keeps nothing from anyone.
    Barrier,
    /// Room in one bucket.
    Bucket(Option<BucketId>),
    /// A slot or a stated limit, which all of the lane's requests need.
    Lane,
}

impl Claim {
    /// Whether a request that draws on `bucket` would take what is claimed.
    pub(super) fn covers(self, bucket: Option<BucketId>) -> bool {
        self == Self::Lane || self == Self::Bucket(bucket)
    }
}

#[derive(Default)]
pub(super) struct Scheduler {
    /// The latest time that any thread has brought here.
    pub(super) now: Seconds,
    pub(super) rules: Rules,
    pub(super) lanes: HashMap<LaneKey, Box<Entry>>,
    /// The accounts that have had a billing failure, or are shared.
    pub(super) accounts: HashMap<AccountKey, Health>,
    /// The lanes that the last sweep could not remove.
    lanes_in_use: usize,
    pub(super) queues: Queues,
    pub(super) allowances: Allowances,
    pub(super) leases: Leases,
    pub(super) in_flight: usize,
    /// The queues that wait for a slot under the ceiling over all lanes, in turn.
    pub(super) awaiting_slot: VecDeque<QueueKey>,
    pub(super) bound: Bound,
    pub(super) last_waiter: u64,
    pub(super) is_closed: bool,
    /// What has to be told or started once the lock is free.
    pub(super) changes: Vec<(Label, Option<Block>)>,
    pub(super) joined: Vec<LaneKey>,
}

impl Scheduler {
    pub(super) fn new(epoch: Seconds) -> Self {
        Self {
            allowances: Allowances::new(epoch),
            ..Self::default()
        }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.is_closed && self.in_flight == 0
    }

    /// Changes the rules, for the lanes that are open too. What those have learned stays.
    pub(super) fn change_rules(&mut self, change: impl FnOnce(&mut Rules)) {
        change(&mut self.rules);
        for (key, entry) in &mut self.lanes {
            entry.follow(&self.rules, *key);
        }
    }

    pub(super) fn open(&mut self, key: LaneKey, name: LaneName, store: Option<&Arc<dyn Store>>) {
        let shared = store.zip(name.in_store).map(|(store, name)| SharedLane {
            store: Arc::clone(store),
            connection: Connection::new(store.lane(&name.0, &name.1)),
            name,
        });
        if shared.is_some() {
            self.accounts.entry(key.account).or_default();
        }
        let mut entry = Box::new(Entry {
            lane: Lane::default(),
            label: name.label,
            caps: Vec::new(),
            ceiling: None,
            claims: Vec::new(),
            waiters: 0,
            queued: [0; 2],
            used_at: self.now,
            logged: None,
            gauges: Default::default(),
            shared,
        });
        entry.follow(&self.rules, key);
        self.lanes.insert(key, entry);
    }

    /// Once there are `most` lanes, forgets the idle ones but for half as many.
    pub(super) fn sweep(&mut self, most: usize) {
        if self.lanes.len() < most.max(self.lanes_in_use * 2) {
            return;
        }
        let now = self.now;
        let is_closed = |health: &Health| health.barriers(now).next().is_some();
        let is_idle = |key: &LaneKey, entry: &Entry| {
            entry.waiters + entry.lane.in_flight() == 0
                && !(entry.lane.is_sharing() || entry.lane.has_barrier(now))
                && !self.accounts.get(&key.account).is_some_and(is_closed)
        };
        let idle = self.lanes.iter().filter(|(key, it)| is_idle(key, it));
        let mut idle: Vec<_> = idle.map(|(key, entry)| (entry.used_at, *key)).collect();
        self.lanes_in_use = self.lanes.len() - idle.len();
        idle.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        for (_, key) in idle
            .iter()
            .skip((most / 2).saturating_sub(self.lanes_in_use))
        {
            self.lanes.remove(key);
        }
        let used: foldhash::HashSet<_> = self.lanes.keys().map(|key| key.account).collect();
        self.accounts.retain(|account, _| used.contains(account));
    }

    /// Wakes the queues that a change in `bucket`, or in a whole lane, may let go.
    pub(super) fn wake_claims(&mut self, key: LaneKey, bucket: Option<Option<BucketId>>) {
        let Some(entry) = self.lanes.get(&key) else {
            return;
        };
        for (queue, claim) in &entry.claims {
            if bucket.is_none_or(|bucket| claim.covers(bucket)) {
                self.queues.wake_head(self.now, *queue);
            }
        }
        if let Some(shared) = &entry.shared {
            shared.connection.changed.notify_one();
        }
    }

    /// Puts `claims` in the place of those that `queue` had. Whoever was behind one may now go.
    pub(super) fn claim(&mut self, queue: QueueKey, old: &[LaneKey], claims: &[(LaneKey, Claim)]) {
        for key in old {
            let Some(entry) = self.lanes.get_mut(key) else {
                continue;
            };
            let own = entry.claims.iter().position(|(it, _)| *it == queue);
            let claim = own.map(|at| entry.claims.swap_remove(at).1);
            match claim.filter(|claim| !claims.contains(&(*key, *claim))) {
                Some(Claim::Bucket(bucket)) => self.wake_claims(*key, Some(bucket)),
                Some(Claim::Lane) => self.wake_claims(*key, None),
                _ => {}
            }
        }
        for (key, claim) in claims {
            if let Some(entry) = self.lanes.get_mut(key) {
                entry.claims.push((queue, *claim));
            }
        }
    }

    /// A request has left `queue`, so the queues that were behind it now come first.
    pub(super) fn end_turn(&mut self, queue: QueueKey) {
        self.stop_awaiting_slot(queue);
        let lanes = self.queues.get(queue).map_or(&[][..], |queue| &queue.lanes);
        let claims = lanes
            .iter()
            .filter_map(|key| self.lanes.get(key))
            .map(|it| &it.claims);
        let mut rivals = Vec::new();
        for claims in claims.filter(|claims| claims.len() > 1) {
            let own = claims
                .iter()
                .find(|(it, _)| *it == queue)
                .map(|(_, claim)| *claim);
            let was_behind = |claim: Claim| own == Some(Claim::Lane) || own == Some(claim);
            let behind = claims
                .iter()
                .filter(|(it, claim)| *it != queue && was_behind(*claim));
            rivals.extend(behind.map(|(it, _)| *it));
        }
        for rival in rivals {
            self.queues.wake_head(self.now, rival);
        }
    }

    /// Whether the ceiling over all lanes has a slot, and no other queue is due it first.
    pub(super) fn has_total_slot(&mut self, queue: Option<QueueKey>, asking: WaiterId) -> bool {
        if self
            .rules
            .total_slots
            .is_some_and(|most| self.in_flight >= most)
        {
            return false;
        }
        if let Some(first) = self.awaiting_slot.front().copied() {
            self.queues.pass_over_absent(self.now, first, asking);
            self.clear_claims();
        }
        self.awaiting_slot
            .front()
            .is_none_or(|first| Some(*first) == queue)
    }

    /// Lets the next queue have a slot under the ceiling over all lanes.
    pub(super) fn stop_awaiting_slot(&mut self, queue: QueueKey) {
        if let Some(at) = self.awaiting_slot.iter().position(|it| *it == queue) {
            self.awaiting_slot.remove(at);
            self.offer_slot();
        }
    }

    pub(super) fn offer_slot(&mut self) {
        if let Some(next) = self.awaiting_slot.front() {
            self.queues.wake_head(self.now, *next);
        }
    }

    /// Withdraws the claims of the queues that have emptied.
    pub(super) fn clear_claims(&mut self) {
        while let Some((queue, lanes)) = self.queues.emptied.pop() {
            self.claim(queue, &lanes, &[]);
            self.stop_awaiting_slot(queue);
        }
    }

    /// Shows operators how a lane stands. `kind` is the verdict of a call that has just ended.
    pub(super) fn publish(&mut self, key: LaneKey, kind: Option<Kind>) {
        let (now, Some(entry)) = (self.now, self.lanes.get_mut(&key)) else {
            return;
        };
        let barrier = entry.lane.barrier(now, self.accounts.get(&key.account));
        let block = barrier.map(|barrier| barrier.block);
        let levels = || {
            let stated = entry.caps.iter().map(|it| self.allowances.level(now, it));
            entry.lane.levels(now).chain(stated)
        };
        entry
            .gauges
            .update(&entry.label, now, (block, kind), levels);
        if std::mem::replace(&mut entry.logged, block) != block {
            self.changes.push((entry.label.clone(), block));
        }
    }
}

impl Entry {
    fn follow(&mut self, rules: &Rules, key: LaneKey) {
        if rules.is_paced {
            self.lane.start_pacing();
        }
        let ceilings = rules
            .ceilings
            .iter()
            .filter(|(it, _)| it.matches(&self.label));
        let ceiling = ceilings.map(|(_, most)| *most).min();
        if let Some(most) = ceiling.filter(|_| ceiling != self.ceiling) {
            self.lane.set_ceiling(most);
        }
        self.ceiling = ceiling;

        let (store, name) = self.shared.as_ref().map(|it| (&it.store, &it.name)).unzip();
        let (account, model) = name.map_or((&[][..], ""), |(account, model)| (account, model));
        self.caps.clear();
        for cap in &rules.caps {
            let (subject, name) = match &cap.covers {
                Covers::Everything => (0, Vec::new()),
                Covers::EachAccount => (digest(key.account), account.to_vec()),
                Covers::EachLane(filter) if filter.matches(&self.label) => {
                    (digest(key), [account, model.as_bytes()].concat())
                }
                _ => continue,
            };
            let applied = Applied::new(cap, subject, store.zip(Some(&name)));
            // A limit that is stated twice must not be charged twice.
            if self.caps.iter().all(|known| known.key != applied.key) {
                self.caps.push(applied);
            }
        }
    }
}
