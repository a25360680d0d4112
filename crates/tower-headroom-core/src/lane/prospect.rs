//! When a lane could take a request. Asking changes nothing that a request would notice.

use super::{BucketId, Lane, Route};
use crate::{
    Seconds,
    health::{Applicant, Blocked, Health},
    pace::{Demand, Load},
};

/// How long the first call for a new resource goes alone, so that its answer can show the limit.
const FIRST_ANSWER: Seconds = 1.0;

/// A ceiling up to this is one that ordinary traffic reaches.
const FEW_SLOTS: usize = 1_024;

/// A pool avoids a member for as long again as it has been failing, within these bounds.
const AVOIDED_FOR: (Seconds, Seconds) = (2.0, 60.0);

/// A pool tries a slow member again after this long.
const LATENCY_LIFE: Seconds = 60.0;

/// The way that a request would take through a lane just now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    pub(super) route: Route,
    pub(super) class: u64,
    /// The bucket that it draws on, if the lane is paced.
    pub bucket: Option<BucketId>,
    /// It may pass a low bucket, to find out whether it draws on it at all.
    pub is_trial: bool,
    is_class_held_up: bool,
}

impl Path {
    /// Requests that agree in this wait for the same things, and so can stand in one queue.
    pub fn obstacles(&self) -> (Option<BucketId>, bool, Option<u64>) {
        let class = self.is_class_held_up.then_some(self.class);
        (self.bucket, self.is_trial, class)
    }
}

/// What a request would meet in a lane.
#[derive(Clone, Copy, Debug)]
pub struct Prospect {
    /// The barrier that keeps it waiting, if one does.
    pub blocked: Option<Blocked>,
    /// When the quota has room for it.
    pub room_at: Seconds,
    /// Whether the provider has confirmed the limit behind `room_at`.
    pub is_confirmed: bool,
    /// When the opening ramp or a shared store lets it go. That is always soon.
    pub turn_at: Seconds,
    /// Whether a slot is free.
    pub has_slot: bool,
    /// It is the bucket's own slots that are taken, and not the lane's.
    pub is_bucket_full: bool,
    /// When it can expect a slot, if all are taken.
    pub slot_at: Option<Seconds>,
    /// It would test a barrier.
    pub is_probe: bool,
    /// The next call is likely to fail, so it should be one that has not failed yet.
    pub is_risky: bool,
}

impl Lane {
    /// The way that a request for `route` would take now.
    pub fn path(&mut self, now: Seconds, route: Route) -> Path {
        let class = self.class_of(route);
        self.last_class = class;
        let known = self.classes.get(&class);
        let membership = known.and_then(|it| it.membership);
        let mut path = Path {
            route,
            class,
            is_class_held_up: known.is_some_and(|it| it.health.barriers(now).next().is_some()),
            ..Path::default()
        };
        if let Some(buckets) = &mut self.buckets {
            let id = buckets.of(class, membership);
            path.bucket = Some(id);
            path.is_trial = now >= self.trial.0 && buckets.is_assumed(id, class, membership);
            path.is_class_held_up |= buckets.are_per_resource && membership.is_none();
            if let Some(bucket) = buckets.get_mut(id) {
                bucket.pace.advance(now);
            }
        }
        path
    }

