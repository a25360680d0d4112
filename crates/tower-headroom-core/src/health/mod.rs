//! Whether a lane lets calls through at all: holds, closures and the breaker.

mod barrier;
mod breaker;

use std::time::Duration;

pub use barrier::{Barrier, Block};

use self::breaker::Breaker;
use crate::{Kind, Seconds, Verdict};

/// Time enough for a queue to run into a limit again.
const RELAPSE: Seconds = 5.0;

/// One call, as a lane's health knows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    /// Its place in the lane's send order, from 1.
    pub(crate) number: u64,
    /// When it left.
    pub(crate) at: Seconds,
    /// It passed a barrier to test it.
    pub(crate) probe: bool,
}

/// The barriers of one lane.
#[derive(Clone, Debug, Default)]
pub(crate) struct Health {
    closure: Option<Barrier>,
    hold: Option<Barrier>,
    outage: Option<Barrier>,
    breaker: Breaker,
    /// When a success last ended an outage.
    recovered_at: Option<Seconds>,
}

impl Health {
    fn places(&mut self) -> [&mut Option<Barrier>; 3] {
        [&mut self.closure, &mut self.hold, &mut self.outage]
    }

    /// The barriers that stand, gravest first. A call must pass them all.
    pub(crate) fn barriers(&self, now: Seconds) -> impl Iterator<Item = Barrier> {
        let all = [&self.closure, &self.hold, &self.outage];
        all.into_iter()
            .flatten()
            .filter(move |barrier| barrier.stands(now))
            .copied()
    }

    /// Whether an outage ended only moments ago.
    pub(crate) fn has_just_recovered(&self, now: Seconds) -> bool {
        self.recovered_at.is_some_and(|at| now - at < RELAPSE)
    }

    /// Notes that a probe has left.
    pub(crate) fn probe(&mut self, now: Seconds) {
        for barrier in self.places().into_iter().flatten() {
            barrier.probe(now);
        }
    }

    /// Where a barrier for `block` goes.
    pub(crate) fn place(&mut self, block: Block) -> &mut Option<Barrier> {
        match block {
            Block::Held => &mut self.hold,
            Block::Outage => &mut self.outage,
            Block::QuotaExhausted | Block::Billing => &mut self.closure,
        }
    }

    fn raise(&mut self, now: Seconds, barrier: Barrier) {
        barrier.raise(self.place(barrier.block), now);
    }

    /// Learns from the outcome of a call. `hint` is the wait that it calls for, and `random` is
    /// from 0 to 1. Billing that concerns a whole account is left to whoever tracks the account.
    pub(crate) fn observe(
        &mut self,
        now: Seconds,
        sent: Sent,
        verdict: &Verdict,
        hint: Option<Duration>,
        random: impl Fn() -> f64,
    ) {
        match verdict.kind {
            Kind::Ok => {
                let was_down = self.outage.is_some();
                if self.breaker.succeed(sent.number) {
                    self.outage = None;
                }
                for place in self.places() {
                    place.take_if(|barrier| sent.probe && barrier.is_lifted_by(sent.at));
                }
                if was_down && self.outage.is_none() {
                    self.recovered_at = Some(now);
                }
            }
            Kind::RateLimited | Kind::SlowDown => {
                // A provider that meters a probe is up.
                self.outage
                    .take_if(|outage| sent.probe && outage.is_lifted_by(sent.at));
                if hint.is_some() {
                    self.raise(now, Barrier::new(Block::Held, now, hint, hint, random()));
                }
            }
            Kind::Overloaded | Kind::ServerError => {
                let down = self.breaker.fail(sent.number);
                if down || sent.probe && self.outage.is_some() {
                    self.raise(now, Barrier::new(Block::Outage, now, hint, None, random()));
                }
            }
            Kind::Billing if verdict.names_account => {}
            _ => {
                if let Some(closure) = Barrier::closing(now, verdict, random()) {
                    self.raise(now, closure);
                }
            }
        }
    }
}
