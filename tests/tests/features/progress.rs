//! A caller can watch its request wait, and is told about how long that will take.

use std::num::NonZero;

use http::Request;
use tokio::time::Instant;
use tower_headroom::{ConcurrencyGateLayer, HeadroomLayer, Progress, Status, Tenant};
use tower_headroom_test::{Dialect, Mock, Provider, Quota, Reply, Unit};

use crate::{fleet::*, support::*};

/// Each status that the request is seen in, and when, in seconds.
async fn watch(client: impl Client, request: Request<String>) -> Vec<(f64, Status)> {
    let (mut progress, start) = (Progress::new(), Instant::now());
    let _call = client.spawn(request.with(progress.clone()));
    let mut statuses = Vec::new();
    while !matches!(statuses.last(), Some((_, Status::Done))) {
        let status = progress.changed().await;
        statuses.push((start.elapsed().as_secs_f64(), status));
    }
    statuses
}

#[tokio::test(start_paused = true)]
async fn a_request_goes_from_queued_to_sent_to_retrying_to_done() {
    let replies = [
        throttled_for(4.0),
        Reply::overloaded().retry_after(secs(3.0)),
        Reply::ok(),
    ];
    let client = HeadroomLayer::new().layer(Mock::new(replies.map(|it| it.after(secs(1.0)))));
    client
        .spawn(ask("Refused").with(tower_headroom::Deadline(secs(1.0))))
        .await
        .unwrap();

    let statuses = watch(client, ask("Hello")).await;
    let statuses: Vec<_> = statuses.into_iter().map(|(_, status)| status).collect();
    let [
        Status::Queued { wait },
        Status::Sent,
        Status::Retrying { delay },
        ..,
        Status::Sent,
        Status::Done,
    ] = statuses[..]
    else {
        panic!("{statuses:?}");
    };
    assert_within(wait.as_secs_f64(), 4.0, 4.5);
    assert_within(delay.as_secs_f64(), 3.0, 3.5);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_is_done() {
    let progress = Progress::new();
    assert!(matches!(progress.get(), Status::Starting));
    let client = HeadroomLayer::new().layer(Mock::new([Reply::ok().after(secs(9.0))]));
    let call = client.spawn(ask("Hello").with(progress.clone()));
    pass(1.0).await;
    assert!(matches!(progress.get(), Status::Sent));
    call.abort();
    pass(0.1).await;
    assert!(matches!(progress.get(), Status::Done));
}

/// Joins a backlog twenty times. Returns the errors of the first estimates, each as a share of the
/// real wait or of one second, whichever is longer.
async fn estimate_errors(client: impl Client, joiner: fn(usize) -> Request<String>) -> Vec<f64> {
    let _backlog = client.burst(500, |n| ask(n).with(Tenant::new("backlog")));
    pass(10.0).await;
    let mut watchers = Vec::new();
    for n in 0..20 {
        watchers.push(tokio::spawn(watch(client.clone(), joiner(n))));
        pass(1.0).await;
    }
    let mut errors = Vec::new();
    for watcher in watchers {
        let statuses = watcher.await.unwrap();
        let is_sent = |(_, status): &&(f64, Status)| !matches!(status, Status::Queued { .. });
        let real = statuses.iter().find(is_sent).unwrap().0;
        let estimate = match statuses[0] {
            (at, Status::Queued { wait }) => at + wait.as_secs_f64(),
            _ => 0.0,
        };
        errors.push((estimate - real).abs() / real.max(1.0));
    }
    errors
}

/// Run with `--nocapture` to see the figures. A limit that no header states is only measured, as
/// its estimate is a guess until the pacer has found it.
#[tokio::test(start_paused = true)]
async fn the_estimated_wait_is_near_the_real_one() {
    let preset = HeadroomLayer::new;
    let last = |n| ask(n).with(Tenant::new("backlog"));
    let other_tenant = |n| ask(n).with(Tenant::new("other"));
    let person = |n| ask(n).interactive();
    let requests = || preset().layer(metered(Unit::Requests, 600));
    let tokens = preset().layer(metered(Unit::Tokens, 60_000));
    let members = over(
        pool(3),
        &[100, 200, 300].map(|rate| metered(Unit::Requests, rate)),
    );
    let slots = preset().gate(ConcurrencyGateLayer::new().max(NonZero::new(20).unwrap()));
    let slow = Provider::builder(Dialect::OpenAi)
        .latency(secs(2.0), 0.3)
        .build();
    let silent = Provider::new(Dialect::Silent, Quota::requests_per_minute(200));

    let mut misses = Vec::new();
    for (name, errors, bound) in [
        (
            "a limit on requests",
            estimate_errors(requests(), last).await,
            0.15,
        ),
        (
            "a limit on tokens",
            estimate_errors(tokens, last).await,
            0.25,
        ),
        ("a pool", estimate_errors(members, last).await, 0.15),
        (
            "another tenant",
            estimate_errors(requests(), other_tenant).await,
            0.5,
        ),
        ("a person", estimate_errors(requests(), person).await, 0.5),
        (
            "a limit on slots",
            estimate_errors(slots.layer(slow), last).await,
            0.25,
        ),
        (
            "a silent limit",
            estimate_errors(preset().layer(silent), last).await,
            f64::INFINITY,
        ),
    ] {
        let [median, p90] = [0.5, 0.9].map(|share| quantile(errors.clone(), share));
        println!(
            "{name}: off by {:.0}% (median), {:.0}% (p90)",
            100.0 * median,
            100.0 * p90
        );
        misses.extend((median > bound).then_some(name));
    }
    assert!(misses.is_empty(), "{misses:?}");
}
