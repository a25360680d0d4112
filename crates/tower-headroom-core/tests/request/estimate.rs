use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tower_headroom_core::Estimate;

use super::*;

fn input(uri: &str, body: impl ToString) -> u64 {
    facts(uri, body).estimate().input
}

fn user_says(content: Value) -> Value {
    json!({"model": "m", "messages": [{"role": "user", "content": content}]})
}

#[test]
fn text_counts_wherever_a_provider_takes_it() {
    let text = "abc ".repeat(1000);
    let schema = json!({"name": "f", "description": text});
    let document = json!({"data": text, "media_type": "text/plain", "type": "text"});
    for (uri, mut body) in [
        (CHAT, user_says(json!(text))),
        (CHAT, user_says(json!("x".repeat(4000)))),
        (CHAT, user_says(json!([{"type": "text", "text": text}]))),
        (
            CHAT,
            json!({"tools": [{"type": "function", "function": schema}]}),
        ),
        (
            CHAT,
            json!({"messages": [{"tool_calls": [{"function": {"arguments": text}}]}]}),
        ),
        ("/v1/completions", json!({"prompt": text})),
        ("/v1/responses", json!({"instructions": text})),
        (
            "/v1/responses",
            json!({"input": [{"type": "function_call_output", "output": text}]}),
        ),
        (
            "/v1/embeddings",
            json!({"input": [text[..2000], text[2000..]]}),
        ),
        (
            "/v1/embeddings",
            json!({"input": vec![vec![31_999; 500]; 2]}),
        ),
        (
            "/v1/messages",
            json!({"system": [{"type": "text", "text": text}]}),
        ),
        (
            "/v1/messages",
            user_says(json!([{"type": "document", "source": document}])),
        ),
        (
            "/v1/messages",
            user_says(json!([{"type": "tool_use", "input": {"id": text}}])),
        ),
        ("/v2/rerank", json!({"query": "q", "documents": [text]})),
        ("/our/own/gateway", user_says(json!(text))),
        (GEMINI, json!({"contents": [{"parts": [{"text": text}]}]})),
        (
            GEMINI,
            json!({"systemInstruction": {"parts": {"text": text}}}),
        ),
        (
            CONVERSE,
            json!({"toolConfig": {"tools": [{"toolSpec": schema}]}}),
        ),
        ("/model/titan/invoke", json!({"inputText": text})),
    ] {
        body["model"] = "m".into();
        body["metadata"] = json!({"not a prompt": text});
        let tokens = input(uri, &body);
        assert!(
            (1000..1025).contains(&tokens),
            "{tokens} for {uri} {:.90}",
            body.to_string()
        );
    }
}

#[test]
fn each_message_adds_a_little() {
    let messages = vec![json!({"role": "user", "content": "four"}); 100];
    assert_eq!(input(CHAT, json!({"messages": messages})), 500);
}

#[test]
fn spelling_makes_no_difference() {
    let body = user_says(json!("é語/\n".repeat(100)));
    let pretty = serde_json::to_string_pretty(&body).unwrap();
    let escaped = (pretty.replace('é', r"\u00e9").replace('語', r"\u8a9e"))
        .replace('/', r"\/")
        .replace("content", r"c\u006fntent");
    assert_eq!(input(CHAT, &body), 179);
    assert_eq!(input(CHAT, format!("\u{feff}{escaped}")), 179);
}

