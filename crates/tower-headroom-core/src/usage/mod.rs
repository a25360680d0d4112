//! Finds the token counts in a response body as it flows past.
//!
//! Parsing every answer would cost too much, so the scanner searches for the name `"usage"`, which
//! cannot occur inside a JSON string: there its quotes are escaped. It can occur in the arguments
//! of a tool call, which are told apart by how many brackets close after them.

mod counts;
mod nesting;

use std::{fmt, ops::ControlFlow, sync::LazyLock};

use http::HeaderMap;
use memchr::memmem::Finder;

use crate::{Usage, coding::Decoder};
use counts::Counts;
use nesting::{Nesting, Stop};

/// Gemini's name for the object, which starts with everyone else's.
const LONG_NAME: &[u8] = b"\"usageMetadata";
const SHORT_NAME: &[u8] = b"\"usage";

static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(SHORT_NAME));

/// Several times the largest usage object known. A larger one is ignored.
const MAX_OBJECT_BYTES: usize = 8 * 1024;

/// Usage is a field of the document or of an object in it, such as `message`, `response` or
/// `x_groq`. The arguments of a tool call lie deeper.
const MAX_DEPTH: i64 = 2;

/// Finds `usage` in a JSON answer or an event stream, without holding the body back or copying it.
///
/// It reads the forms of OpenAI, Anthropic, Gemini, Bedrock Converse and Groq. How the body is
/// compressed or split into chunks makes no difference.
///
/// ```
/// use tower_headroom_core::{Usage, UsageScanner};
///
/// let mut scanner = UsageScanner::new(&http::HeaderMap::new());
/// scanner.feed(br#"{"choices": [], "usage": {"prompt_to"#);
/// scanner.feed(br#"kens": 12, "completion_tokens": 5}}"#);
/// assert_eq!(scanner.usage(), Some(Usage { input: 12, output: 5 }));
/// ```
#[derive(Default)]
pub struct UsageScanner {
    decoder: Decoder,
    search: Search,
}

impl UsageScanner {
    /// A scanner for the body of a response with these headers.
    pub fn new(headers: &HeaderMap) -> Self {
        Self {
            decoder: Decoder::new(headers),
            search: Search::default(),
        }
    }

    /// Scans the next bytes of the body.
    pub fn feed(&mut self, chunk: &[u8]) {
        self.decoder.feed(chunk, |plain| {
            self.search.feed(plain);
            ControlFlow::Continue(())
        });
    }

    /// The usage reported so far, if any. It is final once the body has ended.
    pub fn usage(&self) -> Option<Usage> {
        self.search.usage()
    }
}

/// The search through the decompressed body.
#[derive(Default)]
struct Search {
    state: State,
    /// The counts from documents that have ended. Each event of a stream is a document.
    settled: Counts,
    candidate: Option<Candidate>,
}

#[derive(Default)]
enum State {
    #[default]
    Searching,
    /// This many bytes of [`LONG_NAME`] have matched.
    InName(usize),
    BeforeColon,
    BeforeObject,
    /// The object is split between chunks.
    InObject(Box<PartialObject>),
}

#[derive(Default)]
struct PartialObject {
    bytes: Vec<u8>,
    nesting: Nesting,
}

/// Counts from the current document, which may yet turn out to lie too deep.
struct Candidate {
    counts: Counts,
    /// Follows what comes after the counts, starting from level zero.
    nesting: Nesting,
}

impl Search {
    fn feed(&mut self, mut chunk: &[u8]) {
        while !chunk.is_empty() {
            let used = match (&self.state, chunk[0]) {
                (State::InObject(_), _) => self.continue_object(chunk),
                (State::BeforeObject, b'{') => self.start_object(chunk),
                _ => {
                    let used = self.seek_object(chunk);
                    self.follow_candidate(&chunk[..used]);
                    used
                }
            };
            chunk = &chunk[used..];
        }
    }

