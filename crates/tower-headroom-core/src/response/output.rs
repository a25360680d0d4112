//! Tells output from what only keeps a connection alive.

use std::{fmt, ops::ControlFlow};

use http::HeaderMap;

use crate::{
    coding::Decoder,
    media::{Media, PINGS, is_one_of},
};

/// Room for the longest opening of a ping, `data: { "type": "keep-alive"`.
const LINE_START: usize = 32;
/// The fields of an event that carry no output. A comment is a field with no name.
const SILENT_FIELDS: [&[u8]; 3] = [b":", b"id:", b"retry:"];

/// Says of each chunk of an answer whether it holds anything but pings, comments and whitespace.
///
/// Feed it the body from its first byte. Whatever it cannot read counts as output, so that a
/// healthy answer is never taken for a stalled one.
///
/// ```
/// use tower_headroom_core::response::OutputScanner;
///
/// let mut scanner = OutputScanner::new(&http::HeaderMap::new());
/// assert!(!scanner.feed(b": waiting\n\nevent: ping\ndata: {}\n\n"));
/// assert!(scanner.feed(b"data: {\"text\": \"Hello\"}\n\n"));
/// ```
pub struct OutputScanner {
    decoder: Decoder,
    lines: Lines,
}

impl OutputScanner {
    /// A scanner for the body of a response with these headers.
    pub fn new(headers: &HeaderMap) -> Self {
        let decoder = match Media::of(headers) {
            Media::Binary | Media::AwsEvents => Decoder::Stopped,
            _ => Decoder::new(headers),
        };
        let lines = Lines::default();
        Self { decoder, lines }
    }

    /// Whether the next bytes of the body hold any output.
    pub fn feed(&mut self, chunk: &[u8]) -> bool {
        let mut has_output = false;
        if !self.decoder.lags() {
            self.decoder.feed(chunk, |plain| {
                has_output |= self.lines.feed(plain);
                ControlFlow::Continue(())
            });
        }
        has_output || (self.decoder.lags() && !chunk.is_empty())
    }
}

// By hand, to keep the body out of logs.
impl fmt::Debug for OutputScanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutputScanner").finish_non_exhaustive()
    }
}

/// Judges each line by how it starts, which is far cheaper than assembling events.
#[derive(Default)]
struct Lines {
    start: [u8; LINE_START],
    start_len: usize,
    /// Whether the current line is output, once that is known.
    is_output: Option<bool>,
    is_in_ping: bool,
    /// The last byte was a carriage return, so a line feed now ends no further line.
    is_after_return: bool,
}

impl Lines {
    fn feed(&mut self, mut bytes: &[u8]) -> bool {
        let ends_an_event = bytes.ends_with(b"\n\n");
        let mut has_output = false;
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.is_after_return) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            has_output |= self.extend(&bytes[..end.unwrap_or(bytes.len())], end.is_some());
            if has_output && ends_an_event {
                *self = Self::default();
                break;
            }
            let Some(end) = end else { break };
            // A blank line ends an event.
            self.is_in_ping &= self.start_len > 0;
            (self.start_len, self.is_output) = (0, None);
            self.is_after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        has_output
    }

    /// Takes more of the current line, and says whether that shows output.
    fn extend(&mut self, part: &[u8], ends_line: bool) -> bool {
        if let Some(is_output) = self.is_output {
            return is_output && !part.trim_ascii_start().is_empty();
        }
        let part = match self.start_len {
            0 => part.trim_ascii_start(),
            _ => part,
        };
        let taken = part.len().min(LINE_START - self.start_len);
        self.start[self.start_len..][..taken].copy_from_slice(&part[..taken]);
        self.start_len += taken;
        self.is_output = self.judge(ends_line || self.start_len == LINE_START);
        self.is_output == Some(true)
    }

    /// Whether the line is output, if its start shows that yet.
    fn judge(&mut self, is_start_whole: bool) -> Option<bool> {
        let start = &self.start[..self.start_len];
        if let Some(data) = start.strip_prefix(b"data:") {
            is_start_whole.then(|| !self.is_in_ping && !is_ping(data))
        } else if let Some(name) = start.strip_prefix(b"event:") {
            self.is_in_ping = is_one_of(name, &PINGS);
            is_start_whole.then_some(false)
        } else if SILENT_FIELDS.iter().any(|field| start.starts_with(field)) {
            Some(false)
        } else {
            let mut fields = SILENT_FIELDS.into_iter().chain([&b"data:"[..], b"event:"]);
            let may_be_field = fields.any(|field| field.starts_with(start));
            (!may_be_field).then_some(true)
        }
    }
}

/// Whether an event's data is empty, the name of a ping, or an object of that `type`.
fn is_ping(data: &[u8]) -> bool {
    let mut words = data
        .split(|byte| b" {}\":,".contains(byte))
        .filter(|word| !word.is_empty());
    match words.next() {
        None => true,
        Some(b"type") => words.next().is_some_and(|kind| is_one_of(kind, &PINGS)),
        Some(word) => is_one_of(word, &PINGS),
    }
}
