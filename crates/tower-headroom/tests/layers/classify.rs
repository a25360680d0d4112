use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use http_body_util::BodyExt;
use tokio::time::Instant;
use tower_headroom::{Kind, RateLimitClassifyLayer, RetryAfterBackoffLayer, Rule};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

const NO_CREDIT: &str = r#"{"error":{"message":"Top up.","code":"insufficient_quota"}}"#;
const START: &str = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{}}\n\n";
const TEXT: &str = "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"delta\":{\"text\":\"a\"}}\n\n";
const ERROR: &str =
    "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";

async fn classify(reply: Reply) -> (Kind, http::Response<tower_headroom::Body>) {
    let response = RateLimitClassifyLayer::new()
        .layer(Mock::new([reply]))
        .send(hello())
        .await;
    (report(&response).verdict().kind, response)
}

#[tokio::test(start_paused = true)]
async fn a_compressed_error_is_read_and_passed_on_compressed() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(NO_CREDIT.as_bytes()).unwrap();
    let zipped = encoder.finish().unwrap();
    let pieces: Vec<_> = zipped.chunks(7).map(<[u8]>::to_vec).collect();

    let (kind, response) = classify(
        Reply::new(429)
            .header("content-encoding", "gzip")
            .chunks(pieces),
    )
    .await;
    assert_eq!(kind, Kind::Billing);
    assert_eq!(response.into_body().bytes().await.unwrap(), zipped);
}

#[tokio::test(start_paused = true)]
async fn the_status_decides_when_the_body_says_nothing() {
    let cases = [
        (
            Reply::new(504).body("<html>Gateway Time-out</html>"),
            Kind::ServerError,
        ),
        (Reply::new(429), Kind::RateLimited),
        (Reply::new(429).body(vec![0xff, 0xfe, 0]), Kind::RateLimited),
        (
            Reply::new(429).chunks([r#"{"error":{"co"#]).cut_off(),
            Kind::RateLimited,
        ),
        (
            Reply::new(429).chunks(["junk "]).endless(),
            Kind::RateLimited,
        ),
        (Reply::new(503).chunks(["{"]).stall(), Kind::Overloaded),
    ];
    for (reply, expected) in cases {
        let start = Instant::now();
        assert_eq!(classify(reply).await.0, expected);
        assert!(start.elapsed() <= secs(2.1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_body_still_fails_for_the_caller_after_its_bytes() {
    let (_, response) = classify(Reply::new(500).chunks(["ab", "cd"]).cut_off()).await;
    let mut body = response.into_body();
    assert_eq!(
        body.frame().await.unwrap().unwrap().into_data().unwrap(),
        "abcd"
    );
    assert!(body.frame().await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn an_error_counts_before_a_streams_content_and_not_after() {
    for (events, expected) in [
        ([": ping\n\n", START, ERROR], Kind::Overloaded),
        ([START, TEXT, ERROR], Kind::Ok),
    ] {
        let (kind, response) = classify(Reply::events(events).gap(secs(0.1))).await;
        assert_eq!(kind, expected);
        assert_eq!(response.into_body().bytes().await.unwrap(), events.concat());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_held_until_its_first_output_or_for_30_s() {
    for (events, most) in [([TEXT, TEXT], 0.0), ([START, TEXT], 30.0)] {
        let start = Instant::now();
        assert_eq!(
            classify(Reply::events(events).gap(secs(60.0))).await.0,
            Kind::Ok
        );
        assert_within(start.elapsed().as_secs_f64(), most, most + 0.01);
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_rule_reaches_the_retry_layer_from_above_or_below() {
    let rules = RateLimitClassifyLayer::new().rule(Rule::new(Kind::RateLimited).status(418));
    let teapot = || Mock::new([Reply::new(418)]);
    let retry = RetryAfterBackoffLayer::new();

    assert_eq!(retry.layer(teapot()).send(hello()).await.status(), 418);
    assert_eq!(
        retry
            .layer(rules.layer(teapot()))
            .send(hello())
            .await
            .status(),
        200
    );
    assert_eq!(
        rules
            .layer(retry.layer(teapot()))
            .send(hello())
            .await
            .status(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_in_a_200_counts_after_a_long_run_of_blank_lines() {
    let chunks = [
        "\n",
        "\n",
        "\n",
        r#"{"error":{"code":429,"message":"Busy."}}"#,
    ];
    let (kind, _) = classify(Reply::ok().chunks(chunks).gap(secs(10.0))).await;
    assert_eq!(kind, Kind::RateLimited);
}
