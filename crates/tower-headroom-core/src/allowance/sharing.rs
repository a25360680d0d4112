//! One process's part in a stated limit that several share.
//!
//! A process spends only what the store has granted it. The store grants only what all logs and all
//! grants together leave of the limit, so the limit holds for the processes as it does for one.

use super::{Allowance, Room};
use crate::{
    INSTANT, Seconds,
    share::{Draw, Grant, Link},
};

/// The most of a limit that all processes together hold in advance.
const GRANTS: f64 = 0.25;

/// A grant that nobody uses goes back within this share of the period.
const RETURNED_WITHIN: f64 = 0.05;

/// While a limit is used up, draws are this share of its period apart, so that each brings several
/// requests' worth. About half of that share goes unused.
const GATHERED_FOR: f64 = 0.03;

#[derive(Clone, Debug, Default)]
pub(super) struct Sharing {
    link: Link,
    /// What has been granted and not yet spent.
    held: f64,
    spent_since_draw: f64,
    /// What the last draw asked for.
    wanted: f64,
    /// The largest request that has lacked a grant since the last draw, and its reserve.
    lacking: Option<(f64, f64)>,
    lacking_since: Option<Seconds>,
    /// The last reply, when it came, and what this process had spent then.
    last: Option<(Grant, Seconds, f64)>,
}

impl Allowance {
    /// Notes that a shared limit is in use. Returns true if the caller must now start drawing on
    /// the store, and go on until a draw does not stay.
    pub fn join(&mut self, now: Seconds) -> bool {
        self.sharing.get_or_insert_default().link.note_use(now)
    }

    pub(super) fn is_sharing(&self) -> bool {
        self.sharing.as_ref().is_some_and(|it| !it.link.is_away())
    }

    fn last_grant(&self, now: Seconds) -> Option<(Grant, f64)> {
        let (grant, at, spent) = self.sharing.as_ref()?.last?;
        (now < at + self.period.left(self.epoch + at)).then_some((grant, spent))
    }

    pub(super) fn spent_elsewhere(&self, now: Seconds) -> f64 {
        self.last_grant(now)
            .map_or(0.0, |(it, _)| it.used_by_others)
    }

    fn processes(&self) -> f64 {
        let last = self.sharing.as_ref().and_then(|sharing| sharing.last);
        last.map_or(1.0, |(grant, ..)| f64::from(grant.others) + 1.0)
    }

    /// What this process's own log may hold. Without the store, that is an equal part of the limit,
    /// and of what was left when the store last answered.
    pub(super) fn own_part(&self, now: Seconds) -> f64 {
        let link = self.sharing.as_ref().map(|sharing| sharing.link);
        if link.is_none_or(|link| link.is_joined() || link.joins_by() > Some(now)) {
            return self.amount;
        }
        let of_the_rest = self.last_grant(now).map(|(grant, spent)| {
            spent + (self.amount - spent - grant.used_by_others).max(0.0) / self.processes()
        });
        (self.amount / self.processes()).min(of_the_rest.unwrap_or(self.amount))
    }

    /// Adds what the store has said to the time `at` which the own log has room.
    pub(super) fn shared_room(
        &mut self,
        now: Seconds,
        mut at: Seconds,
        (cost, reserve): (f64, f64),
        ahead: f64,
    ) -> Room {
        let (cost, mut awaits_grant) = (cost.min(self.amount), false);
        if let Some(sharing) = &mut self.sharing
            && (sharing.link.is_joined() || sharing.link.joins_by() > Some(now))
            && cost > sharing.held + INSTANT
        {
            awaits_grant = true;
            if ahead == 0.0 && at <= now + INSTANT {
                let (most, least_reserve) = sharing.lacking.unwrap_or((cost, reserve));
                sharing.lacking = Some((most.max(cost), least_reserve.min(reserve)));
                sharing.lacking_since.get_or_insert(now);
            }
            if let Some((grant, replied_at, _)) = sharing.last
                && sharing.link.is_joined()
                && grant.used_by_others + self.spent + cost + reserve > self.amount
            {
                at = at.max(replied_at + grant.room_in);
            }
        }
        Room { at, awaits_grant }
    }

    pub(super) fn spend_grant(&mut self, cost: f64) {
        if let Some(sharing) = &mut self.sharing {
            sharing.held = (sharing.held - cost.max(0.0)).max(0.0);
            sharing.spent_since_draw += cost.max(0.0);
        }
    }

    /// When the next draw is due.
    pub fn draw_at(&self) -> Seconds {
        let Some(sharing) = &self.sharing else {
            return 0.0;
        };
        let usual = Link::INTERVAL.min(self.period.length() * RETURNED_WITHIN);
        let gathering = match sharing.last {
            Some((grant, ..)) if grant.held + INSTANT < sharing.wanted => {
                grant.room_in.max(self.period.length() * GATHERED_FOR)
            }
            _ => 0.0,
        };
        (sharing.link).exchange_at(sharing.lacking.map_or(usual, |_| gathering.min(usual)))
    }

    /// What to ask of the store now.
    pub fn draw(&mut self, now: Seconds) -> Draw {
        self.advance(now);
        let (most, reserve) = (self.amount * GRANTS / self.processes(), self.reserve(now));
        let sharing = self.sharing.get_or_insert_default();
        let lacking = sharing.lacking.take();
        let stays = sharing.link.offer(now, lacking.is_some());
        let (needs, reserve) = lacking.unwrap_or((0.0, reserve));
        let wants = match stays {
            true if needs > 0.0 && sharing.wanted > 0.0 => {
                (2.0 * sharing.wanted).min(most).max(needs)
            }
            true => (2.0 * sharing.spent_since_draw).min(most).max(needs),
            false => 0.0,
        };
        sharing.wanted = wants;
        sharing.lacking_since.take_if(|_| lacking.is_none());
        (sharing.held, sharing.spent_since_draw) = (sharing.held.min(wants), 0.0);
        Draw {
            stays,
            limit: self.amount,
            lasts: self.period.left(self.epoch + now),
            is_sliding: matches!(self.period, super::Period::Sliding(_)),
            log: self
                .log
                .iter()
                .map(|it| (it.expires - now, it.cost))
                .collect(),
            held: sharing.held,
            needs,
            wants,
            reserve,
            waited: sharing.lacking_since.map_or(0.0, |since| now - since),
        }
    }

    /// Takes in the store's answer to the last draw.
    pub fn accept(&mut self, now: Seconds, grant: Grant) {
        let figures = [grant.held, grant.used_by_others, grant.room_in];
        if !figures
            .iter()
            .all(|figure| (0.0..f64::MAX).contains(figure))
        {
            return self.lose_store(false);
        }
        let sharing = self.sharing.get_or_insert_default();
        sharing.held = (grant.held - sharing.spent_since_draw).max(0.0);
        sharing.lacking_since.take_if(|_| grant.room_in == 0.0);
        sharing.last = Some((grant, now, self.spent));
        sharing.link.replied();
    }

    /// Goes on alone, as the store did not answer. With `for_good`, no more draws follow until the
    /// next [`join`](Self::join).
    pub fn lose_store(&mut self, for_good: bool) {
        if let Some(sharing) = &mut self.sharing {
            sharing.held = 0.0;
            sharing.link.lose(for_good);
        }
    }
}
