//! Pacing against limiters of every shape. The benchmarks run the same worlds, and more of them.

#[path = "../../benches/limiters/awkward.rs"]
mod awkward;
#[path = "../../benches/proxies/proxy.rs"]
#[expect(dead_code, reason = "only the benchmark starts HAProxy")]
mod proxy;
#[path = "../../benches/limiters/random.rs"]
mod random;
#[path = "../../benches/limiters/world.rs"]
#[expect(dead_code, reason = "only the benchmark prints timelines")]
mod world;

use std::time::Duration;

use futures_util::future::join_all;
use rayon::prelude::*;
use tower::{Layer, ServiceExt};
use tower_headroom::HeadroomLayer;
use tower_headroom_test::{Dialect, Limit, Mock, Quota, Reply, Unit, serve};

use crate::{
    proxy::{Limiter, Proxy},
    random::quantile,
    world::World,
};

#[test]
fn awkward_limiters_are_used_nearly_in_full() {
    awkward::all()
        .into_par_iter()
        .for_each(|(mut world, least)| {
            // In a run this short, the start weighs more.
            world.length = Duration::from_millis(359_999);
            let (outcome, about) = (world.run(1), world.about);
            assert!(
                outcome.used >= least - 10.0,
                "{about}: {}% used",
                outcome.used
            );
            assert!(
                outcome.refused <= 15.0,
                "{about}: {} refused",
                outcome.refused
            );
            assert_eq!(outcome.lost, 0, "{about}");
        });
}

#[test]
fn random_limiters_are_used_nearly_in_full() {
    let run = |seed| {
        let draw = random::draw(seed, 1, 0.7);
        let outcome = draw.world.run(seed);
        assert!(
            outcome.used >= 60.0,
            "{:?}: {}% used",
            draw.classes,
            outcome.used
        );
        outcome
    };
    let runs: Vec<_> = (0..20).into_par_iter().map(run).collect();
    let used = |share| quantile(runs.iter().map(|run| run.used), share);
    assert!(
        used(0.5) >= 97.0 && used(0.1) >= 85.0,
        "{} and {}",
        used(0.5),
        used(0.1)
    );
    assert!(quantile(runs.iter().map(|run| run.refused), 0.5) <= 5.0);
    // Of some 20,000 requests. Jitter is not seeded, and can make one meet a refusal at each attempt.
    assert!(runs.iter().map(|run| run.lost).sum::<usize>() <= 2);
}

#[test]
fn several_clients_on_a_tiny_quota_lose_hardly_a_request() {
    for dialect in [Dialect::OpenAi, Dialect::Azure, Dialect::Silent] {
        let world = World {
            clients: 4,
            ..World::new("", dialect, Quota::requests_per_minute(30))
        };
        let outcome = world.run(1);
        let most = if dialect == Dialect::OpenAi { 0 } else { 2 };
        assert!(outcome.lost <= most, "{dialect:?}: {} lost", outcome.lost);
        assert!(outcome.used >= 90.0, "{dialect:?}: {}% used", outcome.used);
    }
}

/// Small requests pass while a large one is refused, which must not pass for its own fault.
#[test]
fn a_large_request_gets_through_a_limit_on_tokens() {
    let limit = Limit::new(20_000, Duration::from_secs(60)).weighted();
    let quota = Quota::unlimited().limit(Unit::Tokens, limit);
    for dialect in [Dialect::OpenAi, Dialect::Silent] {
        let world = World {
            unit: Unit::Tokens,
            ..World::new("", dialect, quota.clone())
        };
        assert_eq!(world.run(1).lost, 0, "{dialect:?}");
    }
}

/// Resends are refused again while other calls pass, which must not pass for their own fault.
#[test]
fn resends_are_paced_under_a_silent_limit() {
    let world = World {
        workers: 100,
        length: Duration::from_secs(1_800),
        ..World::new("", Dialect::Silent, Quota::requests_per_minute(60))
    };
    let world = world.with(|provider| provider.latency(Duration::from_secs(10), 0.4));
    let runs: Vec<_> = (0..4).into_par_iter().map(|seed| world.run(seed)).collect();
    let refused: Vec<_> = runs.iter().map(|run| run.refused).collect();
    assert!(refused.iter().sum::<f64>() / 4.0 <= 4.0, "{refused:?}");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_burst_gets_through_nginx_with_few_refusals() {
    let answer = Reply::ok().after(Duration::from_millis(200));
    let upstream = serve(Mock::new([]).then_always(answer)).await.unwrap();
    let limiter = Limiter::nginx_rate(30, "burst=30 nodelay");
    let proxy = Proxy::start(&limiter, upstream.address()).await.unwrap();
    let client = HeadroomLayer::new().layer(proxy.client());

    let responses = join_all((0..300).map(|n| client.clone().oneshot(proxy.request(n)))).await;
    let served = responses.iter().flatten().filter(|it| it.status() == 200);
    assert_eq!(served.count(), 300);
    // The bound leaves room for a busy machine.
    assert!((1..100).contains(&proxy.refused()), "{}", proxy.refused());
}
