//! What has happened to a call so far, and what is known of its latest attempt.

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use smallvec::SmallVec;
use tokio::time::Instant;
use tower_headroom_core::{Kind, lane::Advice};

use super::Fault;
use crate::{
    message::{Refused, Stop},
    schedule::{LaneKey, Lanes},
};

/// All of a call's attempts together.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub(crate) sends: u32,
    /// The sends that cost no attempt: to a pool's member that turned out to be of no use, or in a
    /// merged call that was given up.
    pub(crate) free_sends: u32,
    pub(crate) first_sent: Option<Instant>,
    pub(crate) waited: Duration,
    /// Some send failed in a way that leaves open whether it took effect.
    pub(crate) maybe_processed: bool,
    /// The sends that ended without an answer, and so may have been billed in full.
    pub(crate) unanswered: u32,
    /// It has been sent somewhere that its idempotency key does not reach.
    pub(crate) has_moved: bool,
    pub(crate) generated_key: Option<Arc<HeaderValue>>,
    /// Its place in the order of arrival, which a resend keeps.
    pub(crate) number: Option<u64>,
    /// The attempts that the retry layers allow, once one has seen the call.
    pub(crate) attempt_cap: Option<u32>,
    /// The first failure that [may be its input's](super::Call::may_blame_input) is handed back and
    /// not retried. The retry layer that does so clears this.
    pub(crate) returns_server_error: bool,
    /// Why it may not be sent anywhere again.
    pub(crate) stop: Option<Stop>,
    /// The end of a backoff that holds for all of a pool's members.
    pub(crate) pool_opens_at: Option<Instant>,
    pub(crate) tried: SmallVec<[Tried; 1]>,
}

/// A route that a call has been sent by.
#[derive(Clone, Copy)]
pub(crate) struct Tried {
    pub(crate) route: usize,
    pub(crate) is_fallback: bool,
    pub(crate) sends: u32,
    pub(crate) kind: Kind,
    pub(crate) state: RouteState,
    /// See [`Advice::passed`].
    pub(crate) passed: Option<u64>,
}

/// Whether a route may be used again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RouteState {
    /// It has failed and has asked for this wait. No retry layer has decided on it yet.
    Failed(Option<Duration>),
    /// From this moment on, once this lane's budget has paid for the resend.
    Unpaid(LaneKey, Instant),
    /// From this moment on.
    Open(Instant),
    Closed(Stop),
}

/// One attempt, beyond its response.
#[derive(Clone, Default)]
pub(crate) struct Attempt {
    /// The route and the lane that were chosen for it.
    pub(crate) route: Option<usize>,
    pub(crate) lane: Option<LaneKey>,
    /// It has left, and nothing has come back yet.
    pub(crate) is_in_flight: bool,
    /// It did not leave, as its request cannot be made to fit the route or has no credential.
    pub(crate) is_unsent: bool,
    /// The scheduler, or the reading of the body, turned it away.
    pub(crate) refused: Option<Refused>,
    pub(crate) fault: Option<Fault>,
    /// A rejection was about the route, not the request.
    pub(crate) is_gone: bool,
    /// What the lane made of a failure, and the lanes, so that a backoff can end when they close.
    pub(crate) advice: Option<(Advice, Lanes)>,
    pub(crate) answered_at: Option<Instant>,
    /// A resending stage has entered it in the history, and the budget has counted it.
    pub(crate) is_recorded: bool,
    pub(crate) has_earned: bool,
}

impl History {
    pub(crate) fn attempts(&self) -> u32 {
        self.sends.saturating_sub(self.free_sends)
    }

    pub(crate) fn tried(&self, route: usize) -> Option<&Tried> {
        self.tried.iter().find(|it| it.route == route)
    }

    pub(crate) fn tried_mut(&mut self, route: usize, is_fallback: bool) -> &mut Tried {
        let known = self.tried.iter().position(|it| it.route == route);
        let at = known.unwrap_or(self.tried.len());
        if known.is_none() {
            self.tried.push(Tried {
                route,
                is_fallback,
                sends: 0,
                kind: Kind::Ok,
                state: RouteState::Failed(None),
                passed: None,
            });
        }
        &mut self.tried[at]
    }

    /// The attempts that have gone to the primary, or to a pool's members together.
    pub(crate) fn primary_attempts(&self) -> u32 {
        let to_fallbacks = self.tried.iter().filter(|it| it.is_fallback);
        (self.attempts()).saturating_sub(to_fallbacks.map(|it| it.sends).sum())
    }

    /// The primary keeps all its attempts. Each fallback gets one, and more while the call as a
    /// whole has some left.
    pub(crate) fn attempts_left(&self, route: usize, is_fallback: bool) -> u32 {
        let cap = self.attempt_cap.unwrap_or(u32::MAX);
        match is_fallback {
            true => (cap.saturating_sub(self.attempts())).max(self.tried(route).is_none().into()),
            false => cap.saturating_sub(self.primary_attempts()),
        }
    }

    /// From when `route` may be used, if at all. `now` stands for any time.
    pub(crate) fn opens_at(
        &self,
        now: Instant,
        route: usize,
        is_fallback: bool,
    ) -> Option<Instant> {
        let own = match self.tried(route).map(|it| it.state) {
            _ if self.attempts_left(route, is_fallback) == 0 => return None,
            None => now,
            Some(RouteState::Open(at)) => at,
            Some(_) => return None,
        };
        Some(own).max(self.pool_opens_at.filter(|_| !is_fallback))
    }
}
