//! The response reader, through its public API.

mod bodies;
mod compressed;
mod hints;
mod inference;
mod output;
mod proof;
mod quota;
mod vendors;
mod wording;

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_headroom_core::{
    Verdict,
    response::{Classifier, Peek},
};

/// The local clock in every test: 04:00 on the Pacific coast.
const NOW: &str = "Tue, 13 Jan 2026 12:00:00 GMT";
const NOW_EPOCH: u64 = 1_768_305_600;

const JSON: &str = "content-type: application/json";
const SSE: &str = "content-type: text/event-stream";

fn now() -> SystemTime {
    httpdate::parse_http_date(NOW).unwrap()
}

fn secs(count: f64) -> Option<Duration> {
    Some(Duration::from_secs_f64(count))
}

/// A response's status and headers.
struct Head(StatusCode, HeaderMap);

impl Head {
    /// `headers` has one `name: value` a line.
    fn new(status: u16, headers: &str) -> Self {
        let pairs = headers.lines().map(|line| {
            let (name, value) = line.split_once(':').unwrap();
            let name: HeaderName = name.trim().parse().unwrap();
            (
                name,
                HeaderValue::from_bytes(value.trim().as_bytes()).unwrap(),
            )
        });
        Self(StatusCode::from_u16(status).unwrap(), pairs.collect())
    }

    fn peek<'a>(&self, chunks: impl IntoIterator<Item = &'a [u8]>) -> Peek {
        let mut peek = Peek::new(self.0, &self.1, Peek::DEFAULT_LIMIT);
        for chunk in chunks {
            peek.feed(&Bytes::copy_from_slice(chunk));
        }
        peek
    }

    fn peek_at_inference<'a>(
        &self,
        streams: bool,
        chunks: impl IntoIterator<Item = &'a [u8]>,
    ) -> Peek {
        let mut peek = Peek::of_inference(self.0, &self.1, Peek::DEFAULT_LIMIT, streams);
        for chunk in chunks {
            peek.feed(&Bytes::copy_from_slice(chunk));
        }
        peek
    }

    fn verdict(&self, peek: &Peek) -> Verdict {
        Classifier::new().classify(self.0, &self.1, peek, now)
    }
}

fn read(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Verdict {
    let head = Head::new(status, headers);
    head.verdict(&head.peek([body.as_ref()]))
}

/// The usual error envelope.
fn error(code: &str, message: &str) -> String {
    serde_json::json!({ "error": { "code": code, "message": message } }).to_string()
}
