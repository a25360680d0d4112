//! The places that one request can go, and the order in which it prefers them.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode, request::Parts};
use tokio::time::Instant;
use tower_headroom_core::{Kind, Seconds, affinity::Keys};

use super::{Destination, affinity::Affinity};
use crate::{
    engine::{Call, history::Tried},
    message::{self, Body, Origin, Report, Target},
    schedule::Account,
    util::Volume,
};

/// A wait that a person does not notice, and that is not worth another model or tier.
const UNNOTICED_WAIT: Seconds = 0.1;

/// How long a conversation waits for the member that has its prompt cached.
const WORTH_A_CACHE: Seconds = 1.5;

/// Background work stays for its first attempt and two retries before it falls back.
const BACKGROUND_SENDS: u32 = 3;

/// One place that a request can go.
pub(crate) struct Route {
    /// 0 for the primary or its pool's members, and from 1 for each fallback.
    pub(super) group: u32,
    pub(super) fallback: Option<Target>,
    /// None where nothing changes.
    pub(super) destination: Option<Arc<Destination>>,
    /// The request's prompt is cached there.
    pub(super) is_cached: bool,
}

pub(crate) struct Routes {
    pub(super) all: Vec<Route>,
    /// The credentials for the request's own origin.
    pub(super) credentials: Option<Origin>,
    pub(super) affinity: Option<(Arc<Affinity>, Keys)>,
    /// The request refers to state whose home is unknown, so a "not found" moves it on.
    pub(crate) seeks_state: bool,
    pub(super) spill: bool,
    pub(super) on_billing: bool,
    pub(crate) most_queued: Volume,
}

/// A route that may be used now. See [`Candidate`](crate::schedule::Candidate) for the fields.
#[derive(Clone, Copy)]
pub(crate) struct Open {
    pub(crate) route: usize,
    pub(crate) rank: (u32, u32),
    pub(crate) patience: (Seconds, Seconds),
}

impl Route {
    pub(crate) fn is_fallback(&self) -> bool {
        self.group > 0
    }

    /// Whether it is a fallback or a member, and not where the request was addressed to.
    pub(crate) fn is_elsewhere(&self) -> bool {
        self.destination.is_some()
    }

    pub(super) fn origin(&self) -> Option<&Origin> {
        self.destination.as_ref()?.origin.as_ref()
    }

    /// Its account, unless that is the request's own.
    pub(crate) fn account(&self) -> Account<'_> {
        let (key, name) = self.destination.as_ref()?.account.as_ref()?;
        Some((*key, name))
    }

    /// What stands for its account in the table of state.
    pub(super) fn home(&self) -> u64 {
        self.destination.as_ref().map_or(0, |it| it.home())
    }

    /// The model that `call` would name there. A request that names none is not given one.
    pub(crate) fn model<'a>(&'a self, call: &'a Call) -> Option<&'a str> {
        let own = self.destination.as_ref().and_then(|it| it.model.as_deref());
        call.model().map(|asked| {
            own.or(self.fallback.as_ref().and_then(Target::model_name))
                .unwrap_or(asked)
        })
    }

    pub(crate) fn host<'a>(&'a self, head: &'a Parts) -> &'a str {
        let own = self.origin().and_then(|origin| origin.url().host());
        own.unwrap_or_else(|| message::host(head))
    }

    /// Its pool and its name there.
    pub(crate) fn member(&self) -> Option<(Arc<str>, Arc<str>)> {
        self.destination.as_ref()?.member.clone()
    }
}

impl Routes {
    pub(crate) fn get(&self, route: usize) -> &Route {
        &self.all[route]
    }

    /// Whether the request would go by `route` just as it came.
    pub(crate) fn leaves_alone(&self, route: usize) -> bool {
        self.all[route].destination.is_none() && self.credentials.is_none()
    }

    /// Only another account can help one that needs money, and only the user may decide that it does.
    pub(crate) fn shuns_billing(&self, route: &Route) -> bool {
        route.group > 0 && !(self.on_billing && route.origin().is_some())
    }

    /// The routes that `call` may use at `now`, best first, and when there will be others.
    pub(crate) fn open(&self, call: &Call, now: Instant) -> (Vec<Open>, Option<Instant>) {
        let history = &call.history;
        let primaries = self.all.partition_point(|route| route.group == 0);
        let groups = self.all.last().map_or(1, |route| route.group + 1);
        let sends_before_fallback = match call.is_interactive() {
            true => primaries.min(2) as u32,
            false => BACKGROUND_SENDS,
        };
        // Each group gets a few sends in each round. A spent allowance ends its part at once.
        let mut rounds = vec![0; groups as usize];
        for tried in &history.tried {
            let is_spent = tried.kind == Kind::QuotaExhausted && primaries == 1;
            let sends = tried
                .sends
                .max(if is_spent { sends_before_fallback } else { 0 });
            rounds[self.all[tried.route].group as usize] += sends;
        }
        rounds
            .iter_mut()
            .for_each(|it| *it /= sends_before_fallback.max(1));
        let may_spill = call.is_interactive() || self.spill || rounds.iter().any(|it| *it > 0);
        let to_fallback = if may_spill {
            UNNOTICED_WAIT
        } else {
            Seconds::INFINITY
        };
        let is_unpaid = |route| {
            history
                .tried(route)
                .is_some_and(|it| it.kind == Kind::Billing)
        };
        let (needs_money, may_move) = (
            primaries > 0 && (0..primaries).all(is_unpaid),
            call.may_repeat(false),
        );

        let mut all = Vec::with_capacity(self.all.len());
        for (index, route) in self.all.iter().enumerate() {
            let is_allowed = (may_move || route.destination.is_none())
                && !(needs_money && self.shuns_billing(route));
            let opens_at = history
                .opens_at(now, index, route.group > 0)
                .filter(|_| is_allowed);
            let Some(opens_at) =
                opens_at.filter(|at| *at <= now || call.deadline().is_none_or(|it| *at <= it))
            else {
                continue;
            };
            let sends = history.tried(index).map_or(0, |it| it.sends.min(0xff));
            let tier = route
                .destination
                .as_ref()
                .map_or(0, |it| it.tier.min(0xff_fffe));
            let (tier, to_tier) = match route.is_cached {
                true => (0, WORTH_A_CACHE),
                false => (tier + 1, UNNOTICED_WAIT),
            };
            let open = Open {
                route: index,
                rank: (
                    rounds[route.group as usize] * groups + route.group,
                    sends << 24 | tier,
                ),
                patience: (to_tier, to_fallback),
            };
            all.push((open, opens_at));
        }
        all.sort_by_key(|(open, _)| open.rank);

        let changes_at = all.iter().map(|(_, at)| *at).filter(|at| *at > now).min();
        // Background work waits out the primary's backoff, rather than change its model at once.
        let best = all.first().map(|(open, _)| open.rank.0);
        let is_resting = !all
            .iter()
            .any(|(open, at)| Some(open.rank.0) == best && *at <= now);
        let usable = all
            .into_iter()
            .filter(|(_, at)| *at <= now && (may_spill || !is_resting));
        (usable.map(|(open, _)| open).collect(), changes_at)
    }

