//! The answer to an inference call, up to its first output.

use base64::prelude::{BASE64_STANDARD, Engine};
use tower_headroom_core::{
    Kind::{self, *},
    response::Shape,
};

use crate::{
    Head, JSON, SSE,
    bodies::{AWS, aws_frame},
    error,
};

const NO_OUTPUT: &[&str] = &[
    r#"{"type":"response.created","response":{"error":null}}"#,
    r#"{"type":"response.output_item.added","item":{"id":"m","type":"message","role":"assistant","content":[]}}"#,
    r#"{"type":"response.output_item.added","item":{"id":"r","type":"reasoning","summary":[]}}"#,
    r#"{"type":"response.content_part.added","part":{"type":"output_text","text":"","annotations":[]}}"#,
    r#"{"type":"message_start","message":{"usage":{"input_tokens":3}}}"#,
    r#"{"type":"content_block_start","content_block":{"type":"thinking","thinking":""}}"#,
    r#"{"choices":[{"index":1,"delta":{"role":"assistant","content":""},"finish_reason":null}]}"#,
    r#"{"candidates":[{"content":{"role":"model","parts":[{"text":""}]}}]}"#,
    r#"{"type":"keepalive"}"#,
];

const OUTPUT: &[&str] = &[
    r#"{"type":"response.output_text.delta","delta":" "}"#,
    r#"{"type":"response.output_item.added","item":{"type":"function_call","name":"f"}}"#,
    r#"{"type":"response.output_item.added","item":{"type":"web_search_call","id":"w"}}"#,
    r#"{"type":"content_block_start","content_block":{"type":"tool_use","name":"f"}}"#,
    r#"{"choices":[{"delta":{"reasoning_content":"So"}}]}"#,
    r#"{"choices":[{"text":"So"}]}"#,
    r#"{"type":"never.seen.before"}"#,
    // An empty answer that is properly closed
    r#"{"type":"response.completed"}"#,
    r#"{"type":"message_stop"}"#,
    r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#,
    "[DONE]",
];

/// The kind of a 200 whose body ends cleanly.
fn ended(headers: &str, streams: bool, body: impl AsRef<[u8]>) -> Kind {
    let head = Head::new(200, headers);
    let mut peek = head.peek_at_inference(streams, body.as_ref().chunks(3));
    peek.end();
    assert!(!peek.wants_more());
    head.verdict(&peek).kind
}

#[test]
fn a_stream_is_held_until_its_first_output_whatever_its_type() {
    let busy = format!("data: {}\n\n", error("server_is_overloaded", ""));
    for headers in [SSE, JSON, "content-type: text/plain", ""] {
        let head = Head::new(200, headers);
        let mut stream = String::from("\n: hello\n\n");
        for event in NO_OUTPUT {
            stream += &format!("data: {event}\n\n");
            let peek = head.peek_at_inference(true, [stream.as_bytes()]);
            assert!(peek.wants_more(), "{event}");
            assert_eq!(
                (head.verdict(&peek).kind, peek.shape()),
                (Ok, Shape::Events)
            );
            assert_eq!(ended(headers, true, &stream), ServerError, "{event}");
            assert_eq!(ended(headers, true, stream.clone() + &busy), Overloaded);
        }
        for event in OUTPUT {
            let stream = format!("{stream}data: {event}\n\n");
            assert!(
                !head
                    .peek_at_inference(true, [stream.as_bytes()])
                    .wants_more(),
                "{event}"
            );
            assert_eq!(ended(headers, true, stream.trim_end()), Ok, "{event}");
            assert_eq!(ended(headers, true, stream + &busy), Ok, "{event}");
        }
    }
}

#[test]
fn an_answer_that_ends_with_nothing_has_failed() {
    for (headers, body) in [
        (JSON, ""),
        (JSON, "\n\n "),
        (JSON, r#"{"id":"c"#),
        ("", ""),
        (SSE, r#"data: {"choices":[{"de"#),
        (AWS, ""),
        ("content-type: audio/mpeg", ""),
    ] {
        assert_eq!(ended(headers, false, body), ServerError, "{headers} {body}");
    }
    assert_eq!(ended("content-type: text/plain", false, "\n"), Ok);

    let head = Head::new(200, SSE);
    let mut ordinary = head.peek([&b": nothing to report\n\n"[..]]);
    ordinary.end();
    assert_eq!(head.verdict(&ordinary).kind, Ok);
}

#[test]
fn json_is_recognised_without_its_type() {
    for headers in ["", "content-type: text/html"] {
        assert_eq!(ended(headers, false, error("429", "")), RateLimited);
        assert_eq!(ended(headers, false, r#"{"choices":[]}"#), Ok);
    }
    let shape = |body: &str| {
        Head::new(200, "")
            .peek_at_inference(false, [body.as_bytes()])
            .shape()
    };
    assert_eq!(shape("{"), Shape::Json);
    assert_eq!(shape("data: 1"), Shape::Events);
    assert_eq!(shape("RIFF"), Shape::Opaque);
}

#[test]
fn a_failed_generation_is_a_failure_though_it_is_stored() {
    let response = |status: &str, error: &str| {
        format!(
            r#"{{"id":"r","object":"response","created_at":1,"status":"{status}","error":{error},
                "instructions":"Say: insufficient balance","output":[]}}"#
        )
    };
    let failed = response("failed", r#"{"code":"server_error"}"#);
    assert_eq!(ended(JSON, false, failed), ServerError);
    assert_eq!(ended(JSON, false, response("completed", "null")), Ok);
    assert_eq!(ended(JSON, false, response("queued", "null")), Ok);
}

#[test]
fn bedrocks_wrapped_events_are_read() {
    let chunk = |event: &str| {
        let payload = format!(r#"{{"bytes":"{}"}}"#, BASE64_STANDARD.encode(event));
        aws_frame(":event-type", "chunk", &payload)
    };
    let throttle = aws_frame(":exception-type", "throttlingException", "{}");
    for headers in [AWS, ""] {
        let stream = |event| [chunk(event), throttle.clone()].concat();
        assert_eq!(ended(headers, true, stream(NO_OUTPUT[4])), RateLimited);
        assert_eq!(ended(headers, true, stream(OUTPUT[3])), Ok);
    }
}
