use serde_json::{Value, json};

use super::*;

fn is_stateless(uri: &str, mut body: Value) -> bool {
    body["model"] = "m".into();
    facts(uri, body).is_stateless_inference()
}

#[test]
fn inference_endpoints_are_stateless() {
    for uri in [
        CHAT,
        GEMINI,
        CONVERSE,
        "https://a.example/tenant/7/chat/completions/?trace=1",
        "/v1/completions",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/openai/v1/responses",
        "/v1/embeddings",
        "/v1/moderations",
        "/v2/rerank",
        "/v2/chat",
        "/api/generate",
        "/api/embed",
        "/openai/deployments/d/embeddings",
        "/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict",
        "/model/m/invoke-with-response-stream",
    ] {
        assert!(is_stateless(uri, json!({})), "{uri}");
    }
}

#[test]
fn paths_that_only_look_like_inference_are_not() {
    for uri in [
        "/v1/threads/t/messages",
        "/v1/threads/v9Qx/messages",
        "/v1/messages/batches",
        "/v1/responses/r/cancel",
        "/v1/chat/completions/c",
        "/v1/fine_tuning/jobs",
        "/surveys/7/responses",
        "/invoices/generate",
        "/v1beta/models/m:batchGenerateContent",
        "/v1beta/models/m:predictLongRunning",
        "/async-invoke",
        "/functions/f/invoke",
    ] {
        assert!(!is_stateless(uri, json!({"messages": []})), "{uri}");
    }
    for uri in [
        "/v1/messages",
        "/api/v10/channels/1/messages",
        "/tasks/1/completions",
    ] {
        assert!(
            !facts(uri, json!({"content": "hi"})).is_stateless_inference(),
            "{uri}"
        );
    }
}

#[test]
fn only_the_callers_own_tools_are_harmless() {
    let function = json!({"type": "function", "function": {"parameters": {"type": "object"}}});
    for (tool, harmless) in [
        (json!({"type": "custom", "name": "f"}), true),
        (
            json!({"name": "f", "input_schema": {"type": "object"}}),
            true,
        ),
        (json!({"functionDeclarations": [{"name": "f"}]}), true),
        (json!({"toolSpec": {"name": "f"}}), true),
        (
            json!({"type": "mcp", "server_url": "https://a.example"}),
            false,
        ),
        (
            json!({"name": "web_search", "type": "web_search_20250305"}),
            false,
        ),
        (
            json!({"functionDeclarations": [], "codeExecution": {}}),
            false,
        ),
        (json!({"systemTool": {"name": "nova_grounding"}}), false),
        (json!("code_interpreter"), false),
        (json!({"type": "text_editor_20250728", "name": "e"}), true),
        (json!({"type": "computer_toolset_20260801"}), true),
        (json!({"type": "apply_patch"}), true),
        (
            json!({"type": "computer_use_preview", "environment": "browser"}),
            true,
        ),
        (
            json!({"type": "shell", "environment": {"type": "local"}}),
            true,
        ),
        (
            json!({"environment": {"type": "container_auto"}, "type": "shell"}),
            false,
        ),
        (json!({"type": "bash_code_execution"}), false),
        (json!({"type": "namespace", "tools": [function]}), true),
        (
            json!({"type": "namespace", "tools": [{"type": "mcp"}]}),
            false,
        ),
    ] {
        let tools = json!({"tools": [function, tool, function]});
        assert_eq!(
            is_stateless(CONVERSE, json!({"toolConfig": tools})),
            harmless,
            "{tool}"
        );
        assert_eq!(is_stateless(CHAT, tools), harmless, "{tool}");
    }
}

#[test]
fn stored_state_and_background_jobs_count_only_when_set() {
    for (field, set, unset) in [
        ("thread", json!({"type": "create"}), json!(null)),
        ("background", json!(true), json!(null)),
        ("conversation", json!({"id": "c"}), json!(null)),
        ("previous_response_id", json!("r"), json!("")),
        ("container", json!("c"), json!(null)),
        ("mcp_servers", json!([{}]), json!([])),
        ("web_search_options", json!({}), json!(null)),
        ("prompt", json!({"id": "stored"}), json!("plain")),
    ] {
        assert!(
            !is_stateless("/v1/responses", json!({field: set})),
            "{field}"
        );
        assert!(
            is_stateless("/v1/responses", json!({field: unset})),
            "{field}"
        );
    }
    assert!(!facts(CHAT, r#"{"thr\u0065ad":"t","thread":null}"#).is_stateless_inference());
}

#[test]
fn a_stored_answer_may_be_asked_for_twice_but_not_shared() {
    for (uri, store, is_cacheable) in [
        ("/v1/responses", json!(null), false),
        ("/v1/responses", json!(true), false),
        ("/v1/responses", json!(false), true),
        (CHAT, json!(null), true),
        (CHAT, json!(true), false),
    ] {
        let facts = facts(uri, json!({"model": "m", "store": store}));
        assert!(facts.is_stateless_inference());
        assert_eq!(facts.is_cacheable(), is_cacheable, "{uri} {store}");
    }
    assert!(!facts(CHAT, json!({"background": true})).is_cacheable());
}

#[test]
#[rustfmt::skip]
fn text_generation_is_a_part_of_inference() {
    let invoke = "/model/m/invoke";
    for (uri, mut body, is_inference, is_text) in [
        (CHAT, json!({}), true, true),
        ("/v1/responses", json!({"previous_response_id": "r"}), true, true),
        (GEMINI, json!({"generationConfig": {"responseModalities": ["TEXT"]}}), true, true),
        (invoke, json!({"messages": [], "max_tokens": 9}), true, true),
        (invoke, json!({"prompt": "a cat"}), true, false),
        (GEMINI, json!({"generationConfig": {"responseModalities": ["TEXT", "IMAGE"]}}), true, false),
        ("/v1/embeddings", json!({"input": "a"}), true, false),
        ("/v1/messages/count_tokens", json!({"messages": []}), true, false),
        ("/ask", json!({"messages": []}), true, false),
        ("/v1/fine_tuning/jobs", json!({}), false, false),
    ] {
        body["model"] = "m".into();
        let facts = facts(uri, &body);
        assert_eq!((facts.is_inference(), facts.is_text_generation()), (is_inference, is_text), "{uri} {body}");
    }
}

#[test]
fn a_body_that_cannot_be_read_proves_nothing() {
    for body in [
        "",
        "[]",
        r#"{"model":"m""#,
        r#"{"model":"m"}{"store":true}"#,
    ] {
        assert!(!facts(GEMINI, body).is_stateless_inference(), "{body}");
    }
    for (coding, readable) in [("gzip", false), ("Identity", true)] {
        let facts = Facts::read(&post(CHAT, &[("content-encoding", coding)]), &"{}".into());
        assert_eq!(facts.is_stateless_inference(), readable);
    }
}

#[test]
fn no_truncated_body_is_stateless() {
    let json = Bytes::from(r#"{"model":"m","input":[{"content":"a\n"}],"tools":[{"name":"f"}]}"#);
    let head = post("/v1/images/edits", &[FORM_TYPE]);
    for body in [json, form("m")] {
        assert!(Facts::read(&head, &body).is_stateless_inference());
        for end in 0..body.trim_ascii_end().len() {
            assert!(!Facts::read(&head, &body.slice(..end)).is_stateless_inference());
        }
    }
}
