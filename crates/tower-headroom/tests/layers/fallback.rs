use std::{io::ErrorKind, num::NonZero};

use http::Request;
use serde_json::json;
use tokio::time::Instant;
use tower::ServiceExt;
use tower_headroom::{
    HeadroomLayer, ModelFallbackLayer, Origin, QuotaPacerLayer, Rate, Stop, Target, Unit,
};
use tower_headroom_test::{Mock, Reply, chat};

use crate::support::*;

fn to(model: &str) -> ModelFallbackLayer {
    ModelFallbackLayer::new().target(Target::model(model))
}

fn elsewhere() -> Target {
    let origin = Origin::new("https://spare.example.com/openai/v1/").unwrap();
    Target::model("spare").at(origin.bearer("spare-key").unwrap())
}

/// Each model is down until its time.
fn down_until(main: f64, spare: f64) -> Mock {
    Mock::from_fn(move |call| {
        let until = if call.json()["model"] == "main" {
            main
        } else {
            spare
        };
        if call.at < secs(until) {
            Reply::overloaded()
        } else {
            Reply::ok()
        }
    })
}

fn preset(fallback: ModelFallbackLayer, mock: &Mock) -> impl Client + use<> {
    HeadroomLayer::new().fallback(fallback).layer(mock.clone())
}

