//! Finds the places that a request can go: its own, a pool's members, and fallbacks.

mod affinity;
mod pool;
mod routes;

use std::{collections::HashMap, mem, sync::Arc};

use tower_headroom_core::{affinity::Keys, request};

pub use self::pool::{InvalidPool, Member, Pool};
pub(super) use self::routes::Routes;
use self::{affinity::Affinity, routes::Route};
use super::{Call, Next, Outcome, Stage};
use crate::{
    message::{Origin, Report, Target},
    schedule::{AccountKey, LaneKey},
    util::{Volume, digest},
};

/// A fallback or a pool's member, with all that can be worked out before any request.
struct Destination {
    id: u64,
    model: Option<String>,
    origin: Option<Origin>,
    /// The digest and the name of the origin's account.
    account: Option<(AccountKey, Vec<u8>)>,
    tier: u32,
    member: Option<(Arc<str>, Arc<str>)>,
}

impl Destination {
    /// `place` tells accounts apart whose credentials cannot be seen until a send.
    fn new(model: Option<String>, origin: Option<Origin>, place: &str) -> Self {
        let account = origin.as_ref().map(|origin| {
            let mut name = origin.account();
            name.extend(place.bytes().filter(|_| origin.has_lookup()));
            (LaneKey::account_named(&name), name)
        });
        Self {
            id: digest((&model, account.as_ref().map(|it| it.0))),
            model,
            origin,
            account,
            tier: 0,
            member: None,
        }
    }

    /// What stands for its account in the table of state. The request's own account is 0.
    fn home(&self) -> u64 {
        self.account.as_ref().map_or(0, |(key, _)| key[0])
    }
}

type Targets = Vec<(Target, Arc<Destination>)>;

/// The stage that gives a call its routes. Clones share what they know of state and prompts.
#[derive(Clone)]
pub(crate) struct Router {
    pools: Vec<Pool>,
    for_all: Targets,
    by_model: HashMap<String, Targets>,
    pub(crate) credentials: Vec<Origin>,
    pub(crate) spill: bool,
    pub(crate) on_billing: bool,
    pub(crate) most_queued: Volume,
    affinity: Arc<Affinity>,
}

impl Router {
    pub(crate) fn new() -> Self {
        Self {
            pools: Vec::new(),
            for_all: Vec::new(),
            by_model: HashMap::new(),
            credentials: Vec::new(),
            spill: false,
            on_billing: false,
            most_queued: Volume::MOST_QUEUED,
            affinity: Arc::default(),
        }
    }

    /// Adds a target for `model`, or for all models.
    pub(crate) fn add_target(&mut self, model: Option<String>, target: Target) {
        let list = match model {
            Some(model) => self.by_model.entry(model).or_default(),
            None => &mut self.for_all,
        };
        let (model, origin) = (
            target.model_name().map(Into::into),
            target.origin().cloned(),
        );
        let destination = Destination::new(model, origin, &format!("fallback {}", list.len()));
        list.push((target, Arc::new(destination)));
    }

    /// Adds a pool. A second one for the same model adds its members to the first.
    pub(crate) fn add_pool(&mut self, pool: Pool) {
        self.pools.push(pool);
    }

    /// The pools and the targets, for `Debug` output.
    pub(crate) fn settings(&self) -> (&[Pool], Vec<&Target>) {
        let targets = self.by_model.values().chain([&self.for_all]).flatten();
        (&self.pools, targets.map(|(target, _)| target).collect())
    }

    fn members<'a>(&'a self, model: Option<&'a str>) -> impl Iterator<Item = &'a Arc<Destination>> {
        let pools = self
            .pools
            .iter()
            .filter(move |it| Some(&*it.model) == model);
        pools.flat_map(|pool| pool.members.iter())
    }

    /// The primary, or its pool's members, and then each fallback that suits the request.
    fn list(&self, call: &Call) -> Vec<Route> {
        let route =
            |group, fallback: Option<&Target>, destination: Option<&Arc<Destination>>| Route {
                group,
                fallback: fallback.cloned(),
                destination: destination.cloned(),
                is_cached: false,
            };
        let mut all: Vec<_> = self
            .members(call.model())
            .map(|it| route(0, None, Some(it)))
            .collect();
        if all.is_empty() {
            all.push(route(0, None, None));
        }
        let suited = self
            .targets(call)
            .iter()
            .filter(|it| it.0.suits(call.model()));
        for (group, (target, destination)) in (1..).zip(suited) {
            let pool = target.model_name().filter(|_| target.origin().is_none());
            let before = all.len();
            all.extend(
                self.members(pool)
                    .map(|it| route(group, Some(target), Some(it))),
            );
            if all.len() == before {
                all.push(route(group, Some(target), Some(destination)));
            }
        }
        all
    }

    /// Only text can be made by another model: a vector or a fine-tuning job cannot.
    fn targets(&self, call: &Call) -> &[(Target, Arc<Destination>)] {
        match call.model().and_then(|model| self.by_model.get(model)) {
            Some(own) => own,
            None if call.is(|facts| facts.is_text_generation()) => &self.for_all,
            None => &[],
        }
    }

