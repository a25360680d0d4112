//! A world: some traffic, and what goes wrong for it. All times are in milliseconds.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use tower_headroom::Workload;

use crate::failures::Failure;

/// The model that a pool serves, if the world has one.
pub(crate) const MAIN: u8 = 0;
/// The model that the user's own limit is for, if the world has one.
pub(crate) const CAPPED: u8 = 1;
/// The fallback model, which no flow asks for.
pub(crate) const SPARE: u8 = 9;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct World {
    /// Fixes the arrivals, the latencies and whom chance strikes.
    pub(crate) luck: u64,
    pub(crate) setup: Vec<Setup>,
    pub(crate) flows: Vec<Flow>,
    pub(crate) faults: Vec<Fault>,
}

/// What the user configures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Setup {
    /// The plain loop takes the members in turn.
    Pool { members: u8 },
    /// The plain loop has none.
    Fallback,
    /// The plain loop ignores it.
    OwnLimit { per_minute: u64 },
}

/// Calls of one kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Flow {
    pub(crate) calls: usize,
    pub(crate) start: u64,
    pub(crate) arrivals: Arrivals,
    pub(crate) workload: Workload,
    /// Each answer takes from half of this to half as much again.
    pub(crate) latency: u64,
    pub(crate) route: Route,
    pub(crate) model: u8,
    pub(crate) key: u8,
    /// How many tenants the calls are spread over. With none, they name no tenant.
    pub(crate) tenants: u8,
}

impl Flow {
    pub(crate) const USUAL: Self = Self {
        calls: 30,
        start: 0,
        arrivals: Arrivals::Poisson { gap: 100 },
        workload: Workload::Background,
        latency: 200,
        route: Route::Chat,
        model: MAIN,
        key: 0,
        tenants: 0,
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arrivals {
    Poisson {
        gap: u64,
    },
    Bursts {
        size: usize,
        gap: u64,
    },
    /// Each worker makes its next call a pause after its last has ended.
    Loop {
        workers: usize,
        pause: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    Chat,
    /// A chat on the flex service tier.
    FlexChat,
    /// A chat with a server-side tool.
    SearchChat,
    Embeddings,
    CountTokens,
    GetUser,
    Search,
    /// GETs of eight different paths.
    GetMany,
    PostOrder,
}

impl Route {
    pub(crate) fn is_get(self) -> bool {
        matches!(self, Self::GetUser | Self::Search | Self::GetMany)
    }

    pub(crate) fn names_a_model(self) -> bool {
        !self.is_get() && self != Self::PostOrder
    }

    pub(crate) fn is_safe(self) -> bool {
        !matches!(self, Self::SearchChat | Self::PostOrder)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// Every send in the scope fails.
    Always(Scope, Failure),
    /// For a time, this share of the sends in the scope fails.
    Outage {
        scope: Scope,
        failure: Failure,
        percent: u64,
        start: u64,
        length: u64,
    },
    /// The first send of one call fails.
    Once { call: usize, failure: Failure },
    /// The sends in the scope share an allowance, which each account has to itself.
    Limit(Scope, Allowance, Disclosure),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    All,
    /// Calls that nothing but their input sets apart.
    Inputs {
        percent: u64,
    },
    OnRoute(Route),
    OnModel(u8),
    OnAccount(Account),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Account {
    Key(u8),
    Member(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Allowance {
    Bucket { size: u64, period: u64 },
    Window { size: u64, period: u64 },
    InFlight(usize),
}

/// How much a limit tells its clients. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Disclosure {
    Silent,
    Hints,
    Headers,
    NamedHeaders,
}

/// One request of a flow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) id: usize,
    pub(crate) flow: Flow,
    pub(crate) latency: u64,
}

/// Where a send of a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lane {
    pub(crate) account: Account,
    pub(crate) model: Option<u8>,
}

impl Call {
    /// Equal for calls with the same route and variant.
    pub(crate) fn class(&self) -> (Route, usize) {
        match self.flow.route {
            Route::GetMany => (Route::GetMany, self.id % 8),
            route => (route, 0),
        }
    }

    pub(crate) fn model(&self) -> Option<u8> {
        self.flow.route.names_a_model().then_some(self.flow.model)
    }
}

impl World {
    pub(crate) fn calls(&self) -> Vec<Call> {
        let flows = self.flows.iter();
        let flows = flows.flat_map(|flow| std::iter::repeat_n(*flow, flow.calls));
        let call = |(id, flow): (usize, Flow)| {
            let latency = flow.latency as f64 * (0.5 + self.chance(("latency", id)));
            let latency = latency.ceil() as u64;
            Call { id, flow, latency }
        };
        flows.enumerate().map(call).collect()
    }

    /// A number from 0 to 1 that depends only on the world's luck and on `event`.
    pub(crate) fn chance(&self, event: impl Hash) -> f64 {
        let mut hasher = DefaultHasher::new();
        (self.luck, event).hash(&mut hasher);
        (hasher.finish() >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// The lanes that a call may take, without its fallback.
    pub(crate) fn lanes(&self, call: &Call) -> Vec<Lane> {
        let model = call.model();
        let lane = |account| Lane { account, model };
        let members = self.setup.iter().find_map(|setup| match setup {
            Setup::Pool { members } if model == Some(MAIN) => Some(*members),
            _ => None,
        });
        match members {
            Some(members) => (0..members).map(Account::Member).map(lane).collect(),
            None => vec![lane(Account::Key(call.flow.key))],
        }
    }

    pub(crate) fn covers(&self, scope: Scope, call: &Call, lane: Lane) -> bool {
        match scope {
            Scope::All => true,
            Scope::Inputs { percent } => self.chance(("input", call.id)) * 100.0 < percent as f64,
            Scope::OnRoute(route) => call.flow.route == route,
            Scope::OnModel(model) => lane.model == Some(model),
            Scope::OnAccount(account) => lane.account == account,
        }
    }

    /// Whether there is a lane on which the call does not always fail.
    pub(crate) fn is_sound(&self, call: &Call) -> bool {
        self.lanes(call).into_iter().any(|lane| {
            let dooms =
                |fault: &_| matches!(*fault, Fault::Always(scope, _) if self.covers(scope, call, lane));
            !self.faults.iter().any(dooms)
        })
    }
}

/// The Rust expression for the world, as `kept.rs` needs it.
impl fmt::Display for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "World {{ luck: {}, setup: vec!{:?}, flows: vec![",
            self.luck, self.setup
        )?;
        for flow in &self.flows {
            write!(f, "    Flow {{ ")?;
            macro_rules! unusual {
                ($($field:ident),*) => {$(
                    if flow.$field != Flow::USUAL.$field {
                        write!(f, "{}: {:?}, ", stringify!($field), flow.$field)?;
                    }
                )*};
            }
            unusual!(
                calls, start, arrivals, workload, latency, route, model, key, tenants
            );
            writeln!(f, "..Flow::USUAL }},")?;
        }
        writeln!(f, "], faults: vec![")?;
        for fault in &self.faults {
            writeln!(f, "    {fault:?},")?;
        }
        write!(f, "] }}")
    }
}
