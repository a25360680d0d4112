//! A lane's side of its exchanges with a shared store.

use super::{BucketId, Lane};
use crate::{
    Seconds,
    health::{Barrier, Block, Health},
    share::{Heard, Link, News, Notice, Offer, Peer, Presence, Reply, Scope, fair_share},
};

/// The time between exchanges for the first moments, when other processes may be starting too, and
/// while slots are changing hands.
const SHORT_INTERVAL: Seconds = 0.1;

/// After a store has lost its contents, the time in which the other processes will be back.
const REGATHERING: Seconds = 1.5;

/// The barriers that one lane shares. Other processes find any more by themselves.
const MOST_BARRIERS: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Sharing {
    link: Link,
    sent_at_join: u64,
    slots: usize,
    slots_asked: usize,
    peers: Vec<Peer>,
    /// Until then a reply with fewer peers is not believed.
    regathers_by: Seconds,
    tick: u64,
    /// What the store is known to hold, so that only changes are sent.
    barriers: Vec<(Scope, Barrier)>,
    ceiling: Option<usize>,
    /// The class of the latest request, whose bucket is the one that is shared.
    class: u64,
}

impl Sharing {
    /// The part of `ceiling` that this process may use.
    pub(super) fn slots(&self, ceiling: usize) -> usize {
        match self.link.is_joined() {
            true => self.slots.min(ceiling),
            false => (ceiling / (self.peers.len() + 1)).max(1),
        }
    }

    /// The calls that other processes have in flight.
    pub(super) fn others_in_flight(&self) -> usize {
        let counts = self.peers.iter().map(|peer| peer.presence.in_flight);
        counts.map(|count| count as usize).sum()
    }
}

impl Lane {
    /// Notes that a request has come to a shared lane. Returns true if the caller must now start
    /// making exchanges, and go on until an offer has no presence.
    pub fn join(&mut self, now: Seconds, route: super::Route) -> bool {
        let (class, ceiling) = (self.class_of(route), self.ceiling(now));
        let sharing = self.sharing.get_or_insert_default();
        sharing.class = class;
        let has_joined = sharing.link.note_use(now);
        if has_joined {
            (sharing.slots, sharing.slots_asked) = (0, 0);
            (sharing.sent_at_join, sharing.ceiling) = (self.totals.0, ceiling);
        }
        has_joined
    }

    /// Until when requests wait for the store's first reply.
    pub(super) fn joins_by(&self) -> Option<Seconds> {
        self.sharing.as_ref()?.link.joins_by()
    }

    /// Whether a task is making exchanges for the lane.
    pub fn is_sharing(&self) -> bool {
        self.sharing.as_ref().is_some_and(|it| !it.link.is_away())
    }

    fn standing(&self, now: Seconds, account: Option<&Health>) -> Vec<(Scope, Barrier)> {
        let classes = (self.classes.iter()).map(|(id, class)| (Scope::Class(*id), &class.health));
        let wider = account.map(|it| (Scope::Account, it)).into_iter();
        (wider.chain([(Scope::Lane, &self.health)]).chain(classes))
            .flat_map(|(scope, health)| health.barriers(now).map(move |it| (scope, *it)))
            .take(MOST_BARRIERS)
            .collect()
    }

    /// When the next exchange is due, while `queued` requests wait.
    pub fn exchange_at(&self, now: Seconds, queued: usize, account: Option<&Health>) -> Seconds {
        let Some(sharing) = &self.sharing else {
            return now;
        };
        let is_starved = queued > 0 && self.in_flight >= sharing.slots;
        let is_contended = self.ceiling.is_some()
            && (sharing.slots < sharing.slots_asked || self.in_flight > sharing.slots_asked);
        let to_ask = self.slots_to_ask(now, sharing, queued);
        let known = sharing.barriers.iter().filter(|(_, it)| it.stands(now));
        let is_urgent = to_ask < sharing.slots.min(self.in_flight + queued)
            || is_starved && !is_contended && to_ask > sharing.slots
            || !known.eq(&self.standing(now, account));
        let is_opening = queued > 0 && sharing.link.age(now) < 2.5 * SHORT_INTERVAL;
        sharing.link.exchange_at(match () {
            () if is_urgent => 0.0,
            () if is_contended || is_opening => SHORT_INTERVAL,
            () => Link::INTERVAL,
        })
    }

    fn presence(&self, queued: usize) -> Presence {
        let count = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
        Presence {
            in_flight: count(self.in_flight),
            queued: count(queued),
        }
    }

    fn slots_to_ask(&self, now: Seconds, sharing: &Sharing, queued: usize) -> usize {
        let share = |most| fair_share(most, self.presence(queued), &sharing.peers, sharing.tick);
        self.ceiling(now).map_or(0, share)
    }

    fn shared_bucket(&mut self, class: u64) -> Option<BucketId> {
        let membership = self.classes.get(&class).and_then(|it| it.membership);
        Some(self.buckets.as_mut()?.of(class, membership))
    }

