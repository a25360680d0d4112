//! The one body type, for both directions.

use std::{
    any::Any,
    error::Error,
    fmt,
    future::poll_fn,
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{BodyExt, Full};
use pin_project_lite::pin_project;
use sync_wrapper::SyncWrapper;
use tokio::time::Instant;
use tower::BoxError;

use crate::util::clock::{self, Timer};

/// Reading ahead stops after this many empty frames, or an endless run of them would never yield.
const MOST_EMPTY_FRAMES: u32 = 4_096;

/// A stated length is trusted for this much memory before the bytes have come.
const LARGEST_RESERVATION: u64 = 2 << 20;

/// The body of the requests that the layers send and of the responses that they return.
///
/// Name it as your client's request body, as in `Client<_, Body>`. Bytes that a layer has looked
/// at come first, so every byte arrives, in order.
#[derive(Default)]
pub struct Body {
    read: Bytes,
    rest: Rest,
}

#[derive(Default)]
enum Rest {
    #[default]
    End,
    Trailers(Box<HeaderMap>),
    Failed(BodyError),
    Unread(Pin<Box<dyn HttpBody<Data = Bytes, Error = BodyError> + Send + Sync>>),
}

impl Body {
    /// Wraps any body. A `Body`, a `String` or a `Full<Bytes>` needs no box.
    pub fn new<B>(body: B) -> Self
    where
        B: HttpBody + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let mut body = Some(body);
        let any: &mut dyn Any = &mut body;
        if let Some(ours) = any.downcast_mut::<Option<Self>>() {
            return ours.take().unwrap_or_default();
        }
        if let Some(text) = any.downcast_mut::<Option<String>>() {
            return text.take().unwrap_or_default().into();
        }
        if let Some(full) = any.downcast_mut::<Option<Full<Bytes>>>() {
            return full
                .take()
                .and_then(Full::into_inner)
                .unwrap_or_default()
                .into();
        }
        match body.filter(|body| !body.is_end_stream()) {
            Some(body) => Self {
                read: Bytes::new(),
                rest: Rest::Unread(Box::pin(Foreign::new(body))),
            },
            None => Self::empty(),
        }
    }

    /// A body with no bytes.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Reads the body to its end.
    ///
    /// # Errors
    ///
    /// If the body fails before its end.
    pub async fn bytes(self) -> Result<Bytes, BodyError> {
        match self.rest {
            Rest::End => Ok(self.read),
            _ => Ok(self.collect().await?.to_bytes()),
        }
    }

    /// What is left behind when a body that cannot be replayed has been sent.
    pub(crate) fn spent() -> Self {
        Self {
            read: Bytes::new(),
            rest: Rest::Failed(BodyError("it was already sent".into())),
        }
    }

    /// The bytes that have been read ahead and not yet handed on.
    pub(crate) fn buffered(&self) -> &Bytes {
        &self.read
    }

    /// Whether [`buffered`](Self::buffered) holds every byte.
    pub(crate) fn is_whole(&self) -> bool {
        matches!(self.rest, Rest::End | Rest::Trailers(_))
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.rest, Rest::Failed(_))
    }

    /// A second handle on a whole body. No bytes are copied.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        let rest = match &self.rest {
            Rest::End => Rest::End,
            Rest::Trailers(trailers) => Rest::Trailers(trailers.clone()),
            Rest::Failed(_) | Rest::Unread(_) => return None,
        };
        Some(Self {
            read: self.read.clone(),
            rest,
        })
    }

    /// Buffers chunks until the body ends, `patience` runs out, or `wants_more` declines after
    /// seeing one. A failure is kept for whoever reads the body.
    pub(crate) async fn read_ahead(
        &mut self,
        patience: Duration,
        mut wants_more: impl FnMut(&Bytes) -> bool,
    ) {
        let (mut timer, mut ends) = (Timer::default(), None);
        let (mut joined, mut empty_frames) = (BytesMut::new(), 0);
        poll_fn(|cx| {
            while let Poll::Ready(chunk) = self.poll_chunk(cx) {
                let Some(chunk) = chunk else {
                    return Poll::Ready(());
                };
                empty_frames += u32::from(chunk.is_empty());
                let more = wants_more(&chunk) && empty_frames < MOST_EMPTY_FRAMES;
                // Most bodies are one chunk, which is then never copied.
                if self.read.is_empty() && joined.is_empty() {
                    self.read = chunk;
                } else {
                    if joined.is_empty() {
                        joined.reserve(
                            self.size_hint().lower().min(LARGEST_RESERVATION) as usize
                                + chunk.len(),
                        );
                    }
                    joined.extend_from_slice(&mem::take(&mut self.read));
                    joined.extend_from_slice(&chunk);
                }
                if !more {
                    return Poll::Ready(());
                }
            }
            let ends = *ends.get_or_insert_with(|| clock::after(Instant::now(), patience));
            timer.poll_until(ends, cx)
        })
        .await;
        if !joined.is_empty() {
            self.read = joined.freeze();
        }
    }

    /// Buffers up to `limit` bytes, until the body has been silent for `patience`.
    pub(crate) async fn read_while_flowing(&mut self, limit: usize, patience: Duration) {
        let (mut length, mut heard_at) = (self.read.len(), Instant::now());
        while matches!(self.rest, Rest::Unread(_)) && length <= limit {
            let (before, time_left) = (length, patience.saturating_sub(heard_at.elapsed()));
            let fits = |chunk: &Bytes| {
                (length, heard_at) = (length + chunk.len(), Instant::now());
                length <= limit
            };
            self.read_ahead(time_left, fits).await;
            if length == before {
                return;
            }
        }
    }

    /// Makes the body fail after the bytes that are buffered.
    #[cfg(feature = "batch")]
    pub(crate) fn cut_off(&mut self) {
        self.rest = Rest::Failed(BodyError("the answer broke off".into()));
    }

    /// Shows `see` every chunk, and drops it when the body ends or is dropped.
    pub(crate) fn tap(self, mut see: impl FnMut(&Bytes) + Send + 'static) -> Self {
        if self.is_whole() {
            see(&self.read);
            return self;
        }
        Self::new(self.inspect_frame(move |frame| frame.data_ref().into_iter().for_each(&mut see)))
    }

    /// The next chunk of what is unread. Trailers or a failure take its place in `rest`.
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let Rest::Unread(source) = &mut self.rest else {
            return Poll::Ready(None);
        };
        self.rest = match ready!(source.as_mut().poll_frame(cx)).map(|f| f.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => {
                // A caller may never poll past the last frame, so let go of the source now.
                if source.is_end_stream() {
                    self.rest = Rest::End;
                }
                return Poll::Ready(Some(chunk));
            }
            Some(Ok(Err(frame))) => frame
                .into_trailers()
                .map_or(Rest::End, |map| Rest::Trailers(Box::new(map))),
            Some(Err(error)) => Rest::Failed(error),
            None => Rest::End,
        };
        Poll::Ready(None)
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.read)))));
        }
        if let Some(chunk) = ready!(self.poll_chunk(cx)) {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        Poll::Ready(match mem::take(&mut self.rest) {
            Rest::Trailers(trailers) => Some(Ok(Frame::trailers(*trailers))),
            Rest::Failed(error) => Some(Err(error)),
            Rest::End | Rest::Unread(_) => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && matches!(self.rest, Rest::End)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::End => SizeHint::with_exact(0),
            Rest::Unread(source) => source.size_hint(),
            // An exact size would make a server drop the trailers, or pass a cut-off body as whole.
            Rest::Trailers(_) | Rest::Failed(_) => SizeHint::new(),
        };
        let read = self.read.len() as u64;
        let mut hint = SizeHint::new();
        hint.set_lower(rest.lower().saturating_add(read));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body")
            .field("size", &self.size_hint().exact())
            .finish_non_exhaustive()
    }
}

