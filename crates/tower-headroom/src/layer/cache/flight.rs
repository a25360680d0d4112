//! A request's wait for the answer to an equal one.

use std::{future::pending, pin::pin, sync::Arc};

use futures_util::future::{BoxFuture, Either, WeakShared, select};
use tokio::{
    sync::watch,
    time::{sleep_until, timeout, timeout_at},
};
use tower_headroom_core::LONGEST_STALL;

use super::entry::Entry;
use crate::{
    engine::Call,
    layer::leader::until_unattended,
    message::{Progress, Status, Workload},
    util::clock,
};

/// How far the leader has got.
#[derive(Clone)]
pub(super) enum Phase {
    Calling,
    /// The body is arriving. This future reads it, whether or not the leader's caller does.
    Recording(WeakShared<BoxFuture<'static, ()>>),
    Answered(Arc<Entry>),
    /// There will be no answer to share.
    Failed,
}

/// How a follower's wait ended.
pub(super) enum Followed {
    Answered(Arc<Entry>),
    /// The leader was dropped, which says nothing of the provider.
    Abandoned,
    /// The leader failed or took too long.
    Failed,
}

/// A follower's view of the leader.
#[derive(Clone)]
pub(super) struct Flight {
    phase: watch::Receiver<Phase>,
    in_flight: watch::Receiver<Status>,
    workload: Workload,
}

impl Flight {
    pub(super) fn new(
        phase: watch::Receiver<Phase>,
        leader: &Progress,
        workload: Workload,
    ) -> Self {
        Self {
            phase,
            in_flight: leader.listen(),
            workload,
        }
    }

    pub(super) fn belongs_to(&self, leader: &watch::Sender<Phase>) -> bool {
        self.phase.same_channel(&leader.subscribe())
    }

    /// Whether `call` loses nothing by following.
    pub(super) fn suits(&self, call: &Call) -> bool {
        !self.is_less_urgent_than(call) || *self.in_flight.borrow() == Status::Sent
    }

    fn is_less_urgent_than(&self, call: &Call) -> bool {
        call.is_interactive() && self.workload == Workload::Background
    }

    pub(super) async fn follow(self, call: &Call) -> Followed {
        let outcome = pin!(Self::outcome(self.phase.clone()));
        let unattended = pin!(until_unattended(self.in_flight.clone()));
        let better_alone = pin!(self.until_better_alone(call));
        match select(outcome, select(better_alone, unattended)).await {
            Either::Left((followed, _)) => followed,
            Either::Right(_) => Followed::Failed,
        }
    }

    async fn outcome(mut phase: watch::Receiver<Phase>) -> Followed {
        loop {
            let reading = match &*phase.borrow_and_update() {
                Phase::Answered(entry) => return Followed::Answered(Arc::clone(entry)),
                Phase::Failed => return Followed::Failed,
                Phase::Recording(reading) => reading.upgrade(),
                Phase::Calling => None,
            };
            if let Some(reading) = reading {
                reading.await;
            }
            if phase.changed().await.is_err() {
                return Followed::Abandoned;
            }
        }
    }

    /// Ends when `call` does better by itself.
    async fn until_better_alone(mut self, call: &Call) {
        match call.deadline() {
            Some(deadline) if call.context.options.deadline.is_some() || call.is_interactive() => {
                let is_chosen = call.context.options.deadline.is_some();
                let outranks = self.is_less_urgent_than(call);
                // The workload's own deadline is about queues and backoff. So a follower outlasts
                // it while the provider is working, as it would in a call of its own.
                let stalled = clock::after(deadline, clock::duration(LONGEST_STALL));
                let leader_waits = async {
                    if !outranks {
                        sleep_until(deadline).await;
                    }
                    self.until_in_flight_is(false).await;
                };
                let cut_off = if is_chosen { deadline } else { stalled };
                timeout_at(cut_off, leader_waits).await.ok();
            }
            // Background work queues for as long as its lane moves. Only a hung call is left.
            _ => loop {
                self.until_in_flight_is(true).await;
                let stall = clock::duration(LONGEST_STALL);
                if (timeout(stall, self.until_in_flight_is(false)).await).is_err() {
                    return;
                }
            },
        }
    }

    async fn until_in_flight_is(&mut self, wanted: bool) {
        // The signal closes with the leader's future, and its last value then stands.
        if self
            .in_flight
            .wait_for(|it| (*it == Status::Sent) == wanted)
            .await
            .is_err()
        {
            pending().await
        }
    }
}
