//! Holds, closures and the breaker, which the gate and the pacer both enforce.

use serde_json::{Value, json};
use tower_headroom::{
    ConcurrencyGate, ConcurrencyGateLayer, Kind, LaneStatus, Lanes, Refusal,
    RetryAfterBackoffLayer, Stop, Workload,
};
use tower_headroom_test::{Mock, Reply, chat};

use crate::support::*;

fn gated(mock: &Mock) -> ConcurrencyGate<Mock> {
    ConcurrencyGateLayer::new().layer(mock.clone())
}

fn down_until(seconds: f64) -> Mock {
    Mock::from_fn(move |call| {
        if call.at < secs(seconds) {
            Reply::overloaded()
        } else {
            Reply::ok()
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_its_lane_and_no_other() {
    let mock = Mock::new([Reply::rate_limited().retry_after(secs(10.0))]);
    let client = gated(&mock);
    client.send(hello()).await;
    client.send(chat("other", "Hello")).await;
    client
        .send(with_header(hello(), "authorization", "Bearer other"))
        .await;
    assert_eq!(served(&client.burst(50, hello).await), 50);

    assert_eq!(times(&mock)[..3], [0.0; 3]);
    assert_within(times(&mock)[3], 10.0, 10.04);
}

#[tokio::test(start_paused = true)]
async fn a_local_refusal_names_its_cause_and_its_wait() {
    let client = gated(&Mock::new([Reply::rate_limited().retry_after(secs(30.0))]));
    client.send(hello()).await;
    let response = client.send(urgent()).await;

    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["x-headroom-local"], "held");
    assert_eq!(response.headers()["x-should-retry"], "false");
    assert_within(
        response.headers()["retry-after"]
            .to_str()
            .unwrap()
            .parse()
            .unwrap(),
        30.0,
        31.0,
    );
    assert_eq!(
        (report(&response).attempts(), report(&response).is_local()),
        (0, true)
    );
    let body: Value = serde_json::from_slice(&response.into_body().bytes().await.unwrap()).unwrap();
    assert_eq!(body["error"]["code"], "headroom_held");
}

#[tokio::test(start_paused = true)]
async fn an_absurd_hint_lets_one_request_through_every_ten_minutes() {
    let mock = Mock::new([Reply::rate_limited().header("retry-after", i64::MAX)]);
    let client = gated(&mock);
    for _ in 0..10 {
        assert_eq!(client.send(hello()).await.status(), 429);
        pass(60.0).await;
    }
    assert_eq!(mock.calls().len(), 1);
    assert_eq!(client.send(hello()).await.status(), 200);
    assert_eq!(client.send(hello()).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn billing_closes_the_account_until_a_probe_succeeds() {
    let mock = Mock::new([Reply::billing(), Reply::billing()]);
    let client = gated(&mock);
    client.send(hello()).await;
    let confirming = client.send(hello()).await;
    assert!(!report(&confirming).is_local());

    let sibling = client.send(chat("other", "Hello")).await;
    assert_eq!(
        report(&sibling).stop(),
        Some(Stop::Refused(Refusal::Billing))
    );
    assert_eq!(report(&sibling).verdict().kind, Kind::Billing);
    assert_eq!(
        client
            .send(with_header(hello(), "authorization", "Bearer other"))
            .await
            .status(),
        200
    );

    pass(5.0).await;
    assert_eq!(client.send(chat("other", "Hello")).await.status(), 200);
    assert_eq!(client.send(hello()).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_closes_one_model() {
    let message = "Quota exceeded for metric: generate_requests, limit: 0, model: main";
    let error = json!({"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED"}});
    let mock = Mock::from_fn(move |call| match call.json()["model"] == "main" {
        true => Reply::new(429).json(&error),
        false => Reply::ok(),
    });
    let client = gated(&mock);
    client.burst(100, hello).await;

    // Three requests in a row, and two probes.
    assert_eq!(mock.calls().len(), 5);
    assert!(report(&client.send(urgent()).await).is_local());
    assert_eq!(client.send(chat("other", "Hello")).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_spent_allowance_closes_the_lane_until_its_reset() {
    let spent = |seconds: u32| {
        Reply::new(429)
            .json(&json!({"error": {"type": "usage_limit_reached", "resets_in_seconds": seconds}}))
    };
    let (soon, late) = (Mock::new([spent(90)]), Mock::new([spent(9_000)]));
    let (patient, refused) = (gated(&soon), gated(&late));
    patient.send(hello()).await;
    refused.send(hello()).await;

    let response = refused.send(hello()).await;
    assert_eq!(
        report(&response).stop(),
        Some(Stop::Refused(Refusal::QuotaExhausted))
    );
    assert_eq!(patient.send(hello()).await.status(), 200);
    assert_within(times(&soon)[1], 90.0, 90.1);
}

#[tokio::test(start_paused = true)]
async fn background_work_waits_out_an_outage_without_spending_attempts() {
    let mock = down_until(300.0);
    let client = RetryAfterBackoffLayer::new().layer(gated(&mock));
    assert_eq!(served(&client.burst(10, hello).await), 10);

    let times = times(&mock);
    // Ten requests have few attempts between them, so their probes are spread out.
    assert_within(times[times.len() - 1], 300.0, 325.0);
    assert!(times.len() <= 10 * 8);
}

#[tokio::test(start_paused = true)]
async fn a_lone_request_gets_the_providers_answer_after_its_attempts() {
    let client = RetryAfterBackoffLayer::new().layer(gated(&down_until(1e6)));
    let response = client.send(hello()).await;

    assert_eq!(response.status(), 503);
    assert_eq!(report(&response).stop(), Some(Stop::Attempts));
    assert_eq!(
        (report(&response).attempts(), report(&response).is_local()),
        (8, false)
    );
}

#[tokio::test(start_paused = true)]
async fn a_probe_is_resent_only_if_it_is_safe() {
    let mock = Mock::new([]).then_always(Reply::new(500));
    let client = RetryAfterBackoffLayer::new().layer(gated(&mock));
    client.burst(8, job).await;
    assert_eq!(mock.calls().len(), 8);
}

#[tokio::test(start_paused = true)]
async fn people_wait_for_a_probe_until_their_deadline() {
    for (outage, served_in_time) in [(5.0, 12..20), (60.0, 0..1)] {
        let mock = down_until(outage);
        let client = gated(&mock);
        client.burst(5, hello).await;
        let responses = client.burst(20, urgent).await;

        assert!(served_in_time.contains(&served(&responses)));
        assert!(
            mock.calls()
                .iter()
                .filter(|it| it.at < secs(outage))
                .count()
                <= 5 + 11
        );
        assert!(responses.iter().all(|it| report(it).waited() <= secs(10.0)));
    }
}

#[tokio::test(start_paused = true)]
async fn quick_failures_among_slow_successes_are_no_outage() {
    let script = (0..100).map(|n| {
        if n % 2 == 0 {
            Reply::new(500)
        } else {
            Reply::ok().after(secs(9.0))
        }
    });
    let lanes = Lanes::new();
    let client = ConcurrencyGateLayer::new()
        .lanes(lanes.clone())
        .layer(Mock::new(script));
    (0..100).for_each(|_| drop(client.spawn(hello())));
    pass(1.0).await;
    assert_eq!(
        (lanes.snapshot()[0].status, lanes.snapshot()[0].in_flight),
        (LaneStatus::Open, 50)
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_always_fails_cannot_keep_its_lane_shut() {
    let poison =
        |call: &tower_headroom_test::Call| call.json()["messages"][0]["content"] == "poison";
    let mock = Mock::from_fn(move |call| {
        if poison(call) {
            Reply::new(500)
        } else {
            Reply::ok()
        }
    });
    let client = RetryAfterBackoffLayer::new().layer(gated(&mock));
    client.spawn(chat("main", "poison"));
    pass(60.0).await;

    let response = client.send(with(hello(), Workload::Background)).await;
    assert_within(report(&response).waited().as_secs_f64(), 0.0, 4.1);
}

#[tokio::test(start_paused = true)]
async fn probes_get_their_places_back_in_a_queue_that_outlasts_their_deadline() {
    let mock = Mock::from_fn(|call| match (10..40).contains(&call.at.as_secs()) {
        true => Reply::overloaded(),
        false => Reply::ok().after(secs(1.0)),
    });
    let gate = ConcurrencyGateLayer::new().max(std::num::NonZero::<usize>::MIN);
    let client = RetryAfterBackoffLayer::new().layer(gate.layer(mock));
    assert_eq!(served(&client.burst(1_000, hello).await), 1_000);
}
