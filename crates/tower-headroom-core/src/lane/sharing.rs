//! A lane's side of its exchanges with a shared store.

use super::Lane;
use crate::{
    Seconds,
    health::{Barrier, Block},
    pace::Backlog,
    share::{Heard, News, Offer, Peer, Presence, Reply, fair_share},
};

/// The time between exchanges on a busy lane.
const INTERVAL: Seconds = 0.5;

/// The same for the first moments, when other processes may be starting too, and while slots are
/// changing hands.
const SHORT_INTERVAL: Seconds = 0.1;

/// The least time between exchanges, however urgent.
const LEAST_INTERVAL: Seconds = 0.01;

/// The longest that a request waits for a store that neither answers nor fails.
const LONGEST_WAIT: Seconds = 1.0;

/// After a store has lost its contents, the time in which the other processes will be back.
const REGATHERING: Seconds = 1.5;

/// The places where a barrier can stand: its block, and whether it is the account's.
const PLACES: [(Block, bool); 5] = [
    (Block::Billing, true),
    (Block::Billing, false),
    (Block::QuotaExhausted, false),
    (Block::Held, false),
    (Block::Outage, false),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Link {
    /// The lane is idle and has left the store.
    Away,
    /// It has come back, and waits for its first reply.
    Joining,
    Joined,
    /// The store is out of reach.
    Alone,
}

#[derive(Clone, Debug)]
pub(super) struct Sharing {
    link: Link,
    joined_at: Seconds,
    sent_at_join: u64,
    offered_at: Seconds,
    /// When a request last came or left.
    used_at: Seconds,
    slots: usize,
    slots_asked: usize,
    peers: Vec<Peer>,
    /// Until then a reply with fewer peers is not believed.
    regathers_by: Seconds,
    tick: u64,
    /// What the store was last told or has told us, so that only changes are sent.
    barriers: [Option<Barrier>; 5],
    /// Which of them the last reply lacked.
    missing: [bool; 5],
    ceiling: Option<usize>,
}

impl Sharing {
    /// The part of `ceiling` that this process may use.
    pub(super) fn slots(&self, ceiling: usize) -> usize {
        match self.link {
            Link::Joined => self.slots.min(ceiling),
            _ => (ceiling / (self.peers.len() + 1)).max(1),
        }
    }

    /// The calls that other processes have in flight.
    pub(super) fn others_in_flight(&self) -> usize {
        self.peers
            .iter()
            .map(|peer| peer.presence.in_flight as usize)
            .sum()
    }

    /// Until when requests wait for the first reply.
    pub(super) fn joins_by(&self) -> Option<Seconds> {
        (self.link == Link::Joining).then_some(self.joined_at + LONGEST_WAIT)
    }
}

impl Lane {
    /// Notes that a request has come to a shared lane. Returns true if the caller must now start
    /// making exchanges, and go on until an offer has no presence.
    pub fn join(&mut self, now: Seconds) -> bool {
        if let Some(sharing) = &mut self.sharing
            && sharing.link != Link::Away
        {
            sharing.used_at = now;
            return false;
        }
        let last = self.sharing.take();
        self.sharing = Some(Box::new(Sharing {
            link: Link::Joining,
            joined_at: now,
            sent_at_join: self.sent,
            offered_at: Seconds::NEG_INFINITY,
            used_at: now,
            slots: 0,
            slots_asked: 0,
            regathers_by: now,
            tick: 0,
            missing: [false; 5],
            barriers: last.as_ref().map_or([None; 5], |last| last.barriers),
            ceiling: self.ceiling(),
            peers: last.map(|last| last.peers).unwrap_or_default(),
        }));
        true
    }

    fn standing_barriers(&self, now: Seconds, account: Option<Barrier>) -> [Option<Barrier>; 5] {
        PLACES.map(|(block, account_wide)| match account_wide {
            true => account,
            false => self
                .health
                .barriers(now)
                .find(|barrier| barrier.block == block),
        })
    }

    /// When the next exchange is due.
    pub fn exchange_at(
        &self,
        now: Seconds,
        backlog: &Backlog,
        account: Option<Barrier>,
    ) -> Seconds {
        let Some(sharing) = &self.sharing else {
            return now;
        };
        let known = sharing
            .barriers
            .map(|known| known.filter(|barrier| barrier.stands(now)));
        let is_starved = backlog.count > 0 && self.in_flight >= sharing.slots;
        let is_contended = self.ceiling.is_some()
            && (sharing.slots < sharing.slots_asked || self.in_flight > sharing.slots_asked);
        let to_ask = self.slots_to_ask(sharing, backlog);
        let owes_slots = to_ask < sharing.slots.min(self.in_flight + backlog.count);
        let is_urgent = owes_slots
            || known != self.standing_barriers(now, account)
            || self
                .pace
                .as_ref()
                .is_some_and(|pace| pace.lacks_grant(backlog.first))
            || is_starved && !is_contended && to_ask > sharing.slots;
        let is_opening = backlog.count > 0 && now - sharing.joined_at < 2.5 * SHORT_INTERVAL;
        sharing.offered_at
            + match sharing.link {
                Link::Joined if is_urgent => LEAST_INTERVAL,
                Link::Joined if is_contended || is_opening => SHORT_INTERVAL,
                _ => INTERVAL,
            }
    }

    fn presence(&self, backlog: &Backlog) -> Presence {
        let count = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
        Presence {
            in_flight: count(self.in_flight),
            queued: count(backlog.count),
            rate: None,
        }
    }

    fn slots_to_ask(&self, sharing: &Sharing, backlog: &Backlog) -> usize {
        let share = |ceiling| {
            fair_share(
                ceiling,
                self.presence(backlog),
                &sharing.peers,
                sharing.tick,
            )
        };
        self.ceiling().map_or(0, share)
    }

    /// What to tell the store now.
    pub fn offer(&mut self, now: Seconds, backlog: &Backlog, account: Option<Barrier>) -> Offer {
        let Some(mut sharing) = self.sharing.take() else {
            return Offer::default();
        };
        let stays = now - sharing.used_at < INTERVAL || backlog.count + self.in_flight > 0;
        let mut offer = Offer {
            presence: stays.then(|| self.presence(backlog)),
            slots: self.slots_to_ask(&sharing, backlog),
            ceiling: self.ceiling().unwrap_or(0),
            ..Offer::default()
        };

        let standing = self.standing_barriers(now, account);
        for (index, (block, account_wide)) in PLACES.into_iter().enumerate() {
            let known = sharing.barriers[index].filter(|known| known.stands(now));
            match (known, standing[index]) {
                (_, Some(barrier)) if known != Some(barrier) || sharing.missing[index] => {
                    offer.news.push(barrier.news(now, account_wide))
                }
                // One that another lane lifted while this one was away is old news.
                (Some(_), None) if sharing.link != Link::Joining => offer.news.push(News::Lifted {
                    block,
                    account_wide,
                }),
                _ => {}
            }
        }
        offer.news.extend(
            self.ceiling()
                .filter(|now| Some(*now) != sharing.ceiling)
                .map(News::Ceiling),
        );
        if let Some(pace) = &mut self.pace {
            if let Some(presence) = &mut offer.presence {
                presence.rate = pace.binding_rate(now);
            }
            offer.news.extend(pace.news(now));
            offer.draws = pace.draws(now, backlog, stays);
        }

        // Slots that it gives up are not used again while the reply is on its way.
        (sharing.slots, sharing.slots_asked) = (sharing.slots.min(offer.slots), offer.slots);
        sharing.offered_at = now;
        (sharing.barriers, sharing.ceiling) = (standing, self.ceiling());
        if !stays {
            sharing.link = Link::Away;
        }
        self.sharing = Some(sharing);
        offer
    }

    /// Takes in the store's reply to `offer`.
    pub fn accept(
        &mut self,
        now: Seconds,
        offer: &Offer,
        mut reply: Reply,
        account: &mut Option<Barrier>,
    ) {
        let Some(mut sharing) = self.sharing.take() else {
            return;
        };
        let is_sound =
            |heard: &Heard| heard.news.is_plausible() && heard.age <= heard.news.lifetime();
        reply.news.retain(is_sound);
        if !reply.remembers && sharing.link != Link::Joining {
            sharing.regathers_by = now + REGATHERING;
        }
        if now >= sharing.regathers_by || reply.peers.len() >= sharing.peers.len() {
            sharing.peers = reply.peers;
        }

        let standing = self.standing_barriers(now, *account);
        for (index, place) in PLACES.into_iter().enumerate() {
            // What has changed here since the offer is newer than anything in the reply.
            if standing[index] == sharing.barriers[index].filter(|known| known.stands(now)) {
                sharing.missing[index] = !self.hear_barrier(now, place, &reply.news, account);
                sharing.barriers[index] = self.standing_barriers(now, *account)[index];
            }
        }
        for heard in &reply.news {
            match (heard.news, &mut self.ceiling, &mut self.pace) {
                (News::Ceiling(calls), Some(ceiling), _)
                    if sharing.ceiling == Some(ceiling.get(now)) =>
                {
                    ceiling.adopt(now, calls);
                    sharing.ceiling = Some(ceiling.get(now));
                }
                (_, _, Some(pace)) => pace.hear(now, heard, self.in_flight),
                _ => {}
            }
        }
        if let Some(pace) = &mut self.pace {
            let is_opening = now - sharing.joined_at < INTERVAL;
            let opened_with = if is_opening {
                self.sent - sharing.sent_at_join
            } else {
                0
            };
            pace.share_with(now, &sharing.peers, opened_with);
            pace.grant(now, &offer.draws, &reply.levels);
        }
        (sharing.link, sharing.slots, sharing.tick) = (Link::Joined, reply.slots, reply.tick);
        self.sharing = Some(sharing);
    }

    /// Raises or lifts one barrier as the news says. Returns whether the store knows all of it.
    fn hear_barrier(
        &mut self,
        now: Seconds,
        place: (Block, bool),
        news: &[Heard],
        account: &mut Option<Barrier>,
    ) -> bool {
        let (block, account_wide) = place;
        let lifted = news.iter().find(|heard| {
            heard.news
                == News::Lifted {
                    block,
                    account_wide,
                }
        });
        let is_over =
            |barrier: &Barrier| lifted.is_some_and(|heard| barrier.is_lifted_by(now - heard.age));
        let stored = (news
            .iter()
            .filter(|heard| heard.news.is_account_wide() == account_wide))
        .filter_map(|heard| Barrier::heard(now, heard))
        .find(|barrier| barrier.block == block && barrier.stands(now) && !is_over(barrier));

        let own = if account_wide {
            account
        } else {
            self.health.place(block)
        };
        own.take_if(|barrier| barrier.block == block && is_over(barrier));
        let Some(stored) = stored else {
            return false;
        };
        stored.raise(own, now);
        // A shorter wait from another process may have replaced ours.
        own.is_some_and(|own| own.until <= stored.until.map(|until| until + INTERVAL))
    }

    /// Goes on alone, as the store did not answer. With `for_good`, no more exchanges follow until
    /// the next [`join`](Self::join).
    pub fn lose_store(&mut self, now: Seconds, for_good: bool) {
        if let Some(sharing) = &mut self.sharing {
            sharing.link = if for_good { Link::Away } else { Link::Alone };
        }
        self.pace.iter_mut().for_each(|pace| pace.lose_grants(now));
    }
}
