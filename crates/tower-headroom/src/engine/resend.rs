//! Decides whether, when and where a failed request is sent again.

use std::{future::pending, mem, num::NonZeroU32, pin::pin, sync::Arc, time::Duration};

use futures_util::future::select;
use http::{HeaderValue, Response, StatusCode, Uri, uri::Authority};
use tokio::time::{Instant, sleep_until};
use tower_headroom_core::{Backoff, Kind, lane::Advice};

use super::{
    Call, Fault, Next, Outcome, Stage,
    history::{Attempt, RouteState},
};
use crate::{
    message::{Body, IDEMPOTENCY_KEY, Report, SafeToResend, Status, Stop},
    schedule::{LaneKey, Lanes},
    util::clock,
};

/// How background work asks an empty budget again.
const ASK_AGAIN: Backoff = Backoff::doubling(Duration::from_secs(1), Duration::from_secs(10));

/// When a hold ends, the requests that have not failed get this long to leave first.
const HEAD_START: Duration = Duration::from_millis(5);

/// How often, and after what waits, a request goes to the same place again.
#[derive(Clone, Debug, Default)]
pub(crate) struct RetryPolicy {
    pub(crate) attempts: [Option<NonZeroU32>; 2],
    pub(crate) backoff: [Option<Backoff>; 2],
    pub(crate) keyed_hosts: Vec<Authority>,
}

/// The stage of both retry and fallback. Without a policy, it tries each route once.
pub(crate) struct Resend(pub(crate) Option<RetryPolicy>);

/// A failed attempt, in the terms that are decided by.
struct Failure {
    kind: Kind,
    /// None for a transport error.
    status: Option<StatusCode>,
    hint: Option<Duration>,
    forbids_retry: bool,
    advice: Advice,
}

impl Failure {
    /// None for a success.
    fn of<E>(outcome: &Outcome<E>, attempt: &Attempt) -> Option<Self> {
        let advice = attempt.advice.as_ref().map(|(advice, _)| *advice);
        let verdict = outcome
            .as_ref()
            .ok()
            .and_then(Report::of)
            .map(Report::verdict);
        let kind = match (outcome, verdict) {
            (Ok(_), verdict) => verdict.map(|it| it.kind).filter(|it| *it != Kind::Ok)?,
            (Err(_), _) if attempt.fault == Some(Fault::Fatal) => Kind::Rejected,
            (Err(_), _) => Kind::ServerError,
        };
        Some(Self {
            kind,
            status: outcome.as_ref().ok().map(|response| response.status()),
            hint: advice.map_or_else(|| verdict?.hint(), |advice| advice.hint),
            forbids_retry: verdict.is_some_and(|it| it.should_retry == Some(false)),
            advice: advice.unwrap_or_default(),
        })
    }

    /// Whether waiting can cure it.
    fn can_pass(&self) -> bool {
        self.kind.is_throttle()
            || self.kind.is_outage()
            || self.kind == Kind::QuotaExhausted && self.hint.is_some()
    }

    /// A resend that obeys a hint or waits in a queue adds nothing to a provider's trouble.
    fn is_free_to_resend(&self) -> bool {
        let obeys_hint = self.hint.is_some_and(|hint| !hint.is_zero());
        self.advice.blocked || !self.kind.is_outage() && (obeys_hint || self.advice.paced)
    }
}

/// The failure that the caller gets if nothing better comes.
struct Kept<E> {
    outcome: Outcome<E>,
    attempt: Attempt,
    route: usize,
    /// It is a fallback's or a member's own trouble, which says little of the request.
    is_weak: bool,
}

impl Stage for Resend {
    async fn run<N: Next>(&self, call: &mut Call, next: &N) -> Outcome<N::Error> {
        match &self.0 {
            Some(policy) => policy.apply(call),
            None if call.context.routes.is_none() => return next.send(call).await,
            None => {}
        }
        // Boxed, so that the many calls that never fail are not as large as the few that do.
        let persisting = {
            let outcome = self.send(call, next).await;
            if call.attempt.refused.is_some() || Failure::of(&outcome, &call.attempt).is_none() {
                return outcome;
            }
            Box::pin(self.persist(call, next, outcome))
        };
        persisting.await
    }
}

