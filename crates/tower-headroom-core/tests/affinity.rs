//! What ties a request to one member of a pool.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, Request, header::CONTENT_ENCODING};
use serde_json::{Value, json};
use tower_headroom_core::affinity::{Keys, Prefix, StateScanner};

const RESPONSES: &str = "/v1/responses";

fn keys_with(uri: &str, headers: &[(&str, &str)], body: &Value) -> Keys {
    let mut request = Request::post(uri);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let (head, ()) = request.body(()).unwrap().into_parts();
    Keys::read(&head, &body.to_string().into())
}

fn keys(body: &Value) -> Keys {
    keys_with(RESPONSES, &[], body)
}

/// The state in an answer, which must be the same however that is split or compressed.
fn made_by(answer: &str) -> Vec<u64> {
    let scan = |headers: &HeaderMap, body: &[u8], size| {
        let (mut scanner, mut made) = (StateScanner::new(headers), Vec::new());
        for chunk in body.chunks(size) {
            scanner.feed(chunk, |hash| made.push(hash));
        }
        made
    };
    let made = scan(&HeaderMap::new(), answer.as_bytes(), usize::MAX);
    assert_eq!(scan(&HeaderMap::new(), answer.as_bytes(), 1), made);

    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(answer.as_bytes()).unwrap();
    let headers = HeaderMap::from_iter([(CONTENT_ENCODING, "gzip".parse().unwrap())]);
    assert_eq!(scan(&headers, &gzip.finish().unwrap(), 9), made);
    made
}

fn stream(events: &[Value]) -> String {
    let events = events
        .iter()
        .map(|it| format!(": a {{ \" comment\nevent: e\ndata: {it}\n\n"));
    events.collect()
}

#[track_caller]
fn assert_refers(uri: &str, request: &Value, made: &[u64]) {
    let state = keys_with(uri, &[], request).state;
    assert!(
        matches!(state[..], [one] if made.contains(&one)),
        "{uri} {request}"
    );
}

#[test]
fn each_way_to_continue_a_response_finds_it() {
    let sealed = "gAAA/+".repeat(900);
    let output = json!([
        {"type": "reasoning", "id": "rs_1", "encrypted_content": sealed},
        {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"},
        {"type": "message", "id": "msg_1", "content": [{"annotations": [{"file_id": "cfile_1"}]}]},
    ]);
    let response = json!({"id": "1f-e2", "object": "response", "output": output, "conversation": {"id": "c1"}});
    let opening = json!({"response": {"id": "1f-e2", "conversation": "c1"}});
    let items = output
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!({"item": item}));
    let events: Vec<_> = [opening].into_iter().chain(items).collect();

    let escaped = format!("{response:#}")
        .replace('/', "\\/")
        .replace('+', "\\u002B");
    for answer in [response.to_string(), escaped, stream(&events)] {
        let made = made_by(&answer);
        for request in [
            json!({"previous_response_id": "1f-e2"}),
            json!({"conversation": "c1"}),
            json!({"conversation": {"id": "c1"}}),
            json!({"input": [output[0]]}),
            json!({"input": [{"type": "reasoning", "id": "rs_1", "encrypted_content": null}]}),
            json!({"input": [{"type": "item_reference", "id": "msg_1"}]}),
            json!({"input": [{"id": "ci_1"}]}),
            json!({"input": [output[2]]}),
            json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
        ] {
            assert_refers(RESPONSES, &request, &made);
        }
        for uri in [
            "/v1/responses/1f-e2",
            "/openai/v1/responses/1f-e2/cancel?a=b",
        ] {
            assert_refers(uri, &json!({}), &made);
        }
    }
}

#[test]
#[rustfmt::skip]
fn other_stored_things_are_found_again() {
    let file = json!({"object": "file", "id": "f1"});
    let in_part = |part| json!({"messages": [{"role": "user", "content": [part]}]});
    for (answer, uri, request) in [
        (&file, "/v1/files/f1/content", json!({})),
        (&file, "/v1/batches", json!({"input_file_id": "f1"})),
        (&file, RESPONSES, json!({"tools": [{"container": {"type": "auto", "file_ids": ["f1"]}}]})),
        (&json!({"id": "f1", "type": "file"}), "/v1/messages", in_part(json!({"source": {"file_id": "f1"}}))),
        (&json!({"id": "vs_1"}), RESPONSES, json!({"tools": [{"vector_store_ids": ["vs_1"]}]})),
        (&json!({"object": "batch", "output_file_id": "f2"}), "/v1/files/f2", json!({})),
        (&json!({"delta": {"container": {"id": "k"}}}), "/v1/messages", json!({"container": "k"})),
        (&json!({"name": "cachedContents/7"}), "/", json!({"cachedContent": "cachedContents/7"})),
        (&json!({"file": {"name": "files/g"}}), "/v1beta/files/g:download", json!({})),
        (&json!({"file": {"name": "files/g"}}), "/", in_part(json!({"fileData": {"fileUri": "https://a.example/v1beta/files/g"}}))),
    ] {
        assert_refers(uri, &request, &made_by(&answer.to_string()));
    }
}

