//! Successful answers, whole or streamed.

use std::time::Duration;

use serde_json::{Value, json};

use super::api::Api;
use super::prompt::{Prompt, Task};
use super::quote::Quote;
use super::responses;
use crate::Reply;

/// The answer to every chat, in the pieces that a stream sends.
pub(super) const WORDS: [&str; 4] = ["This", " answer", " is", " simulated."];

/// The part of a stream's latency that passes before its headers and first event.
const FIRST_EVENT_SHARE: f64 = 0.2;

/// The reply, and how long after admission its headers leave.
pub(super) fn answer(prompt: &Prompt, quote: &Quote) -> (Reply, Duration) {
    let events = match prompt.task {
        Task::Embed(ref embeddings) => {
            let reply = embeddings.reply(&prompt.model, quote.input_tokens);
            return (reply, quote.latency);
        }
        Task::Chat {
            api, stream: false, ..
        } => return (whole(api, prompt, quote), quote.latency),
        Task::Chat {
            api, stream_usage, ..
        } => match api {
            Api::Completions => completion_events(prompt, quote, stream_usage),
            Api::Messages => message_events(prompt, quote),
            Api::Responses => responses::events(prompt, quote),
        },
    };
    let first = quote.latency.mul_f64(FIRST_EVENT_SHARE);
    let gap = (quote.latency - first).div_f64((events.len() - 1) as f64);
    (Reply::events(events).gap(gap), first)
}

/// Written as text: building a `Value` here would be most of the cost of a long simulation.
fn whole(api: Api, prompt: &Prompt, quote: &Quote) -> Reply {
    let (model, text) = (json!(prompt.model), WORDS.concat());
    let (input, output) = (quote.input_tokens, quote.output_tokens);
    let total = input + output;
    Reply::new(200).json_text(match api {
        Api::Responses => responses::whole(prompt, quote).to_string(),
        Api::Messages => format!(
            r#"{{"id":"msg_simulated","type":"message","role":"assistant","model":{model},"content":[{{"type":"text","text":"{text}"}}],"stop_reason":"end_turn","usage":{{"input_tokens":{input},"output_tokens":{output}}}}}"#
        ),
        Api::Completions => format!(
            r#"{{"id":"chatcmpl-simulated","object":"chat.completion","created":0,"model":{model},"choices":[{{"index":0,"message":{{"role":"assistant","content":"{text}"}},"finish_reason":"stop"}}],"usage":{{"prompt_tokens":{input},"completion_tokens":{output},"total_tokens":{total}}}}}"#
        ),
    })
}

fn completion_events(prompt: &Prompt, quote: &Quote, with_usage: bool) -> Vec<String> {
    let chunk = |choices: Value, usage: Value| {
        let data = json!({
            "id": "chatcmpl-simulated", "object": "chat.completion.chunk", "created": 0,
            "model": prompt.model, "choices": choices, "usage": usage,
        });
        format!("data: {data}\n\n")
    };
    let delta = |delta: Value, finish: Option<&str>| {
        chunk(
            json!([{"index": 0, "delta": delta, "finish_reason": finish}]),
            Value::Null,
        )
    };
    let mut events = vec![delta(json!({"role": "assistant", "content": ""}), None)];
    events.extend(WORDS.map(|word| delta(json!({"content": word}), None)));
    let mut last = delta(json!({}), Some("stop"));
    if with_usage {
        let (input, output) = (quote.input_tokens, quote.output_tokens);
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        last += &chunk(json!([]), usage);
    }
    events.push(last + "data: [DONE]\n\n");
    events
}

/// An event whose name is also its `type`.
pub(super) fn event(name: &str, mut data: Value) -> String {
    data["type"] = name.into();
    format!("event: {name}\ndata: {data}\n\n")
}

fn message_events(prompt: &Prompt, quote: &Quote) -> Vec<String> {
    let message = json!({
        "id": "msg_simulated", "type": "message", "role": "assistant", "model": prompt.model,
        "content": [], "usage": {"input_tokens": quote.input_tokens, "output_tokens": 1},
    });
    let block = json!({"index": 0, "content_block": {"type": "text", "text": ""}});
    let word = |word| json!({"index": 0, "delta": {"type": "text_delta", "text": word}});
    let end = json!({"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": quote.output_tokens}});

    let mut events = vec![
        event("message_start", json!({"message": message})) + &event("content_block_start", block),
    ];
    events.extend(WORDS.map(|text| event("content_block_delta", word(text))));
    events.push(
        event("content_block_stop", json!({"index": 0}))
            + &event("message_delta", end)
            + &event("message_stop", json!({})),
    );
    events
}
