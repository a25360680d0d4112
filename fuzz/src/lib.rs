//! Reads a fuzzer's input as something like HTTP on the wire, so that seeds are plain text.

use std::{
    fmt::Debug,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, request::Parts};
use tower_headroom_core::{
    Kind, Verdict,
    response::{Classifier, Peek},
};

/// A first line, header lines, a blank line and a body. Malformed headers are left out.
pub struct Message<'a> {
    pub first_line: &'a str,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl<'a> Message<'a> {
    pub fn read(input: &'a [u8]) -> Option<Self> {
        let (head, body) = split_once(input, b"\n\n").unwrap_or((input, b""));
        let mut lines = head.split(|byte| *byte == b'\n');
        let first_line = str::from_utf8(lines.next()?).ok()?;
        let header = |line| {
            let (name, value) = split_once(line, b": ")?;
            let name = HeaderName::from_bytes(name).ok()?;
            Some((name, HeaderValue::from_bytes(value).ok()?))
        };
        Some(Self {
            first_line,
            headers: lines.filter_map(header).collect(),
            body: Bytes::copy_from_slice(body),
        })
    }

    /// The head of a request whose first line is its method and URI, and the rest of that line.
    pub fn request_head(&self) -> Option<(Parts, &'a str)> {
        let mut words = self.first_line.splitn(3, ' ');
        let request = Request::builder().method(words.next()?).uri(words.next()?);
        let (mut head, ()) = request.body(()).ok()?.into_parts();
        head.headers = self.headers.clone();
        Some((head, words.next().unwrap_or_default()))
    }

    /// The verdict on this as the answer to an ordinary call.
    pub fn verdict(&self, status: StatusCode, peek_limit: usize) -> Verdict {
        self.verdict_with(status, || Peek::new(status, &self.headers, peek_limit))
    }

    /// The verdict from a peek of any kind, checked to be the same however the body is split.
    pub fn verdict_with(&self, status: StatusCode, new_peek: impl Fn() -> Peek) -> Verdict {
        let verdict = same_in_any_chunks(|size| {
            let mut peek = new_peek();
            for chunk in self.body.chunks(size) {
                peek.feed(&self.body.slice_ref(chunk));
            }
            peek.end();
            let now = || SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
            Classifier::new().classify(status, &self.headers, &peek, now)
        });
        if status.is_success() || matches!(status.as_u16(), 500 | 502 | 504) {
            assert_eq!(verdict.maybe_processed, verdict.kind != Kind::Ok);
        }
        verdict
    }
}

/// What `read` makes of a body in chunks of a given size, checked to be the same for any size.
pub fn same_in_any_chunks<T: PartialEq + Debug>(read: impl Fn(usize) -> T) -> T {
    let whole = read(usize::MAX);
    for size in [1, 7, 100] {
        assert_eq!(read(size), whole, "in chunks of {size}");
    }
    whole
}

pub fn split_once<'a>(bytes: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(mark.len()).position(|it| it == mark)?;
    Some((&bytes[..at], &bytes[at + mark.len()..]))
}
