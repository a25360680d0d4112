//! Chooses among a request's candidate lanes, from an estimate of when each has room.

use smallvec::SmallVec;
use tower_headroom_core::{
    INSTANT, Seconds,
    health::{Applicant, Block, Blocked},
    lane::{Path, Prospect},
    pace::Load,
};

use super::{
    key::LaneKey,
    queue::{QueueKey, WaiterId},
    scheduler::{Claim, Scheduler},
};
use crate::message::Refusal;

/// A member that takes this many times as long as the fastest is used only when others are full.
const MUCH_SLOWER: f64 = 2.0;

/// Differences of latency below this are noise.
const NOTICED_LATENCY: Seconds = 0.05;

/// How often a request looks again for what nothing announces: an idle slot, or a lost grant.
const RECHECK: Seconds = 1.0;

/// A lane that a request could go to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) lane: LaneKey,
    /// The caller's own name for it.
    pub(crate) route: usize,
    /// Lower ranks are preferred. The first number tells the primary from each fallback, and the
    /// second a pool's tiers.
    pub(crate) rank: (u32, u32),
    /// How long the request waits for it before a later tier will do, and before a fallback will.
    pub(crate) patience: (Seconds, Seconds),
    /// It may not be used while the primary needs money.
    pub(crate) shuns_billing: bool,
}

/// A request, as it stands in this moment.
pub(super) struct Asking<'a> {
    pub(super) waiter: WaiterId,
    pub(super) who: Applicant,
    pub(super) candidates: &'a [Candidate],
    pub(super) paths: &'a [Path],
    pub(super) load: Load,
    /// The load before it, if that is to be counted.
    pub(super) ahead: Load,
    /// The queue that it stands in, and whether nobody is before it there.
    pub(super) queue: Option<QueueKey>,
    pub(super) is_first: bool,
    pub(super) gives_up_at: Seconds,
}

pub(super) enum Choice {
    /// This candidate can take it now.
    Go(usize, Prospect),
    Wait(Wait),
}

pub(super) struct Wait {
    /// When the answer may be different.
    pub(super) ask_at: Seconds,
    /// When it can expect to leave, and how much of the wait is for room and not for a barrier.
    pub(super) expected: Seconds,
    pub(super) for_room: Seconds,
    /// What it is told if that is too late.
    pub(super) refusal: Refusal,
    pub(super) retry_at: Seconds,
    pub(super) claims: SmallVec<[(LaneKey, Claim); 2]>,
    /// It waits for something that another call holds.
    pub(super) is_taken: bool,
}

/// What one candidate holds for a request.
struct Outlook {
    prospect: Prospect,
    /// When quota, stated limits and caps all have room.
    room_at: Seconds,
    /// Only a slot, a grant or an earlier queue is in the way, and nobody knows for how long.
    is_taken: bool,
    claim: Claim,
    refusal: Refusal,
}

impl Outlook {
    fn ready_at(&self) -> Seconds {
        let open_at = self.prospect.blocked.map_or(0.0, |it| it.ask_at);
        open_at.max(self.room_at).max(self.prospect.turn_at)
    }

    fn expected(&self) -> Seconds {
        let open_at = self.prospect.blocked.map_or(0.0, |it| it.hope_at);
        (open_at.max(self.room_at)).max(self.prospect.slot_at.unwrap_or(0.0))
    }

    /// From when a less preferred candidate will do, if the request gives this one `patience`.
    fn yields_at(&self, now: Seconds, asking: &Asking<'_>, patience: Seconds) -> Seconds {
        let last_moment = asking.who.arrived + patience;
        let is_down = self
            .prospect
            .blocked
            .is_some_and(|it| it.block != Block::Held);
        let is_late = self.expected() > last_moment.min(asking.gives_up_at).max(now) + INSTANT;
        match () {
            () if self.refusal == Refusal::Cap => Seconds::INFINITY,
            () if is_down || is_late => now,
            () if self.is_taken || !asking.is_first => last_moment,
            () => Seconds::INFINITY,
        }
    }
}

