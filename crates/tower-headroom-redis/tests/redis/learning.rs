//! What one process finds out reaches the others.

use serde_json::json;
use tower_headroom::{HeadroomLayer, LaneStatus, Unit};
use tower_headroom_test::{Dialect, Limit, Mock, Provider, Quota, Reply, chat};

use crate::{server::Redis, support::*};

fn spent_for_now() -> Reply {
    let message = "Rate limit reached on requests per day (RPD): Limit 200, Used 200, Requested 1.";
    Reply::new(429).json(&json!({"error": {"message": message, "code": "rate_limit_exceeded"}}))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_level_reaches_a_process_that_has_sent_nothing() {
    let redis = Redis::start();
    let empty = Reply::ok()
        .header("x-ratelimit-limit-requests", 2)
        .header("x-ratelimit-remaining-requests", 0)
        .header("x-ratelimit-reset-requests", "60s");
    // An answer that takes long is news all the same.
    let first = Process::new(&redis, &Mock::new([empty.after(secs(2.5))]));
    first.time(hello()).await;
    until_stored(&redis, "level:requests").await;

    let mock = Mock::new([]);
    let second = Process::new(&redis, &mock);
    assert_eq!(second.send(urgent()).await.status(), 429);
    assert_eq!(mock.calls().len(), 0);
    let level = second.lane().unwrap().limits[0];
    assert_eq!((level.limit, level.remaining), (Some(2), 0));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_empty_window_reaches_a_process_that_started_later() {
    let redis = Redis::start();
    let empty = Reply::ok()
        .header("ratelimit-remaining", 0)
        .header("ratelimit-reset", 40);
    Process::new(&redis, &Mock::new([empty]))
        .time(hello())
        .await;
    until_stored(&redis, "level:requests").await;
    pass(1.0).await;

    let mock = Mock::new([]);
    assert_eq!(
        Process::new(&redis, &mock).send(urgent()).await.status(),
        429
    );
    assert_eq!(mock.calls().len(), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_hold_is_kept_by_all_until_it_ends() {
    let redis = Redis::start();
    let mock = Mock::new([Reply::rate_limited().retry_after(secs(3.0))]);
    let first = Process::new(&redis, &mock).spawn(hello());
    until_stored(&redis, "barrier:held").await;

    Process::new(&redis, &mock).time(hello()).await;
    assert_eq!(first.await.unwrap().status(), 200);
    let calls = mock.calls();
    assert_eq!(calls.len(), 3);
    assert!(calls[1].at - calls[0].at >= secs(3.0));
}

/// One process meets `failure` until another knows of it. Then the provider recovers for the first
/// alone, so only the store can open the second.
async fn closes_and_opens(failure: Reply, status: LaneStatus, other_model: &str) {
    let redis = Redis::start();
    let (failing, probed) = (
        Mock::new([]).then_always(failure.clone()),
        Mock::new([]).then_always(failure),
    );
    let (first, second) = (
        Process::new(&redis, &failing),
        Process::new(&redis, &probed),
    );
    until("the first has closed", async || {
        first.send(urgent()).await;
        first.status() == Some(status) && failing.calls().len() > 1
    })
    .await;
    until_stored(&redis, &format!("barrier:{status}")).await;
    pass(0.1).await;

    let call = second.spawn(chat(other_model, "Hello"));
    until("the second has closed", async || {
        second.status() == Some(status)
    })
    .await;
    call.abort();
    // A probe may have been due.
    assert!(probed.calls().len() <= 1);

    let _ = failing.then_always(Reply::ok());
    until("the first has opened", async || {
        first.send(urgent()).await.status() == 200
    })
    .await;
    until_stored(&redis, &format!("lifted:{status}")).await;

    // Two calls at once: a lane that was still closed would let only a probe through.
    let probed = probed.then_always(Reply::ok().after(secs(60.0)));
    let _calls = [(); 2].map(|()| second.spawn(chat(other_model, "Hello")));
    until("both calls have left", async || probed.in_flight() == 2).await;
    assert_eq!(second.status(), Some(LaneStatus::Open));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_outage_and_its_end_are_shared() {
    closes_and_opens(Reply::overloaded(), LaneStatus::Outage, "main").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_spent_allowance_and_its_return_are_shared() {
    closes_and_opens(spent_for_now(), LaneStatus::QuotaExhausted, "main").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn billing_and_a_top_up_reach_every_model_of_the_account() {
    closes_and_opens(Reply::billing(), LaneStatus::Billing, "other").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn other_models_keys_and_prefixes_are_left_alone() {
    let redis = Redis::start();
    let mock = Mock::new([long_hold()]);
    Process::new(&redis, &mock).send(urgent()).await;
    until_stored(&redis, "barrier:held").await;

    let mut other_key = urgent();
    other_key
        .headers_mut()
        .insert("authorization", "Bearer other".parse().unwrap());
    Process::new(&redis, &mock).time(other_key).await;
    Process::new(&redis, &mock)
        .time(chat("other", "Hello"))
        .await;
    Process::with(HeadroomLayer::new(), store(&redis).prefix("staging"), &mock)
        .time(urgent())
        .await;
    assert_eq!(
        Process::new(&redis, &mock).send(urgent()).await.status(),
        429
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn bulk_work_elsewhere_leaves_a_reserve_of_a_learned_quota() {
    let redis = Redis::start();
    let limit = Limit::per_minute(1_200).starting_with(secs(1.0));
    let quota = Quota::unlimited().limit(tower_headroom_test::Unit::Requests, limit);
    let provider = Provider::builder(Dialect::OpenAi)
        .quota(quota)
        .latency(secs(0.02), 0.0)
        .build();
    let process = || Process::with(HeadroomLayer::new(), store(&redis), &provider);
    let _bulk = [(); 3].map(|()| process().keep_busy(100, "bulk"));
    assert_reserve_is_kept(&process()).await;
    assert!(provider.stats().accepted > 40);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn bulk_work_elsewhere_leaves_a_reserve_of_a_stated_limit() {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let process = || {
        Process::with(
            limited(per_minute(Unit::Tokens, 1_200_000)),
            store(&redis),
            &mock,
        )
    };
    process().time(costing(1_150_000)).await;
    let _bulk = [(); 3].map(|()| process().keep_busy(100, "bulk"));
    assert_reserve_is_kept(&process()).await;
    assert!(calls_saying(&mock, "bulk") > 40);
}

/// Bulk work has many seconds of queue, and a person is served at once all the same.
async fn assert_reserve_is_kept(process: &Process) {
    pass(2.5).await;
    let mut waits = Vec::new();
    for _ in 0..7 {
        waits.push(process.time(urgent()).await);
        pass(0.15).await;
    }
    waits.sort();
    assert!(waits[3] < secs(0.25), "{waits:?}");
}
