//! What each vendor's failures look like. In each table the first rule that matches wins.

use std::sync::LazyLock;

use super::{
    Shape, codes,
    evidence::Evidence,
    prose::{self, Window},
    rule::{KnownReset, Rule},
    time::{DAY, MINUTE},
};
use crate::{Kind::*, Limit};

/// The status of an error inside a 2xx that states none of its own.
const IN_BODY: u16 = 200;
/// Where a vendor's wording or numeric code can be trusted. A 400 often quotes the request, and
/// other APIs use the same numbers for other things.
const REFUSED: &[u16] = &[429, 403, IN_BODY];

/// Where a refusal's code shows that nothing was done. A 500, 502 or 504 may wrap the refusal of
/// any later step.
const CONCLUSIVE: &[u16] = &[400, 403, 413, 420, 498, 503, 509, 529];
/// Wording that means an account without money, under any status that a gateway may choose.
const UNPAID: &[&str] = &[
    "credit balance is too low",
    "reached your api usage limits",
    "budget has been exceeded",
    "exceededbudget",
    "make sure your account is in good standing",
];
/// What a quota is about when it counts things kept, which no wait gives back.
#[rustfmt::skip]
const STOCKS: &[&str] = &[
    "storage", "disk", "space", "size", "mailbox", "seats", "files", "instances", "projects",
];

static DECISIVE: LazyLock<Vec<Rule>> = LazyLock::new(decisive);
static GENERAL: LazyLock<Vec<Rule>> = LazyLock::new(general);
static THROTTLES: LazyLock<Vec<Rule>> = LazyLock::new(throttles);

/// The built-in rule for a failure, or none if an error inside a 2xx turns out to be blank.
pub(super) fn rule_for(evidence: &Evidence<'_>) -> Option<&'static Rule> {
    let first = |table: &'static [Rule]| {
        table
            .iter()
            .find(|rule| rule.matches(evidence, &evidence.words))
    };
    first(&DECISIVE).or_else(|| match first(&GENERAL)? {
        rule if rule.kind == RateLimited => first(&THROTTLES).or(Some(rule)),
        rule => Some(rule),
    })
}

/// Whether the origin's own code or header is that of a throttle or an overload, with nothing done.
pub(super) fn proves_refusal(evidence: &Evidence<'_>) -> bool {
    let mut refusals = DECISIVE
        .iter()
        .chain(&*GENERAL)
        .filter(|rule| rule.is_refusal());
    CONCLUSIVE.contains(&evidence.outer_status)
        && !evidence.has_result
        && refusals
            .any(|rule| rule.rests_on_origin(evidence) && rule.matches(evidence, &evidence.words))
}

/// Whether a code says that the model or deployment does not exist.
pub(super) fn says_model_is_gone(evidence: &Evidence<'_>) -> bool {
    // Anthropic and Google have one code for all that is missing, and open the message with it.
    let is_missing = evidence.has_code("not_found_error") || evidence.has_code("NOT_FOUND");
    let subjects = ["model:", "models/", "publisher model "];
    let is_of_model = |line: &str| subjects.iter().any(|it| line.starts_with(it));
    evidence.codes().any(codes::is_missing_model)
        || (is_missing && evidence.text.lines().any(is_of_model))
}

/// Whether a quota that is used up is one for the day, month or plan.
fn is_allowance(evidence: &Evidence<'_>) -> bool {
    evidence.window != Some(Window::Short) && !STOCKS.iter().any(|it| evidence.says(it))
}

