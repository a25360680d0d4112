use tokio::time::sleep;
use tower_headroom_test::{Charging, Limit, Unit};

use crate::*;

fn requests(limit: Limit) -> Quota {
    Quota::unlimited().limit(Unit::Requests, limit)
}

#[tokio::test(start_paused = true)]
async fn a_bucket_refills_continuously_up_to_a_minute() {
    let provider = exact(
        Dialect::OpenAi,
        requests(Limit::per_minute(120).starting_with(3 * SECOND)),
    )
    .build();
    assert_eq!(drain(&provider).await, 6);
    sleep(5 * SECOND).await;
    assert_eq!(drain(&provider).await, 10);
    sleep(600 * SECOND).await;
    assert_eq!(drain(&provider).await, 120);

    let stats = provider.stats();
    assert_eq!(
        (stats.accepted, stats.refused, stats.used(Unit::InputTokens)),
        (136, 3, 13_600.0)
    );
    let steps: Vec<_> = stats
        .timeline
        .iter()
        .map(|s| (s.start.as_secs(), s.accepted, s.refused))
        .collect();
    assert_eq!(steps, [(0, 6, 1), (5, 10, 1), (605, 120, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_window_refills_only_at_its_end() {
    let quota = requests(Limit::per_minute(60).in_windows_of(10 * SECOND));
    let provider = exact(Dialect::Azure, quota.clone()).build();
    assert_eq!(drain(&provider).await, 10);
    sleep(7 * SECOND).await;
    assert_eq!(send(&provider).await.headers()["retry-after"], "3");
    sleep(23 * SECOND).await;
    assert_eq!(drain(&provider).await, 10);
    assert_eq!(quota.allowance(Unit::Requests, 30 * SECOND), Some(40.0));
}

#[tokio::test(start_paused = true)]
async fn enforcement_by_the_second_is_hidden_from_the_headers() {
    let provider = exact(
        Dialect::OpenAi,
        requests(Limit::per_minute(600).by_the_second()),
    )
    .build();
    assert_eq!(drain(&provider).await, 10);
    let refusal = send(&provider).await;
    assert_eq!(refusal.headers()["x-ratelimit-remaining-requests"], "590");
    assert_eq!(refusal.headers()["retry-after-ms"], "100");
}

#[tokio::test(start_paused = true)]
async fn refusals_that_count_run_up_a_bounded_debt() {
    let provider = exact(
        Dialect::OpenAi,
        Quota::requests_per_minute(60).refusals_count(),
    )
    .build();
    drain(&provider).await;
    for _ in 0..20 {
        assert_eq!(send(&provider).await.headers()["retry-after"], "3");
    }
    sleep(3 * SECOND).await;
    assert_eq!(send(&provider).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_neighbour_and_a_new_limit_change_the_refill() {
    let quota = Quota::requests_per_minute(60)
        .neighbour_from(10 * SECOND, 0.5)
        .scaled_from(20 * SECOND, 4.0);
    let provider = exact(Dialect::OpenAi, quota.clone()).build();
    drain(&provider).await;
    sleep(30 * SECOND).await;
    assert_eq!(drain(&provider).await, 10 + 5 + 20);
    assert_eq!(
        send(&provider).await.headers()["x-ratelimit-limit-requests"],
        "240"
    );
    assert_eq!(quota.allowance(Unit::Requests, 30 * SECOND), Some(95.0));
}

#[tokio::test(start_paused = true)]
async fn each_charging_rule_takes_its_tokens_at_its_time() {
    for (charging, on_admission, in_the_end) in [
        (Charging::PromptPlusMaxTokens, 400, 400),
        (Charging::LargerOfPromptAndMaxTokens, 300, 300),
        (Charging::PromptOnly, 100, 100),
        (Charging::ReserveThenRefund, 400, 150),
        (Charging::AsProduced, 100, 150),
    ] {
        // A neighbour takes the whole refill, so that only the charges show.
        let quota = Quota::unlimited()
            .limit(Unit::Tokens, Limit::per_minute(6000))
            .neighbour_from(Duration::ZERO, 1.0);
        let provider = exact(Dialect::OpenAi, quota)
            .charging(charging)
            .latency(SECOND, 0.0)
            .build();
        for spent in [on_admission, in_the_end + on_admission] {
            let left = send(&provider).await.headers()["x-ratelimit-remaining-tokens"].clone();
            assert_eq!(left, (6000 - spent).to_string(), "{charging:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_above_the_whole_limit_is_too_large_except_at_anthropic() {
    let quota = Quota::unlimited().limit(Unit::InputTokens, Limit::per_minute(60));
    let refusal = json_of(send(&exact(Dialect::OpenAi, quota.clone()).build()).await).await;
    assert!(
        refusal["error"]["message"]
            .as_str()
            .unwrap()
            .starts_with("Request too large")
    );

    let anthropic = exact(Dialect::Anthropic, quota).build();
    assert_eq!(drain(&anthropic).await, 1);
    assert_eq!(send(&anthropic).await.headers()["retry-after"], "100");
}

#[tokio::test(start_paused = true)]
async fn a_slot_lasts_as_long_as_the_provider_works() {
    let provider = exact(Dialect::Silent, Quota::unlimited().concurrency(1))
        .latency(SECOND, 0.0)
        .build();
    let (first, second) = tokio::join!(send(&provider), send(&provider));
    assert_eq!([first.status(), second.status()], [200, 429]);

    let mut request = prompt();
    request["stream"] = true.into();
    let stream = post(&provider, "/", request).await;
    assert_eq!(
        [stream.status(), send(&provider).await.status()],
        [200, 429]
    );
    drop(stream);
    assert_eq!(send(&provider).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn outages_and_billing_last_for_their_span_and_model() {
    let troubled = Quota::unlimited()
        .outage(..SECOND)
        .out_of_credit(SECOND..2 * SECOND);
    let provider = exact(Dialect::OpenAi, Quota::unlimited())
        .model("small", troubled)
        .build();
    for status in [503, 429, 200] {
        assert_eq!(send(&provider).await.status(), status);
        assert_eq!(
            post(&provider, "/", json!({"model": "other", "messages": []}))
                .await
                .status(),
            200
        );
        sleep(SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_shed_call_shows_nothing_and_spends_nothing() {
    let provider = exact(Dialect::OpenAi, Quota::requests_per_minute(1_000))
        .shedding(0.25)
        .build();
    for _ in 0..400 {
        let response = send(&provider).await;
        let is_bare = !response
            .headers()
            .contains_key("x-ratelimit-limit-requests");
        assert_eq!(response.status() == 429, is_bare);
    }
    let stats = provider.stats();
    assert!((75..125).contains(&stats.shed), "{stats:?}");
    assert_eq!((stats.accepted + stats.shed, stats.refused), (400, 0));
}

/// Spends 4 of a limit of 10 at second 3 and the rest at second 7, and drains it at each of `moments`.
async fn refills(limit: Limit, moments: [u32; 3]) -> Vec<u32> {
    let start = tokio::time::Instant::now();
    let provider = exact(Dialect::XRateLimit, requests(limit)).build();
    sleep(3 * SECOND).await;
    for _ in 0..4 {
        send(&provider).await;
    }
    sleep(4 * SECOND).await;
    assert_eq!(drain(&provider).await, 6);
    let mut accepted = Vec::new();
    for moment in moments {
        tokio::time::sleep_until(start + moment * SECOND).await;
        accepted.push(drain(&provider).await);
    }
    accepted
}

#[tokio::test(start_paused = true)]
async fn each_shape_of_window_gives_calls_back_in_its_own_way() {
    let (limit, moments) = (Limit::new(10, 10 * SECOND), [12, 14, 18]);
    let aligned = limit.in_windows_of(10 * SECOND);
    assert_eq!(refills(aligned, moments).await, [10, 0, 0]);
    assert_eq!(refills(limit.from_first_call(), moments).await, [0, 10, 0]);
    assert_eq!(refills(limit.sliding(), moments).await, [0, 4, 6]);
    assert_eq!(refills(limit.weighted(), moments).await, [2, 2, 4]);
    assert_eq!(
        refills(aligned.with_ban(10 * SECOND), moments).await,
        [0, 0, 10]
    );
}

#[tokio::test(start_paused = true)]
async fn a_hidden_limit_binds_beside_one_that_shows_and_counters_add_up() {
    let hidden = Limit::new(5, SECOND).hidden();
    let quota = Quota::requests_per_minute(100).and_limit(Unit::Requests, hidden);
    let provider = exact(Dialect::Ietf, quota.clone()).build();
    assert_eq!(drain(&provider).await, 5);
    assert_eq!(
        send(&provider).await.headers()["ratelimit"],
        r#""requests";r=95;t=3"#
    );

    let provider = exact(Dialect::Ietf, quota.counters(3)).build();
    for _ in 0..100 {
        send(&provider).await;
    }
    assert_eq!(provider.stats().accepted, 15);
}

#[tokio::test(start_paused = true)]
async fn late_headers_include_later_calls() {
    let provider = exact(Dialect::XRateLimit, Quota::requests_per_minute(6));
    let provider = provider.latency(SECOND, 0.0).late_headers().build();
    let (first, _) = tokio::join!(send(&provider), send(&provider));
    assert_eq!(first.headers()["x-ratelimit-remaining"], "4");
}
