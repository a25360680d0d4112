//! Makes a random world from a seed.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tower_headroom::Workload;

use crate::{
    failures::Failure,
    world::{
        Account, Allowance, Arrivals, Disclosure, Fault, Flow, Route, SPARE, Scope, Setup, World,
    },
};

const HOUR: u64 = 3_600_000;

pub(crate) fn world(seed: u64) -> World {
    let mut draw = Draw(StdRng::seed_from_u64(seed));
    let mut world = World {
        luck: seed,
        setup: draw.setup(),
        ..World::default()
    };
    let flows = draw.pick(&[1, 2, 2, 3, 4]);
    for _ in 0..flows {
        let calls = draw.between(30, 300) as usize / flows;
        world.flows.push(draw.flow(calls, world.flows.first()));
    }
    for _ in 0..draw.pick(&[0, 1, 1, 1, 1, 1, 2, 2, 2, 3]) {
        world.faults.push(draw.fault(&world));
    }
    world
}

struct Draw(StdRng);

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    /// Each order of magnitude is as likely as the next.
    fn between(&mut self, least: u64, most: u64) -> u64 {
        let exponent = self
            .0
            .random_range((least as f64).ln()..=(most as f64).ln());
        exponent.exp().round() as u64
    }

    fn setup(&mut self) -> Vec<Setup> {
        let (members, per_minute) = (self.pick(&[2, 3, 4]), self.between(10, 600));
        let chances = [
            (Setup::Pool { members }, 0.25),
            (Setup::Fallback, 0.15),
            (Setup::OwnLimit { per_minute }, 0.1),
        ];
        let is_chosen = |(setup, chance)| self.0.random_bool(chance).then_some(setup);
        chances.into_iter().filter_map(is_chosen).collect()
    }

    /// Later flows tend to resemble the first, so that they share its lane or class.
    fn flow(&mut self, calls: usize, first: Option<&Flow>) -> Flow {
        use Route::*;
        let routes: &[_] = match first {
            Some(first) if first.route.names_a_model() && self.0.random_bool(0.8) => {
                &[Chat, Chat, FlexChat, SearchChat, Embeddings, CountTokens]
            }
            Some(_) => &[GetUser, Search, GetMany, PostOrder],
            None => &[
                Chat, Chat, Chat, Chat, Embeddings, GetUser, GetMany, PostOrder,
            ],
        };
        let starts = [
            0,
            0,
            self.between(100, 60_000),
            self.between(1_000, 8 * HOUR),
        ];
        let latencies = [self.between(2, 300_000), self.between(100, 20_000)];
        Flow {
            calls,
            start: first.map_or(0, |_| self.pick(&starts)),
            arrivals: self.arrivals(calls),
            workload: self.pick(&[Workload::Background, Workload::Interactive]),
            latency: self.pick(&latencies),
            route: self.pick(routes),
            model: self.pick(&[0, 0, 0, 1]),
            key: self.pick(&[0, 0, 0, 0, 1]),
            tenants: self.pick(&[0, 0, 0, 1, 2, 20]),
        }
    }

    fn arrivals(&mut self, calls: usize) -> Arrivals {
        match self.0.random_range(0..8) {
            0..3 => Arrivals::Poisson {
                gap: self.between(10, 20_000),
            },
            3 => Arrivals::Bursts {
                size: calls,
                gap: 0,
            },
            4 | 5 => Arrivals::Bursts {
                size: self.between(2, 40) as usize,
                gap: self.between(1_000, 2 * HOUR),
            },
            kind => Arrivals::Loop {
                workers: if kind == 6 {
                    1
                } else {
                    self.between(2, 32) as usize
                },
                pause: self.pick(&[0, 0, 100, 3_000]),
            },
        }
    }

    /// Each fault is aimed at one flow, at a time when it is under way.
    fn fault(&mut self, world: &World) -> Fault {
        let flow = self.pick(&world.flows);
        let scope = self.scope(world, &flow);
        match self.0.random_range(0..10) {
            0 | 1 => {
                let percent = self.pick(&[2, 5, 10, 20]);
                Fault::Always(Scope::Inputs { percent }, self.failure(Scope::All))
            }
            2 | 3 if scope != Scope::All => Fault::Always(scope, self.failure(scope)),
            2..7 => {
                let is_total = self.0.random();
                Fault::Outage {
                    scope,
                    failure: match self.0.random_range(0..8) {
                        0 if is_total => self.failure(scope),
                        1 => self.pick(&Failure::THROTTLES),
                        _ => self.pick(&Failure::SERVER_FAILURES),
                    },
                    percent: if is_total {
                        100
                    } else {
                        self.pick(&[3, 10, 30, 50])
                    },
                    start: flow.start + self.pick(&[0, 1, 3]) * duration(&flow) / 6,
                    length: self.between(1_000, if is_total { HOUR / 4 } else { 8 * HOUR }),
                }
            }
            7 => Fault::Once {
                call: self.between(1, 30) as usize - 1,
                failure: self.failure(Scope::All),
            },
            _ => self.limit(scope),
        }
    }

    fn scope(&mut self, world: &World, flow: &Flow) -> Scope {
        let mut scopes = vec![
            Scope::All,
            Scope::All,
            Scope::OnRoute(flow.route),
            Scope::OnRoute(flow.route),
            Scope::OnModel(flow.model),
            Scope::OnAccount(Account::Key(flow.key)),
        ];
        for setup in &world.setup {
            match *setup {
                Setup::Pool { members } => {
                    scopes.extend((0..members).map(Account::Member).map(Scope::OnAccount));
                }
                Setup::Fallback => scopes.push(Scope::OnModel(SPARE)),
                Setup::OwnLimit { .. } => {}
            }
        }
        self.pick(&scopes)
    }

    fn failure(&mut self, scope: Scope) -> Failure {
        match self.0.random_range(0..4) {
            0 if matches!(scope, Scope::OnAccount(_)) => Failure::NoCredit,
            0 | 1 => self.pick(&Failure::REJECTIONS),
            2 => self.pick(&Failure::THROTTLES),
            _ => self.pick(&Failure::SERVER_FAILURES),
        }
    }

    fn limit(&mut self, scope: Scope) -> Fault {
        use Disclosure::*;
        let (size, period) = (self.between(5, 200), self.pick(&[1_000, 10_000, 60_000]));
        let disclosure = self.pick(&[Silent, Hints, Headers, NamedHeaders]);
        match self.0.random_range(0..5) {
            0 | 1 => Fault::Limit(scope, Allowance::Bucket { size, period }, disclosure),
            2 | 3 => Fault::Limit(scope, Allowance::Window { size, period }, disclosure),
            _ => Fault::Limit(
                scope,
                Allowance::InFlight(self.between(2, 50) as usize),
                Silent,
            ),
        }
    }
}

/// About how long the flow's calls go on arriving.
fn duration(flow: &Flow) -> u64 {
    match flow.arrivals {
        Arrivals::Poisson { gap } => flow.calls as u64 * gap,
        Arrivals::Bursts { size, gap } => (flow.calls / size) as u64 * gap,
        Arrivals::Loop { workers, pause } => (flow.calls / workers) as u64 * (flow.latency + pause),
    }
}
