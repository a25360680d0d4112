//! Ends an answer that has stopped giving output.

use std::{
    io, mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::Instant;
use tower_headroom_core::response::OutputScanner;

use crate::{
    message::{Body, BodyError},
    util::clock::{self, Timer},
};

pub(super) struct Watched {
    body: Body,
    scanner: OutputScanner,
    stall_timeout: Duration,
    deadline: Instant,
    /// The first frame holds what has been looked at already, and so is no new output.
    is_first_known: bool,
    /// Output has come since the deadline was set. It is set anew only when the caller has to wait,
    /// so that a slow caller is not taken for a slow provider.
    has_output: bool,
    timer: Timer,
}

impl Watched {
    /// `body`, which fails unless there is output by `deadline`, and then every `stall_timeout`.
    pub(super) fn wrap(
        body: Body,
        headers: &HeaderMap,
        deadline: Instant,
        stall_timeout: Duration,
    ) -> Body {
        Body::new(Self {
            is_first_known: !body.buffered().is_empty(),
            body,
            scanner: OutputScanner::new(headers),
            stall_timeout,
            deadline,
            has_output: false,
            timer: Timer::default(),
        })
    }
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = &mut *self;
        if let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) {
            if let Some(chunk) = frame.as_ref().and_then(|it| it.as_ref().ok()?.data_ref()) {
                this.has_output |= this.scanner.feed(chunk) & !mem::take(&mut this.is_first_known);
            }
            return Poll::Ready(frame);
        }
        if mem::take(&mut this.has_output) {
            this.deadline = clock::after(Instant::now(), this.stall_timeout);
        }
        ready!(this.timer.poll_until(this.deadline, cx));
        let stalled = io::Error::new(io::ErrorKind::TimedOut, "the answer gave no output in time");
        Poll::Ready(Some(Err(BodyError::new(stalled.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