/// Codes and headers that have one meaning, whatever the text says.
#[rustfmt::skip]
fn decisive() -> Vec<Rule> {
    let rule = Rule::new;
    vec![
        // OpenRouter: the balance is only reserved by calls in flight.
        rule(RateLimited).code("openrouter_in_flight_budget")
            .when(|it| it.header("retry-after").is_some()),
        // DashScope gives a per-minute throttle OpenAI's billing code.
        rule(Billing).phrase("free allocated quota exceeded").statuses(REFUSED),
        rule(RateLimited).code("insufficient_quota").limit(Limit::Tokens)
            .when(|it| it.mentions("#token limit") || it.says("allocated quota exceeded")),
        rule(RateLimited).code("Throttling.AllocationQuota").limit(Limit::Tokens),
        // Gemini: the plan has no allowance for this model, despite the short wait.
        rule(Billing).when(|it| {
            prose::states_zero(&it.words, "limit: ")
                && (it.has_code("RESOURCE_EXHAUSTED") || it.says("quota exceeded for metric"))
        }),

        rule(Billing).names_account().codes(&[
            // OpenAI and Codex
            "insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded",
            "project_spend_limit_exceeded", "organization_usage_limit_exceeded", "usage_not_included",
            "billing_hard_limit_reached", "billing_not_active",
            // Anthropic
            "billing_error", "enforced_spend_limit_reached",
            // Google, Moonshot, DashScope
            "BILLING_DISABLED", "exceeded_current_quota_error", "Arrearage",
        ]),
        // Google's credits cover some models only, and LiteLLM's budgets may be one end user's.
        rule(Billing).codes(&["INSUFFICIENT_G1_CREDITS_BALANCE", "budget_exceeded"]),

        // Zhipu writes in Chinese or English, so only its numbers are read.
        rule(Billing).statuses(REFUSED).codes(&["1113", "1309"]).names_account(),
        rule(RateLimited).statuses(REFUSED).code("1302").limit(Limit::Concurrency),
        rule(RateLimited).statuses(REFUSED).code("1303").limit(Limit::Requests),
        rule(RateLimited).statuses(REFUSED).code("1305"),
        rule(QuotaExhausted).statuses(REFUSED).code("1304").limit(Limit::Requests),
        rule(QuotaExhausted).statuses(REFUSED).codes(&["1308", "1310"]),

        // OpenAI, S3, DashScope
        rule(SlowDown).codes(&["slow_down", "SlowDown", "Throttling.BurstRate", "limit_burst_rate"]),
        rule(Overloaded).codes(&[
            // Anthropic, TGI, Moonshot
            "overloaded_error", "overloaded", "engine_overloaded_error",
            // OpenAI, Azure
            "server_is_overloaded", "flex_unavailable", "resource_unavailable", "NoCapacity",
            // Groq, OpenRouter, Google, Cerebras, Mistral
            "capacity_exceeded", "capacity_exhausted", "MODEL_CAPACITY_EXHAUSTED", "queue_exceeded",
            "service_tier_capacity_exceeded",
            // Bedrock, Azure Storage
            "ModelNotReadyException", "ServerBusy",
        ]),
        rule(Overloaded).code("ServiceUnavailableException").maybe_processed(),

        // Subscriptions: Codex, Code Assist, Claude
        rule(QuotaExhausted).code("usage_limit_reached").names_account(),
        rule(QuotaExhausted).code("QUOTA_EXHAUSTED"),
        rule(QuotaExhausted).status(429).header("anthropic-ratelimit-unified-status", "rejected"),
        rule(QuotaExhausted).status(429)
            .header("anthropic-ratelimit-unified-5h-status", "rejected")
            .header("anthropic-ratelimit-unified-7d-status", "rejected")
            .when(|it| it.header("anthropic-ratelimit-unified-status").is_none()),

        // Bedrock, Stripe
        rule(ServerError).codes(&[
            "ModelTimeoutException", "ModelStreamErrorException", "ModelErrorException",
            "RequestTimeout", "RequestTimeoutException",
        ]),
        rule(Rejected).status(402).codes(&["card_error", "card_declined"]),
        rule(Billing).status(402),
    ]
}

