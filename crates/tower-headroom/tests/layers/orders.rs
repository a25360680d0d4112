//! Layers that must agree across whatever lies between them, in whatever order.

use std::io::ErrorKind;

use tower::{ServiceBuilder, ServiceExt};
use tower_headroom::{ModelFallbackLayer, RetryAfterBackoffLayer, RetryBudgetLayer, Target};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

fn to_spare() -> ModelFallbackLayer {
    ModelFallbackLayer::new().for_model("main", Target::model("spare"))
}

#[tokio::test(start_paused = true)]
async fn a_timeout_does_not_hide_the_unanswered_sends_below_it() {
    let mock = Mock::new([
        Reply::transport_error(ErrorKind::TimedOut),
        Reply::ok().after(secs(60.0)),
    ]);
    let client = ServiceBuilder::new()
        .layer(to_spare())
        .timeout(secs(5.0))
        .layer(RetryAfterBackoffLayer::new())
        .service(mock.clone());
    assert!(client.oneshot(hello()).await.is_err());
    assert_eq!(models(&mock), ["main", "main"]);
}

#[tokio::test(start_paused = true)]
async fn going_round_the_targets_again_earns_no_budget() {
    // The primary's resends are free while it states a wait, so it spends only at the end.
    let mut throttles = 3;
    let mock = Mock::from_fn(move |call| match call.json()["model"] == "main" {
        true if throttles > 0 => {
            throttles -= 1;
            Reply::rate_limited().retry_after(secs(0.1))
        }
        true => Reply::overloaded(),
        false => Reply::new(404),
    });
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new().percent(100).floor(0))
        .layer(to_spare())
        .layer(RetryAfterBackoffLayer::new())
        .service(mock.clone());
    client.send(hello()).await;
    assert_eq!(
        models(&mock),
        ["main", "main", "main", "spare", "main", "main"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_target_that_forbids_a_retry_is_not_visited_again() {
    let mock = Mock::new([]).then_always(Reply::overloaded().header("x-should-retry", false));
    let client = RetryAfterBackoffLayer::new().layer(to_spare().layer(mock.clone()));
    client.send(hello()).await;
    assert_eq!(models(&mock), ["main", "spare"]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_does_not_hide_that_a_keyed_request_has_run_elsewhere() {
    let mock = Mock::new([Reply::rate_limited(), Reply::ok().after(secs(60.0))]);
    let client = ServiceBuilder::new()
        .layer(RetryAfterBackoffLayer::new())
        .timeout(secs(5.0))
        .layer(to_spare())
        .service(mock.clone());
    let keyed = with_header(job(), "idempotency-key", "k");
    assert!(client.oneshot(keyed).await.is_err());
    assert_eq!(models(&mock), ["main", "spare"]);
}

/// The spare asks for an hour's rest, and the primary fails `failures` times.
fn only_the_primary_is_left(mut failures: u32) -> Mock {
    Mock::from_fn(move |call| match call.json()["model"] == "main" {
        false => Reply::overloaded().retry_after(secs(3_600.0)),
        true if failures == 0 => Reply::ok(),
        true => {
            failures -= 1;
            Reply::transport_error(ErrorKind::ConnectionRefused)
        }
    })
}

#[tokio::test(start_paused = true)]
async fn the_last_hope_waits_for_the_budget() {
    let budget = || RetryBudgetLayer::new().percent(0).floor(1);
    let (retry, mock) = (RetryAfterBackoffLayer::new(), only_the_primary_is_left(4));
    let client = budget().layer(to_spare().layer(retry.layer(mock)));
    assert_eq!(client.send(hello()).await.status(), 200);

    let mock = only_the_primary_is_left(4);
    let client = budget().layer(retry.layer(to_spare().layer(mock.clone())));
    assert_eq!(client.send(hello()).await.status(), 200);
    assert_eq!(
        models(&mock),
        ["main", "spare", "main", "main", "main", "main"]
    );
}
