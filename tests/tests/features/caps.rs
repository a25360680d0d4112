//! A cap is the user's own limit on a tenant, an account or everything.

use std::num::NonZero;

use http::Request;
use tower_headroom::{
    Cap, Cost, HeadroomLayer, ModelFallbackLayer, QuotaPacerLayer, Rate, Refusal, Target, Tenant,
    Unit,
};
use tower_headroom_test::{Mock, Reply, chat};

use crate::{fleet::*, support::*};

const DAY: f64 = 86_400.0;

fn six_an_hour() -> Cap {
    Cap::new(Rate::per_hour(Unit::Requests, NonZero::new(6).unwrap()))
}

fn pacer(cap: Cap) -> QuotaPacerLayer {
    QuotaPacerLayer::new().cap(cap)
}

/// Two tenants, three keys and five models, in turn.
fn varied(n: usize) -> Request<String> {
    chat(&format!("model-{}", n % 5), "Hello")
        .header("authorization", format!("Bearer key-{}", n % 3))
        .with(Tenant::new(["ann", "bob"][n % 2]))
        .interactive()
}

#[tokio::test(start_paused = true)]
async fn a_cap_covers_everything_or_each_account_or_each_tenant_or_one() {
    for (cap, expected) in [
        (six_an_hour(), 6),
        (six_an_hour().per_tenant(), 12),
        (six_an_hour().per_account(), 18),
        (six_an_hour().for_tenant("ann"), 36),
    ] {
        let client = HeadroomLayer::new()
            .pacer(pacer(cap))
            .layer(Mock::default());
        assert_eq!(served(&client.steadily(60, 0.1, varied).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reached_cap_has_its_own_refusal_and_takes_no_other_member_or_fallback() {
    let fallback = ModelFallbackLayer::new()
        .target(Target::model("spare"))
        .spill();
    for workload in WORKLOADS {
        let mock = Mock::default();
        let layer = pool(2)
            .fallback(fallback.clone())
            .pacer(pacer(six_an_hour()));
        let answers = layer
            .layer(mock.clone())
            .steadily(8, 1.0, |n| ask(n).with(workload))
            .await;

        assert_eq!(mock.calls().len(), 6);
        assert_eq!(
            (answers[7].status, answers[7].refusal()),
            (429, Some(Refusal::Cap))
        );
        assert_within(answers[7].took, 0.0, 0.1);
        let wait = answers[7].headers["retry-after"].to_str().unwrap();
        assert_within(wait.parse().unwrap(), 3_590.0, 3_700.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_waits_for_its_cap_holds_up_no_other() {
    let cap = Cap::new(Rate::per_minute(Unit::Requests, NonZero::new(10).unwrap()));
    let mock = Mock::default();
    let client = HeadroomLayer::new()
        .pacer(pacer(cap.per_tenant()))
        .layer(mock.clone());
    let ann = client.burst(35, |_| ask("from ann").with(Tenant::new("ann")));
    pass(5.0).await;
    let bob = client.burst(10, |n| ask(n).with(Tenant::new("bob"))).await;

    assert_within(took(&bob, 1.0), 0.0, 1.0);
    assert_eq!(served(&bob) + served(&ann.await), 45);
    let calls = mock
        .calls()
        .into_iter()
        .filter(|call| mentions(call, "from ann"));
    let times: Vec<_> = calls.map(|call| call.at.as_secs_f64()).collect();
    assert_eq!(most_in_any(60.0, &times), 10);
}

#[tokio::test(start_paused = true)]
async fn a_calendar_cap_counts_real_tokens_and_returns_when_it_says() {
    let tokens = NonZero::new(5_000).unwrap();
    for (cap, longest) in [
        (Cap::calendar_day(Unit::Tokens, tokens), DAY),
        (Cap::calendar_month(Unit::Tokens, tokens), 31.0 * DAY),
    ] {
        let mock = Mock::default().then_always(Reply::new(200).json(&completion(100, 900)));
        let client = HeadroomLayer::new().pacer(pacer(cap)).layer(mock);
        let request = |n| {
            ask(n)
                .with(Cost {
                    input_tokens: 100,
                    output_tokens: 0,
                })
                .interactive()
        };
        // The test may start at any time of day, so it first moves to the start of a period.
        let mut answers = client.steadily(30, 1.0, request).await;
        for _ in 0..2 {
            let wait = answers.last().unwrap().headers["retry-after"]
                .to_str()
                .unwrap();
            assert_within(wait.parse().unwrap(), 1.0, longest);
            pass(wait.parse().unwrap()).await;
            answers = client.steadily(8, 1.0, request).await;
            assert_eq!(served(&answers), 5);
        }
    }
}
