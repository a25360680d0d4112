//! An incremental look at the start of a body.

mod aws;
mod event;
mod json;
mod sse;

use std::{borrow::Cow, fmt, ops::ControlFlow};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use crate::{
    coding::Decoder,
    media::{BYTE_ORDER_MARK, Media},
};
use aws::AwsPeek;
pub(crate) use event::is_output;
use json::JsonPeek;
use sse::SsePeek;

/// What there is to look for in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// The status is 400 or more, and the body may say why.
    Error,
    /// A 2xx with JSON, which may be an error all the same.
    Json,
    /// A 2xx with server-sent events, JSON lines or an AWS event stream, in which an error may
    /// come before any output.
    Events,
    /// Anything else, such as sound. It holds no error, and should flow as it arrives.
    Opaque,
}

/// Looks at the start of a body for an error, and says when it has seen enough.
///
/// Any split of the same bytes gives the same result. A plain JSON answer that shows itself healthy
/// in its first chunk is neither copied nor parsed.
pub struct Peek {
    shape: Shape,
    /// How many more bytes may be fed.
    room: usize,
    /// How many more may come out of the decoder.
    plain_room: usize,
    /// It stops once the outcome is known.
    decoder: Decoder,
    format: Format,
    /// A body that ends with no output has failed.
    owes_output: bool,
    has_ended: bool,
}

impl Peek {
    /// Far more than any provider's error, and little enough to hold for each call in flight.
    pub const DEFAULT_LIMIT: usize = 64 * 1024;

    /// Prepares to look at up to `limit` bytes, counted both before and after decompression.
    pub fn new(status: StatusCode, headers: &HeaderMap, limit: usize) -> Self {
        let (shape, format) = match Media::of(headers) {
            _ if status.as_u16() >= 400 => (Shape::Error, Format::Json(JsonPeek::of_failure())),
            _ if !status.is_success() => (Shape::Opaque, Format::Opaque),
            Media::Json => (Shape::Json, Format::Json(JsonPeek::default())),
            Media::JsonLines => (Shape::Events, Format::Json(JsonPeek::default())),
            Media::ServerSentEvents => (Shape::Events, Format::undecided(Expect::Events)),
            Media::AwsEvents => (Shape::Events, Format::Aws(AwsPeek::default())),
            Media::Binary | Media::Text | Media::Unknown => (Shape::Opaque, Format::Opaque),
        };
        let decoder = match format {
            Format::Opaque => Decoder::Stopped,
            _ => Decoder::for_opening(headers),
        };
        Self::with(shape, format, decoder, limit)
    }

    /// Prepares to look at the answer to an inference call, up to its first output. `streams` says
    /// whether the request asked for a stream.
    ///
    /// Opening events, empty items and pings are no output, and any unknown event is. The bytes
    /// decide the format, so a missing or wrong `Content-Type` does no harm.
    pub fn of_inference(
        status: StatusCode,
        headers: &HeaderMap,
        limit: usize,
        streams: bool,
    ) -> Self {
        if status != StatusCode::OK {
            return Self::new(status, headers, limit);
        }
        let media = Media::of(headers);
        let (shape, format) = match media {
            Media::AwsEvents => (Shape::Events, Format::Aws(AwsPeek::default())),
            Media::Binary => (Shape::Opaque, Format::Opaque),
            Media::ServerSentEvents => (Shape::Events, Format::undecided(Expect::Events)),
            _ if streams || media == Media::JsonLines => {
                (Shape::Events, Format::undecided(Expect::StreamedAnswer))
            }
            _ => (Shape::Json, Format::undecided(Expect::Answer)),
        };
        Self {
            // The transcript of a silence is an empty text.
            owes_output: streams || media != Media::Text,
            ..Self::with(shape, format, Decoder::for_opening(headers), limit)
        }
    }

    fn with(shape: Shape, format: Format, decoder: Decoder, limit: usize) -> Self {
        let is_unreadable = decoder.is_stopped() && shape != Shape::Error;
        Self {
            shape: if is_unreadable { Shape::Opaque } else { shape },
            room: limit,
            plain_room: limit,
            decoder,
            format,
            owes_output: false,
            has_ended: false,
        }
    }

    /// What there is to look for. The head decides it, but the first bytes of an inference call's
    /// answer can correct that.
    pub fn shape(&self) -> Shape {
        match (self.shape, &self.format) {
            (Shape::Json, Format::Sse(_)) => Shape::Events,
            (Shape::Json, Format::Opaque) => Shape::Opaque,
            (shape, _) => shape,
        }
    }

