//! Undoes a body's `Content-Encoding` as the bytes arrive, in bounded memory.

mod zstd;

use std::{io::Write, ops::ControlFlow};

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, header::CONTENT_ENCODING};

use crate::media::is_one_of;
use zstd::Zstd;

/// Input is decoded in steps of this size. Deflate expands a thousandfold at most, so this bounds
/// its buffer.
const STEP: usize = 512;
/// A body may decode to this much, and to [`MAX_EXPANSION`] times its own size beyond that. More is
/// a decompression bomb, on which no time is spent.
const FREE_OUTPUT: usize = 16 << 20;
const MAX_EXPANSION: usize = 1024;

/// Takes decoded bytes, and breaks when it wants no more.
type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> ControlFlow<()>;
type Brotli = BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>;

/// The decoder of one body.
#[derive(Default)]
pub(crate) enum Decoder {
    #[default]
    Identity,
    Compressed(Box<Decompressor>),
    /// The coding is unknown, the data is corrupt, or no more of it was wanted.
    Stopped,
}

impl Decoder {
    /// A decoder for a whole body. It may hold output back until the body ends.
    pub(crate) fn new(headers: &HeaderMap) -> Self {
        Self::choose(headers, false)
    }

    /// A slower decoder for the opening of a body. It holds nothing back, and yields the same
    /// bytes before a corruption however its input is split.
    pub(crate) fn for_opening(headers: &HeaderMap) -> Self {
        Self::choose(headers, true)
    }

    fn choose(headers: &HeaderMap, is_opening: bool) -> Self {
        let values = headers.get_all(CONTENT_ENCODING).into_iter();
        let mut codings = values
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
            .filter(|coding| !is_one_of(coding, &["identity", "none", "utf-8", ""]));
        let Some(coding) = codings.next() else {
            return Self::Identity;
        };
        let mut step = STEP;
        let codec = if codings.next().is_some() {
            return Self::Stopped;
        } else if is_one_of(coding, &["gzip", "x-gzip"]) {
            Codec::Gzip(MultiGzDecoder::new(Vec::new()))
        } else if is_one_of(coding, &["deflate"]) {
            Codec::Deflate(ZlibDecoder::new(Vec::new()))
        } else if is_one_of(coding, &["br"]) {
            // On corruption, this decoder drops all that it had made of the same step.
            step = if is_opening { 1 } else { STEP };
            // Strict, because the large-window extension lets a sender ask for a gigabyte.
            let heap = StandardAlloc::default();
            Codec::Brotli {
                state: Box::new(BrotliState::new_strict(heap, heap, heap)),
                has_ended: false,
            }
        } else if is_one_of(coding, &["zstd"]) {
            Codec::Zstd(Box::new(Zstd::new(is_opening)))
        } else {
            return Self::Stopped;
        };
        Self::Compressed(Box::new(Decompressor {
            codec,
            step,
            room: FREE_OUTPUT,
        }))
    }

    /// Passes `sink` what `input` decodes to. Plain input is not copied.
    pub(crate) fn feed(&mut self, input: &[u8], mut sink: impl FnMut(&[u8]) -> ControlFlow<()>) {
        let flow = match self {
            Self::Identity => sink(input),
            Self::Compressed(decompressor) => decompressor.feed(input, &mut sink),
            Self::Stopped => return,
        };
        if flow.is_break() {
            *self = Self::Stopped;
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self, Self::Stopped)
    }

    /// Whether the output so far may lack some of what the input so far holds.
    pub(crate) fn lags(&self) -> bool {
        match self {
            Self::Identity => false,
            Self::Compressed(it) => matches!(&it.codec, Codec::Zstd(zstd) if zstd.lags()),
            Self::Stopped => true,
        }
    }
}

pub(crate) struct Decompressor {
    codec: Codec,
    step: usize,
    /// How many more bytes may come out.
    room: usize,
}

enum Codec {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
    Brotli { state: Box<Brotli>, has_ended: bool },
    Zstd(Box<Zstd>),
}

