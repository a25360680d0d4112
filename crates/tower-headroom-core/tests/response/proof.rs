//! What a failure proves: that nothing was done, that the account is spent, that a model is gone.

use serde_json::json;
use tower_headroom_core::{
    Kind,
    response::{Classifier, Rule},
};

use crate::{Head, JSON, SSE, error, now, read};

#[test]
#[rustfmt::skip]
fn only_a_429_or_the_origins_own_code_rules_out_processing() {
    let busy = error("overloaded_error", "");
    let limited = error("rate_limit_exceeded", "");
    for (status, headers, body) in [
        (429, "", ""),
        (529, "", &busy),
        (503, "", &busy),
        (400, "", &limited),
        (400, "x-amzn-errortype: ThrottlingException", ""),
        (503, "", "<Error><Code>SlowDown</Code></Error>"),
        (403, "", r#"{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}"#),
        (403, "x-ratelimit-remaining: 0", ""),
        (503, "x-envoy-overloaded: true", ""),
    ] {
        assert!(!read(status, headers, body).maybe_processed, "{status} {headers} {body}");
    }
    for (status, headers, body) in [
        (200, JSON, &*limited),
        (201, JSON, r#"{"id":3,"error":"Too many requests"}"#),
        (207, JSON, r#"[{"error":{"code":429}},{"id":2}]"#),
        (503, "", ""),
        (503, "", "The server is overloaded"),
        (503, "", r#"{"error":"overloaded"}"#),
        (503, "", r#"{"error":{"status":"UNAVAILABLE"}}"#),
        (500, "", &busy),
        (502, "", &limited),
        (400, "", &error("429", "")),
        (403, "", "Rate limit exceeded"),
        (503, "", &error("", &busy)),
        (503, "", r#"{"error":{"upstream":{"code":"overloaded_error"}}}"#),
        (400, "", r#"{"created":[1],"errors":[{"code":"rate_limited"}]}"#),
        (400, "", ""),
    ] {
        let verdict = read(status, headers, body);
        assert!(verdict.kind != Kind::Ok && verdict.maybe_processed, "{status} {body}");
    }
    assert!(!read(200, JSON, "{}").maybe_processed);
}

#[test]
fn an_own_rule_declares_a_refusal_unless_it_goes_by_words() {
    let classifier = Classifier::new()
        .rule(Rule::new(Kind::RateLimited).status(420))
        .rule(Rule::new(Kind::Overloaded).code("full"))
        .rule(Rule::new(Kind::RateLimited).phrase("hold on"));
    for (status, body, maybe_processed) in [
        (420, error("", ""), false),
        (500, error("full", ""), false),
        (200, error("full", ""), true),
        (500, error("", "Hold on"), true),
    ] {
        let head = Head::new(status, JSON);
        let verdict = classifier.classify(head.0, &head.1, &head.peek([body.as_bytes()]), now);
        assert_eq!(verdict.maybe_processed, maybe_processed, "{status} {body}");
    }
}

#[test]
fn only_the_origins_own_code_names_the_account() {
    let broke = error("insufficient_quota", "");
    assert!(read(429, "", &broke).names_account);
    assert!(read(200, SSE, format!("data: {broke}\n\n")).names_account);
    assert!(read(429, "", error("usage_limit_reached", "")).names_account);

    let named = json!({"error": {"code": "billing_error", "metadata": {"provider_name": "A"}}});
    for (status, body) in [
        (402, String::new()),
        (400, error("", "Your credit balance is too low.")),
        (429, error("budget_exceeded", "")),
        (
            429,
            error("insufficient_quota", "litellm.RateLimitError: none left"),
        ),
        (
            429,
            json!({"error": {"metadata": {"raw": broke}}}).to_string(),
        ),
        (429, named.to_string()),
    ] {
        let verdict = read(status, "", &body);
        assert_eq!(
            (verdict.kind, verdict.names_account),
            (Kind::Billing, false),
            "{body}"
        );
    }
}

#[test]
fn a_code_says_that_a_model_is_gone() {
    for (status, code, message, is_gone) in [
        (404, "DeploymentNotFound", "", true),
        (404, "model_not_found", "", true),
        (400, "model_decommissioned", "", true),
        (400, "invalid_model", "", true),
        (404, "not_found_error", "model: old-one", true),
        (404, "NOT_FOUND", "models/old-one is gone", true),
        (
            404,
            "not_found_error",
            "File for this model is missing",
            false,
        ),
        (404, "", "model not found", false),
        (400, "invalid_model_parameter", "", false),
        (503, "model_not_found", "", false),
    ] {
        assert_eq!(
            read(status, "", error(code, message)).model_gone,
            is_gone,
            "{code} {message}"
        );
    }
}

#[test]
fn a_providers_advice_on_retrying_is_passed_on() {
    for (headers, advice) in [
        ("x-should-retry: false", Some(false)),
        ("stripe-should-retry: True", Some(true)),
        (
            "x-should-retry: true\nstripe-should-retry: false",
            Some(false),
        ),
        ("x-should-retry: perhaps", None),
        ("", None),
    ] {
        assert_eq!(read(409, headers, "").should_retry, advice, "{headers}");
    }
}