    /// False once the outcome is known, the limit is reached or the body has ended.
    pub fn wants_more(&self) -> bool {
        !self.decoder.is_stopped() && self.room > 0 && !self.has_ended
    }

    /// Looks at the next bytes of the body. Does nothing once no more are wanted.
    pub fn feed(&mut self, chunk: &Bytes) {
        if !self.wants_more() {
            return;
        }
        let chunk = &chunk[..chunk.len().min(self.room)];
        self.room -= chunk.len();
        self.decoder.feed(chunk, |plain| {
            let plain = &plain[..plain.len().min(self.plain_room)];
            self.plain_room -= plain.len();
            match self.format.feed(plain) {
                Progress::More if self.plain_room > 0 => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            }
        });
    }

    /// Notes that the body has ended cleanly. Does nothing once no more is wanted.
    ///
    /// The answer to an inference call has then failed if it is empty, or if it is a stream with
    /// neither output nor a closing event.
    pub fn end(&mut self) {
        self.has_ended |= self.wants_more();
    }

    /// The error, as far as it has arrived, if the response is a failure.
    pub(super) fn error(&self) -> Option<Cow<'_, str>> {
        let error = match &self.format {
            Format::Opaque | Format::Undecided { .. } => None,
            Format::Json(json) => json.error().map(String::from_utf8_lossy),
            Format::Sse(sse) => sse.error(),
            Format::Aws(aws) => aws.error().map(Cow::Borrowed),
        };
        error.or((self.shape == Shape::Error).then_some(Cow::Borrowed("")))
    }

    /// Whether an inference call's answer ended before any output.
    pub(super) fn ended_without_output(&self) -> bool {
        let ends_in_output = || matches!(&self.format, Format::Sse(sse) if sse.ends_in_output());
        self.owes_output && self.has_ended && !ends_in_output()
    }
}

// By hand, to keep the body out of logs.
impl fmt::Debug for Peek {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peek")
            .field("shape", &self.shape())
            .field("wants_more", &self.wants_more())
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    More,
    Done,
}

/// The format of the body, with what has been read in it.
enum Format {
    /// The first byte is output.
    Opaque,
    /// The first bytes will tell. Gateways promise events and send a JSON error, or the reverse.
    Undecided {
        expect: Expect,
        start: Vec<u8>,
    },
    Json(JsonPeek),
    Sse(Box<SsePeek>),
    Aws(AwsPeek),
}

/// What the head and the request suggest of a body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    Events,
    StreamedAnswer,
    Answer,
}

impl Format {
    fn undecided(expect: Expect) -> Self {
        let start = Vec::new();
        Self::Undecided { expect, start }
    }

    fn feed(&mut self, bytes: &[u8]) -> Progress {
        match self {
            _ if bytes.is_empty() => Progress::More,
            Self::Opaque => Progress::Done,
            Self::Json(json) => json.feed(bytes),
            Self::Sse(sse) => sse.feed(bytes),
            Self::Aws(aws) => aws.feed(bytes),
            Self::Undecided { expect, start } => {
                let joined = match start.is_empty() {
                    true => Cow::Borrowed(bytes),
                    false => Cow::Owned([start, bytes].concat()),
                };
                let is_padding =
                    |byte: &u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
                let text = &joined[joined.iter().take_while(|it| is_padding(it)).count()..];
                let Some(format) = Self::recognise(text, *expect) else {
                    *start = text.to_vec();
                    return Progress::More;
                };
                *self = format;
                self.feed(text)
            }
        }
    }

    /// The format of a body that starts with `text`, if that is enough to tell.
    fn recognise(text: &[u8], expect: Expect) -> Option<Self> {
        const FIELDS: [&[u8]; 5] = [b"data:", b"event:", b":", b"id:", b"retry:"];
        match (text.first()?, expect) {
            (b'{' | b'[', Expect::Events) => Some(Self::Json(JsonPeek::default())),
            (b'{' | b'[', _) => Some(Self::Json(JsonPeek::of_inference())),
            (_, Expect::Events) => Some(Self::Sse(Box::default())),
            // The length that opens an AWS frame is far below 16 MiB.
            (0, Expect::StreamedAnswer) => Some(Self::Aws(AwsPeek::default())),
            _ if FIELDS.iter().any(|it| text.starts_with(it)) => Some(Self::Sse(Box::default())),
            _ if FIELDS.iter().any(|it| it.starts_with(text)) => None,
            _ => Some(Self::Opaque),
        }
    }
}
