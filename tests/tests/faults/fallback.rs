//! A fallback moves only what it can serve, and never makes an outcome worse.

use http::Method;
use serde_json::json;
use tower_headroom::{Cost, HeadroomLayer, ModelFallbackLayer, Target};
use tower_headroom_test::{Dialect, Limit, Mock, Provider, Quota, Reply, Unit};

use crate::support::*;

fn with_spare() -> HeadroomLayer {
    HeadroomLayer::new().fallback(ModelFallbackLayer::new().target(Target::model("spare")))
}

fn by_model(main: Reply, spare: Reply) -> Mock {
    Mock::from_fn(move |call| {
        if mentions(call, "spare") {
            &spare
        } else {
            &main
        }
        .clone()
    })
}

#[tokio::test(start_paused = true)]
async fn a_fallback_for_all_requests_moves_only_text_generation() {
    let body = json!({"model": "main", "input": "Hello"});
    for (request, moves) in [
        (post(CHAT, body.clone()), true),
        (post(MESSAGES, body.clone()), true),
        (post(RESPONSES, body.clone()), true),
        (post("/v1beta/models/main:generateContent", json!({})), true),
        (post("/v1beta/models/main:embedContent", json!({})), false),
        (post("/v1/embeddings", body.clone()), false),
        (post("/v1/fine_tuning/jobs", body.clone()), false),
        (post("/v1/audio/speech", body.clone()), false),
        (post("/v1/images/generations", body.clone()), false),
        (
            request(Method::DELETE, "/v1/models/main", String::new()),
            false,
        ),
        (get("/v1beta/models/main"), false),
    ] {
        let (uri, mock) = (
            request.uri().clone(),
            by_model(throttled_for(60.0), Reply::ok()),
        );
        with_spare()
            .layer(mock.clone())
            .send(request.interactive())
            .await;
        assert_eq!(
            count(&mock, |call| mentions(call, "spare")),
            usize::from(moves),
            "{uri}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_person_waits_for_the_first_target_to_return() {
    let mock = Mock::from_fn(|call| match call.at < secs(3.0) {
        true => throttled_for(3.0),
        false => Reply::ok(),
    });
    let answer = with_spare()
        .layer(mock)
        .send(ask("Hello").interactive())
        .await;
    assert_eq!(answer.status, 200);
    assert_within(answer.took, 3.0, 3.5);
}

fn rejections() -> [Reply; 3] {
    [
        error(400, "context_length_exceeded", "The prompt is too long."),
        error(401, "invalid_api_key", "The key is wrong."),
        error(404, "model_not_found", "There is no such model."),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_rejection_does_not_replace_the_primarys_answer() {
    for rejection in rejections() {
        let client = with_spare().layer(by_model(throttled_for(30.0), rejection));
        let answer = client.send(ask("Hello").interactive()).await;
        assert_eq!(answer.status, 429);
        assert_eq!(answer.headers["retry-after"], "30");
    }
}

#[tokio::test(start_paused = true)]
async fn the_primary_keeps_its_attempts() {
    for spare in rejections().into_iter().chain([Reply::overloaded()]) {
        for (workload, mut failures) in WORKLOADS.into_iter().zip([7, 1]) {
            let spare = spare.clone();
            let mock = Mock::from_fn(move |call| match failures {
                _ if mentions(call, "spare") => spare.clone(),
                0 => Reply::ok(),
                _ => {
                    failures -= 1;
                    Reply::overloaded()
                }
            });
            let answer = with_spare()
                .layer(mock)
                .send(ask("Hello").with(workload))
                .await;
            assert_eq!((answer.status, answer.report.model()), (200, Some("main")));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn people_beyond_both_quotas_are_still_refused_early() {
    let limit = Limit::per_minute(300).starting_with(secs(2.0));
    let quota = Quota::unlimited().limit(Unit::Requests, limit);
    let provider = Provider::builder(Dialect::OpenAi)
        .quota(quota)
        .latency(secs(0.2), 0.0);
    let client = with_spare().layer(provider.build());
    let answers = client.steadily(1_200, 0.05, |n| ask(n).interactive()).await;
    assert_within(served(&answers[600..]) as f64, 270.0, 330.0);
    assert_within(took(&answers[600..], 0.95), 0.0, 3.0);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_does_not_push_people_off_the_primary() {
    let limit = Limit::per_minute(200_000).starting_with(secs(5.0));
    let provider = Provider::new(
        Dialect::OpenAi,
        Quota::unlimited().limit(Unit::Tokens, limit),
    );
    let client = with_spare().layer(provider);
    let prompt = |n, tokens: u64| {
        let text = format!("{n} {}", "word".repeat(tokens as usize));
        let cost = Cost {
            input_tokens: tokens,
            output_tokens: 50,
        };
        ask_with(CHAT, text, json!({"max_tokens": 50})).with(cost)
    };
    let _backlog = client.burst(700, |n| prompt(n, 1_000));
    pass(10.0).await;
    let chats = client
        .steadily(30, 5.0, |n| prompt(n, 4_000).interactive())
        .await;
    let moved = chats
        .iter()
        .filter(|chat| chat.report.fallback().is_some())
        .count();
    assert_eq!(served(&chats), 30);
    assert!(moved <= 5, "{moved} of 30 went to the fallback");
}

#[tokio::test(start_paused = true)]
async fn a_deployment_that_is_gone_fails_over() {
    let gone = error(404, "DeploymentNotFound", "There is no such deployment.");
    let client = with_spare().layer(by_model(gone, Reply::ok()));
    for workload in WORKLOADS {
        let path = "/openai/deployments/main/chat/completions?api-version=2024-10-21";
        let answer = client
            .send(post(path, json!({"messages": []})).with(workload))
            .await;
        assert_eq!((answer.status, answer.report.model()), (200, Some("spare")));
    }
}