    /// Chooses without a scheduler: at random among the best.
    pub(crate) fn pick(&self, call: &Call) -> usize {
        let open = self.open(call, Instant::now()).0;
        let best = open.iter().take_while(|it| it.rank == open[0].rank).count();
        open.get(rand::random_range(0..best.max(1)))
            .map_or(0, |it| it.route)
    }

    /// Tells operators that `call` goes by `route`.
    pub(crate) fn announce(&self, call: &mut Call, index: usize) {
        let (route, mut trace) = (&self.all[index], std::mem::take(&mut call.trace));
        if route.destination.is_some() || !call.history.tried.is_empty() {
            let is_new = call
                .history
                .tried
                .iter()
                .all(|it| self.all[it.route].group != route.group);
            let from = call
                .model()
                .or(Some(""))
                .filter(|_| route.group > 0 && is_new);
            trace.turn_to(route.host(&call.request.head), route.model(call), from);
        }
        call.trace = trace;
    }

    /// The request as it goes by `route`.
    pub(crate) fn adapt(&self, call: &Call, route: usize) -> Option<(Parts, Bytes)> {
        let (route, request) = (&self.all[route], &call.request);
        let model = route
            .model(call)
            .filter(|model| Some(*model) != call.model());
        let change = (model, route.origin());
        let adapted = Target::adapt(
            route.fallback.as_ref(),
            change,
            &request.head,
            request.body.buffered(),
        )?;
        if let (Some((affinity, keys)), Some(destination)) = (&self.affinity, &route.destination)
            && destination.member.is_some()
        {
            affinity.note_prompt(keys, destination.id);
        }
        Some(adapted)
    }

    /// The origin whose credentials a request by `route` gets. Those that are fixed are then in `head`.
    pub(crate) fn credentials(&self, route: usize, head: &mut Parts) -> Option<&Origin> {
        self.all[route].origin().or_else(|| {
            let own = self
                .credentials
                .as_ref()
                .filter(|it| it.serves(&head.uri))?;
            own.add_fixed_headers(head);
            Some(own)
        })
    }

    /// Whether a rejection is about `route` itself, so that another may do better.
    pub(crate) fn is_gone(&self, route: usize, status: StatusCode, report: &Report) -> bool {
        let is_our_key = self.all[route].member().is_some() && status == StatusCode::UNAUTHORIZED;
        self.all.len() > 1
            && report.verdict.kind == Kind::Rejected
            && (report.verdict.model_gone || is_our_key)
    }

    /// Says who answered, remembers the state that was made, and gives the answer its caller's form.
    pub(crate) fn finish(&self, route: usize, mut response: Response<Body>) -> Response<Body> {
        let route = &self.all[route];
        let Some(report) = Report::of_mut(&mut response) else {
            return response;
        };
        report.fallback = route.fallback.clone().or(report.fallback.take());
        report.member = route
            .member()
            .map(|(_, name)| name)
            .or(report.member.take());
        let (is_ok, is_local) = (report.verdict.kind == Kind::Ok, report.local);
        if let Some((affinity, keys)) = self.affinity.as_ref().filter(|_| is_ok) {
            affinity.note_state(keys, route.home(), &mut response);
        }
        match &route.fallback {
            Some(target) if !is_local => target.adapt_response(response),
            _ => response,
        }
    }

    /// The models that `call` has been sent for, if it went beyond its primary.
    pub(super) fn models_tried(&self, call: &Call) -> Vec<String> {
        let was_sent = |it: &&Tried| it.sends > 0 && it.is_fallback;
        let mut fallbacks: Vec<_> = call
            .history
            .tried
            .iter()
            .filter(was_sent)
            .map(|it| &self.all[it.route])
            .collect();
        fallbacks.dedup_by_key(|route| route.group);
        let primary = (!fallbacks.is_empty()).then_some(call.model());
        let models = primary
            .into_iter()
            .chain(fallbacks.iter().map(|it| it.model(call)));
        models
            .map(|model| model.unwrap_or_default().to_owned())
            .collect()
    }
}
