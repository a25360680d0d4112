//! Which kind each vendor's failures are, and which limit they name.

use serde_json::json;
use tower_headroom_core::{
    Kind::{self, *},
    Limit::{self, *},
    response::{Classifier, Rule},
};

use crate::{Head, JSON, error, now, read};

#[rustfmt::skip]
const BODIES: &[(u16, &str, &str, Kind, Option<Limit>)] = &[
    // Throttles
    (429, "rate_limit_exceeded", "Over on requests per min (RPM): Limit 3, Used 3, Requested 1.", RateLimited, Some(Requests)),
    (429, "rate_limit_error", "Your cap is 4,000 output tokens per minute; try a shorter prompt.", RateLimited, Some(OutputTokens)),
    (429, "429", "You went past the call rate limit of this tier.", RateLimited, Some(Requests)),
    (429, "dynamic_token_limited", "Above your dynamic rate.", RateLimited, Some(Tokens)),
    (429, "credit_limit", "Capped at 9 queries per minute. Raise your spending limit for more.", RateLimited, Some(Requests)),
    (429, "", "Capped at 20 requests per minute. Paid keys get 9000 requests per day.", RateLimited, Some(Requests)),
    (429, "", "Insufficient quota: too many concurrent calls.", RateLimited, Some(Concurrency)),
    (429, "", "You exceeded your current quota; see your billing details.", RateLimited, None),
    (429, "", "Throttled for org-9tpd2x. Please slow down.", RateLimited, None),
    (429, "rate_limit_exceeded", "Limits are lower while we see high demand.", RateLimited, None),
    (429, "insufficient_quota", "Over quota, see https://example.com/errors#token-limit", RateLimited, Some(Tokens)),
    (429, "Throttling.AllocationQuota", "Over quota.", RateLimited, Some(Tokens)),
    (429, "1302", "请稍候", RateLimited, Some(Concurrency)),
    (429, "1305", "请稍候", RateLimited, None),
    (429, "RATE_LIMIT_EXCEEDED", "You exhausted your capacity for a moment.", RateLimited, None),
    (400, "rate_limit", "Hold on.", RateLimited, None),
    (400, "400", r#"Upstream said {"error":{"code":"429","message":"Busy"}} and gave up"#, RateLimited, None),
    (403, "", "That tripped a secondary rate limit.", RateLimited, None),
    (429, "", "Stay within the API usage limits.", RateLimited, None),
    (429, "lock_timeout", "A concurrent call holds this invoice.", RateLimited, None),
    (400, "LimitExceededException", "Rate exceeded for shard 2.", RateLimited, None),
    (403, "app_rate_limit_reached", "", RateLimited, None),
    (403, "quotaExceeded", "Quota exceeded for queries per minute.", RateLimited, Some(Requests)),
    // Ramps
    (503, "slow_down", "Ease off.", SlowDown, None),
    (429, "rate_limit_error", "Past the usage increase rate for output tokens per minute.", SlowDown, Some(OutputTokens)),
    (429, "", "Your traffic increased too quickly.", SlowDown, None),
    // Capacity
    (429, "flex_unavailable", "Not now.", Overloaded, None),
    (429, "capacity_exhausted", "Not now.", Overloaded, None),
    (429, "RESOURCE_EXHAUSTED", "Resource exhausted. Please try again in a while.", Overloaded, None),
    (429, "429", "High demand: your request is too big for peak hours.", Overloaded, None),
    (500, "500", "Gateway: upstream is overloaded", Overloaded, None),
    (498, "", "", Overloaded, None),
    // Allowances
    (429, "rate_limit_exceeded", "Over on tokens per day (TPD). Add a card for more.", QuotaExhausted, Some(Tokens)),
    (429, "rate_limit_reached_error", "Organisation hit its TPD ceiling", QuotaExhausted, Some(Tokens)),
    (429, "", "This key gets 1000 API calls / month.", QuotaExhausted, Some(Requests)),
    (429, "", "That was your hourly usage limit.", QuotaExhausted, None),
    (429, "1308", "请稍候", QuotaExhausted, None),
    (429, "usage_limit_reached", "", QuotaExhausted, None),
    (403, "403", "Token quota is exceeded for this subscription.", QuotaExhausted, Some(Tokens)),
    (403, "quotaExceeded", "None left.", QuotaExhausted, None),
    // Money
    (401, "", "Insufficient credits on this key.", Billing, None),
    (500, "api_error", "insufficient balance (7)", Billing, None),
    (429, "project_spend_limit_exceeded", "Rate limit: 60 requests per minute.", Billing, None),
    (429, "1309", "请稍候", Billing, None),
    (429, "429", "OpenAIException: you exceeded your current quota", Billing, None),
    (400, "invalid_request_error", "You hit this workspace's API usage limits.", Billing, None),
    (400, "Arrearage", "Denied.", Billing, None),
    (401, "401", "The team's budget has been exceeded.", Billing, None),
    (403, "", "The team is at its monthly spending limit.", Billing, None),
    (412, "", "Suspended over past invoices.", Billing, None),
    (402, "", "", Billing, None),
    (402, "openrouter_in_flight_budget", "No wait is given.", Billing, None),
    // Size
    (429, "rate_limit_exceeded", "Request too large on tokens per day (TPD).", TooLarge, Some(Tokens)),
    (429, "rate_limit_exceeded", "Over on tokens per min (TPM): Limit 500, Used 0, Requested 501.", TooLarge, Some(Tokens)),
    (413, "rate_limit_exceeded", "Send less.", TooLarge, None),
    (429, "429", "Over the token rate limit; retry after 86400 seconds.", TooLarge, Some(Tokens)),
    // The request's own fault
    (413, "request_too_large", "Request too large.", Rejected, None),
    (400, "", "Too many tokens for this model's context.", Rejected, None),
    (400, "", "Unknown tool 'rate limit overloaded insufficient balance'.", Rejected, None),
    (404, "1113", "No such order.", Rejected, None),
    (402, "card_error", "Declined.", Rejected, None),
    (400, "invalid_rate_limit", "It must be positive.", Rejected, None),
    (400, "LimitExceededException", "The maximum number of tags is 50.", Rejected, None),
    (403, "quotaExceeded", "Storage quota exceeded for this drive.", Rejected, None),
    (498, "", "That token is not permitted.", Rejected, None),
    (500, "server_error", "The prompt is too long for this slot.", Rejected, None),
];

#[test]
fn codes_and_wording_give_the_kind_and_limit() {
    for &(status, code, message, kind, limit) in BODIES {
        let verdict = read(status, "", error(code, message));
        assert_eq!((verdict.kind, verdict.limit), (kind, limit), "{message}");
    }
}

#[test]
#[rustfmt::skip]
fn headers_give_the_kind() {
    for (status, headers, kind) in [
        (400, "x-amzn-errortype: ServiceQuotaExceededException:http://aws.example/", RateLimited),
        (429, "x-amzn-errortype: ModelNotReadyException", Overloaded),
        (424, "x-amzn-errortype: ModelStreamErrorException", ServerError),
        (429, "anthropic-ratelimit-unified-status: rejected", QuotaExhausted),
        (429, "anthropic-ratelimit-unified-overage-status: rejected", RateLimited),
        (429, "x-codex-secondary-used-percent: 100", QuotaExhausted),
        (429, "x-ratelimit-remaining-tokens-month: 0", QuotaExhausted),
        (429, "ratelimit: \"d\";r=0;t=9\nratelimit-policy: \"d\";q=5;w=86400", QuotaExhausted),
        (429, "x-app-limit-24hour-remaining: 0\nx-rate-limit-remaining: 9", QuotaExhausted),
        (403, "x-ratelimit-remaining: 0", RateLimited),
        (403, "x-ratelimit-remaining: 12", Rejected),
        (503, "x-envoy-ratelimited: true", RateLimited),
        (200, "x-ratelimit-remaining: 0", Ok),
        (304, "retry-after: 3", Ok),
        (101, "", Ok),
    ] {
        assert_eq!(read(status, headers, "").kind, kind, "{status} {headers}");
    }
}

#[test]
fn other_statuses_and_formats_give_the_kind() {
    for (status, body, kind) in [
        (408, "", ServerError),
        (522, "", ServerError),
        (501, "", Rejected),
        (504, "<p>Perhaps it is overloaded.</p>", ServerError),
        (503, "<h1>Unavailable</h1>", Overloaded),
        (503, "reset reason: remote reset", ServerError),
        (503, "reset reason: overflow", Overloaded),
        (
            403,
            "<style>a{b:c}</style><h1>Error</h1><p>1015</p>",
            RateLimited,
        ),
        (
            400,
            r#"{"__type":"aws.queue#RequestThrottled"}"#,
            RateLimited,
        ),
        (
            400,
            "<Fault><Code>EC2ThrottledException</Code></Fault>",
            RateLimited,
        ),
        (503, "<?xml?><Error><Code>SlowDown</Code></Error>", SlowDown),
        (
            403,
            "<Error><Code>AccessDenied</Code><Key>rate limit</Key></Error>",
            Rejected,
        ),
    ] {
        assert_eq!(read(status, "", body).kind, kind, "{status} {body}");
    }
}

fn google(message: &str, quota_ids: &[&str]) -> String {
    let violations: Vec<_> = quota_ids.iter().map(|id| json!({"quotaId": id})).collect();
    let details = json!([{"violations": violations}]);
    json!([{"error": {"message": message, "status": "RESOURCE_EXHAUSTED", "details": details}}])
        .to_string()
}

#[test]
fn googles_daily_limit_outranks_its_per_minute_limit() {
    let minute = "InputTokensPerModelPerMinute";
    let verdict = read(429, "", google("Check your billing.", &[minute]));
    assert_eq!(
        (verdict.kind, verdict.limit),
        (RateLimited, Some(InputTokens))
    );

    let verdict = read(429, "", google("", &[minute, "RequestsPerDayPerUser"]));
    assert_eq!(
        (verdict.kind, verdict.limit),
        (QuotaExhausted, Some(Requests))
    );
}

#[test]
fn a_limit_of_zero_never_clears() {
    let kind = |message| read(429, "", google(message, &["RequestsPerMinute"])).kind;
    assert_eq!(kind("Spent, limit: 0"), Billing);
    assert_eq!(kind("Spent, limit: 0.5"), RateLimited);
    assert_eq!(kind("Over your limit of 0 tokens per minute."), TooLarge);
}

#[test]
fn a_quoted_upstream_error_counts_but_an_echoed_prompt_does_not() {
    let raw = error("insufficient_quota", "");
    let quoted = json!({"error": {"code": 429, "metadata": {"raw": raw}}});
    assert_eq!(read(429, "", quoted.to_string()).kind, Billing);

    let echoed = json!({"detail": [{"msg": "Not a list", "input": raw}]});
    assert_eq!(read(422, "", echoed.to_string()).kind, Rejected);
}

#[test]
fn own_rules_come_first_and_leave_successes_alone() {
    let classifier = Classifier::new()
        .rule(Rule::new(Billing).status(403).code("acme_dry").code("77"))
        .rule(Rule::new(SlowDown).phrase("Easy-Now").limit(Tokens))
        .rule(Rule::new(Overloaded).header("X-Acme", "full"))
        .rule(Rule::new(RateLimited).status(202).header("x-acme", "later"));
    let read = |status, headers, body: &str| {
        let head = Head::new(status, headers);
        let verdict = classifier.classify(head.0, &head.1, &head.peek([body.as_bytes()]), now);
        (verdict.kind, verdict.limit)
    };

    assert_eq!(read(403, "", &error("ACME_DRY", "")), (Billing, None));
    assert_eq!(read(403, "", r#"{"code":77}"#), (Billing, None));
    assert_eq!(
        read(200, JSON, r#"{"error":{"code":403,"type":"77"}}"#),
        (Billing, None)
    );
    assert_eq!(read(400, "", &error("acme_dry", "")), (Rejected, None));
    assert_eq!(
        read(429, "", r#"{"why":"easy now"}"#),
        (SlowDown, Some(Tokens))
    );
    assert_eq!(read(429, "x-acme: FULL", ""), (Overloaded, None));
    assert_eq!(read(200, "x-acme: full", ""), (Ok, None));
    assert_eq!(read(202, "x-acme: full", ""), (Ok, None));
    assert_eq!(read(202, "x-acme: later", ""), (RateLimited, None));
}