impl Resend {
    async fn send<N: Next>(&self, call: &mut Call, next: &N) -> Outcome<N::Error> {
        call.attempt = Attempt::default();
        let outcome = next.send(call).await;
        if self.0.is_some() {
            call.earn();
        }
        outcome
    }

    /// Goes on from a first attempt that failed.
    async fn persist<N: Next>(
        &self,
        call: &mut Call,
        next: &N,
        mut outcome: Outcome<N::Error>,
    ) -> Outcome<N::Error> {
        let (mut earlier, mut paid) = (None::<Kept<_>>, Vec::new());
        let (mut kept, stop) = loop {
            let Some(failure) = Failure::of(&outcome, &call.attempt) else {
                paid.pop().into_iter().for_each(|lane| call.refund(lane));
                return outcome;
            };
            let has_attempts =
                self.0.is_some() && call.history.attempt_cap > Some(call.history.attempts());
            if has_attempts
                && !failure.forbids_retry
                && outcome.as_ref().is_ok_and(|it| call.may_blame_input(it))
                && mem::take(&mut call.history.returns_server_error)
            {
                return outcome;
            }
            let (route, is_fallback) = call.route();
            let refused = call.attempt.refused.map(|(why, _)| Stop::Refused(why));
            let is_weak = call.attempt.is_gone
                || call.attempt.is_unsent
                || is_fallback && !failure.can_pass();
            if refused.is_none() && !mem::replace(&mut call.attempt.is_recorded, true) {
                record(call, &failure);
            }
            let kept = match earlier.take() {
                Some(kept) if !kept.is_weak && (is_weak || refused.is_some()) => kept,
                _ => Kept {
                    outcome,
                    attempt: call.attempt.clone(),
                    route,
                    is_weak,
                },
            };
            if let Some(stop) = refused.or(call.history.stop) {
                break (kept, Some(stop));
            }
            if let Some(policy) = &self.0 {
                policy.reopen(call, &failure);
                pay(call, &mut paid).await;
            }
            let Some(delay) = next_attempt_in(call) else {
                break (kept, None);
            };
            // A call that goes elsewhere at once is falling back, which is told apart.
            let (now, history) = (Instant::now(), &call.history);
            let opens_at = history.opens_at(now, route, is_fallback);
            if opens_at.is_some_and(|at| at <= clock::after(now, delay)) {
                (call.trace).retrying(failure.status, failure.kind, delay, history.sends + 1);
            }
            earlier = Some(kept);
            call.set_status(Status::Retrying { delay });
            sleep(call, delay).await;
            outcome = self.send(call, next).await;
        };

        // A retry layer further out has yet to decide on the routes that have failed here.
        let is_undecided = |state| matches!(state, RouteState::Failed(_));
        let has_retry_above = self.0.is_none() && call.history.attempt_cap.is_some();
        let goes_on = has_retry_above && call.history.tried.iter().any(|it| is_undecided(it.state));
        call.history.stop = stop;
        call.attempt = kept.attempt;
        if stop.is_some() || !goes_on {
            let stop = stop.unwrap_or(match call.history.tried(kept.route).map(|it| it.state) {
                Some(RouteState::Closed(stop)) => stop,
                Some(RouteState::Unpaid(..)) => Stop::Budget,
                Some(RouteState::Failed(_)) if call.history.attempt_cap.is_none() => Stop::Final,
                _ if call.can_wait(Duration::ZERO) => Stop::Attempts,
                _ => Stop::Deadline,
            });
            call.trace.gave_up(stop);
            kept.outcome
                .iter_mut()
                .for_each(|response| stop.mark(response));
        }
        kept.outcome
    }
}

