//! Errors inside a 200, streams, compression, and bodies that are broken or hostile.

use std::io::Write;

use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use tower_headroom_core::{
    Kind::{self, *},
    response::{Peek, Shape},
};

use crate::{Head, JSON, SSE, error, read};

pub(crate) const AWS: &str = "content-type: application/vnd.amazon.eventstream";
pub(crate) const CODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];

#[rustfmt::skip]
const JSON_BODIES: &[(&str, Kind)] = &[
    ("\n \n\r\n{\"error\":{\"code\":429}}", RateLimited),
    ("\u{feff}{\"error\":{\"code\":402}}", Billing),
    (r#"[{"error":{"code":503,"message":"Model overloaded"}}]"#, Overloaded),
    (r#"{"type":"error","error":{"type":"api_error"}}"#, ServerError),
    (r#"{"id":"g","object":"chat.completion","error":{"code":502},"choices":[]}"#, ServerError),
    (r#"{"ok":false,"note":"a \"}\" \\","error":"ratelimited"}"#, RateLimited),
    (r#"{"ok":false,"error":"no_such_room"}"#, Rejected),
    (r#"{"id":"r","error":null,"output":[]}"#, Ok),
    (r#"{"error":{}}"#, Ok),
    (r#"{"error":"","count":3}"#, Ok),
    (r#"{"answer":"{\"error\":{\"code\":429}}"}"#, Ok),
    (r#"{"rows":[{"error":{"code":429}}]}"#, Ok),
    (r#"{"object":"fine_tuning.job","error":{"code":"insufficient_quota"}}"#, Ok),
    (r#"{"error":{"code":"rate_limit_exceeded"},"id":"r","object":"response"}"#, Ok),
    (r#"{"id":"p","error":"Rate limit hit","status":"failed"}"#, Ok),
    (r#"{"name":"operations/1","error":{"code":429}}"#, Ok),
    (r#"{"errors":[{"type":"RATE_LIMITED"}]}"#, RateLimited),
    (r#"{"extensions":{},"data":null,"errors":[{"extensions":{"code":"THROTTLED"}}]}"#, RateLimited),
    (r#"{"errors":[{"extensions":{"code":"INTERNAL_SERVER_ERROR"}}]}"#, ServerError),
    (r#"{"errors":[{"message":"No field `rate limit` here"}]}"#, Rejected),
    (r#"{"errors":[{"type":"RATE_LIMITED"}],"data":{"a":1}}"#, Ok),
    (r#"{"errors":[ ],"data":null}"#, Ok),
    (r#"{"errors":[{"row":4,"message":"Rate limit"}],"imported":9}"#, Ok),
    ("[]", Ok),
    ("42", Ok),
];

const PREAMBLES: &[&str] = &[
    "",
    ": still here\n\nretry: 10\n\n",
    "event: ping\r\ndata: {}\r\n\r\n",
    "event: message_start\ndata: {\"type\":\"message_start\"}\n\n",
    "data: {\"type\":\"response.in_progress\",\"response\":{\"error\":null}}\n\n",
    "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n",
    "data: {\"choices\":[],\"prompt_filter_results\":[{}]}\n\n",
];

#[rustfmt::skip]
const ERROR_EVENTS: &[(&str, Kind)] = &[
    ("event: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n", Overloaded),
    ("event: error\ndata: it broke\n\n", ServerError),
    ("data: {\"type\":\"error\",\"code\":\"rate_limit_exceeded\"}\n\n", RateLimited),
    ("data: {\"type\":\"response.failed\",\"response\":{\"error\":{\"code\":\"insufficient_quota\"}}}\n\n", Billing),
    ("data: {\"error\":{\"message\":\"Overloaded\",\"http_status_code\":422}}\n\n", Overloaded),
    ("data: {\"error\":{\"type\":\"invalid_request_error\"}}\n\n", Rejected),
    ("event: error\ndata: {\"code\":\"cyber_policy\"}\n\n", Rejected),
    ("event: error\ndata: {\"code\":\"empty_image_file\"}\n\n", Rejected),
    ("event: error\ndata: {\"code\":\"vector_store_timeout\"}\n\n", ServerError),
    ("data: {\"error\":\"Your traffic increased too quickly\"}\n\n", SlowDown),
    ("data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"error\"}]}\n\n", ServerError),
];

const CONTENT_EVENTS: &[&str] = &[
    "data: 1\n\n",
    "data: [DONE]\n\n",
    "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"Hi\"}}],\"error\":null}\n\n",
    "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{}]}}]}\n\n",
    "event: content_block_delta\ndata: {\"delta\":{\"text\":\"error\"}}\n\n",
];

pub(crate) fn compress(coding: &str, plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder: Box<dyn Write> = match coding {
        "gzip" => Box::new(GzEncoder::new(&mut packed, Compression::default())),
        "deflate" => Box::new(ZlibEncoder::new(&mut packed, Compression::default())),
        "br" => Box::new(brotli::CompressorWriter::new(&mut packed, 4096, 2, 22)),
        "zstd" => return compress_to_vec(plain, CompressionLevel::Fastest),
        _ => return plain.to_vec(),
    };
    encoder.write_all(plain).unwrap();
    drop(encoder);
    packed
}

/// What a server has sent after flushing `plain`, with its stream still open.
pub(crate) fn flushed(coding: &str, plain: &[u8]) -> Vec<u8> {
    macro_rules! flush {
        ($encoder:expr) => {{
            let mut encoder = $encoder;
            encoder.write_all(plain).unwrap();
            encoder.flush().unwrap();
            encoder.get_ref().clone()
        }};
    }
    match coding {
        "gzip" => flush!(GzEncoder::new(Vec::new(), Compression::default())),
        "deflate" => flush!(ZlibEncoder::new(Vec::new(), Compression::default())),
        "br" => flush!(brotli::CompressorWriter::new(Vec::new(), 4096, 2, 22)),
        _ => {
            let frame_header = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x58];
            let raw_block = (plain.len() as u32) << 3;
            [&frame_header, &raw_block.to_le_bytes()[..3], plain].concat()
        }
    }
}

pub(crate) fn aws_frame(header: &str, value: &str, payload: &str) -> Vec<u8> {
    let lengths = [7, 0, value.len() as u8];
    let headers = [
        &[header.len() as u8],
        header.as_bytes(),
        &lengths,
        value.as_bytes(),
    ]
    .concat();
    let prelude = [16 + headers.len() + payload.len(), headers.len(), 0];
    let prelude = prelude.map(|word| (word as u32).to_be_bytes()).concat();
    [&prelude, &headers, payload.as_bytes(), &[0; 4]].concat()
}

#[test]
fn the_head_gives_the_shape() {
    for (status, headers, shape) in [
        (429, "", Shape::Error),
        (
            201,
            "content-type: Application/JSON; charset=utf-8",
            Shape::Json,
        ),
        (200, SSE, Shape::Events),
        (200, AWS, Shape::Events),
        (200, "content-type: audio/mpeg", Shape::Opaque),
        (
            200,
            "content-type: application/json\ncontent-encoding: lzma",
            Shape::Opaque,
        ),
        (302, JSON, Shape::Opaque),
    ] {
        let peek = Head::new(status, headers).peek([]);
        assert_eq!(
            (peek.shape(), peek.wants_more()),
            (shape, shape != Shape::Opaque)
        );
    }
}

#[test]
fn a_json_error_is_told_from_an_answer_or_a_resource() {
    for &(body, kind) in JSON_BODIES {
        let head = Head::new(200, JSON);
        let peek = head.peek([body.as_bytes()]);
        assert_eq!(head.verdict(&peek).kind, kind, "{body}");
        assert!(!peek.wants_more(), "{body}");
    }
}

#[test]
fn a_healthy_answer_is_let_through_at_its_start() {
    for start in [
        r#"{"id":"c","choices":["#,
        r#"[{"candidates": ["#,
        r#"{"object":"list""#,
    ] {
        assert!(!Head::new(200, JSON).peek([start.as_bytes()]).wants_more());
    }
}

#[test]
fn a_stream_fails_only_before_its_content() {
    let head = Head::new(200, SSE);
    for preamble in PREAMBLES {
        assert!(head.peek([preamble.as_bytes()]).wants_more(), "{preamble}");
        assert_eq!(read(200, SSE, preamble).kind, Ok);
        for &(event, kind) in ERROR_EVENTS {
            let stream = format!("{preamble}{event}");
            assert_eq!(read(200, SSE, &stream).kind, kind, "{stream}");
            assert_eq!(read(200, SSE, stream.trim_end()).kind, kind, "{stream}");
        }
        for content in CONTENT_EVENTS {
            let stream = format!("{preamble}{content}");
            assert!(!head.peek([stream.as_bytes()]).wants_more(), "{stream}");
            assert_eq!(read(200, SSE, stream + ERROR_EVENTS[0].0).kind, Ok);
        }
    }
}

#[test]
fn other_streamed_forms_are_read() {
    let busy = "{\"error\":\"server busy\"}\n";
    assert_eq!(read(200, SSE, busy).kind, Overloaded);
    assert_eq!(
        read(200, "content-type: application/x-ndjson", busy).kind,
        Overloaded
    );

    let start = aws_frame(":event-type", "messageStart", "{}");
    let chunk = aws_frame(":event-type", "chunk", "{}");
    let throttle = aws_frame(
        ":exception-type",
        "throttlingException",
        r#"{"message":"Hold"}"#,
    );
    assert_eq!(
        read(200, AWS, [&start[..], &throttle].concat()).kind,
        RateLimited
    );
    assert_eq!(read(200, AWS, [chunk, throttle].concat()).kind, Ok);
    assert_eq!(read(200, AWS, [0; 40]).kind, Ok);
}

#[test]
fn compressed_bodies_and_open_streams_are_read() {
    let broke = error("insufficient_quota", "");
    for coding in CODINGS {
        let with = |content_type| format!("{content_type}\ncontent-encoding: {coding}");
        for status in [200, 429] {
            let verdict = read(status, &with(JSON), compress(coding, broke.as_bytes()));
            assert_eq!(verdict.kind, Billing, "{coding}");
        }
        assert_eq!(read(429, &with(JSON), &broke).kind, RateLimited, "{coding}");

        let head = Head::new(200, &with(SSE));
        let peek = |events: &str| head.peek([&flushed(coding, events.as_bytes())[..]]);
        assert!(peek(PREAMBLES[2]).wants_more(), "{coding}");
        assert!(!peek(CONTENT_EVENTS[0]).wants_more(), "{coding}");
        assert_eq!(head.verdict(&peek(ERROR_EVENTS[0].0)).kind, Overloaded);
    }
}

#[test]
fn nothing_past_the_limit_is_read() {
    let bomb = " ".repeat(16 * Peek::DEFAULT_LIMIT) + &error("insufficient_quota", "");
    for coding in CODINGS.into_iter().chain(["identity"]) {
        let head = Head::new(429, &format!("content-encoding: {coding}"));
        let peek = head.peek(compress(coding, bomb.as_bytes()).chunks(1));
        assert!(!peek.wants_more(), "{coding}");
        assert_eq!(head.verdict(&peek).kind, RateLimited, "{coding}");
    }
}

#[test]
fn a_broken_body_gives_what_it_can() {
    let cut = r#"{"error":{"code":"insufficient_quota","message":"You ha"#;
    assert_eq!(read(429, "", cut).kind, Billing);
    assert_eq!(read(200, JSON, cut).kind, Billing);
    assert_eq!(
        read(429, "", r#"{"message":"No calls per day le"#).kind,
        QuotaExhausted
    );
    assert_eq!(
        read(429, "", b"{\"a\":\"\xff\",\"code\":\"slow_down\"}").kind,
        SlowDown
    );
    assert_eq!(read(502, "", b"\xff\xfe\x00").kind, ServerError);
    assert_eq!(read(429, "", r#"{"a":["#.repeat(50_000)).kind, RateLimited);
}

#[test]
fn debug_output_has_no_body() {
    let peek = Head::new(429, "").peek([&b"secret"[..]]);
    assert_eq!(
        format!("{peek:?}"),
        "Peek { shape: Error, wants_more: true, .. }"
    );
}

#[test]
fn chunking_never_matters() {
    fn pick<T: Copy>(rng: &mut StdRng, items: &[T]) -> T {
        items[rng.random_range(0..items.len())]
    }
    let rng = &mut StdRng::seed_from_u64(7);
    for _ in 0..3000 {
        let events = [pick(rng, ERROR_EVENTS).0, pick(rng, CONTENT_EVENTS)];
        let stream = [pick(rng, PREAMBLES), pick(rng, &events), events[0]].concat();
        let frame = aws_frame(":exception-type", "throttlingException", "{}");
        let json = pick(rng, JSON_BODIES).0.as_bytes();
        let forms = [
            (JSON, json),
            (SSE, json),
            (SSE, stream.as_bytes()),
            (AWS, &frame),
        ];
        let (content_type, body) = pick(rng, &forms);

        let mut body = body.to_vec();
        for _ in 0..rng.random_range(0..3) {
            let at = rng.random_range(0..body.len());
            body[at] = pick(rng, b"{}[]\",:\\\n 0\xef\xff");
        }
        let coding = pick(rng, &["", "", "", "", "gzip", "deflate", "br", "zstd"]);
        let mut body = compress(coding, &body);
        let at = rng.random_range(0..body.len());
        match rng.random_range(0..5) {
            0 => body.truncate(at),
            1 => body[at] = rng.random(),
            _ => {}
        }

        let headers = format!("{content_type}\ncontent-encoding: {coding}");
        let head = Head::new(pick(rng, &[200, 200, 429]), &headers);
        let streams = pick(rng, &[None, Some(false), Some(true)]);
        let peek = |size| match streams {
            Some(streams) => head.peek_at_inference(streams, body.chunks(size)),
            None => head.peek(body.chunks(size)),
        };
        let whole = peek(usize::MAX);
        for size in [1, rng.random_range(2..40)] {
            let split = peek(size);
            let case = format!("{headers}\n{}", body.escape_ascii());
            assert_eq!(head.verdict(&split), head.verdict(&whole), "{case}");
            assert_eq!(split.wants_more(), whole.wants_more(), "{case}");
        }
    }
}
