//! Tenants share a quota fairly, by tokens.

use std::num::NonZero;

use http::Request;
use serde_json::json;
use tower_headroom::{ConcurrencyGateLayer, HeadroomLayer, Lanes, Refusal, Tenant};
use tower_headroom_test::{Mock, Reply, Unit};

use crate::{fleet::*, support::*};

fn ask_as(tenant: &str, n: usize) -> Request<String> {
    ask(n).with(Tenant::new(tenant))
}

/// How many of the calls had ended after `time` seconds.
fn done_by(time: f64, answers: &[Answer]) -> f64 {
    answers.iter().filter(|answer| answer.took <= time).count() as f64
}

#[tokio::test(start_paused = true)]
async fn a_quiet_tenant_does_not_wait_behind_a_flood_and_no_quota_is_left_unused() {
    let providers = [300, 300].map(|rate| metered(Unit::Requests, rate));
    let client = over(pool(2), &providers);
    let flood = client.burst(570, |n| ask_as("flood", n));
    pass(3.0).await;
    let quiet = client.steadily(30, 1.3, |n| ask_as("quiet", n)).await;
    let flood = flood.await;

    assert_eq!((served(&quiet), served(&flood)), (30, 570));
    assert_within(took(&quiet, 1.0), 0.5, 0.9);
    assert_within(took(&flood, 1.0), 58.0, 65.0);
}

#[tokio::test(start_paused = true)]
async fn under_overload_only_the_tenant_over_its_share_is_refused() {
    let client = HeadroomLayer::new().layer(metered(Unit::Requests, 600));
    let (flood, quiet) = tokio::join!(
        client.steadily(900, 0.04, |n| ask_as("flood", n).interactive()),
        client.steadily(36, 1.0, |n| ask_as("quiet", n).interactive()),
    );
    assert_eq!(served(&quiet), 36);
    assert_within(took(&quiet, 0.95), 0.5, 0.9);
    assert_within(served(&flood) as f64, 300.0, 380.0);
}

#[tokio::test(start_paused = true)]
async fn shares_are_of_tokens_and_not_of_requests() {
    let client = HeadroomLayer::new().layer(metered(Unit::Tokens, 300_000));
    let prompt = |tenant, words| {
        move |n| {
            let text = format!("{n} {}", "word".repeat(words));
            ask_with(CHAT, text, json!({"max_tokens": 1})).with(Tenant::new(tenant))
        }
    };
    let (large, small) = tokio::join!(
        client.burst(60, prompt("large", 4_000)),
        client.burst(600, prompt("small", 400)),
    );
    let once_both_wait = |answers| done_by(70.0, answers) - done_by(20.0, answers);
    assert_within(once_both_wait(&small) / once_both_wait(&large), 8.5, 11.5);
}

#[tokio::test(start_paused = true)]
async fn a_weight_multiplies_a_share() {
    let client = HeadroomLayer::new().layer(metered(Unit::Requests, 600));
    let gold = Tenant::new("gold").weight(NonZero::new(3).unwrap());
    let (free, gold) = tokio::join!(
        client.burst(400, |n| ask_as("free", n)),
        client.burst(400, |n| ask(n).with(gold.clone())),
    );
    assert_within(done_by(40.0, &gold) / done_by(40.0, &free), 2.5, 3.5);
}

#[tokio::test(start_paused = true)]
async fn idle_time_earns_no_credit() {
    let client = HeadroomLayer::new().layer(metered(Unit::Requests, 600));
    client.send(ask_as("late", 0)).await;
    let early = client.burst(900, |n| ask_as("early", n));
    pass(40.0).await;
    let late = client.burst(300, |n| ask_as("late", n)).await;
    assert_within(done_by(20.0, &late), 85.0, 115.0);
    assert_eq!(served(&early.await), 900);
}

#[tokio::test(start_paused = true)]
async fn one_tenant_cannot_fill_the_queue_against_the_others() {
    for lanes in [
        Lanes::new().max_queued(50),
        Lanes::new().max_queued_bytes(3_000),
    ] {
        let gate = ConcurrencyGateLayer::new().max(NonZero::new(1).unwrap());
        let mock = Mock::default().then_always(Reply::ok().after(secs(1.0)));
        let client = HeadroomLayer::new().lanes(lanes).gate(gate).layer(mock);
        let flood = client.burst(200, |n| ask_as("flood", n));
        pass(0.1).await;
        let others = client.burst(3, |n| ask_as(["a", "b", "c"][n], n)).await;
        let flood = flood.await;

        assert_eq!(served(&others), 3);
        assert_within(served(&flood) as f64, 20.0, 52.0);
        assert!(
            flood
                .iter()
                .all(|it| it.status == 200 || it.refusal() == Some(Refusal::QueueFull))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn any_name_will_do_and_none_reaches_the_provider() {
    let mock = Mock::default();
    let client = HeadroomLayer::new().layer(mock.clone());
    client.send(ask(0)).await;
    for name in ["", "ann\r\nx-admin: 1", "日本語", &"long".repeat(1 << 18)] {
        assert_eq!(client.send(ask_as(name, 0)).await.status, 200);
    }
    let calls = mock.calls();
    assert!(
        calls
            .iter()
            .all(|it| it.headers == calls[0].headers && it.body == calls[0].body)
    );
}
