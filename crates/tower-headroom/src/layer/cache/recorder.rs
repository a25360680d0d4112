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

use super::{entry::Entry, flight::Phase, store::Leader};
use crate::{Body, BodyError};

/// The followers yield after this many frames, or a source that is always ready would block them.
const FRAMES_IN_A_ROW: usize = 128;

type Item = Result<Frame<Bytes>, BodyError>;

/// Passes `body` on, and has `leader` store it if it proves complete.
pub(super) fn record(body: Body, entry: Entry, leader: Leader) -> Body {
    let limit = leader.body_limit(&entry);
    let fits = body.size_hint().lower() <= limit as u64 && !body.has_failed();
    if !fits || body.is_whole() {
        // Only a body without trailers knows its exact size.
        let is_plain = fits && body.size_hint().exact().is_some();
        if !(is_plain && leader.store_if_complete(&entry, body.buffered(), Ending::Clean)) {
            leader.publish(Phase::Failed);
        }
        return body;
    }

    let wakers = Arc::new(Wakers::default());
    let recorder = Arc::new(Mutex::new(Recorder {
        source: body,
        backlog: VecDeque::new(),
        recording: None,
        both: Arc::clone(&wakers).into(),
        wakers,
    }));
    let shared = Arc::clone(&recorder);
    let reading = poll_fn(move |cx| shared.lock().read_for_followers(cx))
        .boxed()
        .shared();
    {
        let mut recorder = recorder.lock();
        leader.publish(reading.downgrade().map_or(Phase::Failed, Phase::Recording));
        recorder.recording = Some(Recording {
            leader,
            entry,
            bytes: BytesMut::new(),
            limit,
        });
    }
    Body::new(Recorded {
        recorder,
        _reading: reading,
    })
}

struct Recorder {
    source: Body,
    backlog: VecDeque<Item>,
    /// None once the outcome is known.
    recording: Option<Recording>,
    wakers: Arc<Wakers>,
    both: Waker,
}

struct Recording {
    leader: Leader,
    entry: Entry,
    bytes: BytesMut,
    limit: usize,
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

impl Recorder {
    fn poll_source(&mut self) -> Poll<Option<Item>> {
        let mut cx = Context::from_waker(&self.both);
        let item = ready!(Pin::new(&mut self.source).poll_frame(&mut cx));
        let Some(recording) = &mut self.recording else {
            return Poll::Ready(item);
        };
        let is_sound = match item.as_ref().map(|it| it.as_ref().ok()?.data_ref()) {
            Some(Some(chunk)) if recording.bytes.len() + chunk.len() <= recording.limit => {
                recording.bytes.extend_from_slice(chunk);
                true
            }
            // Too large, a failure, or trailers, which a replay would lack.
            Some(_) => false,
            None => true,
        };
        if !is_sound || item.is_none() || self.source.is_end_stream() {
            if !(is_sound && recording.store_if_complete(Ending::Clean)) {
                recording.leader.publish(Phase::Failed);
            }
            self.recording = None;
        }
        Poll::Ready(item)
    }

    /// Reads for the followers until the outcome is known.
    fn read_for_followers(&mut self, cx: &Context<'_>) -> Poll<()> {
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
    fn store_if_complete(&mut self, ending: Ending) -> bool {
        let bytes = self.bytes.split().freeze();
        let is_stored = self.leader.store_if_complete(&self.entry, &bytes, ending);
        // Followers may read on from here.
        self.bytes = bytes.into();
        is_stored
    }
}

/// The body that the leader's caller gets.
struct Recorded {
    recorder: Arc<Mutex<Recorder>>,
    /// Followers hold only a weak handle to the future that reads for them, so it is kept here.
    _reading: Shared<BoxFuture<'static, ()>>,
}

impl HttpBody for Recorded {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let mut recorder = self.recorder.lock();
        if let Some(item) = recorder.backlog.pop_front() {
            return Poll::Ready(Some(item));
        }
        recorder.wakers.caller.register(cx.waker());
        let item = ready!(recorder.poll_source());
        recorder.wakers.followers.wake();
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        let recorder = self.recorder.lock();
        recorder.backlog.is_empty() && recorder.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let recorder = self.recorder.lock();
        match recorder.backlog.is_empty() {
            true => recorder.source.size_hint(),
            false => SizeHint::new(),
        }
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // SDKs stop reading at a stream's closing event, so a drop is how many streams end.
        let mut recorder = self.recorder.lock();
        if (recorder.recording.as_mut()).is_some_and(|it| it.store_if_complete(Ending::Abandoned)) {
            recorder.recording = None;
            recorder.wakers.followers.wake();
        }
    }
}
