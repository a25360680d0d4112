//! Records a body on its way to the leader's caller.
//!
//! That caller may never read it, so followers can read too. Frames that they take wait in a
//! backlog, and the caller gets every one.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker, ready},
};

use bytes::{Bytes, BytesMut};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
    task::AtomicWaker,
};
use http_body::{Body as HttpBody, Frame, SizeHint};
use parking_lot::Mutex;
use tower_headroom_core::completion::Ending;

use super::{entry::Entry, flight::Phase, store::Lead};
use crate::{Body, BodyError};

/// The followers yield after this many frames, or a source that is always ready would block them.
const FRAMES_IN_A_ROW: usize = 128;

type Item = Result<Frame<Bytes>, BodyError>;

/// Passes `body` on, and stores it under `lead` if it proves complete.
pub(super) fn record(body: Body, entry: Entry, lead: Lead) -> Body {
    let room = lead.room_in(&entry);
    let fits = body.size_hint().lower() <= room as u64 && !body.has_failed();
    if !fits || body.is_whole() {
        // Only a body without trailers knows its exact size.
        let is_plain = fits && body.size_hint().exact().is_some();
        if !(is_plain && lead.offer(&entry, body.buffered(), Ending::Clean)) {
            lead.announce(Phase::Failed);
        }
        return body;
    }

    let wakers = Arc::new(Wakers::default());
    let tape = Arc::new(Mutex::new(Tape {
        source: body,
        backlog: VecDeque::new(),
        recording: None,
        both: Arc::clone(&wakers).into(),
        wakers,
    }));
    let pumped = Arc::clone(&tape);
    let pump = poll_fn(move |cx| pumped.lock().pump(cx)).boxed().shared();
    {
        let mut tape = tape.lock();
        lead.announce(pump.downgrade().map_or(Phase::Failed, Phase::Recording));
        tape.recording = Some(Recording {
            lead,
            entry,
            bytes: BytesMut::new(),
            room,
        });
    }
    Body::new(Recorded { tape, _pump: pump })
}

struct Tape {
    source: Body,
    backlog: VecDeque<Item>,
    /// None once the outcome is known.
    recording: Option<Recording>,
    wakers: Arc<Wakers>,
    both: Waker,
}

struct Recording {
    lead: Lead,
    entry: Entry,
    bytes: BytesMut,
    room: usize,
}

/// The source keeps one waker, and two sides wait for it.
#[derive(Default)]
struct Wakers {
    caller: AtomicWaker,
    followers: AtomicWaker,
}

impl Wake for Wakers {
    fn wake(self: Arc<Self>) {
        self.caller.wake();
        self.followers.wake();
    }
}

impl Tape {
    fn poll_source(&mut self) -> Poll<Option<Item>> {
        let mut cx = Context::from_waker(&self.both);
        let item = ready!(Pin::new(&mut self.source).poll_frame(&mut cx));
        let Some(recording) = &mut self.recording else {
            return Poll::Ready(item);
        };
        let is_sound = match item.as_ref().map(|it| it.as_ref().ok()?.data_ref()) {
            Some(Some(chunk)) if recording.bytes.len() + chunk.len() <= recording.room => {
                recording.bytes.extend_from_slice(chunk);
                true
            }
            // Too large, a failure, or trailers, which a replay would lack.
            Some(_) => false,
            None => true,
        };
        if !is_sound || item.is_none() || self.source.is_end_stream() {
            if !(is_sound && recording.offer(Ending::Clean)) {
                recording.lead.announce(Phase::Failed);
            }
            self.recording = None;
        }
        Poll::Ready(item)
    }

    /// Reads for the followers until the outcome is known.
    fn pump(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.wakers.followers.register(cx.waker());
        for _ in 0..FRAMES_IN_A_ROW {
            if self.recording.is_none() {
                return Poll::Ready(());
            }
            let item = ready!(self.poll_source());
            let is_empty = |frame: &Frame<Bytes>| frame.data_ref().is_some_and(Bytes::is_empty);
            (self.backlog).extend(item.filter(|item| !item.as_ref().is_ok_and(is_empty)));
            self.wakers.caller.wake();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Recording {
    fn offer(&mut self, ending: Ending) -> bool {
        let bytes = self.bytes.split().freeze();
        let is_stored = self.lead.offer(&self.entry, &bytes, ending);
        // Followers may read on from here.
        self.bytes = bytes.into();
        is_stored
    }
}

/// The body that the leader's caller gets.
struct Recorded {
    tape: Arc<Mutex<Tape>>,
    /// Keeps the followers' way in open.
    _pump: Shared<BoxFuture<'static, ()>>,
}

impl HttpBody for Recorded {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let mut tape = self.tape.lock();
        if let Some(item) = tape.backlog.pop_front() {
            return Poll::Ready(Some(item));
        }
        tape.wakers.caller.register(cx.waker());
        let item = ready!(tape.poll_source());
        tape.wakers.followers.wake();
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        let tape = self.tape.lock();
        tape.backlog.is_empty() && tape.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let tape = self.tape.lock();
        match tape.backlog.is_empty() {
            true => tape.source.size_hint(),
            false => SizeHint::new(),
        }
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // SDKs stop reading at a stream's closing event, so a drop is how many streams end.
        let mut tape = self.tape.lock();
        if (tape.recording.as_mut()).is_some_and(|it| it.offer(Ending::Abandoned)) {
            tape.recording = None;
            tape.wakers.followers.wake();
        }
    }
}
