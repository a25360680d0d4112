use std::num::NonZero;

use futures_util::future::join_all;
use http::Request;
use serde_json::json;
use tokio::time::{Instant, timeout};
use tower_headroom::{Cost, Lanes, QuotaPacerLayer, Rate, Refusal, Stop, Unit};
use tower_headroom_test::{Mock, Reply, chat};

use crate::support::*;

fn per_minute(unit: Unit, amount: u64) -> Rate {
    Rate::per_minute(unit, NonZero::new(amount).unwrap())
}

/// A success with the headers of a bucket that refills in a minute.
fn reporting(unit: &str, limit: u64, remaining: u64) -> Reply {
    let reset = 60.0 * (limit - remaining) as f64 / limit as f64;
    Reply::ok()
        .header(format!("x-ratelimit-limit-{unit}"), limit)
        .header(format!("x-ratelimit-remaining-{unit}"), remaining)
        .header(format!("x-ratelimit-reset-{unit}"), format!("{reset:.3}s"))
}

fn costing(input_tokens: u64) -> Request<String> {
    with(
        hello(),
        Cost {
            input_tokens,
            output_tokens: 0,
        },
    )
}

fn paced(layer: QuotaPacerLayer, mock: &Mock) -> (impl Client + use<>, Lanes) {
    let lanes = Lanes::new();
    (layer.lanes(lanes.clone()).layer(mock.clone()), lanes)
}

fn remaining(lanes: &Lanes) -> u64 {
    lanes.snapshot()[0].limits[0].remaining
}

#[tokio::test(start_paused = true)]
async fn an_unknown_lane_opens_with_eight_calls_and_then_doubles() {
    let mock = Mock::new([]).then_always(Reply::ok().after(secs(8.0)));
    QuotaPacerLayer::new()
        .layer(mock.clone())
        .burst(400, hello)
        .await;

    let times = times(&mock);
    assert_eq!(times.iter().filter(|at| **at == 0.0).count(), 8);
    assert_within(times[399], 1.5, 1.8);
}

#[tokio::test(start_paused = true)]
async fn calls_in_flight_count_against_what_remains() {
    let mock = Mock::new([reporting("tokens", 30_000, 10_000)])
        .then_always(Reply::ok().after(secs(200.0)));
    let (client, _) = paced(QuotaPacerLayer::new(), &mock);
    client.send(costing(10)).await;
    client.burst(10, || costing(4_000)).await;
    assert_eq!(times(&mock).iter().filter(|at| **at < 1.0).count(), 1 + 2);
}

#[tokio::test(start_paused = true)]
async fn a_late_report_frees_nothing() {
    let mock = Mock::new([
        reporting("requests", 10, 9).after(secs(2.0)),
        reporting("requests", 10, 0).after(secs(1.0)),
    ]);
    let (client, lanes) = paced(QuotaPacerLayer::new(), &mock);
    client.burst(2, hello).await;
    assert_eq!(remaining(&lanes), 0);
}

#[tokio::test(start_paused = true)]
async fn minus_one_leaves_what_was_learned() {
    let junk = Reply::ok()
        .header("x-ratelimit-limit-requests", -1)
        .header("x-ratelimit-remaining-requests", -1)
        .header("x-ratelimit-reset-requests", 0);
    let (client, lanes) = paced(
        QuotaPacerLayer::new(),
        &Mock::new([reporting("requests", 600, 300), junk]),
    );
    client.send(hello()).await;
    client.send(hello()).await;

    let level = lanes.snapshot()[0].limits[0];
    assert_eq!((level.limit, level.per_second), (Some(600), Some(10.0)));
    assert_within(level.remaining as f64, 298.0, 299.0);
}

#[tokio::test(start_paused = true)]
async fn a_daily_limit_under_a_plain_name_is_unmasked() {
    let daily =
        reporting("requests", 14_400, 14_390).header("x-ratelimit-reset-requests", "1m0.000s");
    let (client, lanes) = paced(QuotaPacerLayer::new(), &Mock::new([daily]));
    client.send(hello()).await;
    assert_eq!(lanes.snapshot()[0].limits[0].per_second, Some(1.0 / 6.0));
}

