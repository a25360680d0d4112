//! What one lane knows: its classes, its buckets, its slots and its health.
//!
//! A *lane* is an account and a model. A *class* is its requests with one route and variant. The
//! queues belong to the caller, who asks for a [`Prospect`], sends, and hands back each answer.

mod answer;
mod buckets;
mod prospect;
mod refusals;
mod sharing;

use std::{collections::HashMap, hash::BuildHasher, num::NonZeroUsize};

use foldhash::fast::FixedState;

use self::buckets::{Bucket, Buckets, Membership};
pub use self::{
    answer::{Advice, Answer},
    buckets::BucketId,
    prospect::{Path, Prospect},
};
use crate::{
    Seconds, Unit, Usage,
    ceiling::Ceiling,
    health::{Barrier, Health, Sent},
    pace::{Level, Load, Receipt},
};

/// The classes of one lane. Beyond this many, the longest idle are forgotten.
const MOST_CLASSES: usize = 1_024;

/// The weight of the latest value in a running mean.
const SMOOTHING: f64 = 0.1;

/// What sets a request apart within its lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// A digest of its method, its path without ids, and its variant.
    pub class: u64,
    /// A digest of the first id in its path.
    pub resource: u64,
}

/// Everything that one lane knows.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    health: Health,
    classes: HashMap<u64, Class, FixedState>,
    /// The classes that the last sweep could not remove.
    busy_classes: usize,
    last_class: u64,
    /// `None` without a pacer.
    buckets: Option<Buckets>,
    /// When a class may next test whether it really shares a low bucket, and the gap after that.
    trial: (Seconds, Seconds),
    /// Those for concurrency and for overload, which are no evidence for each other.
    refusals: [refusals::Refusals; 2],
    ceiling: Option<Ceiling>,
    in_flight: usize,
    /// When every slot was last taken.
    last_full: Option<Seconds>,
    /// How long a slot is usually held.
    slot_time: Seconds,
    /// When an answer last showed that the provider is working.
    alive_at: Seconds,
    /// When the first and the latest failure or rejection since the last success came.
    failing: Option<(Seconds, Seconds)>,
    /// How long a success usually takes, and when the last one came.
    latency: Option<(Seconds, Seconds)>,
    /// When the first call since the last answer left.
    unanswered_since: Option<Seconds>,
    /// The calls sent, and those that the provider refused.
    totals: (u64, u64),
    sharing: Option<Box<sharing::Sharing>>,
}

#[derive(Clone, Debug, Default)]
struct Class {
    health: Health,
    membership: Option<Membership>,
    unanswered: usize,
    sent_at: Seconds,
}

/// The record of a call that has left, to be handed back with its outcome.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    route: Route,
    class: u64,
    load: Load,
    in_class: Sent,
    in_lane: Sent,
    in_account: Option<Sent>,
    /// The calls in flight when it left.
    beside: usize,
    paced: Option<(BucketId, Receipt)>,
    may_move_others: bool,
}

impl Ticket {
    /// When the call left.
    pub fn sent_at(&self) -> Seconds {
        self.in_lane.at
    }

    /// Whether its success may lift a barrier, or show its class to belong to another bucket.
    pub fn may_move_others(&self) -> bool {
        self.may_move_others
    }

    /// The bucket that it drew on, if the lane is paced.
    pub fn bucket(&self) -> Option<BucketId> {
        self.paced.map(|(bucket, _)| bucket)
    }
}

impl Lane {
    /// Paces the lane from now on.
    pub fn start_pacing(&mut self) {
        self.buckets.get_or_insert_default();
    }

    /// Bounds the calls in flight from now on.
    pub fn set_ceiling(&mut self, most: NonZeroUsize) {
        self.ceiling = Some(Ceiling::new(most));
    }

    fn class_of(&self, route: Route) -> u64 {
        match self.buckets.as_ref().is_some_and(|it| it.are_per_resource) {
            true => FixedState::default().hash_one((route.class, route.resource)),
            false => route.class,
        }
    }

    fn class_mut(&mut self, now: Seconds, id: u64) -> &mut Class {
        if self.classes.len() >= MOST_CLASSES.max(self.busy_classes * 2) {
            let mut times: Vec<_> = self.classes.values().map(|it| it.sent_at).collect();
            let newest = times.len() - MOST_CLASSES / 4;
            let (_, &mut recent, _) = times.select_nth_unstable_by(newest, f64::total_cmp);
            let (mut blocked, mut keep_blocked) = (0..MOST_CLASSES / 4, false);
            self.classes.retain(|_, class| {
                keep_blocked = class.health.barriers(now).next().is_some();
                class.unanswered > 0
                    || class.sent_at > recent
                    || keep_blocked && blocked.next().is_some()
            });
            self.busy_classes = self.classes.len();
        }
        self.classes.entry(id).or_default()
    }

    fn bucket(&self, id: Option<BucketId>) -> Option<&Bucket> {
        self.buckets.as_ref()?.get(id?)
    }

    fn bucket_mut(&mut self, id: Option<BucketId>) -> Option<&mut Bucket> {
        self.buckets.as_mut()?.get_mut(id?)
    }

    /// The load of a request whose cost the caller knows.
    pub fn load_costing(&self, path: Path, cost: Usage) -> Option<Load> {
        Some(self.bucket(path.bucket)?.pace.load_costing(cost))
    }