impl Scheduler {
    pub(super) fn choose(&mut self, asking: &Asking<'_>) -> Choice {
        let now = self.now;
        let mut ready = SmallVec::<[(usize, Prospect); 1]>::new();
        let mut wait = Wait::new();
        // When the candidates so far yield to a later tier, and to a fallback.
        let (mut to_tier, mut to_fallback) = (now, now);
        let (mut needs_money, mut rate, mut before) = (true, 0.0, None);

        for (index, candidate) in asking.candidates.iter().enumerate() {
            let last_rank = before.replace(candidate.rank).unwrap_or(candidate.rank);
            if last_rank != candidate.rank {
                let is_fallback = last_rank.0 != candidate.rank.0;
                let yields_at = if is_fallback { to_fallback } else { to_tier };
                // One that is not first only wants to know where it may go in the end.
                let is_allowed =
                    yields_at <= now + INSTANT || !asking.is_first && yields_at.is_finite();
                if !(ready.is_empty() && is_allowed) {
                    wait.ask_at = wait.ask_at.min(yields_at);
                    break;
                }
                to_tier = now;
            }
            if index > 0 && needs_money && candidate.shuns_billing {
                continue;
            }
            let Some(outlook) = self.outlook(asking, index) else {
                continue;
            };
            if asking.is_first && !outlook.is_taken && outlook.ready_at() <= now + INSTANT {
                ready.push((index, outlook.prospect));
                continue;
            }
            let blocked = outlook.prospect.blocked;
            if candidate.rank.0 == asking.candidates[0].rank.0 {
                needs_money &= blocked.is_some_and(|it| it.block == Block::Billing);
            }
            to_tier = to_tier.max(outlook.yields_at(now, asking, candidate.patience.0));
            to_fallback = to_fallback.max(outlook.yields_at(now, asking, candidate.patience.1));
            rate += blocked.map_or((outlook.expected() - now).recip(), |_| 0.0);
            wait.note(now, candidate.lane, &outlook);
        }

        // Lanes that are open work off the queue together.
        if asking.ahead.calls() > 0.0 && now + rate.recip() < wait.expected {
            (wait.expected, wait.for_room) = (now + rate.recip(), rate.recip());
            wait.retry_at = wait.expected;
        }
        match self.prefer(asking, &ready) {
            Some((index, prospect)) => Choice::Go(index, prospect),
            None => Choice::Wait(wait),
        }
    }

    fn outlook(&mut self, asking: &Asking<'_>, index: usize) -> Option<Outlook> {
        let (now, key, path) = (self.now, asking.candidates[index].lane, asking.paths[index]);
        let is_behind = asking.is_first && !path.is_trial && self.is_claimed(asking, key, path);
        let (entry, account) = (self.lanes.get(&key)?, self.accounts.get(&key.account));
        let who = &asking.who;
        let mut prospect =
            (entry.lane).prospect(now, path, who, (asking.load, asking.ahead), account);

        // Neither the ramp nor a slow store is a reason to miss a deadline.
        prospect.turn_at = prospect.turn_at.min(asking.gives_up_at);
        let mut room_at = prospect.room_at;
        // Nobody is turned away on a guess, nor background work with its attempts unspent: the
        // request tests the estimate while there is still time.
        if !prospect.is_confirmed || !who.interactive && who.failures > 0 {
            let waits_from = match who.interactive {
                true => who.arrived,
                false => who.arrived.max(entry.lane.sent_at(path)),
            };
            room_at = room_at.min(waits_from.midpoint(asking.gives_up_at));
        }
        let is_bucket_ready =
            room_at.max(prospect.turn_at) <= now + INSTANT && !prospect.is_bucket_full;
        let (mut refusal, mut awaits_grant) = (Refusal::Saturated, false);
        for applied in &entry.caps {
            let price = |load| entry.lane.price(path, applied.cap.unit, load);
            let (costs, waiter) = ((price(asking.load), price(asking.ahead)), asking.waiter);
            let waiter = asking.is_first.then_some(waiter);
            let room = (self.allowances).room(now, applied, costs, who.interactive, waiter);
            awaits_grant |= room.awaits_grant;
            if room.at > now + INSTANT && !applied.is_providers() {
                refusal = Refusal::Cap;
            }
            room_at = room_at.max(room.at);
        }
        let (claim, refusal) = match prospect.blocked {
            Some(Blocked { block, .. }) if refusal != Refusal::Cap => {
                (Claim::Barrier, Refusal::of(block))
            }
            _ if is_bucket_ready && !is_behind => (Claim::Lane, refusal),
            _ => (Claim::Bucket(path.bucket), refusal),
        };
        Some(Outlook {
            prospect,
            room_at,
            is_taken: is_behind || awaits_grant || !prospect.has_slot,
            claim,
            refusal,
        })
    }

