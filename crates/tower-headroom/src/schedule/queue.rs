//! The requests that wait, and their order.
//!
//! Requests that wait for the same things stand in one queue, and only its head can leave. Within
//! a queue, tenants take turns by start-time fair queueing: each request is tagged with the tokens
//! that its tenant will have received before it, over the tenant's weight.

use std::{collections::BTreeSet, task::Waker};

use foldhash::HashMap;
use tower_headroom_core::{Seconds, pace::Load};

use super::key::LaneKey;
use crate::util::table::Table;

/// A waiter that has not been polled this long after it was due is passed over until it is.
pub(super) const GRACE: Seconds = 0.025;

/// How many waiters are looked at for a probe, or added up for an estimate.
const LOOK_AHEAD: usize = 64;

pub(super) type WaiterId = u64;

/// A digest of all that a queue's requests wait for.
pub(super) type QueueKey = u64;

/// A request as it joins a queue.
#[derive(Clone, Copy)]
pub(super) struct Entrant {
    /// Its place in the order of first arrival.
    pub(super) number: u64,
    pub(super) interactive: bool,
    pub(super) load: Load,
    pub(super) tenant: u64,
    /// Its tokens, over its tenant's weight.
    pub(super) cost: f64,
    /// Its failed attempts. With any, it has had its turn and goes to the front.
    pub(super) failures: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// The bits of a float that is not negative, which sort as it does.
    tag: u64,
    number: u64,
    waiter: WaiterId,
}

pub(super) struct Waiting {
    entrant: Entrant,
    /// None while it is passed over, or waits for its tenant's cap.
    place: Option<(QueueKey, Place)>,
    waker: Option<Waker>,
    /// When it should be polled next.
    due: Seconds,
    /// What will have left its queue by the time that its turn comes.
    turn_after: Load,
    /// It has been put first to be a probe.
    is_promoted: bool,
    /// It was first when it was passed over, and so returns to the front.
    was_first: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    places: BTreeSet<Place>,
    pub(super) interactive: bool,
    pub(super) load: Load,
    departed: Load,
    /// The failed attempts of all its waiters together.
    pub(super) failures: u64,
    /// Its waiters that have not failed.
    pub(super) untried: usize,
    /// Since when it has not been empty.
    pub(super) since: Seconds,
    /// Queues that want the same room take turns, in the order of this number.
    turn: u64,
    /// The tag of the request that left last.
    virtual_time: f64,
    shares: Table<u64, Share>,
    /// The heads in a row that have been passed over.
    absences: u32,
    /// The lanes that know of its head's claim.
    pub(super) lanes: Vec<LaneKey>,
}

/// One tenant's standing in a queue.
#[derive(Default)]
struct Share {
    waiting: usize,
    /// Where its latest request ends, and where the last one that was sent did.
    finish: f64,
    served: f64,
}

#[derive(Default)]
pub(super) struct Queues {
    queues: HashMap<QueueKey, Queue>,
    waiters: HashMap<WaiterId, Waiting>,
    turns: u64,
    /// To be woken once the scheduler's lock is free.
    pub(super) woken: Vec<Waker>,
    /// The queues that have emptied, and their lanes, whose claims have to go.
    pub(super) emptied: Vec<(QueueKey, Vec<LaneKey>)>,
}

impl Queues {
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn get(&self, key: QueueKey) -> Option<&Queue> {
        self.queues.get(&key)
    }

    pub(super) fn get_mut(&mut self, key: QueueKey) -> Option<&mut Queue> {
        self.queues.get_mut(&key)
    }

    /// The queue that `waiter` stands in.
    pub(super) fn of(&self, waiter: WaiterId) -> Option<QueueKey> {
        Some(self.waiters.get(&waiter)?.place?.0)
    }

    pub(super) fn head(&self, key: QueueKey) -> Option<WaiterId> {
        Some(self.queues.get(&key)?.places.first()?.waiter)
    }

    /// When the head of a queue should be polled next.
    pub(super) fn head_due(&self, key: QueueKey) -> Option<Seconds> {
        Some(self.waiters.get(&self.head(key)?)?.due)
    }

