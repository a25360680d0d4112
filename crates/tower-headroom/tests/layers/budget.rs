use std::collections::HashSet;

use tower::retry::budget::Budget;
use tower_headroom::{RetryAfterBackoffLayer, RetryBudgetLayer, Stop, Workload};
use tower_headroom_test::{Mock, Reply, chat};

use crate::support::*;

fn budgeted(mock: &Mock) -> impl Client + use<> {
    RetryBudgetLayer::new().layer(RetryAfterBackoffLayer::new().layer(mock.clone()))
}

/// Fails each distinct request once.
fn failing_once(failure: Reply, then: Reply) -> Mock {
    let mut seen = HashSet::new();
    Mock::from_fn(move |call| {
        if seen.insert(call.body.clone()) {
            failure.clone()
        } else {
            then.clone()
        }
    })
}

fn numbered(workload: Workload) -> impl Fn() -> http::Request<String> {
    let count = std::cell::Cell::new(0);
    move || {
        with(
            chat("main", &count.replace(count.get() + 1).to_string()),
            workload,
        )
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_retried_within_the_ratio_and_the_floor() {
    let mock = Mock::new([]).then_always(Reply::new(500).body("down"));
    let mut responses = budgeted(&mock).burst(1_000, urgent).await;
    assert_eq!(mock.calls().len(), 1_000 + 200 + 10);

    responses.retain(|response| report(response).stop() == Some(Stop::Budget));
    assert_eq!(responses.len(), 790);
    assert_eq!(
        responses.remove(0).into_body().bytes().await.unwrap(),
        "down"
    );
}

#[tokio::test(start_paused = true)]
async fn light_traffic_is_always_retried() {
    let (client, request) = (
        budgeted(&failing_once(Reply::new(500), Reply::ok())),
        numbered(Workload::Interactive),
    );
    for _ in 0..30 {
        assert_eq!(client.send(request()).await.status(), 200);
        pass(60.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn obeying_a_hint_is_free() {
    let client = budgeted(&failing_once(
        Reply::rate_limited().retry_after(secs(1.0)),
        Reply::ok(),
    ));
    assert_eq!(
        served(&client.burst(500, numbered(Workload::Interactive)).await),
        500
    );
}

#[tokio::test(start_paused = true)]
async fn background_work_waits_for_the_budget() {
    let mock = failing_once(Reply::new(500), Reply::ok().after(secs(20.0)));
    let client = budgeted(&mock);
    let responses = client.burst(100, numbered(Workload::Background)).await;
    assert_eq!(served(&responses), 100);
    assert_eq!(
        times(&mock).iter().filter(|at| **at < 10.0).count(),
        100 + 20 + 10
    );
}

#[tokio::test(start_paused = true)]
async fn one_lanes_outage_does_not_starve_another() {
    let mock = Mock::new([]).then_always(Reply::new(500));
    let client = budgeted(&mock);
    client.burst(100, urgent).await;

    let other = client
        .send(with(chat("other", "Hello"), Workload::Interactive))
        .await;
    assert_eq!(report(&other).attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn it_is_a_tower_budget() {
    let budget = RetryBudgetLayer::new().percent(60).floor(1);
    (0..10).for_each(|_| budget.clone().deposit());
    assert_eq!((0..20).filter(|_| budget.withdraw()).count(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_succeeds_gives_its_cost_back() {
    let client = budgeted(&failing_once(Reply::new(500), Reply::ok()));
    let request = numbered(Workload::Interactive);
    for _ in 0..100 {
        assert_eq!(client.send(request()).await.status(), 200);
    }
}
