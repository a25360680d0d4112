//! Counters and histograms.

use std::{io::ErrorKind, num::NonZero, time::Duration};

use futures_util::future::join_all;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_headroom::{
    ConcurrencyGateLayer, HeadroomLayer, ModelFallbackLayer, QuotaPacerLayer,
    RateLimitClassifyLayer, RetryAfterBackoffLayer, RetryBudgetLayer, Target, Workload,
};
use tower_headroom_test::{Mock, Reply, chat};

use crate::watch::Watch;

const SECOND: Duration = Duration::from_secs(1);

fn refused_then_slow() -> Mock {
    Mock::new([
        Reply::rate_limited().retry_after(2 * SECOND),
        Reply::ok().after(3 * SECOND),
    ])
}

fn to_small() -> ModelFallbackLayer {
    ModelFallbackLayer::new().target(Target::model("small"))
}

fn assert_one_retried_call(watch: &Watch) {
    let value = |name, label| {
        watch.value(
            name,
            &format!("provider=api.example.com model=large {label}"),
        )
    };
    assert_eq!(value("responses_total", "verdict=rate_limited"), Some(1.0));
    assert_eq!(value("responses_total", "verdict=ok"), Some(1.0));
    assert_eq!(value("retries_total", "verdict=rate_limited"), Some(1.0));
    assert_eq!(value("calls_total", "verdict=ok"), Some(1.0));
    assert_eq!(
        value("response_duration_seconds_sum", "verdict=ok"),
        Some(3.0)
    );
    let took = value("call_duration_seconds_sum", "workload=background").unwrap();
    assert!((5.0..5.5).contains(&took), "{took}");
    assert_eq!(watch.value("responses_total", ""), Some(2.0));
    assert_eq!(watch.value("calls_total", ""), Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn a_retried_call_is_two_responses_and_one_call() {
    let watch = Watch::start();
    let client = HeadroomLayer::new().layer(refused_then_slow());
    client.oneshot(chat("large", "Hello")).await.unwrap();
    assert_one_retried_call(&watch);
}

#[tokio::test(start_paused = true)]
async fn separate_layers_count_as_the_preset_does() {
    let watch = Watch::start();
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new())
        .layer(RetryAfterBackoffLayer::new())
        .layer(QuotaPacerLayer::new())
        .layer(RateLimitClassifyLayer::new())
        .service(refused_then_slow());
    client.oneshot(chat("large", "Hello")).await.unwrap();
    assert_one_retried_call(&watch);
}

#[tokio::test(start_paused = true)]
async fn the_classifier_alone_counts_its_calls() {
    let watch = Watch::start();
    let client = RateLimitClassifyLayer::new().layer(Mock::new([Reply::billing()]));
    client.oneshot(chat("large", "Hello")).await.unwrap();
    let labels = "provider=api.example.com model=large verdict=billing";
    assert_eq!(watch.value("responses_total", labels), Some(1.0));
    assert_eq!(watch.value("calls_total", labels), Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn transport_errors_have_a_verdict_of_their_own() {
    let watch = Watch::start();
    let mock = Mock::default().then_always(Reply::transport_error(ErrorKind::ConnectionReset));
    let client = HeadroomLayer::new().layer(mock);
    client.oneshot(chat("large", "Hello")).await.unwrap_err();
    assert_eq!(
        watch.value("responses_total", "verdict=transport_error"),
        Some(2.0)
    );
    assert_eq!(
        watch.value("retries_total", "verdict=transport_error"),
        Some(1.0)
    );
    assert_eq!(
        watch.value("calls_total", "verdict=transport_error"),
        Some(1.0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_empty_budget_is_counted_in_place_of_the_retry() {
    let watch = Watch::start();
    let client = HeadroomLayer::new()
        .workload(Workload::Interactive)
        .budget(RetryBudgetLayer::new().percent(0).floor(0))
        .layer(Mock::new([Reply::overloaded()]));
    client.oneshot(chat("large", "Hello")).await.unwrap();
    assert_eq!(
        watch.value("budget_refusals_total", "model=large"),
        Some(1.0)
    );
    assert_eq!(watch.value("retries_total", ""), None);
}

#[tokio::test(start_paused = true)]
async fn a_call_counts_for_its_primary_and_a_response_for_who_gave_it() {
    let watch = Watch::start();
    let client = HeadroomLayer::new()
        .workload(Workload::Interactive)
        .fallback(to_small())
        .layer(Mock::new([Reply::overloaded()]));
    client.oneshot(chat("large", "Hello")).await.unwrap();
    assert_eq!(
        watch.value("fallbacks_total", "model=large to=small"),
        Some(1.0)
    );
    assert_eq!(
        watch.value("responses_total", "model=large verdict=overloaded"),
        Some(1.0)
    );
    assert_eq!(
        watch.value("responses_total", "model=small verdict=ok"),
        Some(1.0)
    );
    assert_eq!(
        watch.value("calls_total", "model=large verdict=ok"),
        Some(1.0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_ends_a_call_counts_once_with_or_without_a_fallback() {
    for fallback in [ModelFallbackLayer::new(), to_small()] {
        let watch = Watch::start();
        let client = HeadroomLayer::new()
            .fallback(fallback)
            .layer(Mock::new([]).then_always(Reply::billing()));
        for _ in 0..4 {
            client
                .clone()
                .oneshot(chat("large", "Hello"))
                .await
                .unwrap();
        }
        assert_eq!(watch.value("responses_total", ""), Some(2.0));
        assert_eq!(
            watch.value("local_refusals_total", "model=large cause=billing"),
            Some(2.0)
        );
        assert_eq!(watch.value("calls_total", "verdict=billing"), Some(4.0));
        assert_eq!(watch.lines("refused locally").len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn looking_for_room_among_fallbacks_is_no_refusal() {
    let watch = Watch::start();
    let client = HeadroomLayer::new()
        .gate(ConcurrencyGateLayer::new().max(NonZero::<usize>::MIN))
        .fallback(to_small().spill())
        .layer(Mock::default().then_always(Reply::ok().after(5 * SECOND)));
    join_all((0..6).map(|_| client.clone().oneshot(chat("large", "Hello")))).await;
    assert_eq!(watch.value("calls_total", "verdict=ok"), Some(6.0));
    assert_eq!(watch.value("responses_total", "model=small"), Some(3.0));
    assert_eq!(watch.value("local_refusals_total", ""), None);
    assert_eq!(watch.lines("refused locally").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_queue_wait_is_that_of_each_send() {
    let watch = Watch::start();
    let client = ConcurrencyGateLayer::new()
        .max(NonZero::<usize>::MIN)
        .layer(Mock::default().then_always(Reply::ok().after(SECOND)));
    join_all((0..3).map(|_| client.clone().oneshot(chat("large", "Hello")))).await;
    assert_eq!(
        watch.value("queue_wait_seconds_count", "workload=background"),
        Some(3.0)
    );
    assert_eq!(
        watch.value("queue_wait_seconds_sum", ""),
        Some(0.0 + 1.0 + 2.0)
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_recorder_gets_the_figures_and_their_descriptions() {
    let first = Watch::start();
    let client = HeadroomLayer::new().layer(Mock::default());
    client
        .clone()
        .oneshot(chat("described", "Hello"))
        .await
        .unwrap();
    let second = Watch::start();
    client.oneshot(chat("described", "Hello")).await.unwrap();
    for watch in [&first, &second] {
        assert_eq!(watch.value("responses_total", "model=described"), Some(1.0));
        let text = watch.metrics();
        assert_eq!(
            text.matches("# HELP").count(),
            text.matches("# TYPE").count(),
            "{text}"
        );
    }
}
