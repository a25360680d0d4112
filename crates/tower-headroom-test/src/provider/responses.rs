//! Answers in the format of OpenAI's Responses API.

use serde_json::{Value, json};

use super::answer::{WORDS, event};
use super::prompt::Prompt;
use super::quote::Quote;

const ITEM_ID: &str = "msg_simulated";

pub(super) fn whole(prompt: &Prompt, quote: &Quote) -> Value {
    let (input, output) = (quote.input_tokens, quote.output_tokens);
    let usage = json!({
        "input_tokens": input, "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input + output,
    });
    response(prompt, "completed", json!([finished_item()]), usage)
}

/// The chunks of a stream: its opening events, each word, and its closing events.
pub(super) fn events(prompt: &Prompt, quote: &Quote) -> Vec<String> {
    let mut sequence = 0..;
    let mut next = |name: &str, mut data: Value| {
        data["sequence_number"] = sequence.next().into();
        event(&format!("response.{name}"), data)
    };
    let of_item = |item: Value| json!({"output_index": 0, "item": item});
    let of_part = |field: &str, value: Value| json!({"item_id": ITEM_ID, "output_index": 0, "content_index": 0, field: value});
    let (started, text) = (
        response(prompt, "in_progress", json!([]), Value::Null),
        WORDS.concat(),
    );

    let mut chunks = vec![
        next("created", json!({"response": started}))
            + &next("output_item.added", of_item(item("in_progress", json!([]))))
            + &next("content_part.added", of_part("part", part(""))),
    ];
    chunks.extend(WORDS.map(|word| next("output_text.delta", of_part("delta", word.into()))));
    chunks.push(
        next("output_text.done", of_part("text", json!(text)))
            + &next("content_part.done", of_part("part", part(&text)))
            + &next("output_item.done", of_item(finished_item()))
            + &next("completed", json!({"response": whole(prompt, quote)})),
    );
    chunks
}

fn response(prompt: &Prompt, status: &str, output: Value, usage: Value) -> Value {
    let id = format!(
        "{}{:016x}",
        prompt.account.response_prefix(),
        prompt.fingerprint
    );
    json!({
        "id": id, "object": "response", "created_at": 0, "model": prompt.model,
        "status": status, "output": output, "usage": usage,
    })
}

fn finished_item() -> Value {
    item("completed", json!([part(&WORDS.concat())]))
}

fn item(status: &str, content: Value) -> Value {
    json!({
        "id": ITEM_ID, "type": "message", "role": "assistant", "status": status, "content": content,
    })
}

fn part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}