#[test]
fn a_medium_costs_the_same_at_any_size() {
    for data in ["iVBO".repeat(100), "iVBO".repeat(100_000)] {
        let url = format!("data:image/png;base64,{data}");
        for part in [
            json!({"type": "image_url", "image_url": {"url": url, "detail": "high"}}),
            json!({"type": "image_url", "image_url": {"url": "https://a.example/cat.png"}}),
            json!({"type": "input_image", "image_url": url, "file_id": null}),
            json!({"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}),
            json!({"type": "input_file", "file_data": data}),
            json!({"type": "file", "file": {"file_data": url}}),
            json!({"type": "image", "source": {"type": "base64", "data": data}}),
            json!({"type": "tool_result", "content": [{"source": {"data": data}}]}),
            json!({"inlineData": {"mimeType": "image/png", "data": data}}),
            json!({"image": {"format": "png", "source": {"bytes": data}}}),
            json!({"document": {"source": {"bytes": data}}}),
            json!({"images": [data]}),
            json!({"not_yet_invented": data}),
            json!(url),
        ] {
            let tokens = input(CHAT, user_says(json!([part, part])));
            assert_eq!(tokens, 2004, "{:.90}", part.to_string());
        }
    }
}

#[test]
fn the_output_cap_covers_every_choice() {
    for (uri, fields, cap) in [
        (CHAT, r#""max_tokens":null"#, None),
        (CHAT, r#""max_tokens":-1"#, None),
        (CHAT, r#""metadata":{"max_tokens":9}"#, None),
        (CHAT, r#""n":3,"max_tokens":50"#, Some(150)),
        (
            CHAT,
            r#""max_completion_tokens":50.0,"max_tokens":null,"n":0"#,
            Some(50),
        ),
        (CHAT, r#""max_tokens":"50""#, Some(50)),
        (CHAT, r#""max_tokens":1e999"#, Some(u64::MAX)),
        (
            CHAT,
            r#""max_tokens":99999999999999,"n":99999999999999"#,
            Some(u64::MAX),
        ),
        (
            "/v1/completions",
            r#""prompt":["a","b"],"max_tokens":5,"n":2,"best_of":3"#,
            Some(30),
        ),
        ("/v1/responses", r#""max_output_tokens":50"#, Some(50)),
        (
            GEMINI,
            r#""generationConfig":{"maxOutputTokens":50,"candidateCount":2}"#,
            Some(100),
        ),
        (CONVERSE, r#""inferenceConfig":{"maxTokens":50}"#, Some(50)),
        ("/model/claude/invoke", r#""max_tokens":50"#, Some(50)),
        ("/model/titan-embed/invoke", r#""inputText":"a""#, Some(0)),
        ("/v1/embeddings", r#""input":"a""#, Some(0)),
    ] {
        let facts = facts(uri, format!(r#"{{"model":"m",{fields}}}"#));
        assert_eq!(facts.estimate().max_output, cap, "{uri} {fields}");
    }
}

#[test]
fn other_calls_cost_no_tokens() {
    let nothing = Estimate {
        input: 0,
        max_output: Some(0),
    };
    for (uri, body) in [
        ("/v1/files", json!("some text to upload")),
        (
            "/v1/assistants",
            json!({"model": "m", "instructions": "Be brief."}),
        ),
        (
            "/v1/threads/t/messages",
            json!({"role": "user", "content": "hello"}),
        ),
        ("/v1/messages/count_tokens", user_says(json!("hello"))),
    ] {
        assert_eq!(facts(uri, body).estimate(), nothing, "{uri}");
    }
    let (get, ()) = Request::get(CHAT).body(()).unwrap().into_parts();
    assert_eq!(Facts::read(&get, &Bytes::new()).estimate(), nothing);
}

#[test]
fn a_long_text_counts_by_its_bytes_however_it_is_escaped() {
    #[rustfmt::skip]
    const PIECES: [(&str, usize); 12] = [
        ("let x = 1; ", 11), ("u", 1), ("é", 2), ("語", 3), (r"\n", 1), (r#"\""#, 1), (r"\/", 1),
        (r"\\", 1), (r"\u003c", 1), (r"\u00e9", 2), (r"\u8a9e", 3), (r"\ud83d\ude00", 4),
    ];
    let body = |texts: &[String]| {
        let messages: Vec<_> = texts
            .iter()
            .map(|it| format!(r#"{{"content" : "{it}"}}"#))
            .collect();
        format!(
            r#"{{"metadata":"{}","messages":[{}],"model":"m"}}"#,
            texts[0],
            messages.join(",")
        )
    };
    let rng = &mut StdRng::seed_from_u64(3);
    for _ in 0..200 {
        let (kinds, mut bytes) = (rng.random_range(5..=PIECES.len()), 0);
        let texts = [(); 4].map(|()| {
            let pieces = (0..rng.random_range(0..1500)).map(|_| PIECES[rng.random_range(0..kinds)]);
            let pieces = pieces.inspect(|(_, length)| bytes += length);
            pieces.map(|(written, _)| written).collect::<String>()
        });
        let facts = facts(CHAT, body(&texts));
        assert_eq!(facts.estimate().input, bytes.div_ceil(4) as u64);
        assert!(facts.model() == Some("m") && facts.is_stateless_inference());
    }

    let file = format!(
        r#"{{"messages":[{{"data":"{}"}}]}}"#,
        r"QUJDREVGR0g\/".repeat(9000)
    );
    assert_eq!(input(CHAT, file), 1000);
    let cut_off = format!(r#"{{"input":"{}\u00"#, r"a\n".repeat(9000));
    assert!(!facts(CHAT, cut_off).is_stateless_inference());
}