impl Decompressor {
    fn feed(&mut self, input: &[u8], sink: Sink<'_>) -> ControlFlow<()> {
        input.chunks(self.step).try_for_each(|step| {
            self.room = self.room.saturating_add(step.len() * MAX_EXPANSION);
            self.codec.decode(step, &mut |plain| {
                let Some(room) = self.room.checked_sub(plain.len()) else {
                    return ControlFlow::Break(());
                };
                self.room = room;
                sink(plain)
            })
        })
    }
}

impl Codec {
    fn decode(&mut self, input: &[u8], sink: Sink<'_>) -> ControlFlow<()> {
        match self {
            Self::Gzip(gzip) => inflate(gzip, MultiGzDecoder::get_mut, input, sink),
            Self::Deflate(zlib) => inflate(zlib, ZlibDecoder::get_mut, input, sink),
            Self::Brotli { state, has_ended } => {
                *has_ended = unbrotli(state, input, sink)?;
                ControlFlow::Continue(())
            }
            Self::Zstd(zstd) => zstd.decode(input, sink),
        }
    }

    /// Ends the input, and says whether it was a whole compressed body.
    fn finish(self) -> bool {
        match self {
            Self::Gzip(gzip) => gzip.finish().is_ok(),
            // Only a stream that has ended takes no more input.
            Self::Deflate(mut zlib) => matches!(zlib.write(&[0]), Ok(0)),
            Self::Brotli { has_ended, .. } => has_ended,
            Self::Zstd(zstd) => zstd.is_whole(),
        }
    }
}

fn inflate<D: Write>(
    decoder: &mut D,
    output: fn(&mut D) -> &mut Vec<u8>,
    input: &[u8],
    sink: Sink<'_>,
) -> ControlFlow<()> {
    let written = decoder.write_all(input);
    let flushed = decoder.flush();
    sink(output(decoder))?;
    output(decoder).clear();
    match written.and(flushed) {
        Ok(()) => ControlFlow::Continue(()),
        Err(_) => ControlFlow::Break(()),
    }
}

/// Continues with whether the stream has ended.
fn unbrotli(state: &mut Brotli, input: &[u8], sink: Sink<'_>) -> ControlFlow<(), bool> {
    let mut buffer = [0; 4096];
    let (mut unread, mut read) = (input.len(), 0);
    loop {
        let (mut free, mut written) = (buffer.len(), 0);
        let result = BrotliDecompressStream(
            &mut unread,
            &mut read,
            input,
            &mut free,
            &mut written,
            &mut buffer,
            &mut 0,
            state,
        );
        sink(&buffer[..written])?;
        match result {
            BrotliResult::NeedsMoreInput if free > 0 => return ControlFlow::Continue(false),
            BrotliResult::NeedsMoreInput | BrotliResult::NeedsMoreOutput => {}
            BrotliResult::ResultSuccess if unread == 0 => return ControlFlow::Continue(true),
            BrotliResult::ResultSuccess | BrotliResult::ResultFailure => {
                return ControlFlow::Break(());
            }
        }
    }
}

/// The body without its `Content-Encoding`. One that has none is not copied.
///
/// It is `None` if the coding is unknown, the data is cut off or corrupt, or more than `limit`
/// bytes come out.
pub fn decompress(headers: &HeaderMap, body: &Bytes, limit: usize) -> Option<Bytes> {
    let mut decompressor = match Decoder::new(headers) {
        Decoder::Identity => return Some(body.clone()),
        Decoder::Compressed(decompressor) => decompressor,
        Decoder::Stopped => return None,
    };
    let mut plain = Vec::new();
    let flow = decompressor.feed(body, &mut |more| {
        if more.len() > limit - plain.len() {
            return ControlFlow::Break(());
        }
        plain.extend_from_slice(more);
        ControlFlow::Continue(())
    });
    (flow.is_continue() && decompressor.codec.finish()).then(|| plain.into())
}
