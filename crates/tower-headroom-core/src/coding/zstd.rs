//! Feeds ruzstd whole blocks, since it cannot pause within one.

use std::ops::ControlFlow::{self, Break, Continue};

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::Sink;

/// The most that HTTP's `zstd` coding may ask of a decoder (RFC 9659).
const MAX_WINDOW: u64 = 8 << 20;
const MAX_FRAME_HEADER: usize = 18;
/// The byte after the magic number has this bit set if a checksum follows the last block.
const HAS_CHECKSUM: u8 = 0b100;
const CHECKSUM: usize = 4;
const BLOCK_HEADER: usize = 3;
const LAST_BLOCK: u8 = 1;
/// The type of a block that holds one byte, whatever size it states.
const RUN_LENGTH: u32 = 1;
/// Bounds the repeated work on an opening. Neither an error nor a preamble is flushed this often.
const MAX_OPENING_BLOCKS: usize = 64;

pub(super) struct Zstd {
    decoder: FrameDecoder,
    /// Input that is not yet a whole header or block.
    pending: Vec<u8>,
    /// The length of the current frame's checksum. It is `None` between frames.
    checksum: Option<usize>,
    opening: Option<Opening>,
}

/// ruzstd holds back a window of output until its frame ends, which would hide the start of a
/// stream. So after each block of an opening, the frame is decoded afresh as if it ended there.
#[derive(Default)]
struct Opening {
    frame: Vec<u8>,
    yielded: usize,
    blocks: usize,
}

impl Zstd {
    pub(super) fn new(is_opening: bool) -> Self {
        Self {
            decoder: frame_decoder(),
            pending: Vec::new(),
            checksum: None,
            opening: is_opening.then(Opening::default),
        }
    }

    pub(super) fn lags(&self) -> bool {
        self.opening.is_none()
    }

    pub(super) fn is_whole(&self) -> bool {
        self.checksum.is_none() && self.pending.is_empty() && self.decoder.blocks_decoded() > 0
    }

    pub(super) fn decode(&mut self, input: &[u8], sink: Sink<'_>) -> ControlFlow<()> {
        self.pending.extend_from_slice(input);
        loop {
            let used = match self.checksum {
                None => self.start_frame()?,
                Some(checksum) => self.decode_block(checksum, sink)?,
            };
            if used == 0 {
                return Continue(());
            }
            self.pending.drain(..used);
        }
    }

    /// Continues with the bytes used: none until the header is whole.
    fn start_frame(&mut self) -> ControlFlow<(), usize> {
        let mut rest = &self.pending[..];
        if self.decoder.init(&mut rest).is_err() {
            return match self.pending.len() < MAX_FRAME_HEADER {
                true => Continue(0),
                false => Break(()),
            };
        }
        let header = &self.pending[..self.pending.len() - rest.len()];
        let has_checksum = header.get(4).is_some_and(|it| it & HAS_CHECKSUM != 0);
        self.checksum = Some(if has_checksum { CHECKSUM } else { 0 });
        if let Some(opening) = &mut self.opening {
            (opening.frame, opening.yielded) = (header.to_vec(), 0);
        }
        Continue(header.len())
    }

    /// Continues with the bytes used: none until the block is whole.
    fn decode_block(&mut self, checksum: usize, sink: Sink<'_>) -> ControlFlow<(), usize> {
        let Some(&[low, middle, high]) = self.pending.first_chunk() else {
            return Continue(0);
        };
        let header = u32::from_le_bytes([low, middle, high, 0]);
        let is_last = low & LAST_BLOCK != 0;
        let size = match (header >> 1) & 0b11 {
            RUN_LENGTH => 1,
            _ => (header >> 3) as usize,
        };
        let length = BLOCK_HEADER + size + if is_last { checksum } else { 0 };
        let Some(block) = self.pending.get(..length) else {
            return Continue(0);
        };
        let plain = match &mut self.opening {
            Some(opening) => opening.decode(block),
            None => (self.decoder)
                .decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1))
                .ok()
                .map(|_| self.decoder.collect().unwrap_or_default()),
        };
        sink(&plain.map_or(Break(()), Continue)?)?;
        if is_last {
            self.checksum = None;
        }
        Continue(length)
    }
}

impl Opening {
    fn decode(&mut self, block: &[u8]) -> Option<Vec<u8>> {
        self.blocks += 1;
        if self.blocks > MAX_OPENING_BLOCKS {
            return None;
        }
        let start = self.frame.len();
        self.frame.extend_from_slice(block);
        // ruzstd reads a checksum, but does not verify it.
        let mut closed = [&self.frame[..], &[0; CHECKSUM]].concat();
        closed[start] |= LAST_BLOCK;

        let (mut decoder, mut unread) = (frame_decoder(), &closed[..]);
        decoder.init(&mut unread).ok()?;
        (decoder.decode_blocks(unread, BlockDecodingStrategy::All)).ok()?;
        let plain = decoder.collect()?;
        let new = plain.get(self.yielded..)?.to_vec();
        self.yielded = plain.len();
        Some(new)
    }
}

fn frame_decoder() -> FrameDecoder {
    let mut decoder = FrameDecoder::new();
    decoder.set_max_window_size(MAX_WINDOW);
    decoder
}
