//! Words count only where they are the error's own.

use serde_json::json;
use tower_headroom_core::{Kind::*, Limit};

use crate::{error, read, secs};

#[test]
fn paths_and_other_fields_name_no_period() {
    for body in [
        json!({"message": "Too many", "path": "/stats/weekly"}).to_string(),
        json!({"message": "Too many", "plan": "monthly"}).to_string(),
        error("", "Too many calls to GET /daily"),
        error("", "Too many calls to stats/daily/7"),
        error("", "Too many. See https://a.example/limits-per-day"),
        error("", "Too many calls for the report 'daily sales'."),
        error("", "Too many. If you need more per day, write to us."),
    ] {
        assert_eq!(read(429, "", &body).kind, RateLimited, "{body}");
    }
}

#[test]
fn quoted_input_is_no_cause() {
    let broke = "credit balance is too low";
    for body in [
        error("", &format!("The value '{broke}' isn't a colour.")),
        error("", &format!("There's no tool called \"{broke}\"")),
        error("", &format!("Cannot use `{broke}` or “{broke}”.")),
        error("", &format!("Your note says that {broke}, which is rude.")),
        error("", &format!("Not permitted: {broke}")),
        error("", &format!("Invalid message: {broke}")),
        error(
            "",
            &format!("Could not parse {}", error("insufficient_quota", "")),
        ),
        json!({"message": "Too long", "title_given": broke}).to_string(),
        json!({"errors": [{"message": "Bad", "value": {"message": broke}}]}).to_string(),
    ] {
        assert_eq!(read(400, "", &body).kind, Rejected, "{body}");
    }
    assert_eq!(read(404, "", error("", broke)).kind, Rejected);
}

#[test]
fn a_relayed_cause_is_still_read() {
    for message in [
        "router.BadRequestError: Your credit balance is too low",
        "The call to the vendor failed - Your credit balance is too low",
        "Error code: 429 - {'error': {'param': None, 'code': 'insufficient_quota'}}",
    ] {
        assert_eq!(read(400, "", error("", message)).kind, Billing, "{message}");
    }
    assert_eq!(read(429, "", r#""No more per day""#).kind, QuotaExhausted);
}

#[test]
fn an_errors_own_quotations_and_rates_still_count() {
    for message in [
        "You've spent today's 50 calls/day.",
        "Over quota metric 'Calls' and limit 'Calls per day per user'.",
        "Over ml.googleapis.com/predictions_per_day for now.",
        "Upstream said {'error': {'message': 'No more per day', 'param': 'x'}}",
        "Unknown error: no more per day",
        "Upstream error: \"no more per day\"",
        "200 per 1 day",
    ] {
        assert_eq!(
            read(429, "", error("", message)).kind,
            QuotaExhausted,
            "{message}"
        );
    }
    let verdict = read(
        429,
        "",
        error(
            "",
            "Model `a/b` takes 9 tokens/min. If it's urgent, retry in 3s.",
        ),
    );
    assert_eq!(
        (verdict.limit, verdict.wait),
        (Some(Limit::Tokens), secs(3.0))
    );
}
