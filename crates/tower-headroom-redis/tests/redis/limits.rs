//! Stated limits hold for all processes together.

use std::time::{Duration, Instant};

use tower_headroom::{HeadroomLayer, QuotaPacerLayer, Unit};
use tower_headroom_test::Mock;

use crate::{server::Redis, support::*};

/// The most calls in any span of nearly a second. The rest is for delays between a grant and a send.
fn most_in_a_second(mock: &Mock) -> usize {
    let times = Vec::from_iter(mock.calls().iter().map(|call| call.at));
    let in_span = |(first, at): (usize, &Duration)| {
        times[first..].partition_point(|it| *it < *at + secs(0.9))
    };
    times.iter().enumerate().map(in_span).max().unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn of_three_that_ask_for_most_of_a_limit_one_goes() {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let process = || {
        Process::with(
            limited(per_minute(Unit::Tokens, 1_000)),
            store(&redis),
            &mock,
        )
    };
    let _calls = [(); 3].map(|()| process().spawn(costing(600)));

    until("one has gone", async || !mock.calls().is_empty()).await;
    pass(2.0).await;
    assert_eq!(mock.calls().len(), 1);
    assert!(redis.counts().0 < 60, "those that wait should be quiet");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_busy_limit_is_kept_filled_and_divided_in_few_commands() {
    const RATE: u64 = 300;
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let started = Instant::now();
    let work = [("a", 1_000), ("b", 100), ("c", 100)].map(|(name, workers)| {
        Process::with(limited(per_second(RATE)), store(&redis), &mock).keep_busy(workers, name)
    });
    until("six seconds' worth has gone", async || {
        pass(0.2).await;
        mock.calls().len() as u64 >= 6 * RATE
    })
    .await;
    drop(work);

    let (calls, elapsed) = (mock.calls().len(), started.elapsed().as_secs_f64());
    assert!(
        calls as f64 <= RATE as f64 * (1.0 + elapsed),
        "{calls} in {elapsed} s"
    );
    assert!(most_in_a_second(&mock) <= RATE as usize);
    for name in ["a", "b", "c"] {
        assert!(calls_saying(&mock, name) > calls / 6, "{name} starved");
    }
    let (scripts, _) = redis.counts();
    assert!(
        scripts < calls as u64 / 2,
        "{scripts} scripts for {calls} calls"
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn clocks_that_differ_refill_nothing() {
    let redis = Redis::start();
    let admitted_with_skew = |skew: f64| {
        let store = store(&redis);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        move || {
            runtime.block_on(async {
                let mock = Mock::new([]);
                let process = Process::with(limited(per_minute(Unit::Tokens, 1_000)), store, &mock);
                tokio::time::pause();
                tokio::time::advance(secs(skew)).await;
                tokio::time::resume();
                let _call = process.spawn(costing(400));
                until("it has asked", async || process.lane().is_some()).await;
                pass(1.2).await;
                mock.calls().len()
            })
        }
    };
    let mut admitted = Vec::new();
    for skew in [0.0, 3_600.0, 5.0, 7_200.0] {
        admitted.push(
            tokio::task::spawn_blocking(admitted_with_skew(skew))
                .await
                .unwrap(),
        );
    }
    assert_eq!(admitted, [1, 1, 0, 0]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_idle_process_strands_nothing() {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    // So slow that nothing comes back during the test.
    let rate = tower_headroom::Rate::per_day(Unit::Requests, 100.try_into().unwrap());
    let process = || Process::with(limited(rate), store(&redis), &mock);
    let idle = process();
    for _ in 0..30 {
        idle.time(hello()).await;
    }

    let _work = process().keep_busy(10, "busy");
    until("the rest has gone", async || mock.calls().len() >= 100).await;
    pass(1.0).await;
    assert_eq!(mock.calls().len(), 100);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_request_that_gives_up_lets_the_next_move_up() {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let process = || {
        Process::with(
            limited(per_minute(Unit::Tokens, 1_000)),
            store(&redis),
            &mock,
        )
    };
    process().time(costing(500)).await;
    let large = process().spawn(costing(1_000));
    pass(0.5).await;
    let small = process();
    let (waited, ()) = tokio::join!(small.time(costing(400)), async {
        pass(0.5).await;
        large.abort();
    });
    assert!(waited < secs(10.0), "{waited:?}");
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_large_request_is_not_starved_and_leaves_a_bounded_debt() {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let rate = tower_headroom::Rate::per_second(Unit::Tokens, 20_000.try_into().unwrap());
    let process = || Process::with(limited(rate), store(&redis), &mock);
    let _work = process().keep_busy(50, "small");
    pass(1.0).await;

    process().time(costing(20_000_000)).await;
    let before = calls_saying(&mock, "small");
    until("small ones go on", async || {
        calls_saying(&mock, "small") > before + 40
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_limit_stated_twice_is_drawn_on_once() {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let rate = per_minute(Unit::Tokens, 1_000);
    let pacer = QuotaPacerLayer::new().limit(rate).limit_for("main", rate);
    let process = Process::with(HeadroomLayer::new().pacer(pacer), store(&redis), &mock);
    assert!(process.time(costing(900)).await < secs(10.0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_was_spent_without_redis_is_not_spent_again() {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let process = || {
        Process::with(
            limited(per_minute(Unit::Tokens, 1_000)),
            store(&redis),
            &mock,
        )
    };
    let first = process();
    first.time(costing(10)).await;
    redis.command(&["ACL", "SETUSER", "default", "-evalsha"]);
    first.time(costing(900)).await;
    redis.command(&["ACL", "SETUSER", "default", "+evalsha"]);
    let before = redis.counts().0;
    until("it is back", async || {
        first.time(costing(0)).await;
        redis.counts().0 > before
    })
    .await;

    let sent = mock.calls().len();
    let _call = process().spawn(costing(900));
    pass(1.5).await;
    assert_eq!(mock.calls().len(), sent);
}
