//! Several deployments or keys behind one model name.

use http::HeaderName;
use serde_json::json;
use tower_headroom::{
    HeadroomLayer, Lanes, Member, ModelFallbackLayer, Origin, Pool, Refusal, Target, Tenant,
};
use tower_headroom_test::{Call, Mock, Reply, Unit, chat};

use crate::{fleet::*, support::*};

fn is_for(member: usize, call: &Call) -> bool {
    member_at(&call.uri) == Some(member)
}

#[tokio::test(start_paused = true)]
async fn quotas_add_up_with_no_limit_stated() {
    let providers = [120, 240, 600].map(|rate| metered(Unit::Requests, rate));
    let answers = over(pool(3), &providers).burst(960, ask).await;

    assert_eq!(served(&answers), 960);
    assert_within(took(&answers, 1.0), 58.0, 65.0);
    for (member, share) in [120.0, 240.0, 600.0].into_iter().enumerate() {
        assert_within(served_by(member, &answers) as f64, 0.9 * share, 1.1 * share);
    }
    let refused: u64 = providers.iter().map(|it| it.stats().refused).sum();
    assert!(refused <= 15, "{refused} refused");
}

#[tokio::test(start_paused = true)]
async fn a_higher_tier_gets_only_what_the_lower_has_no_room_for() {
    for (gap, least, most) in [(0.2, 0.0, 3.0), (0.05, 280.0, 330.0)] {
        let providers = [600, 60_000].map(|rate| metered(Unit::Requests, rate));
        let client = over(pool_of([member(0), member(1).tier(1)]), &providers);
        let answers = client.steadily(600, gap, |n| ask(n).interactive()).await;
        assert_eq!(served(&answers), 600);
        assert_within(served_by(1, &answers) as f64, least, most);
        assert_within(took(&answers, 0.99), 0.5, 0.9);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_down_closed_or_gone_is_passed_over_until_it_is_back() {
    for failure in [
        Reply::overloaded(),
        Reply::new(500),
        Reply::billing(),
        error(429, "usage_limit_reached", "The monthly limit is reached."),
        error(404, "DeploymentNotFound", "There is no such deployment."),
        throttled_for(20.0),
    ] {
        for workload in WORKLOADS {
            let reply = failure.clone();
            let mock = Mock::from_fn(move |call| match is_for(0, call) && call.at < secs(30.0) {
                true => reply.clone().after(secs(0.02)),
                false => Reply::ok().after(secs(0.3)),
            });
            let client = pool_of([member(0), member(1).tier(1)]).layer(mock.clone());
            let answers = client.steadily(500, 0.2, |n| ask(n).with(workload)).await;

            assert_eq!(served(&answers), 500, "{failure:?}");
            assert_within(took(&answers, 0.97), 0.3, 0.7);
            let wasted = mock.calls().len() - 500;
            assert!(wasted <= 30, "{wasted} wasted on {failure:?}");
            assert_eq!(served_by(0, &answers[450..]), 50, "{failure:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_much_slower_member_is_avoided_while_others_have_room() {
    let mock =
        Mock::from_fn(|call| Reply::ok().after(secs(if is_for(0, call) { 3.0 } else { 0.5 })));
    let answers = pool(3)
        .layer(mock)
        .steadily(600, 0.1, |n| ask(n).interactive())
        .await;
    assert_within(took(&answers, 0.9), 0.5, 0.7);
}

#[tokio::test(start_paused = true)]
async fn a_full_pool_queues_background_work_and_refuses_people_early() {
    let providers = [300, 300].map(|rate| metered(Unit::Requests, rate));
    let client = over(pool(2), &providers);
    let people = client.steadily(800, 0.05, |n| ask(n).interactive()).await;
    let refused: Vec<_> = people
        .iter()
        .filter(|it| it.status != 200)
        .cloned()
        .collect();
    assert_within(served(&people) as f64, 380.0, 450.0);
    assert_within(took(&people, 0.99), 0.5, 3.2);
    assert_within(took(&refused, 0.5), 0.0, 0.1);
    assert_eq!(refused.last().unwrap().refusal(), Some(Refusal::Saturated));

    assert_eq!(served(&client.burst(300, ask).await), 300);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_request_is_not_shown_to_every_member() {
    let mock = Mock::default().then_always(error(400, "invalid_value", "Bad field."));
    let answer = pool(3).layer(mock).send(ask("Hello")).await;
    assert_eq!((answer.status, answer.report.attempts()), (400, 1));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_had_an_effect_goes_to_no_second_member() {
    let mock = Mock::default().then_always(Reply::new(500));
    let request = ask_with(RESPONSES, "Hello", json!({"tools": [{"type": "mcp"}]}));
    assert_eq!(pool(3).layer(mock).send(request).await.report.attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn other_models_and_routes_go_where_they_were_addressed() {
    let mock = Mock::default();
    let client = pool(2).layer(mock.clone());
    for request in [chat("other", "Hello"), get("/v1/models")] {
        assert_eq!(client.send(request).await.report.member(), None);
    }
    assert_eq!(
        count(&mock, |call| call.headers["authorization"]
            == "Bearer test-key"),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn each_member_gets_its_own_key_and_nothing_private() {
    let mock = Mock::new([Reply::overloaded(), Reply::rate_limited()]);
    let request = |n| {
        ask_with("/v1/chat/completions?key=private", n, json!({}))
            .header("authorization", "Bearer private")
            .header("cookie", "private")
            .with(Tenant::new("private"))
    };
    let client = pool(3).layer(mock.clone().then_always(Reply::ok().after(secs(1.0))));
    assert_eq!(served(&client.burst(30, request).await), 30);
    for call in mock.calls() {
        let key = format!("Bearer key-{}", member_at(&call.uri).unwrap());
        assert_eq!(call.headers["authorization"], key);
        assert!(!mentions(&call, "private") && !call.headers.values().any(|it| it == "private"));
    }
}

#[tokio::test(start_paused = true)]
async fn azure_deployments_get_their_own_name_in_the_path() {
    let deployment = |region: &str| {
        let origin = Origin::new(&format!("https://{region}.example.com")).unwrap();
        let origin = origin.header(HeaderName::from_static("api-key"), region.parse().unwrap());
        Member::new(origin).model(format!("gpt-{region}"))
    };
    let mock = Mock::new([throttled_for(30.0)]);
    let client = pool_of([deployment("east"), deployment("west").tier(1)]).layer(mock.clone());
    let path = |name| format!("/openai/deployments/{name}/chat/completions?api-version=2024-10-21");
    let answer = client
        .send(post(&path("main"), json!({"messages": []})))
        .await;

    assert_eq!((answer.status, mock.calls().len()), (200, 2));
    for (call, (region, name)) in mock
        .calls()
        .iter()
        .zip([("east", "gpt-east"), ("west", "gpt-west")])
    {
        assert_eq!(
            call.uri.to_string(),
            format!("https://{region}.example.com{}", path(name))
        );
        assert_eq!(call.headers["api-key"], region);
        assert!(!call.headers.contains_key("authorization"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_comes_after_the_pool_and_may_be_a_pool() {
    let fallback = ModelFallbackLayer::new()
        .pool(Pool::new("main", [member(0), member(1)]).unwrap())
        .pool(Pool::new("spare", [member(2), member(3)]).unwrap())
        .for_model("main", Target::model("spare"));
    for held in 0..4 {
        let mock = Mock::from_fn(move |call| match member_at(&call.uri).unwrap() < held {
            true => throttled_for(60.0),
            false => Reply::ok(),
        });
        let client = HeadroomLayer::new().fallback(fallback.clone()).layer(mock);
        let answers = client.steadily(10, 0.5, |n| ask(n).interactive()).await;
        assert_eq!(served(&answers), 10);
        assert!(
            answers
                .iter()
                .all(|it| it.report.fallback().is_some() == (held >= 2))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_works_in_the_fallback_layer_alone() {
    let layer = ModelFallbackLayer::new().pool(Pool::new("main", [member(0), member(1)]).unwrap());
    let answer = layer
        .layer(Mock::new([Reply::overloaded()]))
        .send(ask("Hello"))
        .await;
    assert_eq!((answer.status, answer.report.attempts()), (200, 2));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_names_each_member_and_counts_its_calls() {
    let lanes = Lanes::new();
    let client = pool(2)
        .lanes(lanes.clone())
        .layer(Mock::new([throttled_for(60.0)]));
    client.steadily(5, 1.0, ask).await;
    let mut lanes = lanes.snapshot();
    lanes.sort_by_key(|lane| lane.sent);
    let figures: Vec<_> = lanes
        .iter()
        .map(|it| (it.pool.as_deref(), it.sent, it.refused))
        .collect();
    assert_eq!(figures, [(Some("main"), 1, 1), (Some("main"), 5, 0)]);
    assert_ne!(lanes[0].member, lanes[1].member);
}

#[test]
fn a_bad_pool_is_named_at_start_up() {
    let problem = |members: Vec<Member>| Pool::new("main", members).unwrap_err().to_string();
    let twin = member(0).name("twin");
    for message in [
        problem(vec![]),
        problem(vec![member(0), member(1), twin]),
        problem(vec![member(0), member(1).name("0")]),
    ] {
        assert!(
            message.contains("main") && !message.contains("key-"),
            "{message}"
        );
    }
    // An unset variable often reads as an empty key.
    assert!(origin(0).bearer("").is_err() && origin(0).bearer(" \n").is_err());
}

#[test]
fn two_keys_or_two_deployments_at_one_origin_are_not_duplicates() {
    let with_key = |key| Member::new(origin(0).bearer(key).unwrap());
    assert!(Pool::new("main", [with_key("a"), with_key("b")]).is_ok());
    assert!(Pool::new("main", [with_key("a").model("x"), with_key("a").model("y")]).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_large_pool_finds_its_only_member_with_room() {
    let mock = Mock::from_fn(|call| match is_for(37, call) {
        true => Reply::ok().after(secs(0.3)),
        false => throttled_for(300.0).after(secs(0.02)),
    });
    let client = pool(40).layer(mock.clone());
    assert_eq!(served(&client.burst(100, ask).await), 100);

    let before = mock.calls().len();
    let answers = client.steadily(20, 0.5, |n| ask(n).interactive()).await;
    assert_eq!(
        (served_by(37, &answers), mock.calls().len() - before),
        (20, 20)
    );
    assert_within(took(&answers, 1.0), 0.3, 0.35);
}
