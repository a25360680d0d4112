use std::{convert::Infallible, io::Write, sync::Arc, time::Duration};

use flate2::{Compression, write::GzEncoder};
use http::Response;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_headroom::{Body, HeadroomLayer, Kind, Lanes, RateLimitClassifyLayer, Stop};
use tower_headroom_test::{Mock, Reply, chat};

use crate::{KIB, MIB, length_of, report, spaces, within_memory};

const BILLING: &str = r#"{"error":{"code":"insufficient_quota"}}"#;

#[test]
fn a_request_over_the_replay_limit_is_sent_once_and_whole() {
    let limit = 64 * MIB;
    for (length, sends, stop) in [
        (limit, 8, Stop::Attempts),
        (limit + 1, 1, Stop::BodyTooLarge),
        (limit * 10, 1, Stop::BodyTooLarge),
    ] {
        // A buffer that doubles holds its old and its new self for a moment.
        within_memory(3 * limit + MIB, async {
            let lengths = Arc::new(Mutex::new(Vec::new()));
            let seen = Arc::clone(&lengths);
            let refuse = service_fn(move |request: http::Request<Body>| {
                let seen = Arc::clone(&seen);
                async move {
                    let length = length_of(request.into_body()).await;
                    seen.lock().push(length);
                    Response::builder().status(429).body(Body::empty())
                }
            });
            let request = chat("main", "").map(|_| spaces(length));
            let response = HeadroomLayer::new().layer(refuse).oneshot(request).await;
            assert_eq!(report(&response.unwrap()).stop(), Some(stop));
            assert_eq!(*lengths.lock(), vec![length; sends]);
        });
    }
}

/// The verdict on `reply`, how long it took, and the length of the body that the caller gets.
async fn judge(reply: Reply) -> (Kind, Duration, usize) {
    let client = RateLimitClassifyLayer::new().layer(Mock::new([reply]));
    let start = Instant::now();
    let response = client.oneshot(chat("main", "Hello")).await.unwrap();
    let (kind, took) = (report(&response).verdict().kind, start.elapsed());
    (kind, took, length_of(response.into_body()).await)
}

#[test]
fn past_the_peek_limit_the_status_decides() {
    for (length, kind) in [
        (64 * KIB, Kind::Billing),
        (640 * KIB, Kind::RateLimited),
        (16 * MIB, Kind::RateLimited),
    ] {
        let plain = " ".repeat(length - BILLING.len()) + BILLING;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(plain.as_bytes()).unwrap();
        for (coding, body) in [("gzip", gzip.finish().unwrap()), ("identity", plain.into())] {
            let whole = (kind, Duration::ZERO, body.len());
            let reply = Reply::new(429)
                .header("content-encoding", coding)
                .body(body);
            within_memory(2 * MIB, async { assert_eq!(judge(reply).await, whole) });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn past_the_peek_timeouts_the_status_decides() {
    let error = Reply::new(429).chunks([" ", BILLING]);
    let event = format!("data: {BILLING}\n\n");
    let events = Reply::events([": hello\n\n".to_owned(), event]);
    let answer = Reply::ok().chunks(["\n", BILLING]);
    for (reply, millis, by_status) in [
        (error, 2_000, Kind::RateLimited),
        (events, 30_000, Kind::Ok),
        (answer, 120_000, Kind::Ok),
    ] {
        let limit = Duration::from_millis(millis);
        let in_time = limit - Duration::from_millis(1);
        let (kind, took, length) = judge(reply.clone().gap(in_time)).await;
        assert_eq!((kind, took), (Kind::Billing, in_time));
        assert_eq!(
            judge(reply.gap(limit * 4)).await,
            (by_status, limit, length)
        );
    }
}

#[test]
fn an_answer_is_read_ahead_only_up_to_the_limit() {
    for (length, is_gathered) in [(MIB - 1, true), (10 * MIB, false)] {
        within_memory(4 * MIB, async {
            let answer = service_fn(move |_| async move {
                let response = Response::builder().header("content-type", "application/json");
                Ok::<_, Infallible>(response.body(spaces(length)).unwrap())
            });
            let lanes = Lanes::new();
            let client = HeadroomLayer::new().lanes(lanes.clone()).layer(answer);
            let body = client
                .oneshot(chat("main", "Hello"))
                .await
                .unwrap()
                .into_body();
            assert_eq!(lanes.snapshot()[0].in_flight, 0);
            assert_eq!(
                http_body::Body::size_hint(&body).exact().is_some(),
                is_gathered
            );
            assert_eq!(length_of(body).await, length);
        });
    }
}