    /// What `load` is thought to cost in `unit`.
    pub fn price(&self, path: Path, unit: Unit, load: Load) -> f64 {
        (self.bucket(path.bucket)).map_or(0.0, |bucket| bucket.pace.price(unit, load))
    }

    /// Notes that a person wants `load`, so that background work leaves room for the next.
    pub fn expect_interactive(&mut self, now: Seconds, path: Path, load: Load) {
        if let Some(bucket) = self.bucket_mut(path.bucket) {
            bucket.pace.expect_interactive(now, load);
        }
    }

    /// Records that a request leaves by `path`. It holds a slot until [`release`](Self::release).
    /// `account` is the health of the lane's account, if that is in doubt.
    pub fn send(
        &mut self,
        now: Seconds,
        path: Path,
        load: Load,
        is_resend: bool,
        account: Option<&mut Health>,
    ) -> Ticket {
        let class = self.class_mut(now, path.class);
        (class.sent_at, class.unanswered) = (now, class.unanswered + 1);
        let is_class_open = class.membership.is_none() || class.health.is_in_doubt();
        let in_class = class.health.send(now);
        let is_in_doubt =
            self.health.is_in_doubt() || account.as_ref().is_some_and(|it| it.is_in_doubt());
        let paced = self.bucket_mut(path.bucket).map(|bucket| {
            bucket.note_use(now, path.class);
            bucket.in_flight += 1;
            bucket.pace.send(now, load, bucket.in_flight - 1, is_resend)
        });
        if path.is_trial {
            let gap = (self.trial.1 * 2.0).clamp(1.0, crate::LONGEST_SILENCE);
            self.trial = (now + gap, gap);
        }
        self.in_flight += 1;
        self.totals.0 += 1;
        self.unanswered_since.get_or_insert(now);
        if self.slots(now).is_some_and(|slots| self.in_flight >= slots) {
            self.last_full = Some(now);
        }
        Ticket {
            route: path.route,
            class: path.class,
            load,
            in_class,
            may_move_others: is_class_open || path.is_trial || is_in_doubt,
            in_lane: self.health.send(now),
            in_account: account.map(|account| account.send(now)),
            beside: self.in_flight_everywhere() - 1,
            paced: path.bucket.zip(paced),
        }
    }

    /// Corrects the lane's estimates by what a call really used.
    pub fn settle(&mut self, ticket: &Ticket, usage: Usage) {
        if let (Some(bucket), Some((_, receipt))) =
            (self.bucket_mut(ticket.bucket()), &ticket.paced)
        {
            bucket.pace.settle(receipt, usage);
        }
    }

    /// Frees a call's slot.
    pub fn release(&mut self, now: Seconds, ticket: &Ticket) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.slot_time += (now - ticket.sent_at() - self.slot_time) * SMOOTHING;
        if let Some(bucket) = self.bucket_mut(ticket.bucket()) {
            bucket.in_flight = bucket.in_flight.saturating_sub(1);
            bucket.pace.release();
        }
    }

    /// The calls that hold a slot.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// When an answer last showed that the provider is working.
    pub fn alive_at(&self) -> Seconds {
        self.alive_at
    }

    /// The calls that have been sent, and those of them that the provider refused.
    pub fn totals(&self) -> (u64, u64) {
        self.totals
    }

    /// The most calls that may be in flight now.
    pub fn ceiling(&self, now: Seconds) -> Option<usize> {
        self.ceiling.as_ref().map(|ceiling| ceiling.get(now))
    }

    fn in_flight_everywhere(&self) -> usize {
        let others = self.sharing.as_ref().map(|it| it.others_in_flight());
        self.in_flight + others.unwrap_or(0)
    }

    /// The part of the ceiling that this process may use.
    fn slots(&self, now: Seconds) -> Option<usize> {
        let ceiling = self.ceiling(now)?;
        Some(
            self.sharing
                .as_ref()
                .map_or(ceiling, |it| it.slots(ceiling)),
        )
    }

    /// The limits that have been learned from headers.
    pub fn levels(&self, now: Seconds) -> impl Iterator<Item = Level> {
        let buckets = self.buckets.iter().flat_map(Buckets::iter);
        buckets.flat_map(move |bucket| bucket.pace.levels(now))
    }

    /// The fewest calls a second that refusals have brought a bucket down to, if they have.
    pub fn refused_rate(&self) -> Option<f64> {
        let buckets = self.buckets.iter().flat_map(Buckets::iter);
        (buckets.filter_map(|bucket| bucket.pace.refused_rate())).reduce(f64::min)
    }

    /// The gravest barrier before the class that was asked for last.
    pub fn barrier(&self, now: Seconds, account: Option<&Health>) -> Option<Barrier> {
        let class = self.classes.get(&self.last_class).map(|it| &it.health);
        let scopes = account.into_iter().chain([&self.health]).chain(class);
        scopes.flat_map(|it| it.barriers(now)).next().copied()
    }

    /// Whether forgetting the lane would lose a barrier.
    pub fn has_barrier(&self, now: Seconds) -> bool {
        let mut scopes = (self.classes.values().map(|it| &it.health)).chain([&self.health]);
        scopes.any(|scope| scope.barriers(now).any(|it| it.next_probe > now))
    }
}
