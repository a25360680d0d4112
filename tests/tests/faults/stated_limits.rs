//! A limit that the user states holds in every span of its period.

use std::{io::Write, num::NonZero};

use flate2::{Compression, write::GzEncoder};
use http::Request;
use tower_headroom::{Cost, Deadline, HeadroomLayer, Lanes, QuotaPacerLayer, Rate, Unit};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

const DAY: f64 = 86_400.0;

fn limited(rate: Rate) -> HeadroomLayer {
    HeadroomLayer::new().pacer(QuotaPacerLayer::new().limit(rate))
}

fn tokens_a_day(tokens: u64) -> HeadroomLayer {
    limited(Rate::per_day(Unit::Tokens, NonZero::new(tokens).unwrap()))
}

fn costing(input_tokens: u64, n: usize) -> Request<String> {
    ask(n).with(Cost {
        input_tokens,
        output_tokens: 0,
    })
}

fn reporting(tokens: u64) -> Mock {
    Mock::default().then_always(Reply::new(200).json(&completion(tokens, 0)))
}

#[tokio::test(start_paused = true)]
async fn no_day_sees_more_than_a_days_tokens() {
    let mock = reporting(1_000);
    let client = tokens_a_day(100_000).layer(mock.clone());
    let answers = client.burst(250, |n| costing(1_000, n).with(Deadline(secs(4.0 * DAY))));
    assert_eq!(served(&answers.await), 250);
    assert_within(most_in_any(DAY, &times(&mock)) as f64, 90.0, 100.0);
}

#[tokio::test(start_paused = true)]
async fn bursts_on_both_sides_of_a_boundary_share_one_allowance() {
    let size = NonZero::new(40).unwrap();
    for (rate, period) in [
        (Rate::per_second(Unit::Requests, size), 1.0),
        (Rate::per_minute(Unit::Requests, size), 60.0),
        (Rate::per_hour(Unit::Requests, size), 3_600.0),
    ] {
        let mock = Mock::default();
        let client = limited(rate).layer(mock.clone());
        let mut calls = Vec::new();
        for (count, pause) in [(1, 0.9), (39, 0.2), (40, 2.7), (70, 0.0)] {
            calls.extend((0..count).map(|n| client.spawn(ask(n).with(Deadline(secs(DAY))))));
            pass(pause * period).await;
        }
        assert_eq!(served(&finish(calls).await), 150);
        assert_within(most_in_any(period, &times(&mock)) as f64, 36.0, 40.0);
    }
}

#[tokio::test(start_paused = true)]
async fn resends_count_too() {
    let mock = Mock::default().then_always(Reply::new(500));
    let client = limited(Rate::per_minute(Unit::Requests, NonZero::new(5).unwrap()));
    client.layer(mock.clone()).burst(3, ask).await;
    assert_eq!(most_in_any(60.0, &times(&mock)), 5);
}

#[tokio::test(start_paused = true)]
async fn a_limit_outlives_the_eviction_of_its_lane() {
    let lanes = Lanes::new().max_lanes(NonZero::new(20).unwrap());
    let client = tokens_a_day(10_000).lanes(lanes).layer(reporting(1_000));
    let spend = || client.steadily(30, 1.0, |n| costing(1_000, n).interactive());
    assert_eq!(served(&spend().await), 10);

    pass(3_600.0).await;
    let elsewhere = |n| get("/").at_host(&format!("host-{n}.example.com"));
    assert_eq!(served(&client.steadily(300, 1.0, elsewhere).await), 300);
    assert_eq!(served(&spend().await), 0);
}

#[tokio::test(start_paused = true)]
async fn usage_in_a_compressed_answer_counts() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    write!(gzip, "{}", completion(10, 2_490)).unwrap();
    let reply = Reply::ok()
        .header("content-encoding", "gzip")
        .body(gzip.finish().unwrap());
    let client = tokens_a_day(10_000).layer(Mock::default().then_always(reply));
    let answers = client
        .steadily(20, 1.0, |n| costing(10, n).interactive())
        .await;
    assert_eq!(served(&answers), 4);
}

#[tokio::test(start_paused = true)]
async fn a_second_layer_from_the_same_base_does_not_lift_a_limit() {
    let rate = Rate::per_hour(Unit::Requests, NonZero::new(5).unwrap());
    let base = HeadroomLayer::new();
    let capped = base
        .clone()
        .pacer(QuotaPacerLayer::new().limit(rate))
        .layer(Mock::default());
    let _other = base.layer(Mock::default());
    assert_eq!(
        served(&capped.steadily(20, 1.0, |n| ask(n).interactive()).await),
        5
    );
}
