//! Which of a lane's limits each class of requests draws on.
//!
//! A *bucket* is one limit with a pace of its own. Classes share one until the provider shows
//! otherwise: by naming another, by figures that cannot be the same limit's, or by refusing one
//! class while the others pass.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use crate::{LONGEST_SILENCE, Quota, Seconds, health::Run, pace::Pace};

/// The name of a bucket that no header describes.
const UNDESCRIBED: u64 = 0;

/// A bucket counts as shared for this long after a second class has used it.
const SHARED_FOR: Seconds = 60.0;

/// The refusals of one class, with none of any other, that show its limit to be its own.
const OWN_REFUSALS: usize = 4;

/// A bucket is low below this share of its limit. Only then does sharing it hold anyone up.
const LOW: f64 = 0.2;

/// By this share of a limit, and two calls, remainders may differ for arriving out of order.
const DISORDER: f64 = 0.05;

/// The buckets of one lane. Beyond this many, the longest unused are forgotten.
const MOST_BUCKETS: usize = 1_024;

/// Tells a lane's buckets apart.
pub type BucketId = u32;

/// What a class knows of its bucket.
#[derive(Clone, Copy, Debug)]
pub(super) struct Membership {
    bucket: BucketId,
    name: u64,
    /// The provider has named the bucket, or shown this class its low level.
    is_certain: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Bucket {
    pub(super) pace: Pace,
    pub(super) in_flight: usize,
    /// A digest of the name or the figures that headers give it.
    name: u64,
    /// The only class that may use it.
    owner: Option<u64>,
    /// The class that used it last, and when.
    last_use: Option<(u64, Seconds)>,
    shared_until: Seconds,
    /// Until then, refusals are known to strike several of its classes.
    refuses_all_until: Seconds,
    /// The class that was refused last, and how often in a row.
    refused: (u64, usize),
    has_been_refused: bool,
    remainder: Option<Remainder>,
}

/// What one answer said was left.
#[derive(Clone, Copy, Debug)]
struct Remainder {
    class: u64,
    sent_at: Seconds,
    left: f64,
    limit: f64,
    reset: Seconds,
}

impl Remainder {
    fn of(quota: &Quota, class: u64, sent_at: Seconds) -> Option<Self> {
        let (_, reading) = quota.iter().next()?;
        Some(Self {
            class,
            sent_at,
            left: reading.remaining as f64,
            limit: reading.limit.unwrap_or(1) as f64,
            reset: reading.reset.map_or(0.0, |reset| reset.as_secs_f64()),
        })
    }

    fn is_low(&self) -> bool {
        self.left < self.limit * LOW
    }

