//! Reads a request, within bounds of time and memory.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http_body::Body as _;
use tokio::time::Instant;
use tower_headroom_core::request::Facts;

use super::{Call, Next, Outcome, Stage};
use crate::message::{Options, Refusal};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

const MOST_READING_BYTES: usize = 256 << 20;

/// A body up to this size is read whatever others hold, so that stalled uploads cannot cost
/// ordinary requests their resends.
const ALWAYS_READ: usize = 1 << 20;

/// The bytes of the bodies that are being read, in the whole process.
static READING: AtomicUsize = AtomicUsize::new(0);

/// One body's part of [`READING`].
struct Reading(usize);

impl Drop for Reading {
    fn drop(&mut self) {
        READING.fetch_sub(self.0, Relaxed);
    }
}

/// A layer's options come first in its stack. They apply themselves, and have the request read.
impl Stage for Options {
    async fn run<N: Next>(&self, call: &mut Call, next: &N) -> Outcome<N::Error> {
        call.context.options = call.context.options.or(*self);
        if call.request.facts.is_none() {
            let is_sound = call.request.body.is_whole() || call.buffer().await;
            call.read();
            if !is_sound {
                return Ok(call.refuse((Refusal::UnreadableBody, None)));
            }
        }
        next.send(call).await
    }
}

impl Call {
    /// Reads what can be read without waiting. Of a body that is not whole, that is nothing.
    pub(crate) fn read(&mut self) {
        let (request, nothing) = (&mut self.request, Bytes::new());
        let body = match request.body.is_whole() {
            true => request.body.buffered(),
            false => &nothing,
        };
        let facts = request.facts.insert(Facts::read(&request.head, body));
        self.trace.read(&request.head, facts.model());
    }

    /// Buffers the body, unless it is too large or too slow. Returns false if it fails or stalls.
    async fn buffer(&mut self) -> bool {
        let (limit, options) = (self.replay_limit(), self.context.options);
        let timeout = options.read_timeout.unwrap_or(READ_TIMEOUT);
        let most = options.max_reading_bytes.unwrap_or(MOST_READING_BYTES);
        let body = &mut self.request.body;
        if body.size_hint().lower() > limit as u64 {
            return !body.has_failed();
        }
        let (mut held, mut has_room) = (Reading(0), true);
        let (start, already) = (self.context.started, body.buffered().len());
        let mut last_chunk = start;
        let fits = |chunk: &Bytes| {
            held.0 += chunk.len();
            let all = READING.fetch_add(chunk.len(), Relaxed) + chunk.len();
            last_chunk = Instant::now();
            has_room = already + held.0 <= limit && (all <= most || held.0 <= ALWAYS_READ);
            has_room
        };
        body.read_ahead(timeout, fits).await;
        if has_room && !body.is_whole() && !body.has_failed() {
            // The time is up. It goes on unread if it is still coming, which the next chunk shows.
            let (before, silent_for) = (body.buffered().len(), last_chunk.elapsed());
            (body.read_ahead(timeout.saturating_sub(silent_for), |_| false)).await;
            return body.is_whole() || body.buffered().len() > before;
        }
        !body.has_failed()
    }
}
