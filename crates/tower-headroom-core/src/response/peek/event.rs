//! What one event near the start of a stream settles.

use serde_json::Value;

use crate::media::PINGS;

/// Events that open a stream or report on it, by name or `type`.
const OPENINGS: [&str; 7] = [
    "message_start",
    "message-start",
    "response.created",
    "response.queued",
    "response.in_progress",
    "response.metadata",
    "codex.rate_limits",
];

/// Events that are output only if the member named here holds some.
const CARRIERS: [(&str, &str); 11] = [
    ("response.output_item.added", "item"),
    ("response.output_item.done", "item"),
    ("response.content_part.added", "part"),
    ("response.reasoning_summary_part.added", "part"),
    ("response.output_text.delta", "delta"),
    ("response.reasoning_text.delta", "delta"),
    ("response.reasoning_summary_text.delta", "delta"),
    ("content_block_start", "content_block"),
    ("content_block_delta", "delta"),
    ("content-start", "delta"),
    ("content-delta", "delta"),
];

/// Members that describe a piece of output, and are none themselves.
const LABELS: [&str; 8] = [
    "type",
    "id",
    "role",
    "status",
    "index",
    "phase",
    "content_filter_results",
    "safetyRatings",
];

pub(super) enum Outcome {
    /// Output, a closing event, or an event that we do not know.
    Output,
    /// Data that starts as JSON and breaks off.
    Broken,
    Error(String),
}

/// What the event settles, if anything.
pub(super) fn judge(name: &str, data: String) -> Option<Outcome> {
    if name == "error" {
        return Some(Outcome::Error(data));
    }
    if is_preamble(name) || is_preamble(data.trim()) || data.trim().is_empty() {
        return None;
    }
    let Ok(event) = serde_json::from_str::<Value>(&data) else {
        return Some(
            if name == "response.failed" || data.starts_with(r#"{"error":{"#) {
                Outcome::Error(data)
            } else if data.starts_with('{') {
                Outcome::Broken
            } else {
                Outcome::Output
            },
        );
    };

    let kind = event["type"].as_str().unwrap_or(name);
    // A job's progress report has an `error` that is about the job.
    let is_resource = event["id"].is_string() && event["status"].is_string();
    let choice = &event["choices"][0];
    if kind == "response.failed" {
        Some(Outcome::Error(event["response"]["error"].to_string()))
    } else if matches!(kind, "error" | "response.error")
        || event["object"] == "error"
        || (!is_empty(&event["error"]) && !is_resource)
        || !is_empty(&choice["error"])
        || (choice["finish_reason"] == "error" && is_blank(&choice["delta"]))
    {
        Some(Outcome::Error(data))
    } else {
        has_output(kind, &event).then_some(Outcome::Output)
    }
}

/// Whether an event holds output, or is one that we do not know.
pub(crate) fn is_output(name: &str, data: &str) -> bool {
    matches!(judge(name, data.into()), Some(Outcome::Output))
}

fn is_preamble(kind: &str) -> bool {
    OPENINGS.contains(&kind) || PINGS.contains(&kind)
}

fn has_output(kind: &str, event: &Value) -> bool {
    if let Some((_, member)) = CARRIERS.iter().find(|(carrier, _)| *carrier == kind) {
        // An item such as `web_search_call` shows the provider at work, whatever it holds.
        let is_call = (event[member]["type"].as_str()).is_some_and(|it| it.ends_with("_call"));
        return is_call || !is_blank(&event[member]);
    }
    // OpenAI opens with the role alone, and Azure with filter results and no choice at all.
    match event.get("choices").or(event.get("candidates")) {
        Some(choices @ Value::Array(_)) => !is_blank(choices),
        _ => !is_preamble(kind),
    }
}

/// Whether a value holds nothing but labels.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(members) => members.iter().all(|(name, value)| match name.as_str() {
            "tool_calls" => is_empty(value),
            name => LABELS.contains(&name) || is_blank(value),
        }),
        scalar => is_empty(scalar),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
    }
}