    fn usage(&self) -> Option<Usage> {
        match &self.candidate {
            Some(candidate) => self.settled.updated(candidate.counts).usage(),
            None => self.settled.usage(),
        }
    }

    /// Advances to the brace in `"usage": {` or to the end of the chunk, and returns how far.
    fn seek_object(&mut self, chunk: &[u8]) -> usize {
        let mut at = 0;
        while let Some(&byte) = chunk.get(at) {
            let (state, used) = match self.state {
                State::Searching => find_name(&chunk[at..]),
                State::InName(n) if LONG_NAME.get(n) == Some(&byte) => (State::InName(n + 1), 1),
                State::InName(n) if byte == b'"' && is_whole_name(n) => (State::BeforeColon, 1),
                State::BeforeColon if byte == b':' => (State::BeforeObject, 1),
                State::BeforeColon if byte.is_ascii_whitespace() => (State::BeforeColon, 1),
                State::BeforeObject if byte.is_ascii_whitespace() => (State::BeforeObject, 1),
                State::BeforeObject if byte == b'{' => break,
                _ => (State::Searching, 0),
            };
            self.state = state;
            at += used;
        }
        at
    }

    /// Reads the object in place if the chunk holds all of it. Returns the bytes used.
    fn start_object(&mut self, chunk: &[u8]) -> usize {
        match Counts::parse(&chunk[..chunk.len().min(MAX_OBJECT_BYTES)]) {
            Some((counts, used)) => {
                self.end_object(counts);
                used
            }
            None => {
                self.state = State::InObject(Box::default());
                0
            }
        }
    }

    /// Collects the object up to its closing brace. Returns the bytes used.
    fn continue_object(&mut self, chunk: &[u8]) -> usize {
        let State::InObject(object) = &mut self.state else {
            return 0;
        };
        let (used, stop) = object.nesting.advance(chunk, 0);
        let room = MAX_OBJECT_BYTES - object.bytes.len();
        object.bytes.extend_from_slice(&chunk[..used.min(room)]);
        if stop.is_some() {
            let parsed = Counts::parse(&object.bytes);
            self.end_object(parsed.map(|(counts, _)| counts).unwrap_or_default());
        }
        used
    }

    fn end_object(&mut self, counts: Counts) {
        self.state = State::Searching;
        // Of two in one document the shallower is the provider's, and of equals the later.
        let is_deeper = (self.candidate.as_ref()).is_some_and(|first| first.nesting.level() > 0);
        if counts.usage().is_some() && !is_deeper {
            let nesting = Nesting::default();
            self.candidate = Some(Candidate { counts, nesting });
        }
    }

    fn follow_candidate(&mut self, bytes: &[u8]) {
        let Some(candidate) = &mut self.candidate else {
            return;
        };
        match candidate.nesting.advance(bytes, -MAX_DEPTH - 1).1 {
            None => return,
            Some(Stop::DocumentEnded) => self.settled = self.settled.updated(candidate.counts),
            Some(Stop::ReachedFloor) => {}
        }
        self.candidate = None;
    }
}

/// Skips to the name, or to a quote so near the end that the name may continue in the next chunk.
fn find_name(bytes: &[u8]) -> (State, usize) {
    if let Some(at) = FINDER.find(bytes) {
        return (State::InName(SHORT_NAME.len()), at + SHORT_NAME.len());
    }
    let end = bytes.len().saturating_sub(SHORT_NAME.len() - 1);
    match bytes[end..].iter().rposition(|byte| *byte == b'"') {
        Some(at) => (State::InName(1), end + at + 1),
        None => (State::Searching, bytes.len()),
    }
}

fn is_whole_name(length: usize) -> bool {
    length == SHORT_NAME.len() || length == LONG_NAME.len()
}

// Not derived, because a partial object may be part of the answer.
impl fmt::Debug for UsageScanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UsageScanner")
            .field("usage", &self.usage())
            .finish_non_exhaustive()
    }
}
