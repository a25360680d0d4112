//! Whether a request leaves, waits or is turned away.

use super::Lane;
use crate::{
    INSTANT, Seconds,
    health::{Barrier, Block},
    pace::{Demand, Load},
};

/// A request without a deadline waits until its lane has had no success for this long.
pub const LONGEST_STALL: Seconds = 600.0;

/// An interactive queue that has not emptied in this long is overload, not a passing burst.
const LASTING: Seconds = 0.5;

/// Under overload a longer interactive queue would serve no more requests, only later.
const SHORT_QUEUE: Seconds = 2.0;

/// How often a request with somewhere else to go checks that only the ramp still keeps it.
const RECHECK: Seconds = 0.25;

/// A request that wants to leave.
#[derive(Clone, Copy, Debug)]
pub struct Applicant {
    /// Its size.
    pub load: Load,
    /// Whether a person is waiting for it.
    pub interactive: bool,
    /// When it came to this lane.
    pub arrived: Seconds,
    /// When it must have left.
    pub deadline: Option<Seconds>,
    /// How long it waits for room before it would rather go elsewhere.
    pub patience: Option<Seconds>,
    /// Whether it would rather go elsewhere than wait out an outage or a closure.
    pub has_alternative: bool,
}

/// Where a request stands in the queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// Nobody is before it.
    pub first: bool,
    /// For a newcomer, the load before it. A request once let in is not judged by that again.
    pub ahead: Load,
    /// For a newcomer, since when interactive requests have been waiting without a break.
    pub backlog_since: Option<Seconds>,
}

/// What keeps a request from leaving in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The lane lets nothing through.
    Blocked(Block),
    /// The quota or the slots are taken.
    Saturated,
}

/// What a request should do now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// Leave.
    Go {
        /// It passes a barrier to test it.
        probe: bool,
    },
    /// Ask again at `until`, or when the lane changes.
    Wait {
        /// The latest moment to ask again.
        until: Seconds,
        /// It is first, and every slot is taken.
        for_slot: bool,
    },
    /// Give up.
    Refuse {
        /// Why.
        obstacle: Obstacle,
        /// When it is worth another try, if that is known.
        retry_at: Option<Seconds>,
    },
}

impl Lane {
    /// Decides on a request. `account` is the barrier, if any, on the lane's whole account, and
    /// `outer_slot` says whether any ceiling wider than the lane has room.
    pub fn decide(
        &mut self,
        now: Seconds,
        who: &Applicant,
        standing: Standing,
        account: Option<Barrier>,
        outer_slot: bool,
    ) -> Decision {
        self.now = now;
        let stalled_at = self.last_success.max(who.arrived) + LONGEST_STALL;
        let gives_up_at = who.deadline.unwrap_or(stalled_at);
        let moves_on_at = who
            .patience
            .map_or(gives_up_at, |p| gives_up_at.min(who.arrived + p));
        let too_late = |at: Seconds| at > moves_on_at.max(now) + INSTANT;

        // Like the ramp, a shared store keeps a request waiting only for moments.
        let joins_by = self.sharing.as_ref().and_then(|sharing| sharing.joins_by());
        let joins_by = joins_by.map_or(now, |by| by.min(gives_up_at));

        let (mut open_at, mut probe, mut obstacle) = (now, false, Obstacle::Saturated);
        for barrier in self.barriers(now, account) {
            if standing.first && barrier.next_probe <= now + INSTANT {
                probe = true;
                continue;
            }
            obstacle = Obstacle::Blocked(barrier.block);
            let is_outage = barrier.block == Block::Outage;
            // An outage lets one probe through at a time, which is no hope for a queue of people.
            let is_hopeless = is_outage && who.interactive && !standing.first;
            let moves_on = who.has_alternative && barrier.block != Block::Held;
            let retry_at = barrier.until.or(is_outage.then_some(barrier.next_probe));
            match retry_at {
                Some(at) if !(too_late(at) || is_hopeless || moves_on) => {
                    open_at = open_at.max(at.min(barrier.next_probe));
                }
                // The store may be about to say that it is over.
                _ if joins_by > now + INSTANT => {
                    let (until, for_slot) = (joins_by, false);
                    return Decision::Wait { until, for_slot };
                }
                _ => return Decision::Refuse { obstacle, retry_at },
            }
        }

        // Bulk work without a deadline stays however long the queue, while the queue moves.
        let is_hurried = who.deadline.is_some() || who.patience.is_some();
        let ahead = if is_hurried {
            standing.ahead
        } else {
            Load::default()
        };
        let (room_at, turn_at) = self.pace.as_mut().map_or((now, now), |pace| {
            pace.advance(now);
            let demand = Demand {
                load: who.load,
                ahead,
                may_use_reserve: who.interactive,
            };
            let grant_at = if pace.lacks_grant(who.load) {
                now + RECHECK
            } else {
                now
            };
            (
                pace.room_at(now, demand),
                pace.turn_at(who.interactive).max(grant_at),
            )
        });
        let turn_at = turn_at.max(joins_by);
        let is_full = self.slots().filter(|slots| self.in_flight >= *slots);
        let has_slot = is_full.is_none() && outer_slot;
        let ready_at = open_at.max(room_at).max(turn_at);
        let is_ready = ready_at <= now + INSTANT;
        if standing.first && is_ready && has_slot {
            return Decision::Go { probe };
        }

        // Slots that only have to be leased are no reason to give up or to go elsewhere.
        let wanted = self.in_flight_everywhere() + ahead.calls as usize;
        let is_full = is_full.filter(|_| self.ceiling() <= Some(wanted));
        let has_room = is_full.is_none() && outer_slot;
        let slot_at = now + is_full.map_or(0.0, |n| ahead.calls * self.slot_time / n.max(1) as f64);
        let expected = open_at.max(room_at).max(slot_at);
        let overloaded = who.interactive
            && standing
                .backlog_since
                .is_some_and(|since| now - since > LASTING)
            && expected - open_at > SHORT_QUEUE;
        let expired = now + INSTANT >= if has_room { gives_up_at } else { moves_on_at };
        if too_late(expected) || overloaded || expired {
            let retry_at = (expected > now).then_some(expected);
            return Decision::Refuse { obstacle, retry_at };
        }

        let recheck_at = if moves_on_at > now + INSTANT {
            moves_on_at
        } else {
            now + RECHECK
        };
        let latest = recheck_at.min(gives_up_at);
        Decision::Wait {
            until: if standing.first && !is_ready {
                ready_at.min(latest)
            } else {
                latest
            },
            for_slot: standing.first && !has_slot,
        }
    }
}