#[tokio::test(start_paused = true)]
async fn only_the_model_and_the_length_change() {
    let body =
        "{\"meta\":{\"model\":\"main\"},\n \"model\" : \"main\", \"n\":1.50,\"messages\":[]}";
    let mock = Mock::new([Reply::overloaded(), Reply::overloaded()]);
    let client = to("a-longer-\"name\"")
        .target(Target::model("s"))
        .layer(mock.clone());
    let request = with_header(
        hello().map(|_| body.into()),
        "content-length",
        &body.len().to_string(),
    );
    let response = client.send(request).await;

    for (call, name) in mock
        .calls()
        .iter()
        .zip(["main", "a-longer-\\\"name\\\"", "s"])
    {
        assert_eq!(
            call.body,
            body.replace(": \"main\"", &format!(": \"{name}\""))
        );
        assert_eq!(call.headers["content-length"], call.body.len().to_string());
    }
    assert_eq!(
        report(&response).fallback().unwrap().model_name(),
        Some("s")
    );
    assert_eq!(report(&response).attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn another_origin_sees_only_its_own_credentials() {
    let mock = Mock::new([Reply::overloaded()]);
    let mut request =
        Request::post("https://api.example.com/v1/chat/completions?key=SECRET&alt=sse");
    for name in [
        "authorization",
        "x-api-key",
        "cookie",
        "openai-organization",
        "x-unheard-of",
        "host",
    ] {
        request = request.header(name, "SECRET");
    }
    let request = request
        .header("content-type", "application/json")
        .body(hello().into_body())
        .unwrap();
    ModelFallbackLayer::new()
        .target(elsewhere())
        .layer(mock.clone())
        .send(request)
        .await;

    let call = &mock.calls()[1];
    assert_eq!(
        call.uri,
        "https://spare.example.com/openai/v1/chat/completions?alt=sse"
    );
    assert_eq!(call.headers["authorization"], "Bearer spare-key");
    assert_eq!(call.headers.len(), 2);
}

#[test]
fn a_bad_origin_is_named() {
    let error = |url| Origin::new(url).unwrap_err().to_string();
    assert!(error("example.com").contains("https://"));
    assert!(error("https://example.com/?key=SECRET").contains("query"));
    assert!(
        Origin::new("https://example.com")
            .unwrap()
            .bearer("a\nb")
            .is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn a_cycle_is_not_followed_and_the_primary_keeps_its_attempts() {
    let cycle = ModelFallbackLayer::new()
        .for_model("main", Target::model("spare"))
        .for_model("spare", Target::model("main"));
    let mock = down_until(1e6, 1e6);
    let response = preset(cycle, &mock).send(urgent()).await;

    assert_eq!(models(&mock), ["main", "spare", "main"]);
    assert_eq!(report(&response).tried(), ["main", "spare"]);
    assert_eq!(response.headers()["x-should-retry"], "false");
}

#[tokio::test(start_paused = true)]
async fn what_must_not_move_stays() {
    let signature = "AWS4-HMAC-SHA256 Credential=AKID/20270101/r/bedrock/aws4_request, Signature=f";
    let cases = [
        (hello(), Reply::new(400)),
        (hello(), Reply::billing()),
        (job(), Reply::new(500)),
        (with_header(job(), "idempotency-key", "k"), Reply::new(500)),
        (
            with_header(hello(), "authorization", signature),
            Reply::overloaded(),
        ),
    ];
    for (index, (request, failure)) in cases.into_iter().enumerate() {
        let mock = Mock::new([failure]);
        to("spare")
            .target(elsewhere())
            .layer(mock.clone())
            .send(request)
            .await;
        assert_eq!(mock.calls().len(), 1, "case {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_request_that_may_have_run_stays_even_after_a_later_refusal() {
    let mock = Mock::new([Reply::new(500)]).then_always(Reply::rate_limited());
    preset(to("spare"), &mock)
        .send(with_header(job(), "idempotency-key", "k"))
        .await;
    assert_eq!(models(&mock), ["main"; 8]);
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_post_is_resent_once_over_all_targets() {
    let mock = Mock::new([]).then_always(Reply::transport_error(ErrorKind::TimedOut));
    let client = HeadroomLayer::new()
        .fallback(to("b").target(Target::model("c")))
        .layer(mock.clone());
    assert!(client.oneshot(urgent()).await.is_err());
    assert_eq!(models(&mock), ["main", "b"]);
}

#[tokio::test(start_paused = true)]
async fn billing_moves_by_choice_and_only_to_another_account() {
    let mock = Mock::from_fn(|call| match call.json()["model"] == "spare" {
        true => Reply::ok(),
        false => Reply::billing(),
    });
    let client = preset(to("sibling").target(elsewhere()).on_billing(), &mock);
    for _ in 0..3 {
        assert_eq!(client.send(hello()).await.status(), 200);
    }
    // The second request confirms that the account is closed.
    assert_eq!(models(&mock), ["main", "spare", "main", "spare", "spare"]);
}

#[tokio::test(start_paused = true)]
async fn a_target_can_reshape_or_skip_a_request() {
    let mock = Mock::new([Reply::overloaded()]);
    let client = ModelFallbackLayer::new()
        .target(Target::model("skipped").reshape(|_| None))
        .target(Target::model("spare").reshape(|request| Some(request.map(|_| "reshaped".into()))))
        .layer(mock.clone());
    client
        .send(with_header(hello(), "content-length", "1"))
        .await;

    let calls = mock.calls();
    assert_eq!((calls.len(), &calls[1].body[..]), (2, &b"reshaped"[..]));
    assert_eq!(calls[1].headers["content-length"], "8");
}

#[tokio::test(start_paused = true)]
async fn background_work_moves_after_two_retries_or_at_once_from_a_spent_allowance() {
    let mock = down_until(1e6, 0.0);
    preset(to("spare"), &mock).send(hello()).await;
    assert_eq!(models(&mock), ["main", "main", "main", "spare"]);

    let spent = json!({"error": {"type": "usage_limit_reached", "resets_in_seconds": 90}});
    let mock = Mock::new([Reply::new(429).json(&spent)]);
    let client = preset(to("spare"), &mock);
    client.send(hello()).await;
    client.send(hello()).await;
    assert_eq!(models(&mock), ["main", "spare", "spare"]);
    assert_eq!(times(&mock), [0.0; 3]);
}

#[tokio::test(start_paused = true)]
async fn traffic_returns_when_the_primary_recovers() {
    let client = preset(to("spare"), &down_until(10.0, 0.0));
    for tick in 0..150 {
        let response = client.send(urgent()).await;
        assert!(report(&response).waited().is_zero());
        match tick {
            ..100 => assert_eq!(report(&response).model(), Some("spare")),
            125.. => assert_eq!(report(&response).model(), Some("main")),
            _ => {}
        }
        pass(0.1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_target_down_the_first_to_return_serves() {
    for (main, spare, first) in [(100.0, 1e6, "main"), (1e6, 100.0, "spare")] {
        let (client, start) = (
            preset(to("spare"), &down_until(main, spare)),
            Instant::now(),
        );
        let responses = client.burst(200, hello).await;

        assert_eq!(served(&responses), 200);
        assert!(
            responses
                .iter()
                .all(|response| report(response).model() == Some(first))
        );
        assert_within(start.elapsed().as_secs_f64(), 100.0, 106.0);
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_target_down_for_good_every_call_ends() {
    let (client, start) = (preset(to("spare"), &down_until(1e6, 1e6)), Instant::now());
    let responses = client.burst(500, hello).await;
    assert!(responses.iter().all(|response| response.status() == 503));
    assert_within(start.elapsed().as_secs_f64(), 590.0, 1_210.0);
}

#[tokio::test(start_paused = true)]
async fn a_misconfigured_target_does_not_lose_a_request_that_the_primary_can_serve() {
    let mock = Mock::new([Reply::overloaded(), Reply::new(404)]);
    assert_eq!(
        preset(to("misspelt"), &mock).send(urgent()).await.status(),
        200
    );

    let mock = Mock::new([
        Reply::overloaded(),
        Reply::overloaded(),
        Reply::overloaded(),
        Reply::new(404),
    ]);
    assert_eq!(
        preset(to("misspelt"), &mock).send(hello()).await.status(),
        200
    );
}

#[tokio::test(start_paused = true)]
async fn spilling_adds_the_quotas_up() {
    let pacer =
        || QuotaPacerLayer::new().limit(Rate::per_second(Unit::Requests, NonZero::new(5).unwrap()));
    for (fallback, least, most) in [
        (to("spare"), 118.0, 122.0),
        (to("spare").spill(), 58.0, 63.0),
    ] {
        let (mock, start) = (
            Mock::new([]).then_always(Reply::ok().after(secs(0.5))),
            Instant::now(),
        );
        let client = HeadroomLayer::new()
            .pacer(pacer())
            .fallback(fallback)
            .layer(mock);
        assert_eq!(served(&client.burst(600, hello).await), 600);
        assert_within(start.elapsed().as_secs_f64(), least, most);
    }
}

#[tokio::test(start_paused = true)]
async fn people_spill_when_the_primary_would_keep_them_waiting() {
    let one = Rate::per_minute(Unit::Requests, NonZero::new(1).unwrap());
    let layer = HeadroomLayer::new().pacer(QuotaPacerLayer::new().limit_for("main", one));
    let mock = Mock::new([]);
    layer
        .fallback(to("spare"))
        .layer(mock.clone())
        .burst(3, urgent)
        .await;
    assert_eq!(models(&mock), ["main", "spare", "spare"]);
}

#[tokio::test(start_paused = true)]
async fn a_model_without_a_list_is_left_alone() {
    let mock = Mock::new([]).then_always(Reply::overloaded());
    let client = preset(
        ModelFallbackLayer::new().for_model("main", Target::model("spare")),
        &mock,
    );
    let response = client
        .send(with(
            chat("other", "Hello"),
            tower_headroom::Workload::Interactive,
        ))
        .await;
    assert_eq!(models(&mock), ["other", "other"]);
    assert_eq!(report(&response).stop(), Some(Stop::Attempts));
}