    /// What `who` would meet on `path`, with a request of `load` that follows `ahead`.
    pub fn prospect(
        &self,
        now: Seconds,
        path: Path,
        who: &Applicant,
        (load, ahead): (Load, Load),
        account: Option<&Health>,
    ) -> Prospect {
        let class = self.classes.get(&path.class);
        let scopes =
            || (class.map(|it| &it.health).into_iter().chain(account)).chain([&self.health]);
        let is_in_doubt = scopes().any(Health::is_in_doubt);
        let mut prospect = Prospect {
            blocked: None,
            room_at: now,
            is_confirmed: true,
            turn_at: now,
            has_slot: true,
            is_bucket_full: false,
            slot_at: None,
            is_probe: false,
            is_risky: is_in_doubt,
        };
        if is_in_doubt {
            // A closure turns requests away, so each class first gets to try the lane for itself.
            let has_failed = class.is_some_and(|it| it.health.is_failing());
            let in_lane = self.health.blocks(now, who);
            let in_lane = in_lane.filter(|it| has_failed || !it.block.is_closure());
            let others = class.map(|it| &it.health).into_iter().chain(account);
            let blocked = others.filter_map(|it| it.blocks(now, who)).chain(in_lane);
            prospect.blocked = blocked.reduce(Blocked::worse);
            prospect.is_probe = scopes().any(|scope| scope.barriers(now).next().is_some());
        }

        if let Some(bucket) = self.bucket(path.bucket) {
            let pace = &bucket.pace;
            let demand = Demand {
                load: load.after(who.failures),
                ahead,
                may_use_reserve: who.interactive,
                attempts: (who.spare_attempts.zip(who.deadline)).filter(|_| who.is_among_resends),
            };
            if !path.is_trial {
                prospect.room_at = pace.room_at(now, demand);
                prospect.is_confirmed = prospect.room_at <= now || pace.is_confirmed(now);
            }
            prospect.turn_at = pace.turn_at(who.interactive);
            prospect.is_risky |= pace.is_probing();
            self.need_slot(now, &mut prospect, bucket.in_flight, pace.slots(now), ahead);
            prospect.is_bucket_full = !prospect.has_slot;
        }
        if self.buckets.as_ref().is_some_and(|it| it.are_per_resource)
            && let Some(class) = class.filter(|it| it.membership.is_none() && it.unanswered > 0)
        {
            prospect.turn_at = prospect.turn_at.max(class.sent_at + FIRST_ANSWER);
        }

        // Slots that only have to be leased from a store are no reason to expect a long wait.
        let in_flight = self.in_flight_everywhere();
        self.need_slot(now, &mut prospect, in_flight, self.ceiling(now), ahead);
        if self.sharing.is_some() {
            let is_leased = self.slots(now).is_none_or(|slots| self.in_flight < slots);
            prospect.has_slot = is_leased && !prospect.is_bucket_full;
        }
        if let Some(joins_by) = self.joins_by().filter(|by| *by > now) {
            prospect.turn_at = prospect.turn_at.max(joins_by);
            // The store may be about to say that a barrier is over.
            if let Some(blocked) = &mut prospect.blocked {
                (blocked.ask_at, blocked.hope_at) = (joins_by, now);
            }
        }
        prospect
    }

    fn need_slot(
        &self,
        now: Seconds,
        prospect: &mut Prospect,
        in_flight: usize,
        slots: Option<usize>,
        ahead: Load,
    ) {
        if let Some(slots) = slots.filter(|slots| in_flight >= *slots) {
            let at = now + ahead.calls * self.slot_time / slots.max(1) as f64;
            prospect.slot_at = Some(prospect.slot_at.unwrap_or(at).max(at));
            prospect.has_slot = false;
        }
    }

    /// Whether a request on `path` may soon have to wait for a slot.
    pub fn are_slots_scarce(&self, now: Seconds, path: Path) -> bool {
        let is_capped = (self.bucket(path.bucket)).is_some_and(|it| it.pace.slots(now).is_some());
        is_capped
            || self
                .slots(now)
                .is_some_and(|it| it <= FEW_SLOTS.max(2 * self.in_flight))
    }

    /// How long it has had no success, if its latest answer was none and is recent. Rejections
    /// count, or a member that rejects everything at once would look the least busy.
    pub fn failing_for(&self, now: Seconds) -> Option<Seconds> {
        let ((since, at), (least, most)) = (self.failing?, AVOIDED_FOR);
        (now - at < (at - since).clamp(least, most)).then_some(now - since)
    }

    /// How long a success usually takes, if one has come lately.
    pub fn latency(&self, now: Seconds) -> Option<Seconds> {
        let usual = self.latency.filter(|(_, at)| now - at < LATENCY_LIFE);
        usual.map(|(latency, _)| latency)
    }

    /// When a call of the class on `path` last left.
    pub fn sent_at(&self, path: Path) -> Seconds {
        self.classes.get(&path.class).map_or(0.0, |it| it.sent_at)
    }

    /// How long the lane has had calls out without any answer.
    pub fn silence(&self, now: Seconds) -> Seconds {
        self.unanswered_since.map_or(0.0, |since| now - since)
    }

    /// The share of the tightest known limit on `path` that is left.
    pub fn headroom(&self, now: Seconds, path: Path) -> f64 {
        (self.bucket(path.bucket)).map_or(1.0, |bucket| bucket.pace.headroom(now))
    }
}