    /// Registers a waiter, which stands in no queue yet.
    pub(super) fn register(&mut self, waiter: WaiterId, entrant: Entrant) -> &mut Waiting {
        self.waiters.entry(waiter).or_insert_with(|| Waiting {
            entrant,
            place: None,
            waker: None,
            due: Seconds::INFINITY,
            turn_after: Load::default(),
            is_promoted: false,
            was_first: false,
        })
    }

    /// Puts a waiter in the queue `key`, which it does not stand in yet.
    pub(super) fn join(&mut self, now: Seconds, key: QueueKey, waiter: WaiterId, entrant: Entrant) {
        let goes_first = self.register(waiter, entrant).was_first || entrant.failures > 0;
        self.turns += 1;
        let queue = self.queues.entry(key).or_insert_with(|| Queue {
            interactive: entrant.interactive,
            since: now,
            turn: self.turns,
            ..Queue::default()
        });
        let virtual_time = queue.virtual_time;
        let is_owed = |share: &Share| share.waiting > 0 || share.finish > virtual_time;
        let share = queue.shares.entry(entrant.tenant, Share::default, is_owed);
        share.waiting += 1;
        let mut tag = 0.0;
        if !goes_first {
            tag = share.finish.max(virtual_time);
            share.finish = tag + entrant.cost;
        }
        let place = Place {
            tag: tag.to_bits(),
            number: entrant.number,
            waiter,
        };

        let mut ahead = queue.load;
        if queue.places.last().is_some_and(|last| *last > place) {
            // Counting them all would make each arrival cost as much as the queue is long.
            let before = queue.places.range(..place).take(LOOK_AHEAD);
            let loads = before.filter_map(|it| Some(self.waiters.get(&it.waiter)?.entrant.load));
            let (count, sum) = loads.fold((0, Load::default()), |(n, sum), it| (n + 1, sum + it));
            ahead = if count < LOOK_AHEAD { sum } else { ahead };
        }
        queue.places.insert(place);
        queue.load += entrant.load;
        queue.failures += u64::from(entrant.failures);
        queue.untried += usize::from(entrant.failures == 0);
        let brings_attempts = entrant.failures == 0 && queue.untried == 1 && queue.len() > 1;
        let turn_after = queue.departed + ahead;
        let waiting = self.register(waiter, entrant);
        (waiting.place, waiting.turn_after) = (Some((key, place)), turn_after);
        (waiting.due, waiting.was_first) = (now, false);
        // A head that was saving its attempts can now leave the probing to this request.
        if brings_attempts {
            self.wake_head(now, key);
        }
    }

    /// About how much stands before `waiter`.
    pub(super) fn ahead(&self, waiter: WaiterId) -> Load {
        let ahead = || {
            let waiting = self.waiters.get(&waiter)?;
            let queue = self.queues.get(&waiting.place?.0)?;
            Some(waiting.turn_after - queue.departed).filter(|ahead| ahead.calls() >= 0.5)
        };
        ahead().unwrap_or_default()
    }

    /// Takes a waiter out of its queue, and wakes whoever is then first.
    pub(super) fn leave(&mut self, now: Seconds, waiter: WaiterId, is_sent: bool) {
        let Some(waiting) = self.waiters.get_mut(&waiter) else {
            return;
        };
        let (Some((key, place)), entrant) = (waiting.place.take(), waiting.entrant) else {
            return;
        };
        waiting.is_promoted = false;
        let Some(queue) = self.queues.get_mut(&key) else {
            return;
        };
        let was_head = queue.places.first() == Some(&place);
        queue.places.remove(&place);
        queue.load -= entrant.load;
        queue.failures -= u64::from(entrant.failures);
        queue.untried -= usize::from(entrant.failures == 0);
        if was_head {
            queue.departed += entrant.load;
        }
        let tag = f64::from_bits(place.tag);
        if is_sent {
            self.turns += 1;
            (queue.turn, queue.absences) = (self.turns, 0);
            queue.virtual_time = queue.virtual_time.max(tag);
        }
        if let Some(share) = queue.shares.get_mut(&entrant.tenant) {
            share.waiting -= 1;
            if is_sent {
                share.served = share.served.max(tag + entrant.cost);
            }
            // A tenant owes nothing for requests that were refused or dropped.
            if share.waiting == 0 {
                share.finish = share.served;
            }
        }
        if queue.places.is_empty() {
            let lanes = self.queues.remove(&key).map(|queue| queue.lanes);
            self.emptied.push((key, lanes.unwrap_or_default()));
        } else if was_head {
            self.wake_head(now, key);
        }
    }

