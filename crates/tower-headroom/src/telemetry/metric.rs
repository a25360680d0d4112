//! The metrics, with their units and descriptions.

#![cfg_attr(not(feature = "metrics"), expect(dead_code))]

/// One metric. Declare it as a `static`, as its address is its identity.
pub(crate) struct Metric {
    pub(super) name: &'static str,
    /// Its label beside `provider` and `model`, if it has one.
    pub(super) label: Option<&'static str>,
    pub(super) help: &'static str,
}

impl Metric {
    /// The unit is seconds if `name` ends in `_seconds`, and otherwise a count.
    pub(super) const fn new(name: &'static str, help: &'static str) -> Self {
        Self {
            name,
            label: None,
            help,
        }
    }

    pub(super) const fn by(self, label: &'static str) -> Self {
        Self {
            label: Some(label),
            ..self
        }
    }
}

pub(super) static CALLS: Metric = Metric::new(
    "headroom_calls_total",
    "Calls that have ended, by the verdict that the caller got.",
)
.by("verdict");

pub(super) static CALL_DURATION: Metric = Metric::new(
    "headroom_call_duration_seconds",
    "Time until the caller got its response, with all waits and retries.",
)
.by("workload");

pub(super) static RESPONSES: Metric = Metric::new(
    "headroom_responses_total",
    "Sends that have ended, retries included, by verdict.",
)
.by("verdict");

pub(super) static RESPONSE_DURATION: Metric = Metric::new(
    "headroom_response_duration_seconds",
    "Time from one send to its verdict.",
)
.by("verdict");

pub(super) static RETRIES: Metric = Metric::new(
    "headroom_retries_total",
    "Retries, by the verdict that called for them.",
)
.by("verdict");

pub(super) static BUDGET_REFUSALS: Metric = Metric::new(
    "headroom_budget_refusals_total",
    "Retries that an empty budget delayed or stopped.",
);

pub(super) static FALLBACKS: Metric = Metric::new(
    "headroom_fallbacks_total",
    "Moves of a call from this primary to a fallback, by the fallback's model.",
)
.by("to");

pub(super) static LOCAL_REFUSALS: Metric = Metric::new(
    "headroom_local_refusals_total",
    "Calls and resends that were refused without being sent, by cause.",
)
.by("cause");

pub(super) static TOKENS: Metric = Metric::new(
    "headroom_tokens_total",
    "Tokens that providers have reported, by direction.",
)
.by("direction");

pub(super) static QUEUED: Metric =
    Metric::new("headroom_queued", "Requests that wait in a queue.").by("workload");

pub(super) static QUEUE_WAIT: Metric = Metric::new(
    "headroom_queue_wait_seconds",
    "Time in a lane's queue before each send.",
)
.by("workload");

pub(super) static IN_FLIGHT: Metric = Metric::new(
    "headroom_in_flight",
    "Calls that hold a slot, open streams included.",
);

pub(super) static LANES_BLOCKED: Metric = Metric::new(
    "headroom_lanes_blocked",
    "Lanes that let only probes through, by state.",
)
.by("state");

pub(super) static QUOTA_LIMIT: Metric = Metric::new(
    "headroom_quota_limit",
    "The whole allowance of the account with the smallest share left.",
)
.by("unit");

pub(super) static QUOTA_REMAINING: Metric = Metric::new(
    "headroom_quota_remaining",
    "What is left to the account with the smallest share left.",
)
.by("unit");
