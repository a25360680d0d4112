//! The cost of one ordinary call, through each layer and each stack.

use tower::{Layer, ServiceBuilder};
use tower_headroom::{
    ConcurrencyGateLayer, HeadroomLayer, ModelFallbackLayer, QuotaPacerLayer,
    RateLimitClassifyLayer, RetryAfterBackoffLayer, RetryBudgetLayer, Target,
};

use crate::{
    fixture::{Question, Upstream},
    peers,
    timing::{calls, compare, table},
};

const BARE: &str = "no layer";
const BARE_REQWEST: &str = "reqwest-middleware with no middleware";
const REQWEST_RETRY: &str = "reqwest-retry";
const RESILIENCE: &str = "tower-resilience: fallback + retry + rate limiter + bulkhead";
const FOUR_LAYERS: &str = "budget + fallback + retry + gate, as four layers";
const PRESET: &str = "`HeadroomLayer`";

pub(crate) fn run() {
    macro_rules! through {
        ($layer:expr) => {
            through!($layer, Upstream::usual())
        };
        ($layer:expr, $upstream:expr) => {
            calls($layer.layer($upstream), vec![Question::usual()])
        };
    }
    let fallback = || ModelFallbackLayer::new().target(Target::model("spare"));
    let four = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new())
        .layer(fallback())
        .layer(RetryAfterBackoffLayer::new())
        .layer(ConcurrencyGateLayer::new())
        .into_inner();
    let (names, mut contenders): (Vec<_>, Vec<_>) = [
        (BARE, calls(Upstream::usual(), vec![Question::usual()])),
        (BARE_REQWEST, peers::reqwest(false)),
        (
            "tower: retry + budget + concurrency limit + timeout",
            peers::tower(),
        ),
        (REQWEST_RETRY, peers::reqwest(true)),
        (RESILIENCE, peers::tower_resilience()),
        (FOUR_LAYERS, through!(four)),
        (PRESET, through!(HeadroomLayer::new())),
        (
            "`RateLimitClassify` alone",
            through!(RateLimitClassifyLayer::new()),
        ),
        ("`RetryBudget` alone", through!(RetryBudgetLayer::new())),
        ("`ModelFallback` alone", through!(fallback())),
        (
            "`RetryAfterBackoff` alone",
            through!(RetryAfterBackoffLayer::new()),
        ),
        (
            "`ConcurrencyGate` alone",
            through!(ConcurrencyGateLayer::new()),
        ),
        ("`QuotaPacer` alone", through!(QuotaPacerLayer::new())),
        (
            "a provider's 429 through `RetryAfterBackoff`",
            through!(RetryAfterBackoffLayer::new(), Upstream::refusing()),
        ),
        (
            "a local refusal by `HeadroomLayer`",
            through!(HeadroomLayer::new(), Upstream::refusing()),
        ),
    ]
    .into_iter()
    .unzip();

    let figures = compare(&mut contenders, 1_001, 100);
    let figure = |name| &figures[names.iter().position(|other| *other == name).unwrap()];
    let added = |name| {
        let (with, without) = (
            figure(name),
            figure(if name == REQWEST_RETRY {
                BARE_REQWEST
            } else {
                BARE
            }),
        );
        (
            with.nanos - without.nanos,
            with.allocations - without.allocations,
        )
    };
    table(&["2 KB request", "added ns", "added allocations"]);
    for name in &names[2..] {
        let (nanos, allocations) = added(name);
        println!("| {name} | {nanos:.0} | {allocations:.0} |");
    }
    let ratio = |name| added(name).0 / added(RESILIENCE).0;
    println!("\nThe service alone takes {:.0} ns.", figure(BARE).nanos);
    println!(
        "The preset adds {:.2} times as much as tower-resilience.",
        ratio(PRESET)
    );
}