macro_rules! body_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(bytes: $source) -> Self {
                Self { read: bytes.into(), rest: Rest::End }
            }
        }
    )*};
}

body_from!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

pin_project! {
    /// Makes any body `Sync`, as reqwest needs, by answering `&self` questions from a copy.
    struct Foreign<B> {
        #[pin]
        body: SyncWrapper<B>,
        size: SizeHint,
        ended: bool,
    }
}

impl<B: HttpBody> Foreign<B> {
    fn new(body: B) -> Self {
        Self {
            size: body.size_hint(),
            ended: false,
            body: SyncWrapper::new(body),
        }
    }
}

impl<B> HttpBody for Foreign<B>
where
    B: HttpBody,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.project();
        let mut body = this.body.get_pin_mut();
        let frame = ready!(body.as_mut().poll_frame(cx));
        (*this.size, *this.ended) = (body.size_hint(), body.is_end_stream());
        Poll::Ready(frame.map(|frame| match frame {
            Ok(frame) => Ok(frame.map_data(|mut data| data.copy_to_bytes(data.remaining()))),
            Err(error) => Err(BodyError::new(error.into())),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        self.size
    }
}

/// The failure of a [`Body`]. The wrapped body's own error is its [`source`](Error::source).
#[derive(Debug)]
pub struct BodyError(BoxError);

impl BodyError {
    pub(crate) fn new(error: BoxError) -> Self {
        error.downcast().map_or_else(Self, |ours| *ours)
    }

    /// The wrapped body's own error.
    pub fn into_inner(self) -> BoxError {
        self.0
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the body failed before its end")
    }
}

impl Error for BodyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}