    /// What to tell the store now.
    pub fn offer(&mut self, now: Seconds, queued: usize, account: Option<&Health>) -> Offer {
        let Some(mut sharing) = self.sharing.take() else {
            return Offer::default();
        };
        let was_joining = sharing.link.joins_by().is_some();
        let stays = sharing.link.offer(now, queued + self.in_flight > 0);
        let mut offer = Offer {
            presence: stays.then(|| self.presence(queued)),
            slots: self.slots_to_ask(now, &sharing, queued),
            ceiling: self.ceiling(now).unwrap_or(0),
            news: Vec::new(),
        };
        let mut tell = |scope, news| offer.news.push(Notice { scope, news });

        let standing = self.standing(now, account);
        for (scope, barrier) in standing.iter().filter(|it| !sharing.barriers.contains(it)) {
            tell(*scope, barrier_news(now, barrier));
        }
        for (scope, known) in sharing.barriers.iter().filter(|(_, it)| it.stands(now)) {
            let stands = |(it, own): &(Scope, Barrier)| it == scope && own.block == known.block;
            // One that another lane lifted while this one was away is old news.
            if !was_joining && !standing.iter().any(stands) {
                tell(*scope, News::Lifted(known.block));
            }
        }
        if let Some(calls) = self.ceiling(now).filter(|it| Some(*it) != sharing.ceiling) {
            tell(Scope::Lane, News::Ceiling(calls));
        }
        let bucket = self.shared_bucket(sharing.class);
        if let Some(pace) = self.bucket_mut(bucket).map(|bucket| &mut bucket.pace) {
            let class = Scope::Class(sharing.class);
            pace.news(now).into_iter().for_each(|it| tell(class, it));
        }

        // Slots that it gives up are not used again while the reply is on its way.
        (sharing.slots, sharing.slots_asked) = (sharing.slots.min(offer.slots), offer.slots);
        (sharing.barriers, sharing.ceiling) = (standing, self.ceiling(now));
        self.sharing = Some(sharing);
        offer
    }

    /// Takes in the store's reply to the last offer.
    pub fn accept(&mut self, now: Seconds, mut reply: Reply, account: &mut Health) {
        let Some(mut sharing) = self.sharing.take() else {
            return;
        };
        (reply.news)
            .retain(|heard| heard.news.is_plausible() && heard.age <= heard.news.lifetime());
        if !reply.remembers && sharing.link.joins_by().is_none() {
            sharing.regathers_by = now + REGATHERING;
        }
        if now >= sharing.regathers_by || reply.peers.len() >= sharing.peers.len() {
            sharing.peers = reply.peers;
        }

        // What has changed here since the offer is newer than anything in the reply.
        let known = sharing.barriers.iter().filter(|(_, it)| it.stands(now));
        if known.eq(&self.standing(now, Some(account))) {
            self.hear_barriers(now, &reply.news, account);
            sharing.barriers = self.standing(now, Some(account));
            sharing.barriers.retain(|(scope, own)| {
                let mut stored = reply.news.iter().filter(|heard| heard.scope == *scope);
                stored.any(|heard| heard_barrier(now, heard).is_some_and(|it| covers(&it, own)))
            });
        }

        let bucket = self.shared_bucket(sharing.class);
        for heard in &reply.news {
            if let (News::Ceiling(calls), Some(ceiling)) = (heard.news, &mut self.ceiling) {
                if sharing.ceiling == Some(ceiling.get(now)) {
                    ceiling.adopt(now, calls);
                    sharing.ceiling = Some(ceiling.get(now));
                }
            } else if heard.scope == Scope::Class(sharing.class)
                && let Some(bucket) = self.bucket_mut(bucket)
            {
                bucket.pace.hear(now, heard, bucket.in_flight);
            }
        }
        let opened_with = match sharing.link.age(now) < Link::INTERVAL {
            true => self.totals.0 - sharing.sent_at_join,
            false => 0,
        };
        if let Some(bucket) = self.bucket_mut(bucket) {
            bucket.pace.share_with(&sharing.peers, opened_with);
        }
        (sharing.slots, sharing.tick) = (reply.slots, reply.tick);
        sharing.link.replied();
        self.sharing = Some(sharing);
    }

    /// Raises the barriers in the news, and then lifts those that are over.
    fn hear_barriers(&mut self, now: Seconds, news: &[Heard], account: &mut Health) {
        let lifts = |heard: &&Heard| matches!(heard.news, News::Lifted(_));
        let raises = |heard: &&Heard| matches!(heard.news, News::Barrier { .. });
        for heard in (news.iter().filter(raises)).chain(news.iter().filter(lifts)) {
            let health = match heard.scope {
                Scope::Account => &mut *account,
                Scope::Lane => &mut self.health,
                Scope::Class(id) => &mut self.class_mut(now, id).health,
            };
            match (heard.news, heard_barrier(now, heard)) {
                (News::Lifted(block), _) => health.lift(block, now - heard.age),
                (_, Some(barrier)) => health.adopt(now, barrier),
                _ => {}
            }
        }
    }

    /// Goes on alone, as the store did not answer. With `for_good`, no more exchanges follow until
    /// the next [`join`](Self::join).
    pub fn lose_store(&mut self, for_good: bool) {
        if let Some(sharing) = &mut self.sharing {
            sharing.link.lose(for_good);
        }
    }
}

/// Whether `stored` tells others all that `own` would. A shorter wait may have replaced ours.
fn covers(stored: &Barrier, own: &Barrier) -> bool {
    stored.block == own.block && own.until <= stored.until.map(|until| until + Link::INTERVAL)
}

fn barrier_news(now: Seconds, barrier: &Barrier) -> News {
    News::Barrier {
        block: barrier.block,
        seen: now - barrier.evidence_at,
        lasts: barrier.until.map(|until| until - now),
        next_probe: barrier.next_probe - now,
        failed_probes: barrier.failed_probes,
    }
}

fn heard_barrier(now: Seconds, heard: &Heard) -> Option<Barrier> {
    let News::Barrier {
        block,
        seen,
        lasts,
        next_probe,
        failed_probes,
    } = heard.news
    else {
        return None;
    };
    let told_at = now - heard.age;
    let mut barrier = Barrier::starting(block, told_at);
    barrier.until = lasts.map(|lasts| told_at + lasts);
    barrier.evidence_at = told_at - seen.max(0.0);
    (barrier.next_probe, barrier.failed_probes) = (told_at + next_probe, failed_probes);
    (block != Block::Held || lasts.is_some()).then_some(barrier)
}