    /// Where a request goes that names no model but refers to state, such as a read by id: to the
    /// state's home, or if that is unknown, round the pools that have a member at its origin.
    fn holders(&self, call: &Call, home: Option<u64>) -> Vec<Route> {
        let is_near = |it: &Arc<Destination>| {
            it.origin
                .as_ref()
                .is_some_and(|it| it.serves(&call.request.head.uri))
        };
        let pools = self
            .pools
            .iter()
            .filter(|it| home.is_some() || it.members.iter().any(is_near));
        let targets = self
            .by_model
            .values()
            .chain([&self.for_all])
            .flatten()
            .filter(|_| home.is_some());
        let all = pools
            .flat_map(|it| it.members.iter())
            .chain(targets.map(|it| &it.1));
        let mut all: Vec<_> = all
            .filter(|it| it.origin.is_some() && home.is_none_or(|home| home == it.home()))
            .collect();
        all.sort_by_key(|it| it.home());
        all.dedup_by_key(|it| it.home());
        let route = |destination: &Arc<Destination>| Route {
            group: 0,
            fallback: None,
            destination: Some(Arc::clone(destination)),
            is_cached: false,
        };
        all.into_iter().map(route).collect()
    }

    fn has_other_accounts(&self) -> bool {
        let mut targets = self.by_model.values().chain([&self.for_all]).flatten();
        !self.pools.is_empty() || targets.any(|(target, _)| target.origin().is_some())
    }

    fn routes(&self, call: &mut Call) -> Option<Routes> {
        let uri = &call.request.head.uri;
        let credentials = self.credentials.iter().find(|it| it.serves(uri)).cloned();
        let has_choice = match call.model() {
            Some(_) => {
                self.members(call.model()).next().is_some() || !self.targets(call).is_empty()
            }
            None => self.has_other_accounts(),
        };
        let can_move = has_choice && !request::is_signed(&call.request.head) && call.keep();
        if !can_move && credentials.is_none() {
            return None;
        }
        let mut routes = Routes {
            all: self.list(call),
            credentials,
            affinity: None,
            seeks_state: false,
            spill: self.spill,
            on_billing: self.on_billing,
            most_queued: self.most_queued,
        };
        if !can_move {
            routes.all.truncate(1);
            routes.all[0].destination = None;
        } else if call.model().is_none() || routes.all.iter().any(|it| it.origin().is_some()) {
            self.apply_affinity(call, &mut routes);
        }
        (routes.all.len() > 1 || !routes.leaves_alone(0)).then_some(routes)
    }

    fn apply_affinity(&self, call: &Call, routes: &mut Routes) {
        let keys = Keys::read(&call.request.head, call.request.body.buffered());
        if !keys.state.is_empty() {
            let home = self.affinity.home(&keys);
            let holders = call
                .model()
                .map_or_else(|| self.holders(call, home), |_| Vec::new());
            if !holders.is_empty() {
                routes.all = holders;
            }
            let all = &mut routes.all;
            match home.filter(|home| all.iter().any(|it| it.home() == *home)) {
                Some(home) => all.retain(|it| it.home() == home),
                // State of unknown origin is with the primary, and no other account can serve it.
                None => {
                    let homes =
                        Vec::from_iter(all.iter().filter(|it| it.group == 0).map(Route::home));
                    all.retain(|it| homes.contains(&it.home()));
                    routes.seeks_state = homes.len() > 1;
                }
            }
            // What is left may be a fallback, which then stands where the primary did.
            let first = all[0].group;
            all.iter_mut().for_each(|route| route.group -= first);
        }
        let cached_at = self.affinity.cached_at(&keys);
        for route in &mut routes.all {
            route.is_cached = route
                .destination
                .as_ref()
                .is_some_and(|it| Some(it.id) == cached_at);
        }
        routes.affinity = Some((Arc::clone(&self.affinity), keys));
    }
}

impl Stage for Router {
    async fn run<N: Next>(&self, call: &mut Call, next: &N) -> Outcome<N::Error> {
        let Some(routes) = self.routes(call).map(Arc::new) else {
            return next.send(call).await;
        };
        // Routes are known by their number, so those of a router further out are put aside.
        let is_nested = call.context.routes.is_some() || call.context.settled.is_some();
        let outer = is_nested.then(|| Box::new((call.route(), mem::take(&mut call.history.tried))));
        let outer_routes = call.context.routes.replace(Arc::clone(&routes));
        let settled = call.context.settled.take();

        let mut outcome = next.send(call).await;
        if let Some(report) = outcome.as_mut().ok().and_then(Report::of_mut) {
            report.tried = routes.models_tried(call);
        }
        (call.context.routes, call.context.settled) = (outer_routes, settled);
        if let Some(((route, is_fallback), tried)) = outer.map(|outer| *outer) {
            call.history.tried = tried;
            call.history.tried_mut(route, is_fallback).sends += 1;
            (call.attempt.route, call.attempt.is_recorded) = (None, false);
        }
        outcome
    }
}
