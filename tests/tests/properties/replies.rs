//! The answers that a provider may give, each with what it means, known by construction.

use std::{io::ErrorKind, time::Duration};

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use tower_headroom_test::Reply;

use crate::caller::Read;

/// Where an order is redirected to.
pub(crate) const RECEIPT: &str = "/receipt";

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

/// Each is what some header should never hold.
const JUNK: [&str; 8] = ["", "-1", "NaN", "1e309", "soon", "0x10", "1,5;", "--"];
const COUNTS: [u64; 8] = [0, 1, 2, 10, 60, 5_000, 1 << 53, u64::MAX];
const RESETS: [&str; 8] = [
    "0s",
    "1ms",
    "0.5s",
    "7",
    "1m",
    "23h59m",
    "99999999999",
    "1ns",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Meaning {
    Success,
    Throttled,
    /// A spent allowance, a billing failure or a request that is too large.
    Closed,
    Rejected,
    /// An overload, or a connection that was refused.
    Unprocessed,
    /// A server error, which may have come after the work.
    Failed,
    /// A timeout or a hang-up.
    Unanswered,
}

impl Meaning {
    pub(crate) const FAILURES: [Self; 6] = [
        Self::Throttled,
        Self::Closed,
        Self::Rejected,
        Self::Unprocessed,
        Self::Failed,
        Self::Unanswered,
    ];

    pub(crate) fn is_outage(self) -> bool {
        matches!(self, Self::Unprocessed | Self::Failed | Self::Unanswered)
    }
}

pub(crate) struct Answer {
    pub(crate) reply: Reply,
    pub(crate) hint: Option<Duration>,
    /// What a caller who reads the body should find.
    pub(crate) read: Read,
}

/// An answer to a request for the embeddings of `inputs`, or for anything else if there are none.
pub(crate) fn answer(meaning: Meaning, inputs: &[usize], rng: &mut StdRng) -> Answer {
    let error = |code: &str, message: &str| json!({"error": {"code": code, "message": message}});
    let (status, body) = match (meaning, rng.random_range(0..4)) {
        (Meaning::Success, _) => return success(inputs, rng),
        (Meaning::Unprocessed, 0) => return no_response(ErrorKind::ConnectionRefused),
        (Meaning::Unanswered, 0) => return no_response(ErrorKind::TimedOut),
        (Meaning::Unanswered, 1) => return no_response(ErrorKind::ConnectionReset),
        (Meaning::Unanswered, _) => (504, Value::Null),
        (Meaning::Throttled, 0) => (429, error("slow_down", "")),
        (Meaning::Throttled, 1) => (429, error("", "Too many concurrent requests.")),
        (Meaning::Throttled, 2) => (429, error("", "Rate limit reached on tokens per min.")),
        (Meaning::Throttled, _) => (
            *[200, 429].choose(rng).unwrap(),
            error("rate_limit_exceeded", ""),
        ),
        (Meaning::Closed, 0) => (429, error("insufficient_quota", "")),
        (Meaning::Closed, 1) => (
            429,
            error(
                "",
                "Request too large on tokens per min: Limit 9, Requested 99.",
            ),
        ),
        (Meaning::Closed, _) => (429, error("usage_limit_reached", "")),
        (Meaning::Rejected, choice) => ([400, 401, 404, 422][choice], Value::Null),
        (Meaning::Unprocessed, _) => (529, error("overloaded_error", "")),
        (Meaning::Failed, choice) => ([500, 500, 502, 503][choice], Value::Null),
    };
    let mut reply = Reply::new(status).header("content-type", JSON);
    let mut body = body.to_string();
    if status == 200 && rng.random() {
        reply = reply.header("content-type", EVENTS);
        body = format!(": hello\n\nevent: error\ndata: {body}\n\n");
    }
    let millis = *[0, 1, 300, 2_000, 9_000, 45_000, 700_000, 1 << 50]
        .choose(rng)
        .unwrap();
    let hint = rng
        .random_bool(0.4)
        .then_some(Duration::from_millis(millis));
    reply = match hint {
        Some(hint) => reply.retry_after(hint),
        None => reply.header("retry-after", JUNK.choose(rng).unwrap()),
    };
    // A hint counts from when it has been read, which is known only if that takes no time.
    let (reply, read) = match hint.is_some() || status < 500 && status != 400 {
        true => (reply.body(body.clone()), Read::Whole(body.into())),
        false => deliver(reply, body, rng),
    };
    Answer { reply, hint, read }
}

/// An answer to an order that has been carried out, which may look as if it had not.
pub(crate) fn misleading(rng: &mut StdRng) -> Answer {
    let words = [
        "Rate limit exceeded",
        "Overloaded",
        "Too many requests, slow down",
    ];
    let words = words.choose(rng).unwrap();
    let status = *[200, 201, 202, 207, 303, 303, 303, 400, 500, 502, 503]
        .choose(rng)
        .unwrap();
    let body = match rng.random_range(0..5) {
        0 => json!({"id": 1, "error": words}),
        1 => json!({"error": {"message": words}}),
        2 => json!({"error": {"code": 429, "message": words}}),
        3 => json!([{"error": {"status": 429}}, {"id": 1}]),
        _ => json!({"errors": [{"message": words}]}),
    };
    let reply = Reply::new(status).header("content-type", JSON);
    Answer {
        reply: reply.header("location", RECEIPT).body(body.to_string()),
        hint: None,
        read: Read::Whole(body.to_string().into()),
    }
}

/// Each would prove, from the first hop, that nothing was done.
pub(crate) fn after_redirect(rng: &mut StdRng) -> Reply {
    let refused = Reply::transport_error(ErrorKind::ConnectionRefused);
    let replies = [Reply::rate_limited(), Reply::overloaded(), refused];
    replies.choose(rng).unwrap().clone()
}

fn no_response(kind: ErrorKind) -> Answer {
    Answer {
        reply: Reply::transport_error(kind),
        hint: None,
        read: Read::Nothing,
    }
}

fn success(inputs: &[usize], rng: &mut StdRng) -> Answer {
    let mut count = || COUNTS.choose(rng).unwrap();
    let usage = json!({"prompt_tokens": count(), "completion_tokens": count()});
    let choice = json!({"delta": {"content": rng.random::<u32>().to_string()}});
    let chat = json!({"choices": [choice], "usage": usage});
    let row = |(index, input)| json!({"index": index, "embedding": [input]});
    let rows: Vec<_> = inputs.iter().enumerate().map(row).collect();
    let (content_type, body) = match rng.random() {
        _ if !rows.is_empty() => (JSON, json!({"data": rows, "usage": usage}).to_string()),
        true => (JSON, chat.to_string()),
        false => (EVENTS, format!("data: {chat}\n\ndata: [DONE]\n\n")),
    };
    let reply = Reply::new(200).header("content-type", content_type);
    let (reply, read) = deliver(reply, body, rng);
    let hint = None;
    Answer { reply, hint, read }
}

/// Sends `body` whole, or in slow pieces that may end badly.
fn deliver(reply: Reply, body: String, rng: &mut StdRng) -> (Reply, Read) {
    let mut bytes = body.into_bytes();
    let in_pieces = |bytes: &[u8], rng: &mut StdRng| {
        let pieces = bytes.chunks(rng.random_range(10..60)).map(<[u8]>::to_vec);
        let gap = Duration::from_millis(*[0, 20, 900].choose(rng).unwrap());
        reply.clone().chunks(pieces).gap(gap)
    };
    match rng.random_range(0..10) {
        0..5 => (reply.body(bytes.clone()), Read::Whole(bytes)),
        5..8 => (in_pieces(&bytes, rng), Read::Whole(bytes)),
        ending => {
            bytes.truncate(rng.random_range(0..bytes.len()));
            match ending {
                8 => (in_pieces(&bytes, rng).cut_off(), Read::CutOff(bytes)),
                _ => (in_pieces(&bytes, rng).stall(), Read::Stalled(bytes)),
            }
        }
    }
}

/// Adds quota headers that need not agree with each other or with any earlier ones.
pub(crate) fn with_wild_quota(mut reply: Reply, rng: &mut StdRng) -> Reply {
    let unit = ["requests", "tokens"].choose(rng).unwrap();
    for field in ["limit", "remaining", "reset"] {
        let value = match (field, rng.random_range(0..10)) {
            (_, 0) => continue,
            (_, 1) => JUNK.choose(rng).unwrap().to_string(),
            ("reset", _) => RESETS.choose(rng).unwrap().to_string(),
            _ => COUNTS.choose(rng).unwrap().to_string(),
        };
        reply = reply.header(format!("x-ratelimit-{field}-{unit}"), value);
    }
    reply
}
