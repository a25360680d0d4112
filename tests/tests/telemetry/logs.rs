//! Spans, events and warnings.

use std::{io::ErrorKind, time::Duration};

use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_headroom::{
    ConcurrencyGateLayer, HeadroomLayer, Lanes, ModelFallbackLayer, QuotaPacerLayer,
    RetryAfterBackoffLayer, RetryBudgetLayer, Target, Workload,
};
use tower_headroom_test::{Mock, Reply, chat};

use crate::watch::Watch;

/// What the subscriber writes when a span closes.
const SPAN: &str = "close time.busy";

#[track_caller]
fn assert_once(watch: &Watch, message: &str, fields: &[&str]) {
    let lines = watch.lines(message);
    assert_eq!(lines.len(), 1, "{message}: {}", watch.log());
    for field in fields {
        assert!(lines[0].contains(field), "no {field} in {}", lines[0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stack_of_layers_has_one_span_around_its_events() {
    let watch = Watch::start();
    let client = ServiceBuilder::new()
        .layer(RetryBudgetLayer::new())
        .layer(RetryAfterBackoffLayer::new())
        .layer(QuotaPacerLayer::new())
        .service(Mock::new([
            Reply::rate_limited().retry_after(Duration::from_secs(2))
        ]));
    let mut request = chat("large", "Hello");
    *request.uri_mut() = "https://api.openai.com/v1/chat/completions"
        .parse()
        .unwrap();
    let response = client.oneshot(request).await.unwrap();

    let span = [
        r#"otel.name="chat large""#,
        r#"http.request.method="POST""#,
        r#"server.address="api.openai.com""#,
        "server.port=443",
        r#"gen_ai.provider.name="openai""#,
        r#"gen_ai.operation.name="chat""#,
        r#"gen_ai.request.model="large""#,
        "http.response.status_code=200",
        "http.request.resend_count=1",
        "headroom.waited=2",
        r#"headroom.verdict="ok""#,
    ];
    assert_once(&watch, SPAN, &span);
    assert!(watch.lines("error.type").is_empty());
    let retry = r#"model="large" status=429 kind="rate_limited" delay=2"#;
    assert_once(&watch, "retrying", &["INFO headroom{", retry, "attempt=2"]);
    assert_once(&watch, r#"state="held""#, &["lane changed"]);
    assert_once(&watch, r#"state="open""#, &["lane changed"]);
    drop(response);
}

#[tokio::test(start_paused = true)]
async fn a_fallback_leaves_the_requested_model_on_the_span() {
    let watch = Watch::start();
    let client = HeadroomLayer::new()
        .workload(Workload::Interactive)
        .fallback(ModelFallbackLayer::new().target(Target::model("small")))
        .layer(Mock::new([Reply::overloaded()]));
    client.oneshot(chat("large", "Hello")).await.unwrap();
    assert_once(&watch, "falling back", &[r#"from="large" to="small""#]);
    assert_once(
        &watch,
        SPAN,
        &[
            r#"gen_ai.request.model="large""#,
            r#"headroom.fallback="small""#,
        ],
    );
    assert!(watch.lines(r#"gen_ai.request.model="small""#).is_empty());
}

#[tokio::test(start_paused = true)]
async fn billing_warns_once_and_marks_each_span_as_an_error() {
    let watch = Watch::start();
    let client = HeadroomLayer::new().layer(Mock::new([]).then_always(Reply::billing()));
    for _ in 0..3 {
        client
            .clone()
            .oneshot(chat("large", "Hello"))
            .await
            .unwrap();
    }
    let lane = r#"host="api.example.com" model="large" state="billing""#;
    assert_once(&watch, "lane changed", &["WARN", lane]);
    assert_once(&watch, "refused locally", &[r#"cause="billing""#]);
    let sent = watch.lines(r#"headroom.stop="final""#);
    assert_eq!(sent.len(), 2);
    assert!(sent.iter().all(|it| it.contains(r#"error.type="billing""#)));
    assert_once(
        &watch,
        r#"headroom.stop="billing""#,
        &[r#"otel.status_code="error""#],
    );
}

#[tokio::test(start_paused = true)]
async fn a_transport_error_is_the_error_type() {
    let watch = Watch::start();
    let mock = Mock::new([Reply::transport_error(ErrorKind::ConnectionReset)]);
    let client = QuotaPacerLayer::new().layer(mock);
    client.oneshot(chat("large", "Hello")).await.unwrap_err();
    assert_once(&watch, SPAN, &[r#"error.type="transport_error""#]);
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_nobody_reads_warns_once() {
    let watch = Watch::start();
    let unread = RetryBudgetLayer::new().layer(Mock::default());
    let read = RetryBudgetLayer::new().layer(RetryAfterBackoffLayer::new().layer(Mock::default()));
    for _ in 0..3 {
        unread
            .clone()
            .oneshot(chat("large", "Hello"))
            .await
            .unwrap();
        read.clone().oneshot(chat("large", "Hello")).await.unwrap();
    }
    assert_once(&watch, "WARN", &["RetryBudget has no effect"]);
}

#[tokio::test(start_paused = true)]
async fn two_queues_in_series_warn_once() {
    let watch = Watch::start();
    let stack = |for_pacer, for_gate| {
        ServiceBuilder::new()
            .layer(QuotaPacerLayer::new().lanes(for_pacer))
            .layer(ConcurrencyGateLayer::new().lanes(for_gate))
            .service(Mock::default())
    };
    let lanes = Lanes::new();
    let (apart, together) = (
        stack(Lanes::new(), Lanes::new()),
        stack(lanes.clone(), lanes),
    );
    for _ in 0..3 {
        apart.clone().oneshot(chat("large", "Hello")).await.unwrap();
        together
            .clone()
            .oneshot(chat("large", "Hello"))
            .await
            .unwrap();
    }
    assert_once(&watch, "WARN", &["two queues"]);
}

#[tokio::test(start_paused = true)]
async fn a_model_name_forges_no_line_in_the_log_or_the_metrics() {
    let watch = Watch::start();
    let client = HeadroomLayer::new()
        .fallback(ModelFallbackLayer::new().target(Target::model("small")))
        .layer(Mock::default().then_always(Reply::overloaded()));
    let model = "x\"} 1\r\nforged \u{1b}[31m\u{2028}\\";
    client.oneshot(chat(model, "Hello")).await.unwrap();

    assert!(!watch.lines(r"\r\nforged").is_empty());
    assert!(!watch.log().contains("\nforged"));
    assert!(!watch.log().contains(['\r', '\u{1b}', '\u{2028}']));
    assert!(!watch.metrics().contains("forged"));
    assert_eq!(
        watch.value("calls_total", "provider=api.example.com model=other"),
        Some(1.0)
    );
}