    /// Whether `later` has more left than this one's counter could have got back.
    fn contradicts(&self, later: &Self) -> bool {
        let elapsed = later.sent_at - self.sent_at;
        let refill = (self.limit - self.left).max(0.0) * elapsed / self.reset;
        (0.0..self.reset / 2.0).contains(&elapsed)
            && later.left > self.left + refill + self.limit * DISORDER + 2.0
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Buckets {
    /// In the order of their ids.
    all: Vec<(BucketId, Box<Bucket>)>,
    next_id: BucketId,
    /// The bucket of a class that has had no answer yet.
    usual: Option<BucketId>,
    /// The provider counts each resource apart, such as each of Discord's channels.
    pub(super) are_per_resource: bool,
}

impl Buckets {
    pub(super) fn get(&self, id: BucketId) -> Option<&Bucket> {
        let at = self.all.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(&self.all[at].1)
    }

    pub(super) fn get_mut(&mut self, id: BucketId) -> Option<&mut Bucket> {
        let at = self.all.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(&mut self.all[at].1)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Bucket> {
        self.all.iter().map(|(_, bucket)| &**bucket)
    }

    /// The bucket that `class` draws on now.
    pub(super) fn of(&mut self, class: u64, membership: Option<Membership>) -> BucketId {
        let admits = |bucket: &Bucket| bucket.owner.is_none_or(|owner| owner == class);
        let Some(Membership { bucket, name, .. }) = membership else {
            let usual = self.usual.filter(|id| self.get(*id).is_some_and(admits));
            let usual = usual.unwrap_or_else(|| self.named(UNDESCRIBED));
            return *self.usual.insert(usual);
        };
        match self.get(bucket) {
            Some(known) if known.name == name && admits(known) => bucket,
            _ => self.named(name),
        }
    }

    /// Whether `id` is low by another class's figures, and `class` is only assumed to share it.
    pub(super) fn is_assumed(&self, id: BucketId, class: u64, it: Option<Membership>) -> bool {
        let remainder = self.get(id).and_then(|bucket| bucket.remainder);
        remainder.is_some_and(|seen| seen.class != class && seen.is_low())
            && !it.is_some_and(|membership| membership.is_certain)
    }

    fn find(&self, name: u64) -> Option<BucketId> {
        let mut open = self.all.iter().filter(|(_, it)| it.owner.is_none());
        open.find(|(_, it)| it.name == name).map(|(id, _)| *id)
    }

    fn named(&mut self, name: u64) -> BucketId {
        self.find(name).unwrap_or_else(|| self.open(name, None))
    }

    fn open(&mut self, name: u64, owner: Option<u64>) -> BucketId {
        if self.all.len() >= MOST_BUCKETS {
            let used_at = |bucket: &Bucket| bucket.last_use.map_or(0.0, |(_, at)| at);
            let mut times: Vec<_> = self.iter().map(used_at).collect();
            let (_, &mut median, _) =
                times.select_nth_unstable_by(MOST_BUCKETS / 2, f64::total_cmp);
            (self.all).retain(|(_, bucket)| bucket.in_flight > 0 || used_at(bucket) > median);
        }
        let bucket = Bucket {
            name,
            owner,
            ..Bucket::default()
        };
        self.next_id += 1;
        self.all.push((self.next_id, Box::new(bucket)));
        self.next_id
    }

    /// Places `class`, which has been drawing on `current`, by the headers of an answer.
    pub(super) fn place(
        &mut self,
        current: BucketId,
        (class, resource): (u64, u64),
        known: Option<Membership>,
        quota: &Quota,
        accepted_at: Option<Seconds>,
    ) -> Option<Membership> {
        let is_named = quota.bucket().is_some();
        // A refusal may show another of the same class's limits, and a failure often shows none.
        let name = match name_of(quota, resource) {
            Some(name) if is_named || accepted_at.is_some() || known.is_none() => name,
            None if accepted_at.is_some() && known.is_none() => UNDESCRIBED,
            _ => return known,
        };
        let mut id = self.rename_or_move(current, class, name);
        let mut is_certain = is_named || known.is_some_and(|it| it.is_certain && it.bucket == id);
        if let Some(latest) = accepted_at.and_then(|at| Remainder::of(quota, class, at)) {
            let earlier = self.get(id)?.remainder.filter(|seen| seen.class != class);
            if earlier.is_some_and(|earlier| earlier.contradicts(&latest)) {
                id = self.open(name, Some(class));
            }
            is_certain |= latest.is_low();
            self.get_mut(id)?.remainder = Some(latest);
        }
        Some(Membership {
            bucket: id,
            name,
            is_certain,
        })
    }

    /// The bucket called `name`. Where none is yet, `current` keeps what it has learned under the
    /// new name, unless other classes know it by the old one.
    fn rename_or_move(&mut self, current: BucketId, class: u64, name: u64) -> BucketId {
        let are_per_resource = self.are_per_resource;
        if self.get(current).is_some_and(|bucket| bucket.name == name) {
            return current;
        }
        if let Some(known) = self.find(name) {
            if name != UNDESCRIBED && !are_per_resource {
                self.usual = Some(known);
            }
            return known;
        }
        match self.get_mut(current) {
            Some(bucket) if !are_per_resource && bucket.may_be_renamed_by(class) => {
                bucket.name = name;
                current
            }
            _ => self.open(name, None),
        }
    }

    /// Finds the bucket that a refusal of `class` is evidence about, if that is clear yet.
    /// `runs` are the refusal's runs in its class and in its lane.
    pub(super) fn blame(
        &mut self,
        now: Seconds,
        id: BucketId,
        class: u64,
        (in_class, in_lane): (Run, Run),
    ) -> Option<Membership> {
        let bucket = self.get_mut(id)?;
        let (name, mut blamed) = (bucket.name, id);
        let (last, count) = bucket.refused;
        bucket.refused = (class, if last == class { count + 1 } else { 1 });
        if bucket.owner.is_some() || now >= bucket.shared_until {
            // A class that comes later should not inherit a limit that nothing describes.
            if name == UNDESCRIBED && now >= bucket.refuses_all_until {
                bucket.owner = Some(class);
            }
        } else if bucket.refused.1 >= OWN_REFUSALS && in_lane.sources < 2
            || in_class.sources >= OWN_REFUSALS && in_lane.calls < in_class.calls
        {
            match bucket.has_been_refused {
                true => bucket.owner = Some(class),
                false => blamed = self.open(name, Some(class)),
            }
        } else if in_lane.sources >= 2 || last != class && count > 0 {
            bucket.refuses_all_until = now + LONGEST_SILENCE;
        } else if now >= bucket.refuses_all_until {
            return None;
        }
        self.get_mut(blamed)?.has_been_refused = true;
        Some(Membership {
            bucket: blamed,
            name,
            is_certain: false,
        })
    }
}

impl Bucket {
    /// Notes that a call of `class` leaves.
    pub(super) fn note_use(&mut self, now: Seconds, class: u64) {
        if let Some((other, at)) = self.last_use.replace((class, now))
            && other != class
        {
            self.shared_until = at + SHARED_FOR;
        }
    }

    fn may_be_renamed_by(&self, class: u64) -> bool {
        let has_one_user = self.shared_until == 0.0 || self.owner == Some(class);
        self.name == UNDESCRIBED || has_one_user
    }
}

impl Membership {
    pub(super) fn bucket(self) -> BucketId {
        self.bucket
    }
}

/// A digest of the bucket's name, or without one of the figures of its first limit.
fn name_of(quota: &Quota, resource: u64) -> Option<u64> {
    let hasher = FixedState::default();
    let digest = match quota.bucket() {
        Some(bucket) => hasher.hash_one((bucket.id, bucket.per_resource.then_some(resource))),
        None => {
            let (unit, reading) = quota.iter().next()?;
            hasher.hash_one((unit, reading.limit, reading.window))
        }
    };
    Some(digest | 1)
}