#[test]
fn what_nobody_can_refer_to_is_left_out() {
    let tool_use = json!({"type": "tool_use", "id": "toolu_1", "input": {"file_id": "mine"}});
    for answer in [
        json!({"id": "chatcmpl-1", "object": "chat.completion", "choices": []}),
        json!({"id": "msg_1", "type": "message", "content": [tool_use]}),
        json!({"type": "message_start", "message": {"id": "msg_1"}}),
        json!({"id": "resp_1", "object": "response", "output": [{"id": "msg_1"}], "store": false}),
        json!({"text": r#"{"id": "resp_1", "object": "response"}"#}),
    ] {
        assert_eq!(made_by(&answer.to_string()), [0; 0], "{answer}");
        assert_eq!(made_by(&stream(&[answer])), [0; 0]);
    }

    let item = json!({"id": "rs_1", "type": "reasoning", "encrypted_content": "sealed"});
    let unstored = stream(&[
        json!({"response": {"id": "resp_1", "store": false}}),
        json!({"item": item}),
    ]);
    assert_eq!(made_by(&unstored), keys(&json!({"input": [item]})).state);
}

#[test]
fn a_message_is_state_in_a_thread() {
    let message = json!({"id": "msg_1", "type": "message", "content": [{"id": "toolu_1"}]});
    let next = keys(&json!({"thread": {"type": "continue", "previous_message_id": "msg_1"}}));
    assert_eq!(next.state.len(), 1);
    for answer in [
        message.to_string(),
        stream(&[json!({ "message": message })]),
    ] {
        for (thread, expected) in [
            (json!({"type": "create"}), &next.state[..]),
            (json!(null), &[]),
        ] {
            let request = keys(&json!({ "thread": thread }));
            let mut scanner = StateScanner::new(&HeaderMap::new()).answering(&request);
            let mut made = Vec::new();
            scanner.feed(answer.as_bytes(), |hash| made.push(hash));
            assert_eq!(made, expected);
        }
    }
}

#[test]
fn the_callers_own_data_refers_to_nothing() {
    let content = json!([
        {"type": "tool_use", "id": "toolu_1", "input": {"file_id": "mine"}},
        {"fileData": {"fileUri": "gs://bucket/files/a"}},
    ]);
    let request = json!({
        "previous_response_id": "",
        "metadata": {"thread_id": "mine"},
        "tools": [{"parameters": {"file_id": "string"}}, {"container": {"type": "auto"}}],
        "messages": [{"role": "assistant", "id": "msg_1", "content": content}],
    });
    for uri in [
        "/v1/chat/completions",
        "/v1/responses/",
        "/v1/responses/compact",
    ] {
        assert_eq!(keys_with(uri, &[], &request).state, [0; 0], "{uri}");
    }
}

#[test]
fn of_much_state_the_settings_and_the_latest_are_kept() {
    let items: Vec<_> = (0..500).map(|n| json!({"id": n.to_string()})).collect();
    let state = keys(&json!({"input": items, "previous_response_id": "r"})).state;
    assert_eq!(state.len(), 32);
    assert_eq!(
        state[..2],
        keys(&json!({"input": [items[499]], "conversation": "r"})).state
    );
}

fn prefixes(system: &str, topic: &str, length: usize) -> Vec<Prefix> {
    let turns = (0..length).map(|n| json!({"role": "user", "content": format!("{topic}{n:05}")}));
    let system = json!({"role": "system", "content": system});
    let messages: Vec<_> = [system].into_iter().chain(turns).collect();
    keys(&json!({ "messages": messages })).prefixes
}

#[test]
fn a_later_turn_finds_an_earlier_one_however_long() {
    for (earlier, added) in [(1, 2), (23, 2), (60, 2), (301, 4), (301, 90), (5_000, 2)] {
        let (before, after) = (
            prefixes("s", "a", earlier),
            prefixes("s", "a", earlier + added),
        );
        assert!(after.len() <= 64 && after.is_sorted_by_key(|it| it.bytes));
        let whole = before.last().unwrap().bytes;
        assert_eq!(whole, 1 + 6 * earlier);

        let shared: Vec<_> = after.iter().filter(|it| it.bytes <= whole).collect();
        assert!(shared.iter().all(|it| before.contains(it)));
        assert!(
            whole - shared.last().unwrap().bytes <= 6 * (added / 2 - 1),
            "{earlier} {added}"
        );
    }
}

#[test]
fn a_system_prompt_alone_ties_nothing_but_is_part_of_each_prefix() {
    assert_eq!(prefixes("s", "a", 0), []);
    assert_eq!(
        keys(&json!({"system": "s", "tools": [{"name": "f"}]})).prefixes,
        []
    );
    assert_ne!(prefixes("s", "a", 1), prefixes("s", "b", 1));
    assert_ne!(prefixes("s", "a", 1), prefixes("t", "a", 1));

    let with_system = |system| keys(&json!({"system": system, "input": "a"})).prefixes;
    assert_ne!(with_system("s"), with_system("t"));
    assert_eq!(
        keys_with("/v1/embeddings", &[], &json!({"input": "a"})).prefixes,
        []
    );
}

#[test]
fn cache_markers_and_settings_change_no_prefix() {
    let marked =
        json!([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": "1h"}}]);
    let plain =
        keys(&json!({"system": "a", "messages": [{"role": "user", "content": "a"}]})).prefixes;
    assert_eq!(plain.len(), 1);
    for request in [
        json!({"system": marked, "messages": [{"role": "user", "content": marked}], "max_tokens": 9}),
        json!({"system": [{"text": "a"}, {"cachePoint": {"type": "default"}}], "input": "a", "tools": []}),
    ] {
        assert_eq!(keys(&request).prefixes, plain, "{request}");
    }
}

#[test]
fn a_session_is_named_in_a_header_or_the_body() {
    let in_header = |name, value| keys_with(RESPONSES, &[(name, value)], &json!({})).session;
    let session = keys(&json!({"prompt_cache_key": "a"})).session;
    assert!(session.is_some());
    assert_eq!(in_header("x-session-id", "a"), session);
    assert_ne!(in_header("session_id", "b"), session);
    assert_eq!(in_header("x-session-id", ""), None);
    assert_eq!(in_header("x-request-id", "a"), None);
}