    /// Whether an earlier queue waits for what this request would take from a lane.
    fn is_claimed(&mut self, asking: &Asking<'_>, key: LaneKey, path: Path) -> bool {
        if self.queues.is_empty() {
            return false;
        }
        let own = asking.queue.and_then(|queue| self.queues.get(queue));
        let own_rank = own.map_or((!asking.who.interactive, u64::MAX), |queue| queue.rank());
        let claims = self.lanes.get(&key).map_or(&[][..], |entry| &entry.claims);
        let rivals = claims.iter().filter(|(_, claim)| claim.covers(path.bucket));
        rivals.map(|(queue, _)| *queue).any(|rival| {
            let is_earlier = self
                .queues
                .get(rival)
                .is_some_and(|it| it.rank() < own_rank);
            if is_earlier {
                self.queues.pass_over_absent(self.now, rival, asking.waiter);
            }
            is_earlier && self.queues.get(rival).is_some()
        })
    }

    /// Of candidates with one rank that all have room: not one that is failing, then not a much
    /// slower one, then the one with the most headroom.
    fn prefer(
        &self,
        asking: &Asking<'_>,
        ready: &[(usize, Prospect)],
    ) -> Option<(usize, Prospect)> {
        if let [] | [_] = ready {
            return ready.first().copied();
        }
        let now = self.now;
        let lane = |index: usize| &self.lanes[&asking.candidates[index].lane].lane;
        let latencies = ready
            .iter()
            .filter_map(|(index, _)| lane(*index).latency(now));
        let slow = latencies.fold(Seconds::INFINITY, f64::min) * MUCH_SLOWER + NOTICED_LATENCY;
        ready.iter().copied().min_by_key(|(index, prospect)| {
            let lane = lane(*index);
            // A member that is down needs its probe, but not from a request that cannot spare one.
            let health = match prospect.is_probe {
                true if asking.who.failures > 0 => 2,
                true => 0,
                false => 1,
            };
            let failing_for = lane.failing_for(now).map(|time| (time * 1e3) as u64);
            let is_slow = lane.latency(now).unwrap_or(0.0).max(lane.silence(now)) > slow;
            let used = ((1.0 - lane.headroom(now, asking.paths[*index])) * 100.0) as u32;
            let load = (used, lane.in_flight(), lane.totals().0);
            (health, failing_for, is_slow, load)
        })
    }
}

impl Wait {
    fn new() -> Self {
        Self {
            ask_at: Seconds::INFINITY,
            expected: Seconds::INFINITY,
            for_room: 0.0,
            refusal: Refusal::Saturated,
            retry_at: Seconds::INFINITY,
            claims: SmallVec::new(),
            is_taken: false,
        }
    }

    /// The wait for a slot under the ceiling over all lanes.
    pub(super) fn for_slot(now: Seconds) -> Self {
        Self {
            ask_at: now + RECHECK,
            expected: now,
            is_taken: true,
            ..Self::new()
        }
    }

    /// Takes in a candidate that cannot take the request yet.
    fn note(&mut self, now: Seconds, lane: LaneKey, outlook: &Outlook) {
        let ready_at = Some(outlook.ready_at()).filter(|at| *at > now + INSTANT);
        let recheck_at = outlook.is_taken.then_some(now + RECHECK);
        let ask_at = ready_at.into_iter().chain(recheck_at);
        self.ask_at = ask_at.fold(self.ask_at, f64::min);

        let (expected, blocked) = (outlook.expected(), outlook.prospect.blocked);
        if self.claims.is_empty() || expected < self.expected {
            let open_at = blocked.map_or(now, |it| it.hope_at);
            (self.expected, self.for_room) = (expected, expected - open_at);
            (self.refusal, self.retry_at) = (outlook.refusal, expected);
        }
        self.is_taken |= outlook.is_taken;
        self.claims.push((lane, outlook.claim));
    }
}