#[tokio::test(start_paused = true)]
async fn an_absurd_reset_cannot_shut_a_lane_for_good() {
    let empty = Reply::ok()
        .header("x-ratelimit-remaining", 0)
        .header("x-ratelimit-reset-after", 900_000);
    let (client, _) = paced(QuotaPacerLayer::new(), &Mock::new([empty]));
    client.send(hello()).await;
    assert!(report(&client.send(urgent()).await).is_local());
    let start = Instant::now();
    assert_eq!(served(&client.burst(20, hello).await), 20);
    assert_within(start.elapsed().as_secs_f64(), 50.0, 65.0);
}

#[tokio::test(start_paused = true)]
async fn an_image_is_not_sized_as_text() {
    let url = format!("data:image/png;base64,{}", "AAAA".repeat(500_000));
    let content = json!([{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]);
    let body = json!({"model": "main", "messages": [{"role": "user", "content": content}]});
    let layer = QuotaPacerLayer::new().limit(per_minute(Unit::Tokens, 50_000));
    let (client, lanes) = paced(layer, &Mock::new([]));
    client.send(hello().map(|_| body.to_string())).await;
    assert!(remaining(&lanes) > 45_000);
}

#[tokio::test(start_paused = true)]
async fn a_request_bigger_than_a_stated_limit_leaves_when_nothing_else_counts() {
    let mock = Mock::new([]);
    let (client, _) = paced(
        QuotaPacerLayer::new().limit(per_minute(Unit::Tokens, 100)),
        &mock,
    );
    let responses = join_all([50, 200, 10].map(|tokens| client.send(costing(tokens)))).await;

    assert_eq!(served(&responses), 3);
    assert_within(times(&mock)[1], 60.0, 60.1);
    assert_within(times(&mock)[2], 120.0, 180.1);
}

#[tokio::test(start_paused = true)]
async fn cached_input_is_charged_as_the_provider_charges_it() {
    let free = json!({"usage": {"input_tokens": 2_000, "cache_read_input_tokens": 8_000, "output_tokens": 0}});
    let counted = json!({"usage": {"prompt_tokens": 10_000, "prompt_tokens_details": {"cached_tokens": 8_000}}});
    let streamed = Reply::events([
        "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n".into(),
        format!("data: {counted}\n\n"),
    ]);
    for (reply, charge) in [
        (Reply::ok().json(&free), 2_000),
        (Reply::ok().json(&counted), 10_000),
        (streamed, 10_000),
    ] {
        let layer = QuotaPacerLayer::new().limit(per_minute(Unit::InputTokens, 60_000));
        let (client, lanes) = paced(layer, &Mock::new([reply]));
        client
            .send(costing(5_000))
            .await
            .into_body()
            .bytes()
            .await
            .unwrap();
        assert_eq!(remaining(&lanes), 60_000 - charge);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_refund_never_overfills_and_a_cancelled_wait_costs_nothing() {
    let unused = Reply::ok()
        .json(&json!({"usage": {"prompt_tokens": 1}}))
        .after(secs(70.0));
    let layer = QuotaPacerLayer::new().limit(per_minute(Unit::InputTokens, 1_000));
    let (client, lanes) = paced(layer, &Mock::new([unused]));
    let slow = client.spawn(costing(900));
    pass(0.1).await;
    assert!(timeout(secs(5.9), client.send(costing(900))).await.is_err());
    assert_eq!(remaining(&lanes), 100);

    slow.await.unwrap();
    assert_eq!(remaining(&lanes), 1_000);
}

#[tokio::test(start_paused = true)]
async fn a_stated_cap_holds_below_the_providers_limit_and_over_a_pool() {
    let mock = Mock::new([]).then_always(reporting("requests", 60_000, 59_999));
    let cap = Rate::per_second(Unit::Requests, NonZero::new(1).unwrap());
    let client = QuotaPacerLayer::new()
        .limit_for("b", cap)
        .lanes(Lanes::new().pool(["a", "b"]))
        .layer(mock.clone());
    join_all(["a", "b", "a", "b", "c"].map(|model| client.send(chat(model, "Hello")))).await;

    assert_eq!(models(&mock), ["a", "c", "b", "a", "b"]);
    assert_within(times(&mock)[4], 3.0, 3.01);
}

#[tokio::test(start_paused = true)]
async fn a_users_key_names_the_lane() {
    let lanes = Lanes::new().key(|head, _| head.uri.host().unwrap_or_default().into());
    let client = QuotaPacerLayer::new()
        .lanes(lanes.clone())
        .layer(Mock::new([]));
    client.send(chat("a", "Hello")).await;
    client
        .send(with_header(
            chat("b", "Hello"),
            "authorization",
            "Bearer other",
        ))
        .await;
    assert_eq!(lanes.snapshot().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_person_does_not_wait_behind_bulk_work() {
    let rate = Rate::per_second(Unit::Requests, NonZero::new(20).unwrap());
    let (client, lanes) = paced(QuotaPacerLayer::new().limit(rate), &Mock::new([]));
    (0..1_000).for_each(|_| drop(client.spawn(hello())));
    pass(5.0).await;

    assert!(lanes.snapshot()[0].queued_background > 800);
    assert!(report(&client.send(urgent()).await).waited().is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_people_may_wait_but_lasting_overload_is_refused_on_arrival() {
    let rate = Rate::per_second(Unit::Requests, NonZero::new(10).unwrap());
    let (client, _) = paced(QuotaPacerLayer::new().limit(rate), &Mock::new([]));
    assert_eq!(served(&client.burst(80, urgent).await), 80);

    let mut calls = Vec::new();
    for _ in 0..600 {
        calls.push(client.spawn(urgent()));
        pass(1.0 / 30.0).await;
    }
    let responses: Vec<_> = join_all(calls)
        .await
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert_within(served(&responses) as f64, 200.0, 230.0);
    for report in responses.iter().map(report) {
        let most = if report.stop() == Some(Stop::Refused(Refusal::Saturated)) {
            0.0
        } else {
            2.1
        };
        assert_within(report.waited().as_secs_f64(), 0.0, most);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_is_told_to_slow_down_again_and_again_stays_slower() {
    let slow_down = Reply::new(429).json(&json!({"error": {"code": "slow_down"}}));
    let script = (1..=300).map(|n| {
        if n % 100 == 0 {
            slow_down.clone()
        } else {
            Reply::ok()
        }
    });
    let mock = Mock::new(script);
    let (client, start) = (QuotaPacerLayer::new().layer(mock.clone()), Instant::now());
    while start.elapsed() < secs(60.0) {
        client.spawn(hello());
        pass(0.05).await;
    }
    let times = times(&mock);
    let rate_after = |call: usize| 80.0 / (times[call + 80] - times[call]);
    assert_within(rate_after(100), 18.0, 21.0);
    assert_within(rate_after(300), 9.0, 16.0);
}

#[tokio::test(start_paused = true)]
async fn one_refusal_with_a_hint_teaches_no_limit() {
    let mock = Mock::new([Reply::rate_limited().retry_after(secs(0.05))]);
    let client = QuotaPacerLayer::new().layer(mock.clone());
    client.send(hello()).await;
    client.burst(50, hello).await;

    assert_within(times(&mock)[1], 0.05, 0.09);
    assert_within(times(&mock)[50], 0.05, 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_debt_that_only_the_hint_shows_is_waited_out_in_full() {
    let in_debt = Reply::rate_limited()
        .retry_after(secs(3.1))
        .header("x-ratelimit-limit-requests", 600)
        .header("x-ratelimit-remaining-requests", 0)
        .header("x-ratelimit-reset-requests", "63.000s");
    let mock = Mock::new([in_debt]).then_always(Reply::ok().after(secs(60.0)));
    let client = QuotaPacerLayer::new().layer(mock.clone());
    client.send(hello()).await;
    client.burst(30, hello).await;

    // Thirty calls take three seconds of refill, and the reserve half a second.
    assert_within(times(&mock)[30], 6.5, 6.7);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_overtook_others_does_not_report_their_share_as_free() {
    let slow = Reply::ok().after(secs(30.0));
    let script = (0..20)
        .map(|_| slow.clone())
        .chain([reporting("requests", 60, 59)]);
    let (client, lanes) = paced(QuotaPacerLayer::new(), &Mock::new(script));
    (0..21).for_each(|_| drop(client.spawn(hello())));
    pass(1.0).await;
    assert_within(remaining(&lanes) as f64, 39.0, 40.0);
}
