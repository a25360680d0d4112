//! Has the scheduler choose a lane for an attempt, and teaches that lane what came of it.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Waker},
};

use futures_util::future::select;
use http::{Response, header::CONTENT_TYPE};
use http_body::Body as _;
use rand::seq::IndexedRandom;
use smallvec::{SmallVec, smallvec};
use tokio::time::{Instant, sleep_until};
use tower_headroom_core::{
    Kind, UsageScanner, Verdict,
    lane::{Answer, Route},
};

use super::{Call, Fault, Next, Outcome, Stage, history::Attempt};
use crate::{
    message::{self, Body, Cost, Refusal, Refused, Report, Tenant},
    schedule::{Admission, Candidate, Demand, LaneName, Lanes, Permit, UsageSink},
    telemetry::Label,
};

/// Numbers requests in the order of their arrival. Those before the first are for probes, which are
/// put before the head of their queue.
static ARRIVALS: AtomicU64 = AtomicU64::new(1 << 32);

/// In a large pool a request first asks only this many members, and all of them if none has room.
const SAMPLE: usize = 6;

/// The stage of both the gate and the pacer. The first of them that a call reaches takes a permit
/// for all the rules, and the second sees that and lets it pass.
pub(crate) struct Admit(pub(crate) Lanes);

impl Stage for Admit {
    async fn run<N: Next>(&self, call: &mut Call, next: &N) -> Outcome<N::Error> {
        let outer_permit = call.context.admitted_by;
        match outer_permit {
            Some(lanes) if lanes == self.0.id() => return next.send(call).await,
            Some(_) => self.0.warn_of_two_queues(),
            None => {}
        }
        call.take_routes();
        let tenant = call.request.head.extensions.get::<Tenant>().cloned();
        let (route, permit) = match self.wait(call, tenant.as_ref()).await {
            Ok(granted) => granted,
            Err(refused) => return Ok(call.refuse(refused)),
        };
        call.attempt = Attempt {
            route: call.context.routes.is_some().then_some(route),
            lane: Some(permit.lane()),
            ..Attempt::default()
        };
        call.context.read_ahead = self.0.settings.read_ahead;
        call.context.admitted_by = Some(self.0.id());
        let outcome = {
            let mut sending = pin!(next.send(call));
            match permit.lease() {
                None => sending.await,
                // The lease sees each wake-up, and so can tell when nobody polls the call.
                Some(lease) => {
                    let waker = Waker::from(Arc::clone(&lease));
                    let attended = |cx: &mut Context<'_>| {
                        lease.attend(cx.waker());
                        sending.as_mut().poll(&mut Context::from_waker(&waker))
                    };
                    poll_fn(attended).await
                }
            }
        };
        call.context.admitted_by = outer_permit;
        self.learn(call, permit, tenant, outcome)
    }
}

impl Admit {
    /// Waits until one of the request's routes has room, and returns that route.
    async fn wait(
        &self,
        call: &mut Call,
        tenant: Option<&Tenant>,
    ) -> Result<(usize, Permit), Refused> {
        let number = *(call.history.number).get_or_insert_with(|| ARRIVALS.fetch_add(1, Relaxed));
        let (arrived, mut now) = (Instant::now(), None);
        let queued = call.trace.queued(call.workload());
        let admission = loop {
            let at = now.unwrap_or(arrived);
            let (candidates, changes_at, is_sample) = self.candidates(call, at, now.is_none());
            let name = |candidate: &Candidate| self.name(call, candidate);
            let mut demand = self.demand(call, &candidates, &name, at);
            (demand.number, demand.tenant, demand.is_sample) = (number, tenant, is_sample);
            demand.changes_at = changes_at.map(|at| self.0.clock().seconds(at));
            let admission = match candidates.is_empty() {
                true => Admission::Refused((Refusal::Outage, None)),
                false => self.0.admit(demand).await,
            };
            match (admission, changes_at) {
                (Admission::Granted(route, permit), _) => break Ok((route, permit)),
                // A route that is backing off may yet serve it.
                (Admission::Refused((why, _)), Some(at))
                    if why != Refusal::ShuttingDown && why != Refusal::Cap =>
                {
                    Box::pin(async {
                        select(pin!(sleep_until(at)), pin!(self.0.closed())).await;
                    })
                    .await;
                    if self.0.is_closed() {
                        break Err((Refusal::ShuttingDown, None));
                    }
                }
                (Admission::Refused(refused), _) => break Err(refused),
                (Admission::Outdated, _) => {}
            }
            let changed_at = changes_at.filter(|_| !is_sample);
            now = Some(Instant::now().max(changed_at.unwrap_or(arrived)));
        };
        drop(queued);

        let left_at = admission
            .as_ref()
            .map_or_else(|_| Instant::now(), |it| it.1.granted_at());
        let waited = left_at.saturating_duration_since(arrived);
        call.history.waited += waited;
        let (route, mut permit) = admission?;
        if let Some(routes) = call.context.routes.clone() {
            routes.announce(call, route);
        }
        permit.count_in(call.trace.admitted(call.workload(), waited));
        Ok((route, permit))
    }

