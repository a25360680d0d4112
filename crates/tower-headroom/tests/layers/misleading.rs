//! Pacing where headers and refusals mislead. The bounds leave room for the layers' own jitter.

use std::{
    fmt::Debug,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use futures_util::future::{join_all, try_join_all};
use http::{Response, StatusCode};
use tokio::time::{Instant, sleep_until};
use tower::util::MapResponse;
use tower_headroom::{
    Cost, HeadroomLayer, HttpService, Lanes, QuotaPacerLayer, RateLimitClassifyLayer,
};
use tower_headroom_test::{
    Dialect, Limit, Mock, Provider, ProviderBuilder, Quota, Reply, Unit, chat,
};

use crate::support::*;

fn provider(dialect: Dialect, limit: Limit, latency: f64) -> ProviderBuilder {
    Provider::builder(dialect)
        .quota(Quota::unlimited().limit(Unit::Requests, limit))
        .latency(secs(latency), 0.25)
}

fn nearly_empty(per_minute: u64) -> Limit {
    Limit::per_minute(per_minute).starting_with(secs(3.0))
}

fn in_ten_second_windows(per_minute: u64) -> Limit {
    Limit::per_minute(per_minute).in_windows_of(secs(10.0))
}

/// Has `clients` independent clients send `count` requests each. All must be served.
async fn seconds_for(inner: &impl HttpService<Error: Debug>, clients: usize, count: usize) -> f64 {
    let (start, number) = (Instant::now(), AtomicU32::new(0));
    let request = || chat("main", &number.fetch_add(1, Relaxed).to_string());
    let work = async |_| {
        let client = HeadroomLayer::new().layer(inner.clone());
        assert_eq!(served(&client.burst(count, request).await), count);
    };
    join_all((0..clients).map(work)).await;
    start.elapsed().as_secs_f64()
}

#[tokio::test(start_paused = true)]
async fn refusals_by_chance_do_not_slow_a_lane_whose_headers_show_room() {
    let provider = provider(Dialect::OpenAi, nearly_empty(1_200), 0.5).shedding(0.02);
    assert_within(seconds_for(&provider.build(), 1, 1_200).await, 57.0, 70.0);
}

#[tokio::test(start_paused = true)]
async fn refusals_by_chance_do_not_bring_a_lane_without_headers_to_a_halt() {
    let provider = provider(Dialect::Silent, nearly_empty(600), 0.5).shedding(0.08);
    assert_within(seconds_for(&provider.build(), 1, 3_000).await, 297.0, 600.0);
}

#[tokio::test(start_paused = true)]
async fn clients_that_share_windows_do_not_each_count_on_the_whole() {
    let provider = provider(Dialect::Azure, in_ten_second_windows(600), 5.0).build();
    seconds_for(&provider, 3, 1_500).await;
    assert_within(provider.stats().refused as f64, 0.0, 4_500.0 * 0.1);
}

#[tokio::test(start_paused = true)]
async fn a_slow_bucket_that_shows_only_its_remainder_is_not_probed_after_every_call() {
    let provider = provider(Dialect::Azure, Limit::per_minute(30), 0.5).build();
    assert_within(seconds_for(&provider, 1, 230).await, 400.0, 430.0);
    assert_within(provider.stats().refused as f64, 0.0, 40.0);
}

#[tokio::test(start_paused = true)]
async fn slow_answers_from_a_spent_burst_do_not_promise_another() {
    let provider = provider(Dialect::Azure, nearly_empty(1_500), 6.0).build();
    seconds_for(&provider, 1, 750).await;
    assert_within(provider.stats().refused as f64, 0.0, 120.0);
}

#[tokio::test(start_paused = true)]
async fn hints_alone_measure_a_window() {
    let limit = Limit::per_minute(60).in_windows_of(secs(60.0));
    let provider = provider(Dialect::Azure, limit, 0.5).build();
    let hints_alone = MapResponse::new(provider, |mut response: Response<_>| {
        response
            .headers_mut()
            .remove("x-ratelimit-remaining-requests");
        response
    });
    assert_within(seconds_for(&hints_alone, 1, 600).await, 540.0, 620.0);
}

#[tokio::test(start_paused = true)]
async fn refusals_that_come_back_out_of_order_measure_the_same_rate() {
    let mut rates = Vec::new();
    for delays in [[1, 2, 3, 4, 5, 6], [6, 5, 4, 3, 2, 1]] {
        let refusals = delays.map(|delay| Reply::new(429).after(secs(0.01) * delay));
        let script = [Reply::ok(), Reply::ok()].into_iter().chain(refusals);
        let script = script.chain(vec![Reply::ok(); 4]).chain([Reply::new(429)]);
        let (mock, lanes) = (Mock::new(script), Lanes::new());
        let client = QuotaPacerLayer::new()
            .lanes(lanes.clone())
            .layer(mock.clone());
        client.burst(13, hello).await;
        rates.push(lanes.snapshot()[0].refused_rate.unwrap());
    }
    assert_within(rates[1] / rates[0], 0.95, 1.05);
}

#[tokio::test(start_paused = true)]
async fn an_overdrawn_estimate_turns_no_background_work_away() {
    // A window, then a bucket.
    for reset in ["60s", "0.6s"] {
        let report = |remaining| {
            Reply::ok()
                .header("x-ratelimit-limit-tokens", 1_000)
                .header("x-ratelimit-remaining-tokens", remaining)
                .header("x-ratelimit-reset-tokens", reset)
        };
        let mock = Mock::new([report(990), report(990)]).then_always(Reply::ok());
        let client = QuotaPacerLayer::new().layer(mock.clone());
        let costing = |input_tokens| {
            with(
                hello(),
                Cost {
                    input_tokens,
                    output_tokens: 0,
                },
            )
        };
        for _ in 0..2 {
            client.send(costing(10)).await;
            pass(60.5).await;
        }
        client.send(costing(50_000)).await;
        assert_eq!(client.send(costing(10)).await.status(), 200, "{reset}");
    }
}

#[tokio::test(start_paused = true)]
async fn windows_keep_to_their_times_while_the_lane_is_idle() {
    let start = Instant::now();
    let client = HeadroomLayer::new()
        .layer(provider(Dialect::Azure, in_ten_second_windows(30), 0.5).build());
    client.burst(20, hello).await;
    sleep_until(start + secs(107.0)).await;
    assert_eq!(served(&client.burst(10, hello).await), 10);
    assert_within(start.elapsed().as_secs_f64(), 110.0, 113.0);
}

#[tokio::test(start_paused = true)]
async fn a_window_that_another_user_emptied_does_not_halve_the_pace_for_good() {
    let provider = provider(Dialect::Azure, in_ten_second_windows(30), 0.5);
    let provider = provider.network_delay(secs(0.02)..=secs(0.02)).build();
    let other_user = RateLimitClassifyLayer::new().layer(provider.clone());
    tokio::spawn(async move {
        pass(50.0).await;
        for _ in 0..5 {
            other_user.spawn(hello());
        }
    });
    assert_within(seconds_for(&provider, 1, 1_000).await, 2_000.0, 2_500.0);
}

#[tokio::test(start_paused = true)]
async fn people_are_not_turned_away_on_a_remainder_whose_refill_is_unknown() {
    let spent = Reply::ok().header("x-ratelimit-remaining-requests", 0);
    let mock = Mock::new([spent]).then_always(Reply::ok().after(secs(30.0)));
    let client = QuotaPacerLayer::new().layer(mock);
    client.send(hello()).await;
    assert_eq!(served(&client.burst(20, urgent).await), 20);
}

#[tokio::test(start_paused = true)]
async fn an_absurd_hint_does_not_outlast_its_hold() {
    let mock = Mock::new([Reply::rate_limited().retry_after(secs(500_000.0))]);
    let client = QuotaPacerLayer::new().layer(mock);
    client.send(hello()).await;
    pass(601.0).await;
    assert_eq!(client.send(urgent()).await.status(), 200);
    assert_eq!(served(&client.burst(20, hello).await), 20);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_called_an_overload_is_paced_like_any_other() {
    let provider = provider(Dialect::Silent, nearly_empty(1_200), 0.5);
    let provider = provider
        .refusing_with(StatusCode::SERVICE_UNAVAILABLE)
        .build();
    assert_within(seconds_for(&provider, 1, 1_200).await, 57.0, 65.0);
    assert_within(provider.stats().refused as f64, 0.0, 60.0);
}

#[tokio::test(start_paused = true)]
async fn a_real_outage_that_came_back_at_once_is_still_seen_to_end() {
    let quota = Quota::unlimited()
        .outage(..secs(5.0))
        .outage(secs(8.0)..secs(100.0));
    let provider = Provider::new(Dialect::Silent, quota);
    let client = HeadroomLayer::new().layer(provider);
    let mut calls = Vec::new();
    for _ in 0..200 {
        calls.push(client.spawn(hello()));
        pass(0.1).await;
    }
    pass(80.0 + 15.0).await;
    assert!(calls.iter().all(|call| call.is_finished()));
    let responses = try_join_all(calls).await.unwrap();
    assert_eq!(served(&responses), 200);
}

#[tokio::test(start_paused = true)]
async fn the_rest_of_a_spent_window_does_not_lower_the_rate_of_the_next() {
    let limit = Limit::per_minute(120).in_windows_of(secs(60.0));
    let provider = provider(Dialect::Silent, limit, 0.5).build();
    assert_within(seconds_for(&provider, 1, 4_800).await, 2_340.0, 2_480.0);
}
