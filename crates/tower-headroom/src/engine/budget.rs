//! The retries that each lane has in hand.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use tower_headroom_core::{
    Seconds,
    budget::{Budget, Terms},
};

use super::{Call, Next, Outcome, Stage};
use crate::{
    schedule::LaneKey,
    telemetry,
    util::{Once, clock::Clock, table::Table},
};

/// With more lanes than this active at once, those that have never retried lose their savings.
const MOST_LANES: usize = 10_000;

/// The balance of each lane.
pub(crate) struct Budgets {
    pub(crate) terms: Terms,
    clock: Clock,
    lanes: Mutex<Table<Option<LaneKey>, Budget>>,
    /// Something has used the budget, or the warning that nothing does has been given.
    noticed: Once,
}

impl Budgets {
    pub(crate) fn new(terms: Terms) -> Arc<Self> {
        Arc::new(Self {
            terms,
            clock: Clock::start(),
            lanes: Mutex::default(),
            noticed: Once::default(),
        })
    }

    pub(crate) fn with<T>(
        &self,
        at: Instant,
        lane: Option<LaneKey>,
        act: fn(&mut Budget, Seconds, Terms) -> T,
    ) -> T {
        self.noticed.is_first();
        let (now, mut lanes) = (self.clock.seconds(at), self.lanes.lock());
        let is_crowded = lanes.len() > MOST_LANES;
        let keep = |it: &Budget| !it.is_stale(now) && (!is_crowded || it.is_drawn_on());
        act(lanes.entry(lane, Budget::default, keep), now, self.terms)
    }
}

/// Leaves the balances in the call, for whatever resends below.
impl Stage for Arc<Budgets> {
    async fn run<N: Next>(&self, call: &mut Call, next: &N) -> Outcome<N::Error> {
        call.context.budgets = Some(Self::clone(self));
        let outcome = next.send(call).await;
        if call.history.sends > 0 && self.noticed.is_first() {
            telemetry::misconfigured(
                "RetryBudget has no effect, as no layer reads it: put RetryAfterBackoff below it",
            );
        }
        outcome
    }
}

impl fmt::Debug for Budgets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.terms.fmt(f)
    }
}

impl Call {
    /// The lane whose budget the latest attempt goes by.
    pub(super) fn budget_lane(&self) -> LaneKey {
        self.attempt.lane.unwrap_or_else(|| {
            let route = (self.context.routes.as_ref()).map(|routes| routes.get(self.route().0));
            let account = route.and_then(|route| Some(route.account()?.0));
            let account = account.unwrap_or_else(|| LaneKey::account_of(&self.request.head));
            LaneKey::new(account, route.map_or(self.model(), |it| it.model(self)))
        })
    }

    /// Counts the request towards the budget of a lane that it has been sent to for the first time.
    pub(super) fn earn(&mut self) {
        let is_first = self
            .history
            .tried(self.route().0)
            .is_some_and(|it| it.sends == 1);
        if self.context.budgets.is_some()
            && is_first
            && !self.attempt.has_earned
            && self.attempt.refused.is_none()
        {
            self.attempt.has_earned = true;
            let (at, lane) = (self.answered_at(), self.budget_lane());
            self.context
                .budgets
                .iter()
                .for_each(|it| it.with(at, Some(lane), Budget::deposit));
        }
    }

    /// Pays for a retry on `lane`, if there is enough.
    pub(super) fn pay(&self, lane: LaneKey) -> bool {
        let budgets = self.context.budgets.as_ref();
        budgets.is_none_or(|it| it.with(Instant::now(), Some(lane), Budget::withdraw))
    }

    pub(super) fn refund(&self, lane: LaneKey) {
        if let Some(budgets) = &self.context.budgets {
            budgets.with(Instant::now(), Some(lane), Budget::refund);
        }
    }
}
