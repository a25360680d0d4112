use std::{
    io::{self, ErrorKind},
    num::NonZero,
};

use http::{Method, uri::Authority};
use serde_json::json;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;
use tower_headroom::{
    Deadline, Fault, Kind, RateLimitClassifyLayer, RetryAfterBackoffLayer, SafeToResend, Stop,
    Workload,
};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

fn retry() -> RetryAfterBackoffLayer {
    RetryAfterBackoffLayer::new()
}

fn always(reply: Reply) -> Mock {
    Mock::new([]).then_always(reply)
}

fn google_quota(id: &str) -> Reply {
    let details = json!([
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": id}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"},
    ]);
    let error = json!({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}});
    Reply::new(429)
        .header("date", "Tue, 02 Mar 2027 20:00:00 GMT")
        .json(&error)
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_a_floor() {
    for refusal in [
        Reply::rate_limited().retry_after(secs(7.0)),
        google_quota("RequestsPerMinute"),
    ] {
        let mock = Mock::new([refusal]);
        let response = retry().layer(mock.clone()).send(hello()).await;

        assert_eq!(
            (response.status().as_u16(), report(&response).attempts()),
            (200, 2)
        );
        assert_within(times(&mock)[1], 7.0, 7.71);
        assert_within(report(&response).waited().as_secs_f64(), 7.0, 7.71);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_stated_wait_the_reset_serves() {
    let empty = Reply::rate_limited()
        .header("x-ratelimit-remaining", 0)
        .header("x-ratelimit-reset", 12);
    let mock = Mock::new([empty]);
    retry().layer(mock.clone()).send(hello()).await;
    assert_within(times(&mock)[1], 12.0, 13.01);
}

#[tokio::test(start_paused = true)]
async fn what_no_wait_can_cure_comes_back_at_once() {
    let cases = [
        (Reply::billing(), Stop::Final),
        (Reply::new(400), Stop::Final),
        (google_quota("RequestsPerDay"), Stop::Deadline),
        (
            Reply::rate_limited().header("retry-after", 277_403),
            Stop::Deadline,
        ),
        (
            Reply::rate_limited().header("retry-after", i64::MAX),
            Stop::Deadline,
        ),
        (
            Reply::rate_limited().header("retry-after", "1e400"),
            Stop::Deadline,
        ),
        (
            Reply::overloaded().header("x-should-retry", false),
            Stop::Forbidden,
        ),
    ];
    for (reply, stop) in cases {
        let (mock, start) = (always(reply), Instant::now());
        let response = retry().layer(mock.clone()).send(hello()).await;
        assert_eq!(
            (mock.calls().len(), report(&response).stop()),
            (1, Some(stop))
        );
        assert!(start.elapsed().is_zero());
    }
}

#[tokio::test(start_paused = true)]
async fn junk_means_ordinary_backoff() {
    let minus_one = Reply::rate_limited()
        .header("x-ratelimit-limit-tokens", -1)
        .header("x-ratelimit-remaining-tokens", -1)
        .header("x-ratelimit-reset-tokens", 0);
    let hints = ["NaN", "-5", "soon"].map(|hint| Reply::rate_limited().header("retry-after", hint));
    for reply in hints.into_iter().chain([minus_one]) {
        let mock = always(reply);
        retry().layer(mock.clone()).send(hello()).await;

        let times = times(&mock);
        assert_eq!(times.len(), 8);
        assert!(times[7] > 0.5);
        for (pair, most) in times.windows(2).zip([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0]) {
            assert_within(pair[1] - pair[0], 0.0, most + 0.002);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn prose_about_quota_without_a_billing_code_is_retried() {
    let message = "Insufficient quota for this many concurrent requests.";
    let mock = Mock::new([Reply::new(429).json(&json!({"error": {"message": message}}))]);
    assert_eq!(retry().layer(mock).send(hello()).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn giving_up_returns_the_last_response() {
    let mock = Mock::new([
        Reply::new(500).body("first"),
        Reply::new(502).body("<html>last</html>"),
    ]);
    let response = retry().layer(mock).send(urgent()).await;

    assert_eq!(response.status(), 502);
    assert_eq!(response.headers()["x-should-retry"], "false");
    assert_eq!(report(&response).stop(), Some(Stop::Attempts));
    assert_eq!(report(&response).verdict().kind, Kind::ServerError);
    assert_eq!(
        response.into_body().bytes().await.unwrap(),
        "<html>last</html>"
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_bounds_waiting_but_cuts_no_call() {
    let mock = always(Reply::rate_limited().retry_after(secs(4.0)));
    let response = retry()
        .layer(mock.clone())
        .send(with(hello(), Deadline(secs(10.0))))
        .await;
    assert_eq!(
        (mock.calls().len(), report(&response).stop()),
        (3, Some(Stop::Deadline))
    );

    let slow = Mock::new([Reply::ok().after(secs(60.0))]);
    assert_eq!(
        retry()
            .deadline(secs(1.0))
            .layer(slow)
            .send(hello())
            .await
            .status(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_a_call_during_backoff_ends_it() {
    let mock = always(Reply::rate_limited().retry_after(secs(3.0)));
    let client = retry().layer(mock.clone());
    assert!(timeout(secs(0.1), client.send(hello())).await.is_err());
    pass(60.0).await;
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn stacked_layers_do_not_multiply() {
    let three = retry().attempts(Workload::Background, NonZero::new(3).unwrap());
    for failure in [
        Reply::new(500),
        Reply::transport_error(ErrorKind::ConnectionRefused),
    ] {
        let mock = always(failure);
        let _ = three
            .layer(three.layer(mock.clone()))
            .oneshot(hello())
            .await;
        assert_eq!(mock.calls().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_is_safe_is_resent() {
    let hang_up = || Reply::transport_error(ErrorKind::ConnectionReset);
    let refused = || Reply::transport_error(ErrorKind::ConnectionRefused);
    let put = || {
        let mut request = job();
        *request.method_mut() = Method::PUT;
        request
    };
    let searching = hello()
        .map(|_| json!({"model": "m", "messages": [], "tools": [{"type": "mcp"}]}).to_string());
    let cases = [
        (job(), Reply::new(500), 1),
        (job(), Reply::new(503), 1),
        (job(), hang_up(), 1),
        (searching, Reply::new(500), 1),
        (job(), Reply::overloaded(), 8),
        (job(), Reply::rate_limited(), 8),
        // A redirect may have come before the connection that failed.
        (job(), refused(), 1),
        (hello(), refused(), 8),
        (
            with_header(job(), "idempotency-key", "k"),
            Reply::new(500),
            8,
        ),
        (with(job(), SafeToResend), Reply::new(500), 8),
        (put(), hang_up(), 8),
        (hello(), Reply::new(500), 8),
        (hello(), hang_up(), 2),
        (hello(), Reply::new(504), 2),
    ];
    for (index, (request, failure, calls)) in cases.into_iter().enumerate() {
        let mock = always(failure);
        let _ = retry().layer(mock.clone()).oneshot(request).await;
        assert_eq!(mock.calls().len(), calls, "case {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connect_error_behind_redirects_is_not_trusted() {
    let mock = always(Reply::transport_error(ErrorKind::ConnectionRefused));
    let client = retry().layer(tower_http::follow_redirect::FollowRedirect::new(
        mock.clone(),
    ));
    assert!(client.oneshot(job()).await.is_err());
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hook_judges_unknown_errors() {
    let mock = Mock::new([Reply::transport_error(ErrorKind::NotFound)]);
    let judge =
        |error: &io::Error| (error.kind() == ErrorKind::NotFound).then_some(Fault::NeverSent);
    let client = retry().layer(RateLimitClassifyLayer::new().fault(judge).layer(mock));
    assert_eq!(client.send(job()).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn keys_are_made_once_a_request_and_only_for_listed_hosts() {
    let mock = Mock::new([Reply::new(500), Reply::ok(), Reply::ok(), Reply::ok()]);
    let listing = |host| {
        retry()
            .idempotency_keys_for(Authority::from_static(host))
            .layer(mock.clone())
    };
    listing("api.example.com").send(job()).await;
    listing("api.example.com").send(job()).await;
    listing("other.example.com").send(job()).await;

    let keys: Vec<_> = mock
        .calls()
        .iter()
        .map(|call| call.headers.get("idempotency-key").cloned())
        .collect();
    assert!(keys[0].is_some() && keys[0] == keys[1]);
    assert!(keys[2].is_some() && keys[2] != keys[0]);
    assert_eq!(keys[3], None);
}
