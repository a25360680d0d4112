//! A failure is charged no more widely than the evidence allows.

use http::Request;
use serde_json::{Value, json};
use tower_headroom::{BatchLayer, HeadroomLayer, Refusal};
use tower_headroom_test::{Call, Mock, Reply, chat};

use crate::support::*;

/// In every request that the provider fails.
const BAD: &str = "doomed";

const LATENCY: f64 = 0.3;

fn failing_the_bad(failure: Reply) -> Mock {
    Mock::from_fn(move |call| match mentions(call, BAD) {
        true => failure.clone().after(secs(0.02)),
        false => Reply::ok().after(secs(LATENCY)),
    })
}

/// For half a minute, one call in eight is `bad`. All others must be served, and without delay.
async fn assert_bystanders_unharmed(
    failure: Reply,
    bad: impl Fn(usize) -> Request<String>,
    sound: impl Fn(usize) -> Request<String>,
) {
    for workload in WORKLOADS {
        let client = HeadroomLayer::new().layer(failing_the_bad(failure.clone()));
        let is_bad = |n| n % 8 == 5;
        let request = |n| {
            if is_bad(n) {
                bad(n)
            } else {
                sound(n).with(workload)
            }
        };
        let answers = client
            .steadily(160, 0.2, request)
            .await
            .into_iter()
            .enumerate();
        let answers: Vec<_> = answers
            .filter(|(n, _)| !is_bad(*n))
            .map(|(_, it)| it)
            .collect();
        let (served, slow) = (served(&answers), took(&answers, 0.9));
        assert!(
            served == answers.len() && slow < LATENCY + 0.5,
            "{workload:?}: {served} served, a tenth in over {slow} s, beside {failure:?}"
        );
    }
}

fn bad_chat(n: usize) -> Request<String> {
    ask(format!("{BAD} {n}"))
}

