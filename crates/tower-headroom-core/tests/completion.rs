//! Which answers are finished and sound.

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};
use tower_headroom_core::completion::{Ending, is_complete};

fn complete(content_type: &str, body: String) -> bool {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse().unwrap())]);
    is_complete(&headers, &Bytes::from(body), Ending::Clean, 1 << 20)
}

#[test]
#[rustfmt::skip]
fn a_failed_generation_is_not_complete() {
    let gemini = r#"{"candidates":[{"content":{"parts":[{"text":"a"}]},"finishReason":"?"}]}"#;
    let chat = r#"{"choices":[{"finish_reason":"?"}]}"#;
    let anthropic = r#"{"type":"message_delta","delta":{"stop_reason":"?"}}"#;
    for (json, in_stream, sound, failed) in [
        (gemini, gemini, "STOP MAX_TOKENS", "MALFORMED_FUNCTION_CALL SAFETY OTHER"),
        (chat, chat, "stop length tool_calls", "error content_filter abort network_error"),
        (r#"{"stop_reason":"?"}"#, anthropic, "end_turn tool_use", "refusal"),
        (r#"{"stopReason":"?"}"#, anthropic, "max_tokens", "malformed_tool_use"),
    ] {
        for (reasons, expected) in [(sound, true), (failed, false)] {
            for reason in reasons.split(' ') {
                assert_eq!(complete("application/json", json.replace('?', reason)), expected, "{reason}");
                let stream = format!("data: {}\n\ndata: [DONE]\n\n", in_stream.replace('?', reason));
                assert_eq!(complete("text/event-stream", stream), expected, "{reason}");
            }
        }
    }
}

#[test]
fn nor_is_a_blocked_prompt_or_a_stop_without_a_word() {
    for body in [
        r#"{"promptFeedback":{"blockReason":"OTHER"}}"#,
        r#"{"candidates":[{"content":{"role":"model"},"finishReason":"STOP"}]}"#,
    ] {
        assert!(!complete("application/json", body.into()), "{body}");
    }
}