    /// The lanes that the request may use at `now`, when there will be others, and whether they are
    /// only a sample of a large pool, if it `may_sample`.
    fn candidates(
        &self,
        call: &Call,
        now: Instant,
        may_sample: bool,
    ) -> (SmallVec<[Candidate; 1]>, Option<Instant>, bool) {
        let head = &call.request.head;
        let Some(routes) = &call.context.routes else {
            let only = Candidate {
                lane: self.0.key_of(head, None, call.model()),
                route: call.context.settled.unwrap_or_default().0,
                rank: (0, 0),
                patience: (f64::INFINITY, f64::INFINITY),
                shuns_billing: false,
            };
            return (smallvec![only], None, false);
        };
        let (mut open, changes_at) = routes.open(call, now);
        let is_sample = may_sample && open.len() > 2 * SAMPLE;
        if is_sample {
            let best = open.partition_point(|it| it.rank == open[0].rank);
            open = (open[..best].sample(&mut rand::rng(), SAMPLE).copied()).collect();
        }
        let candidates = open.into_iter().map(|open| {
            let route = routes.get(open.route);
            Candidate {
                lane: self.0.key_of(head, route.account(), route.model(call)),
                route: open.route,
                rank: open.rank,
                patience: open.patience,
                shuns_billing: routes.shuns_billing(route),
            }
        });
        (candidates.collect(), changes_at, is_sample)
    }

    fn name(&self, call: &Call, candidate: &Candidate) -> LaneName {
        let head = &call.request.head;
        let route = call
            .context
            .routes
            .as_ref()
            .map(|it| it.get(candidate.route));
        let label = Label {
            host: route.map_or(message::host(head), |it| it.host(head)).into(),
            model: route
                .map_or(call.model(), |it| it.model(call))
                .map(Into::into),
            member: route.and_then(|it| it.member()),
        };
        self.0
            .name_of(head, route.and_then(|it| it.account()), label)
    }