/// Precise codes, then wording, then vague codes, then the status. [`throttles`] looks closer at
/// whatever is `RateLimited` here.
#[rustfmt::skip]
fn general() -> Vec<Rule> {
    let rule = Rule::new;
    vec![
        rule(RateLimited).codes(&[
            // OpenAI, Groq, Google, Moonshot, Mistral, Stripe, Slack
            "rate_limit_exceeded", "rate_limit_reached_error", "rate_limited", "rate_limit",
            "ratelimited",
            // Cerebras, Together
            "request_quota_exceeded", "token_quota_exceeded", "dynamic_request_limited",
            "dynamic_token_limited",
            // AWS
            "ThrottlingException", "Throttling", "ServiceQuotaExceededException",
            "ProvisionedThroughputExceededException", "BandwidthLimitExceeded",
            "PriorRequestNotComplete", "TransactionInProgressException",
            // DashScope
            "Throttling.RateQuota", "limit_requests",
        ]),
        rule(RateLimited).code("LimitExceededException").when(|it| {
            it.says("rate") || !["number of", "maximum"].iter().chain(STOCKS).any(|word| it.says(word))
        }),
        // A named short-term limit is the cause, and any talk of money or demand is advice.
        rule(RateLimited).statuses(&[429, IN_BODY]).when(|it| {
            it.window == Some(Window::Short) || prose::limit(&it.words) == Some(Limit::Concurrency)
        }),

        // Anthropic, LiteLLM and DashScope send these as a 400 too, which may repeat any input.
        rule(Billing).statuses(REFUSED).statuses(&[401, 500]).phrases(UNPAID),
        rule(Billing).status(400).when(|it| UNPAID.iter().any(|phrase| prose::opens_clause(&it.words, phrase))),
        rule(Billing).phrase("api usage limits").when(|it| {
            (it.status == 400 || it.says("specified")) && prose::opens_clause(&it.words, "you")
        }),
        // xAI, Fireworks (412), Moonshot, Gemini, and gateways that pick a status of their own
        rule(Billing).statuses(REFUSED).statuses(&[401, 412, 500, 503]).phrases(&[
            "all available credits", "spending limit", "spend limit", "spending cap", "spend cap",
            "insufficient balance", "insufficient credit", "insufficient credits", "out of credits",
            "credits are depleted", "credit balance exhausted", "past invoices",
            "insufficient account balance", "balance is insufficient", "no credits remaining",
            "余额不足", "欠费",
        ]),
        rule(Billing).statuses(REFUSED).statuses(&[401, 500]).codes(&[
            "insufficient_balance", "insufficient_balance_error", "insufficient_credits",
            "insufficient_user_quota", "CreditsError",
        ]),
        // OpenRouter: the spending cap of one key
        rule(Billing).status(403).phrase("key limit exceeded"),
        // OpenAI behind a gateway that drops the code. Gemini uses these words for a throttle.
        rule(Billing).phrase("exceeded your current quota").when(|it| {
            (it.says("openaiexception") || it.mentions("platform.openai.com"))
                && !it.mentions("#token limit")
        }),

        // OpenAI's former status for a steep ramp
        rule(SlowDown).status(503).phrases(&["slow down", "SlowDown"]),
        // Envoy: its circuit breaker sends nothing on, but any other reset may follow a delivery.
        rule(Overloaded).status(503).header("x-envoy-overloaded", "true"),
        rule(Overloaded).status(503).phrases(&["reset reason: overflow", "no healthy upstream"]),
        rule(ServerError).status(503).phrases(&["reset reason", "upstream connect error"]),
        // LiteLLM passes overload on as a 500. A 502 or 504 page only guesses at its cause.
        rule(Overloaded).statuses(&[429, 498, 500, 503, IN_BODY]).phrases(&[
            "overloaded", "high demand", "high traffic", "heavy load", "no capacity", "at capacity",
            "over capacity", "capacity exceeded", "insufficient capacity", "server busy",
            "server is busy", "too busy", "queue is full", "resource unavailable",
            // Vertex's shared pool
            "resource exhausted, please try again", "resource exhausted. please try again",
        ]),

        // Kimi's plans, and quotas at Google and in Azure API Management
        rule(QuotaExhausted).status(403).phrases(&[
            "usage limit", "token quota", "call volume quota", "bandwidth quota", "quota exceeded",
            "quota is exceeded",
        ]).when(is_allowance),
        rule(QuotaExhausted).status(403).code("quotaExceeded").when(is_allowance),
        rule(RateLimited).status(403).when(|it| {
            it.window == Some(Window::Short) && (it.says("quota") || it.says("usage limit"))
        }),

        rule(RateLimited).statuses(&[429, 420]),
        rule(RateLimited).code_family(codes::is_throttle)
            .codes(&["RESOURCE_EXHAUSTED", "dailyLimitExceeded"]),
        // GitHub, and gateways that keep only the words of an error
        rule(RateLimited).statuses(REFUSED).phrases(&[
            "rate limit", "rate limits", "rate limited", "too many requests", "abuse detection",
            "throttled", "rate exceeded", "request limit reached", "request limit exceeded",
            "increased too quickly",
        ]),
        rule(RateLimited).status(IN_BODY).phrases(&["usage limit", "quota exceeded"])
            .when(|it| it.shape == Shape::Events),
        rule(RateLimited).status(403).header("x-ratelimit-remaining", "0"),
        // Envoy, Cloudflare, and Azure's "on your data", which quotes a 429 in a 400
        rule(RateLimited).header("x-envoy-ratelimited", "true"),
        rule(RateLimited).phrases(&["error code: 1015", "error 1015", "responded with status 429"]),

        // llama.cpp and others blame themselves for an input that can never fit.
        rule(Rejected).statuses(&[500, IN_BODY]).phrases(&[
            "input is too large", "input is too long", "prompt is too long", "maximum context length",
            "exceeds the context", "exceeds the available context", "content policy",
            "content management policy", "input validation error",
        ]),
        rule(Rejected).statuses(&[501, 505]),

        // Anthropic, Groq. To others, a 498 that gives a reason means a bad token.
        rule(Overloaded).status(529),
        rule(Overloaded).status(498).when(|it| it.is_blank()),
        // nginx's limiter refuses with a bare 503, but so does a proxy that lost its origin.
        rule(Overloaded).status(503),
        rule(Overloaded).status(IN_BODY).maybe_processed()
            .codes(&["UNAVAILABLE", "service_unavailable", "service_unavailable_error"]),
        rule(ServerError).when(|it| it.status == 408 || it.status >= 500),
        rule(Rejected).when(|it| it.status >= 400),

        // What is left is an error inside a 2xx that states no status.
        rule(Rejected).code_family(codes::is_request_fault),
        rule(ServerError).code_family(codes::is_server_fault),
        rule(ServerError).phrases(&["internal error", "internal server error", "something went wrong"]),
        // A stream that breaks had been accepted. Many APIs answer any bad request with a 200.
        rule(ServerError).when(|it| it.shape == Shape::Events),
        rule(Rejected).when(|it| !it.is_blank()),
    ]
}

