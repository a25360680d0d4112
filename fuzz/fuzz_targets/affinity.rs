//! Reads one body both as a pooled request and as its answer.
#![no_main]

use headroom_fuzz::{Message, same_in_any_chunks};
use http::{header::CONTENT_ENCODING, request::Parts};
use serde_json::{Value, json};
use tower_headroom_core::affinity::{Keys, StateScanner};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
});

fn check(input: &[u8]) -> Option<()> {
    let message = Message::read(input)?;
    let (mut head, _) = message.request_head()?;
    head.headers.remove(CONTENT_ENCODING);
    let keys = Keys::read(&head, &message.body);
    assert!(keys.state.len() <= 32 && keys.prefixes.len() <= 64);
    assert!(keys.prefixes.is_sorted_by_key(|prefix| prefix.bytes));

    same_in_any_chunks(|size| {
        let mut scanner = StateScanner::new(&head.headers).answering(&keys);
        let mut made = Vec::new();
        for chunk in message.body.chunks(size) {
            scanner.feed(chunk, |hash| made.push(hash));
        }
        made
    });
    continue_conversation(&head, serde_json::from_slice(&message.body).ok()?)
}

/// The next turn of a conversation finds all of this one.
fn continue_conversation(head: &Parts, request: Value) -> Option<()> {
    let mut messages = request["messages"].as_array()?.clone();
    let prefixes = |messages: &[Value]| {
        let body = json!({"system": request["system"], "messages": messages});
        Keys::read(head, &body.to_string().into()).prefixes
    };
    let whole = *prefixes(&messages).last()?;
    messages.extend(["assistant", "user"].map(|role| json!({"role": role, "content": "More."})));
    assert!(prefixes(&messages).contains(&whole));
    Some(())
}