/// Enters a failure in the history: what it means for its route, and for the whole call.
fn record(call: &mut Call, failure: &Failure) {
    let ((route, is_fallback), attempt) = (call.route(), &call.attempt);
    let is_pooled = call
        .context
        .routes
        .as_ref()
        .is_some_and(|it| it.get(route).member().is_some());
    let is_passed_over = attempt.is_gone || attempt.is_unsent && failure.kind == Kind::Rejected;
    let may_be_elsewhere = call
        .context
        .routes
        .as_ref()
        .is_some_and(|it| it.seeks_state)
        && matches!(
            failure.status,
            Some(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)
        );
    let is_closed = matches!(failure.kind, Kind::Billing | Kind::QuotaExhausted);
    if is_pooled
        && !is_fallback
        && !attempt.is_unsent
        && (is_passed_over || may_be_elsewhere || is_closed)
    {
        call.history.free_sends +=
            u32::from(call.history.tried(route).is_some_and(|it| it.sends == 1));
    }

    let state = match () {
        () if !failure.can_pass() => RouteState::Closed(Stop::Final),
        () if failure.forbids_retry => RouteState::Closed(Stop::Forbidden),
        () if !call.can_wait(failure.hint.unwrap_or_default()) => {
            RouteState::Closed(Stop::Deadline)
        }
        () => RouteState::Failed(failure.hint),
    };
    let passed = call
        .attempt
        .advice
        .is_some()
        .then_some(failure.advice.passed);
    let tried = call.history.tried_mut(route, is_fallback);
    (tried.kind, tried.state, tried.passed) = (failure.kind, state, passed);

    // A fallback may reject what the primary would take, but not the other way round.
    if failure.kind == Kind::Rejected && !(is_fallback || is_passed_over || may_be_elsewhere) {
        call.history.stop = Some(Stop::Final);
    } else if let Err(stop) = call.may_resend() {
        call.history.stop = Some(if failure.can_pass() {
            stop
        } else {
            Stop::Final
        });
    }
}

/// The wait until some route may be used, if one may by the deadline.
fn next_attempt_in(call: &Call) -> Option<Duration> {
    let now = Instant::now();
    let at = match &call.context.routes {
        Some(routes) => match routes.open(call, now) {
            (open, changes_at) if open.is_empty() => changes_at?,
            _ => now,
        },
        None => {
            let settled = call.context.settled.map(|(route, _)| route);
            let tried = call
                .history
                .tried
                .iter()
                .filter(|it| settled.is_none_or(|only| only == it.route));
            tried
                .filter_map(|it| call.history.opens_at(now, it.route, it.is_fallback))
                .min()?
        }
    };
    let wait = at.saturating_duration_since(now);
    call.can_wait(wait).then_some(wait)
}

/// Sleeps, unless the lanes close first, and counts the time as waited.
async fn sleep(call: &mut Call, wait: Duration) {
    if wait.is_zero() {
        return;
    }
    let start = Instant::now();
    let closed = async {
        match &call.attempt.advice {
            Some((_, lanes)) => lanes.closed().await,
            None => pending().await,
        }
    };
    select(pin!(sleep_until(clock::after(start, wait))), pin!(closed)).await;
    call.history.waited += start.elapsed();
}

impl RetryPolicy {
    fn apply(&self, call: &mut Call) {
        call.keep();
        call.take_routes();
        let workload = call.workload();
        let own_cap = self.attempts[workload as usize].map_or(workload.attempts(), u32::from);
        // Stacked retry layers count the same attempts, so the smaller cap holds for both.
        let cap = call.history.attempt_cap.get_or_insert(own_cap);
        *cap = own_cap.min(*cap);

        let head = &mut call.request.head;
        if self.keyed_hosts.iter().any(|host| is_for(&head.uri, host))
            && !head.method.is_idempotent()
            && !head.headers.contains_key(IDEMPOTENCY_KEY)
        {
            let key = call
                .history
                .generated_key
                .get_or_insert_with(|| Arc::new(random_key()));
            (head
                .headers
                .try_insert(IDEMPOTENCY_KEY, HeaderValue::clone(key)))
            .ok();
        }
    }

    /// Says when the routes that have failed may be used again, once the budget has paid.
    fn reopen(&self, call: &mut Call, failure: &Failure) {
        let (workload, route, now) = (call.workload(), call.route(), Instant::now());
        let backoff = self.backoff[workload as usize].unwrap_or(workload.backoff());
        let has_attempts = call.history.attempts_left(route.0, route.1) > 0;
        let payer = (has_attempts && !failure.is_free_to_resend()).then(|| call.budget_lane());
        let time_left = call.deadline().map(|at| at.saturating_duration_since(now));
        for tried in &mut call.history.tried {
            let RouteState::Failed(hint) = tried.state else {
                continue;
            };
            let (floor, is_latest) = (hint.unwrap_or_default(), tried.route == route.0);
            // Where a lane holds the resend back, its queue spreads the calls better than jitter.
            let delay = match is_latest && failure.advice.blocked && !floor.is_zero() {
                true => floor.saturating_add(HEAD_START),
                false => backoff.delay(tried.sends, hint, rand::random()),
            };
            // A last attempt is worth making early, rather than not at all.
            let latest = time_left.map_or(delay, |left| (left - left / 10).max(floor));
            let at = clock::after(now, delay.min(latest));
            tried.state = match payer.filter(|_| is_latest) {
                Some(lane) => RouteState::Unpaid(lane, at),
                None => RouteState::Open(at),
            };
        }
        // A second member is tried at once. After that a pool backs off as one target would, or an
        // outage of all its members would use up the attempts in a moment.
        let (failures, history) = (call.history.primary_attempts(), &mut call.history);
        let members = history.tried.iter().filter(|it| !it.is_fallback).count();
        if !route.1 && members > 1 && failures > 1 && failure.hint.is_none() {
            let delay = backoff.delay(failures, None, rand::random());
            let latest = time_left.map_or(delay, |left| left - left / 10);
            history.pool_opens_at = Some(clock::after(now, delay.min(latest)));
        }
    }
}