/// The causes that vendors report under the code or status of an ordinary throttle.
#[rustfmt::skip]
fn throttles() -> Vec<Rule> {
    let rule = Rule::new;
    vec![
        // OpenAI, Groq
        rule(TooLarge).status(413),
        rule(TooLarge).phrase("request too large"),
        rule(TooLarge).when(|it| prose::requests_over_limit(&it.words)),
        // Anthropic, for a feature that the plan lacks
        rule(TooLarge).when(|it| prose::states_zero(&it.words, "limit of ")),
        // Azure asks for a day's wait when a request can never fit its per-minute limit.
        rule(TooLarge).phrases(&["token rate limit", "rate limit is exceeded"])
            .when(|it| it.says("86400 seconds")),

        // Anthropic, DashScope
        rule(SlowDown).phrases(&[
            "usage increase rate", "acceleration limit", "increased too quickly",
        ]),

        // Google lists every limit that was passed, in any order.
        rule(QuotaExhausted).phrases(&["per day", "daily"]).resets(KnownReset::PacificMidnight)
            .when(|it| it.has_code("RESOURCE_EXHAUSTED") || it.mentions("googleapis.com")),
        rule(QuotaExhausted).when(|it| it.window == Some(Window::DayOrMore)),
        // Code Assist words its short throttles like its plan allowance, but gives them this code.
        rule(RateLimited).phrase("exhausted your capacity").code("RATE_LIMIT_EXCEEDED"),
        // Ollama, Kimi, Code Assist
        rule(QuotaExhausted).phrases(&["usage limit", "billing cycle", "exhausted your capacity"])
            .when(|it| it.window.is_none()),
        // Codex
        rule(QuotaExhausted).header("x-codex-primary-used-percent", "100")
            .header("x-codex-secondary-used-percent", "100").when(|it| it.window.is_none()),
        // Cerebras, Mistral and the IETF fields name the spent window in a header.
        rule(QuotaExhausted).when(|it| {
            let mut readings = it.quota.iter();
            it.window.is_none() && readings.any(|(_, it)| it.remaining == 0 && it.window >= Some(DAY))
        }),

        // GitHub asks for a minute's pause where it states none.
        rule(RateLimited).phrases(&["secondary rate limit", "abuse detection"])
            .resets(KnownReset::After(MINUTE)),
    ]
}
