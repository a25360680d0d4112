//! Attempts are a limit, and a breaker opens only while a provider is really down.

use std::{collections::HashMap, io::ErrorKind, num::NonZero};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tower::ServiceExt;
use tower_headroom::{HeadroomLayer, LaneStatus, Lanes, QuotaPacerLayer, Rate, Unit, Workload};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

fn most_sends_of_one_request(mock: &Mock) -> usize {
    let mut sends = HashMap::<_, usize>::new();
    for call in mock.calls() {
        *sends.entry((call.uri, call.body)).or_default() += 1;
    }
    sends.into_values().max().unwrap()
}

fn down_until(end: f64, failure: Reply, afterwards: Reply) -> Mock {
    Mock::from_fn(move |call| match call.at < secs(end) {
        true => failure.clone(),
        false => afterwards.clone(),
    })
}

#[tokio::test(start_paused = true)]
async fn a_lone_request_that_always_fails_uses_its_attempts_and_no_more() {
    for reply in [
        Reply::new(500),
        Reply::new(500).retry_after(secs(1.0)),
        Reply::overloaded(),
        Reply::rate_limited(),
        throttled_for(1.0),
        Reply::transport_error(ErrorKind::ConnectionRefused),
    ] {
        for (workload, attempts) in [(Workload::Background, 8), (Workload::Interactive, 2)] {
            let mock = Mock::default().then_always(reply.clone());
            let client = HeadroomLayer::new().layer(mock.clone());
            let _ = client.oneshot(ask("Hello").with(workload)).await;
            assert_eq!(mock.calls().len(), attempts, "{reply:?}");
            // Its backoffs add up to 183 s at most.
            assert_within(times(&mock)[attempts - 1], 0.0, 190.0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn probes_of_a_dead_provider_count_as_attempts() {
    for requests in [2, 6, 40] {
        let mock = Mock::default().then_always(Reply::overloaded());
        let answers = HeadroomLayer::new()
            .layer(mock.clone())
            .burst(requests, ask)
            .await;
        assert!(answers.iter().all(|answer| answer.status == 503));
        assert!(most_sends_of_one_request(&mock) <= 8);
        assert_within(took(&answers, 1.0), 0.0, 1_300.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bulk_job_rides_out_a_long_outage_within_its_attempts() {
    for (requests, failure) in [
        (500, Reply::overloaded()),
        (500, Reply::transport_error(ErrorKind::ConnectionRefused)),
        (100, Reply::new(502)),
    ] {
        let mock = down_until(
            480.0,
            failure.after(secs(0.05)),
            Reply::ok().after(secs(1.0)),
        );
        let answers = HeadroomLayer::new()
            .layer(mock.clone())
            .burst(requests, ask)
            .await;
        assert_eq!(served(&answers), requests);
        assert!(most_sends_of_one_request(&mock) <= 8);
        assert_within(took(&answers, 1.0), 480.0, 550.0);
        // Without a breaker, every request would have been sent eight times.
        assert!(count(&mock, |call| call.at < secs(480.0)) < 400);
    }
}

#[tokio::test(start_paused = true)]
async fn quick_failures_among_slow_successes_open_no_breaker() {
    for (workload, least_served) in [(Workload::Background, 597), (Workload::Interactive, 500)] {
        let mut rng = StdRng::seed_from_u64(1);
        let mock = Mock::from_fn(move |_| match rng.random_bool(0.3) {
            true => error(529, "overloaded_error", "Overloaded").after(secs(0.05)),
            false => Reply::ok().after(secs(20.0)),
        });
        let client = HeadroomLayer::new().layer(mock);
        let answers = client.steadily(600, 0.5, |n| ask(n).with(workload)).await;
        assert!(served(&answers) >= least_served, "{}", served(&answers));
        assert_within(took(&answers, 0.5), 20.0, 21.0);
        assert_within(took(&answers, 0.95), 20.0, 30.0);
    }
}

#[tokio::test(start_paused = true)]
async fn any_answer_but_a_server_failure_ends_an_outage() {
    for status in [404, 400, 401, 304] {
        let (lanes, mock) = (
            Lanes::new(),
            down_until(5.0, Reply::new(503), Reply::new(status)),
        );
        let client = HeadroomLayer::new().lanes(lanes.clone()).layer(mock);
        let answers = client
            .steadily(200, 0.1, |n| get(format!("/users/{n}")))
            .await;
        assert!(answers.iter().all(|answer| answer.status == status));
        assert_within(took(&answers[100..], 1.0), 0.0, 0.5);
        assert_eq!(lanes.snapshot()[0].status, LaneStatus::Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_backlog_of_404s_is_worked_off() {
    let rate = Rate::per_second(Unit::Requests, NonZero::new(1).unwrap());
    let layer = HeadroomLayer::new().pacer(QuotaPacerLayer::new().limit(rate));
    let client = layer.layer(Mock::default().then_always(Reply::new(404)));
    let answers = client.burst(900, |n| get(format!("/users/{n}"))).await;
    assert!(answers.iter().all(|answer| answer.status == 404));
}

#[tokio::test(start_paused = true)]
async fn one_refusal_is_forgotten_within_hours() {
    for refusal in [
        error(429, "rate_limit_exceeded", "Too many concurrent requests."),
        error(429, "slow_down", "Reduce your rate."),
    ] {
        let mock = Mock::new([refusal]).then_always(Reply::ok().after(secs(2.0)));
        let client = HeadroomLayer::new().layer(mock);
        assert_eq!(client.send(ask("Hello")).await.status, 200);
        pass(8.0 * 3_600.0).await;
        assert_within(took(&client.burst(30, ask).await, 1.0), 2.0, 3.5);
    }
}

#[tokio::test(start_paused = true)]
async fn runs_of_server_errors_leave_no_lasting_limit() {
    let mock = Mock::from_fn(|call| match call.at.as_secs() {
        5 | 8 => Reply::new(500),
        _ => Reply::ok().after(secs(0.2)),
    });
    let client = HeadroomLayer::new().layer(mock);
    assert_eq!(served(&client.steadily(150, 0.1, ask).await), 150);
    pass(3_600.0).await;
    assert_within(took(&client.steadily(500, 0.02, ask).await, 0.9), 0.2, 0.7);
}

#[tokio::test(start_paused = true)]
async fn a_lock_timeout_does_not_cut_the_ceiling() {
    let advice = "Another request holds this object. Avoid concurrent changes to it.";
    let mock = Mock::new([error(429, "lock_timeout", advice)]);
    let client = HeadroomLayer::new().layer(mock.then_always(Reply::ok().after(secs(2.0))));
    assert_eq!(client.send(get("/v1/customers/1")).await.status, 200);
    let answers = client
        .burst(20, |n| get(format!("/v1/customers/{n}")))
        .await;
    assert_within(took(&answers, 1.0), 2.0, 3.5);
}