    /// Forgets a waiter for good.
    pub(super) fn remove(&mut self, now: Seconds, waiter: WaiterId, is_sent: bool) {
        self.leave(now, waiter, is_sent);
        self.waiters.remove(&waiter);
    }

    /// Notes that `waiter` sleeps until `due`.
    pub(super) fn sleep(&mut self, waiter: WaiterId, due: Seconds, waker: &Waker) {
        if let Some(waiting) = self.waiters.get_mut(&waiter) {
            (waiting.due, waiting.waker) = (due, Some(waker.clone()));
        }
    }

    pub(super) fn wake(&mut self, now: Seconds, waiter: WaiterId) {
        if let Some(waiting) = self.waiters.get_mut(&waiter) {
            waiting.due = waiting.due.min(now);
            self.woken.extend(waiting.waker.take());
        }
    }

    pub(super) fn wake_head(&mut self, now: Seconds, key: QueueKey) {
        if let Some(head) = self.head(key) {
            self.wake(now, head);
        }
    }

    pub(super) fn wake_all(&mut self) {
        let wakers = self.waiters.values_mut().filter_map(|it| it.waker.take());
        self.woken.extend(wakers);
    }

    /// Takes out the heads of a queue that nobody polls, as far as `asking`. They come back when
    /// they are polled. Each time, twice as many are woken, so that a long run of them is soon over.
    pub(super) fn pass_over_absent(&mut self, now: Seconds, key: QueueKey, asking: WaiterId) {
        let mut passed_over = 0;
        while let Some(head) = self.head(key).filter(|head| *head != asking)
            && let Some(waiting) = self.waiters.get_mut(&head)
            && waiting.due + GRACE <= now
        {
            waiting.was_first = true;
            // Its own timer may be on a runtime that stands still.
            self.woken.extend(waiting.waker.take());
            self.leave(now, head, false);
            passed_over += 1;
        }
        if let Some(queue) = self.queues.get_mut(&key).filter(|_| passed_over > 0) {
            queue.absences = queue.absences.saturating_add(passed_over);
            let next = queue.places.iter().take(queue.absences as usize * 4);
            for waiter in Vec::from_iter(next.map(|place| place.waiter)) {
                self.wake(now, waiter);
            }
        }
    }

    /// Puts a waiter that has failed less before `head`, or with `from_back` the newest, since bad
    /// requests come in clumps. Returns whether there was one.
    pub(super) fn promote(&mut self, now: Seconds, head: WaiterId, from_back: bool) -> Option<()> {
        let first = self.waiters.get(&head).filter(|it| !it.is_promoted)?;
        let ((key, front), most) = (first.place?, first.entrant.failures);
        let queue = self.queues.get_mut(&key)?;
        let last = queue.places.last().copied();
        let places = queue.places.iter().copied().take(LOOK_AHEAD);
        let places = last
            .filter(|_| from_back)
            .into_iter()
            .chain(places)
            .chain(last);
        let failures =
            |it: &Place| (self.waiters.get(&it.waiter)).map_or(most, |it| it.entrant.failures);
        let chosen = places.min_by_key(failures).filter(|it| it.waiter != head)?;

        let place = Place {
            tag: front.tag,
            number: front.number.checked_sub(1)?,
            waiter: chosen.waiter,
        };
        queue.places.remove(&chosen);
        queue.places.insert(place);
        let waiting = self.waiters.get_mut(&chosen.waiter)?;
        (waiting.place, waiting.is_promoted) = (Some((key, place)), true);
        self.wake(now, chosen.waiter);
        Some(())
    }
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    /// Of two queues that want the same room, the one with the lower rank gets it.
    pub(super) fn rank(&self) -> (bool, u64) {
        (!self.interactive, self.turn)
    }
}
