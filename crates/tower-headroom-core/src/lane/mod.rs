//! One lane's rules together: a request leaves when health, slot and pace allow it at once.

mod decision;
mod sharing;

use std::{num::NonZeroUsize, time::Duration};

pub use decision::{Applicant, Decision, LONGEST_STALL, Obstacle, Standing};

use crate::{
    Kind, Limit, Seconds, Usage, Verdict,
    ceiling::Ceiling,
    health::{Barrier, Block, Health, Sent},
    pace::{Load, Pace, Rate, Receipt},
};

/// Everything that one lane knows. The queue itself belongs to the caller.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    health: Health,
    pace: Option<Pace>,
    ceiling: Option<Ceiling>,
    in_flight: usize,
    sent: u64,
    /// The latest moment that the lane has been told of.
    now: Seconds,
    last_success: Seconds,
    /// How long a slot is usually held.
    slot_time: Seconds,
    /// When every slot was last taken.
    last_full: Option<Seconds>,
    sharing: Option<Box<sharing::Sharing>>,
}

/// The record of a call that has left, to be handed back with its outcome.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    sent: Sent,
    /// The calls in flight when it left.
    beside: usize,
    /// It tests a quota that has accepted nothing since its last refusal.
    tests_quota: bool,
    receipt: Option<Receipt>,
}

impl Ticket {
    /// When the call left.
    pub fn sent_at(&self) -> Seconds {
        self.sent.at
    }

    /// Whether the lane has any use for the call's `usage`.
    pub fn is_paced(&self) -> bool {
        self.receipt.is_some()
    }
}

/// What a lane tells the retry layer about a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// The wait that the failure calls for.
    pub hint: Option<Duration>,
    /// A resend goes through a pacer.
    pub paced: bool,
    /// The breaker is open, so a resend will wait in the queue.
    pub down: bool,
    /// The call was a probe on the whole lane's behalf.
    pub probe: bool,
}

impl Lane {
    /// Paces the lane from now on.
    pub fn set_pace(&mut self, limits: impl IntoIterator<Item = Rate>) {
        self.pace = Some(Pace::new(limits));
    }

    /// Bounds the calls in flight from now on.
    pub fn set_ceiling(&mut self, most: NonZeroUsize) {
        self.ceiling = Some(Ceiling::new(most));
    }

    /// The load of a request whose cost the caller knows.
    pub fn load_costing(&self, cost: Usage) -> Load {
        self.pace
            .as_ref()
            .map_or_else(Load::default, |pace| pace.load_costing(cost))
    }

    /// Records that a request leaves, after [`Decision::Go`]. It holds a slot until
    /// [`release`](Self::release). `account` is the barrier, if any, on the lane's whole account.
    pub fn send(
        &mut self,
        now: Seconds,
        load: Load,
        probe: bool,
        account: &mut Option<Barrier>,
    ) -> Ticket {
        if probe {
            self.health.probe(now);
            account.iter_mut().for_each(|barrier| barrier.probe(now));
        }
        self.sent += 1;
        self.in_flight += 1;
        if self.slots().is_some_and(|slots| self.in_flight >= slots) {
            self.last_full = Some(now);
        }
        Ticket {
            sent: Sent {
                number: self.sent,
                at: now,
                probe,
            },
            beside: self.in_flight_everywhere() - 1,

            tests_quota: self.pace.as_ref().is_some_and(Pace::is_probing),
            receipt: self
                .pace
                .as_mut()
                .map(|pace| pace.send(now, load, self.in_flight - 1)),
        }
    }

    /// Learns from a call's outcome. `others_wait` says whether the queue holds anything, and
    /// `random` gives numbers from 0 to 1.
    pub fn observe(
        &mut self,
        now: Seconds,
        ticket: &Ticket,
        verdict: &Verdict,
        account: &mut Option<Barrier>,
        others_wait: bool,
        random: impl Fn() -> f64,
    ) -> Advice {
        self.now = now;
        let mut hint = verdict.hint();
        if let (Some(pace), Some(receipt)) = (&mut self.pace, &ticket.receipt) {
            pace.observe(now, receipt, verdict);
            hint = pace.hint(verdict);
        }
        self.health
            .observe(now, ticket.sent, verdict, hint, &random);

        let mut tested_limit = ticket.tests_quota;
        let others_now = self.in_flight_everywhere().saturating_sub(1);
        match (verdict.kind, &mut self.ceiling) {
            (Kind::Ok, ceiling) => {
                self.last_success = now;
                account.take_if(|closed| ticket.sent.probe && closed.is_lifted_by(ticket.sent.at));
                if let Some(ceiling) = ceiling {
                    ceiling.succeed(
                        now,
                        ticket.sent.number,
                        self.sent,
                        self.last_full >= Some(ticket.sent.at),
                    );
                }
            }
            (Kind::RateLimited, Some(ceiling)) if verdict.limit == Some(Limit::Concurrency) => {
                tested_limit |= ceiling.cut(
                    now,
                    ticket.sent.number,
                    self.sent,
                    (ticket.beside, others_now),
                );
            }
            (Kind::Billing, _) if verdict.names_account => {
                Barrier::new(Block::Billing, now, verdict.wait, None, random()).raise(account, now);
            }
            _ => {}
        }

        let down = self
            .health
            .barriers(now)
            .any(|barrier| barrier.block == Block::Outage);
        if let Some(pace) = &mut self.pace
            && down
        {
            pace.note_breaker(now, self.health.has_just_recovered(now));
        }
        let probe = match verdict.kind.is_outage() {
            true => ticket.sent.probe && down,
            false => tested_limit && others_wait,
        };
        Advice {
            hint,
            paced: self.pace.is_some(),
            down,
            probe,
        }
    }

    /// Corrects the lane's estimates by what a call really used.
    pub fn settle(&mut self, now: Seconds, ticket: &Ticket, usage: Usage) {
        if let (Some(pace), Some(receipt)) = (&mut self.pace, &ticket.receipt) {
            pace.settle(now, receipt, usage);
        }
    }

    /// Frees a slot that was held for `held`.
    pub fn release(&mut self, held: Seconds) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.slot_time += (held - self.slot_time) * 0.1;
    }

    /// The calls that hold a slot.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The most calls that may be in flight now.
    pub fn ceiling(&self) -> Option<usize> {
        self.ceiling.as_ref().map(|ceiling| ceiling.get(self.now))
    }

    fn in_flight_everywhere(&self) -> usize {
        self.in_flight
            + self
                .sharing
                .as_ref()
                .map_or(0, |sharing| sharing.others_in_flight())
    }

    /// The part of the ceiling that this process may use.
    fn slots(&self) -> Option<usize> {
        let ceiling = self.ceiling()?;
        Some(
            self.sharing
                .as_ref()
                .map_or(ceiling, |sharing| sharing.slots(ceiling)),
        )
    }

    /// The lane's pace, if it has one.
    pub fn pace(&self) -> Option<&Pace> {
        self.pace.as_ref()
    }

    /// The barriers that stand, gravest first.
    pub fn barriers(
        &self,
        now: Seconds,
        account: Option<Barrier>,
    ) -> impl Iterator<Item = Barrier> {
        account.into_iter().chain(self.health.barriers(now))
    }
}