/// Pays for the resends that are due, and adds their lanes to `paid`. If the budget is empty and
/// there is nowhere else to go, background work waits for it.
async fn pay(call: &mut Call, paid: &mut Vec<LaneKey>) {
    for asked in 1.. {
        let mut is_short = false;
        for index in 0..call.history.tried.len() {
            match call.history.tried[index].state {
                RouteState::Unpaid(lane, at) if call.pay(lane) => {
                    call.history.tried[index].state = RouteState::Open(at);
                    paid.push(lane);
                }
                state => is_short |= matches!(state, RouteState::Unpaid(..)),
            }
        }
        if is_short && asked == 1 {
            call.trace.budget_empty();
        }
        let wait = ASK_AGAIN.delay(asked, None, rand::random_range(0.5..1.0));
        let is_closed = |(_, lanes): &(_, Lanes)| lanes.is_closed();
        if !is_short
            || call.is_interactive()
            || !call.can_wait(wait)
            || next_attempt_in(call).is_some_and(|sooner| sooner <= wait)
            || call.attempt.advice.as_ref().is_some_and(is_closed)
        {
            return;
        }
        call.set_status(Status::Retrying { delay: wait });
        sleep(call, wait).await;
    }
}

impl Call {
    /// Whether `response` is a server's failure that something in the request could have caused: an
    /// answer, as opposed to a timeout, and no stated overload.
    pub(crate) fn may_blame_input(&self, response: &Response<Body>) -> bool {
        let verdict = Report::of(response)
            .filter(|it| !it.is_local())
            .map(Report::verdict);
        self.history.unanswered == 0
            && verdict.is_some_and(|it| it.kind.is_outage() && it.maybe_processed)
    }

    /// Whether the same request may go to the same place again.
    fn may_resend(&mut self) -> Result<(), Stop> {
        let key = self.request.head.headers.get(IDEMPOTENCY_KEY);
        let is_deduplicated = key.is_some_and(|key| !key.is_empty()) && !self.history.has_moved;
        match () {
            () if !self.keep() => Err(Stop::BodyTooLarge),
            () if self.may_repeat(is_deduplicated) => Ok(()),
            () => Err(Stop::Unsafe),
        }
    }

    /// Whether no harm comes of sending the request once more. No idempotency key reaches another
    /// route, so only for the same one may it be `deduplicated`.
    pub(super) fn may_repeat(&self, deduplicated: bool) -> bool {
        let (head, history) = (&self.request.head, &self.history);
        if !history.maybe_processed || head.method.is_idempotent() {
            return true;
        }
        let is_harmless = deduplicated
            || head.extensions.get::<SafeToResend>().is_some()
            || self.is(|facts| facts.is_stateless_inference());
        // Even a harmless call costs money, so only one that got no answer is written off.
        is_harmless && history.unanswered <= 1
    }
}

fn is_for(uri: &Uri, host: &Authority) -> bool {
    let default_port = match uri.scheme_str() {
        Some("http") => 80,
        _ => 443,
    };
    uri.host()
        .is_some_and(|name| name.eq_ignore_ascii_case(host.host()))
        && uri.port_u16().unwrap_or(default_port) == host.port_u16().unwrap_or(default_port)
}

fn random_key() -> HeaderValue {
    let digits = format!("{:032x}", rand::random::<u128>());
    HeaderValue::try_from(digits).expect("hex digits are a valid header value")
}