    fn demand<'a>(
        &self,
        call: &'a Call,
        candidates: &'a [Candidate],
        name: &'a (dyn Fn(&Candidate) -> LaneName + Sync),
        arrived: Instant,
    ) -> Demand<'a> {
        let (clock, history, facts) = (self.0.clock(), &call.history, call.request.facts.as_ref());
        let mut most_queued = self.0.settings.most_queued;
        if let Some(routes) = &call.context.routes {
            most_queued.requests = most_queued.requests.min(routes.most_queued.requests);
            most_queued.bytes = most_queued.bytes.min(routes.most_queued.bytes);
        }
        let route = facts.map(|it| Route {
            class: it.class(),
            resource: it.resource(),
        });
        Demand {
            number: 0,
            workload: call.workload(),
            arrived: clock.seconds(arrived),
            deadline: call.deadline().map(|at| clock.seconds(at)),
            changes_at: None,
            is_sample: false,
            candidates,
            name,
            route: route.unwrap_or_default(),
            load: facts.map(|it| it.estimate()).unwrap_or_default().into(),
            cost: (call.request.head.extensions.get()).map(|cost: &Cost| (*cost).into()),
            tenant: None,
            bytes: call.request.body.buffered().len() as u64,
            most_queued,
            failures: history.attempts(),
            attempts_left: (history.attempt_cap)
                .map(|cap| cap.saturating_sub(history.primary_attempts())),
            progress: call.context.progress.as_ref(),
        }
    }

    /// Hands an outcome to the lane, and the lane's advice to the call.
    fn learn<E>(
        &self,
        call: &mut Call,
        mut permit: Permit,
        tenant: Option<Tenant>,
        outcome: Outcome<E>,
    ) -> Outcome<E> {
        let report = outcome.as_ref().ok().and_then(Report::of);
        if call.attempt.is_unsent
            || call.attempt.refused.is_some()
            || report.is_some_and(Report::is_cached)
        {
            permit.cancel();
            return outcome;
        }
        let mut unanswered = Verdict::new(match call.attempt.fault {
            Some(Fault::Fatal) => Kind::Rejected,
            _ => Kind::ServerError,
        });
        unanswered.maybe_processed = call.attempt.fault == Some(Fault::Unanswered);
        let verdict = report.map_or(&unanswered, Report::verdict);
        let (at, route) = (call.answered_at(), call.route().0);
        let answer = Answer {
            verdict,
            request: call.history.number.unwrap_or_default(),
            failed_before: call.history.tried(route).and_then(|it| it.passed),
            is_gone: call.attempt.is_gone,
            lane: 0,
        };
        let response = match &outcome {
            Ok(response) if verdict.kind == Kind::Ok => response,
            _ => {
                let advice = permit.observe(at, answer, None, None);
                call.attempt.advice = Some((advice, self.0.clone()));
                return outcome;
            }
        };

        let head = &call.request.head;
        let chosen = call.context.routes.as_ref().map(|routes| routes.get(route));
        let host = chosen.map_or(message::host(head), |it| it.host(head));
        let subject = (host, report.and_then(Report::model));
        let mut sink = UsageSink::new(
            &self.0,
            call.trace.token_counter(),
            subject,
            tenant.as_ref(),
        );
        // Other APIs report no tokens, and their downloads need not be searched or decompressed.
        let mut scanner = (!head.method.is_safe()).then(|| UsageScanner::new(response.headers()));
        if response.body().is_whole() {
            scanner
                .iter_mut()
                .for_each(|it| it.feed(response.body().buffered()));
            let usage = scanner.and_then(|scanner| scanner.usage());
            permit.observe(at, answer, usage, None);
            usage.into_iter().for_each(|usage| sink.report(usage));
            return outcome;
        }
        let idle = self.0.settings.stream_idle.as_secs_f64();
        let is_working = is_stream(response, call.is(|it| it.streams()));
        permit.observe(at, answer, None, is_working.then_some(idle));
        let mut rest = RestOfAnswer {
            permit,
            scanner,
            sink,
        };
        outcome.map(|it| it.map(|body| body.tap(move |chunk| rest.see(chunk, idle))))
    }
}

/// Whether the provider is still working on a body that is not whole yet.
fn is_stream(response: &Response<Body>, was_asked_for: bool) -> bool {
    let content_type = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|it| it.to_str().ok());
    let media_type = content_type.and_then(|it| it.split(';').next());
    let media_type = media_type.unwrap_or_default().trim();
    let is_json = media_type.ends_with("/json") || media_type.ends_with("+json");
    // A provider that knows the length has finished its work.
    let is_sized = response.body().size_hint().exact().is_some();
    media_type.ends_with("stream") && media_type.contains("event")
        || !is_sized && (was_asked_for || !is_json)
}

/// Follows an answer that is still arriving when the caller gets it.
struct RestOfAnswer {
    permit: Permit,
    scanner: Option<UsageScanner>,
    sink: UsageSink,
}

impl RestOfAnswer {
    fn see(&mut self, chunk: &[u8], idle: f64) {
        self.scanner.iter_mut().for_each(|it| it.feed(chunk));
        self.permit.renew(idle);
    }
}

impl Drop for RestOfAnswer {
    /// SDKs stop reading at a stream's closing event, so a drop is how many streams end.
    fn drop(&mut self) {
        if let Some(usage) = self.scanner.as_ref().and_then(UsageScanner::usage) {
            self.permit.settle(usage);
            self.sink.report(usage);
        }
    }
}