#[tokio::test(start_paused = true)]
async fn an_input_that_always_fails_harms_no_other() {
    let daily_path = json!({"message": "Too many requests", "path": "/api/reports/daily"});
    for failure in [
        error(
            402,
            "402",
            "This request needs more credits, or a lower max_tokens.",
        ),
        error(
            429,
            "budget_exceeded",
            "The end user has gone over their budget.",
        ),
        error(403, "forbidden", "Storage quota exceeded."),
        error(
            400,
            "invalid_value",
            "Unknown label 'budget has been exceeded'.",
        ),
        Reply::new(429).json(&daily_path),
        Reply::rate_limited(),
        error(429, "rate_limit_exceeded", "Too many concurrent requests."),
        Reply::new(500),
        Reply::overloaded(),
    ] {
        assert_bystanders_unharmed(failure, bad_chat, ask).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_402_costs_a_burst_nothing() {
    for position in [0, 1, 22, 1_000] {
        let client =
            HeadroomLayer::new().layer(failing_the_bad(error(402, "", "Payment required")));
        let answers = client.burst(2_000, |n| if n == position { bad_chat(n) } else { ask(n) });
        assert_eq!(served(&answers.await), 1_999);
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_requests_that_are_always_throttled_do_not_stop_their_lane() {
    let client = HeadroomLayer::new().layer(failing_the_bad(Reply::rate_limited()));
    let _bad = client.burst(3, bad_chat);
    pass(2.0).await;
    let answers = client.steadily(60, 1.0, |n| ask(n).interactive()).await;
    assert_eq!(served(&answers), 60);
    assert_within(took(&answers, 0.9), LATENCY, LATENCY + 0.5);
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_only_its_request_if_the_headers_show_room() {
    let failure = error(
        429,
        "rate_limit_exceeded",
        "Rate limit reached on tokens per min.",
    )
    .retry_after(secs(60.0))
    .header("x-ratelimit-limit-tokens", 400_000)
    .header("x-ratelimit-remaining-tokens", 399_000)
    .header("x-ratelimit-reset-tokens", "150ms");
    assert_bystanders_unharmed(failure, bad_chat, ask).await;
}

#[tokio::test(start_paused = true)]
async fn a_spent_feature_harms_no_plain_chat() {
    for feature in [
        json!({"service_tier": "flex"}),
        json!({"tools": [{"type": "web_search"}]}),
    ] {
        for failure in [
            Reply::rate_limited(),
            throttled_for(30.0),
            Reply::overloaded(),
        ] {
            let bad = |n| ask_with(CHAT, format!("{BAD} {n}"), feature.clone());
            assert_bystanders_unharmed(failure, bad, ask).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_model_with_no_budget_closes_no_other() {
    let relayed = json!({"error": {
        "code": 429,
        "message": "Provider returned error",
        "metadata": {"raw": "Insufficient balance. Please recharge."},
    }});
    for failure in [
        Reply::new(429).json(&relayed),
        error(
            429,
            "budget_exceeded",
            "The budget for this model has been exceeded.",
        ),
        error(402, "", "Payment required"),
    ] {
        assert_bystanders_unharmed(failure, |n| chat(BAD, &n.to_string()), ask).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_is_held_or_down_harms_no_other() {
    for failure in [
        throttled_for(45.0),
        Reply::new(500),
        Reply::new(503),
        Reply::new(402),
    ] {
        let counting = |n| ask_with("/v1/messages/count_tokens", format!("{BAD} {n}"), json!({}));
        let message = |n| ask_with(MESSAGES, n, json!({}));
        assert_bystanders_unharmed(failure.clone(), counting, message).await;

        let listing = |n| get(format!("/api/users.list?cursor={BAD}{n}"));
        let posting = |n| post("/api/chat.postMessage", json!({"text": n}));
        assert_bystanders_unharmed(failure, listing, posting).await;
    }
}

#[tokio::test(start_paused = true)]
async fn bursts_on_a_broken_route_cost_another_route_nothing() {
    let client = HeadroomLayer::new().layer(failing_the_bad(Reply::new(500)));
    let reports = async {
        for round in 0..6 {
            (0..10).for_each(|n| drop(client.spawn(get(format!("/{BAD}/{round}{n}")))));
            pass(30.0).await;
        }
    };
    let people = client.steadily(90, 2.0, |n| get(format!("/users/{n}")).interactive());
    let ((), answers) = tokio::join!(reports, people);
    assert_eq!(served(&answers), 90);
    assert_within(took(&answers, 1.0), LATENCY, LATENCY + 0.5);
}

#[tokio::test(start_paused = true)]
async fn an_account_without_credit_is_still_closed() {
    let mock = Mock::default().then_always(Reply::billing().after(secs(0.05)));
    let answers = HeadroomLayer::new()
        .layer(mock.clone())
        .burst(500, ask)
        .await;
    let is_refused = |answer: &&Answer| answer.refusal() == Some(Refusal::Billing);
    assert!(answers.iter().filter(is_refused).count() > 450);
    assert_within(took(&answers, 1.0), 0.0, 2.0);
}

#[tokio::test(start_paused = true)]
async fn keys_in_any_credential_header_are_separate_accounts() {
    for name in ["xi-api-key", "private-token", "apikey", "x-client-secret"] {
        let mock = Mock::from_fn(move |call| match call.headers[name] == "broke" {
            true => Reply::billing(),
            false => Reply::ok(),
        });
        let request = |n| ask(n).header(name, ["broke", "funded"][n % 2]);
        let answers = HeadroomLayer::new()
            .layer(mock)
            .steadily(100, 0.1, request)
            .await;
        assert_eq!(served(&answers), 50, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn signed_requests_of_one_identity_obey_one_hint() {
    let signatures: [fn(usize) -> String; 2] = [
        |n| {
            format!(
                r#"OAuth oauth_consumer_key="app", oauth_token="ann", oauth_nonce="n{n}", oauth_signature="s{n}""#
            )
        },
        |n| {
            format!(
                "AWS4-HMAC-SHA256 Credential=AKID/20270101/eu-west-1/s3/aws4_request, SignedHeaders=host, Signature={n}"
            )
        },
    ];
    for sign in signatures {
        let mock = Mock::default().then_always(throttled_for(300.0));
        let request = |n| {
            get("/timeline")
                .header("authorization", sign(n))
                .interactive()
        };
        HeadroomLayer::new()
            .layer(mock.clone())
            .steadily(10, 1.0, request)
            .await;
        assert_eq!(mock.calls().len(), 1);
    }
}

fn embed(call: &Call) -> Reply {
    let inputs = match call.json()["input"].take() {
        Value::Array(inputs) => inputs,
        input => vec![input],
    };
    let row = |index| json!({"index": index, "embedding": [0.5]});
    let rows: Vec<_> = (0..inputs.len()).map(row).collect();
    Reply::new(200).json(&json!({"data": rows}))
}

fn embedding(input: impl ToString) -> Request<String> {
    post(
        "/v1/embeddings",
        json!({"model": "embed", "input": input.to_string()}),
    )
}

#[tokio::test(start_paused = true)]
async fn an_input_that_crashes_the_server_does_not_fail_its_batch() {
    for workload in WORKLOADS {
        let mock = Mock::from_fn(|call| {
            if mentions(call, BAD) {
                Reply::new(500)
            } else {
                embed(call)
            }
        });
        let client = HeadroomLayer::new().batch(BatchLayer::new()).layer(mock);
        let request = |n| {
            if n == 20 {
                embedding(BAD)
            } else {
                embedding(n)
            }
            .with(workload)
        };
        let answers = client.burst(64, request).await;
        assert_eq!((served(&answers), answers[20].status), (63, 500));
    }
}

#[tokio::test(start_paused = true)]
async fn batches_do_not_multiply_an_outage() {
    let mock = Mock::default().then_always(Reply::new(500));
    let client = HeadroomLayer::new()
        .batch(BatchLayer::new())
        .layer(mock.clone());
    client.burst(200, |n| embedding(n).interactive()).await;
    assert!(mock.calls().len() <= 30, "{} calls", mock.calls().len());
}
