//! The HTTP client under the stack, for `serve`, `run` and `bulk`.
//!
//! hyper-util's own client puts every HTTP/2 call on one connection, where calls beyond the
//! server's limit of about 100 wait unseen. This one opens as many connections as the calls need.

mod dial;
mod pool;

use std::{
    cell::Cell,
    error, fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use foldhash::HashMap;
use http::{Request, Response, Uri, uri::Scheme};
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tower::BoxError;
use tower_headroom::{Body, Fault};

pub(crate) use self::dial::is_loopback;
use self::{
    dial::Dialer,
    pool::{Lease, Pool},
};
use crate::Error;

thread_local! {
    static SHARD: Cell<usize> = const { Cell::new(0) };
}

/// Gives this thread's calls connections of their own, so that none has to wake another thread.
pub(crate) fn use_shard(shard: usize) {
    SHARD.set(shard);
}

/// Pools by authority: one table for `http`, and one for `https`.
type Pools = [HashMap<Box<str>, Arc<Pool>>; 2];

pub(crate) struct Client {
    dialer: Dialer,
    shards: Box<[Mutex<Pools>]>,
}

impl Client {
    /// A client for the origins of `urls`.
    pub(crate) fn new(urls: &[Uri], shards: usize) -> Result<Self, Error> {
        Ok(Self {
            dialer: Dialer::new(urls)?,
            shards: (0..shards.max(1)).map(|_| Mutex::default()).collect(),
        })
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> Result<Response<Answer>, SendError> {
        let pool = self.pool(request.uri()).map_err(SendError::NeverSent)?;
        pool.send(&self.dialer, request).await
    }

    fn pool(&self, uri: &Uri) -> Result<Arc<Pool>, BoxError> {
        let authority = uri.authority().ok_or("the URL has no host")?.as_str();
        let mut shard = self.shards[SHARD.get() % self.shards.len()].lock();
        let pools = &mut shard[usize::from(uri.scheme() == Some(&Scheme::HTTPS))];
        if let Some(pool) = pools.get(authority) {
            return Ok(pool.clone());
        }
        let pool = Pool::new(uri, self.dialer.proxy_for(uri))?;
        pools.insert(authority.into(), pool.clone());
        Ok(pool)
    }
}

/// A response's body. Its connection is free again when it is dropped.
pub(crate) struct Answer {
    body: Incoming,
    _lease: Lease,
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[derive(Debug)]
pub(crate) enum SendError {
    /// No connection could be made, or the server says that it did not take the request.
    NeverSent(BoxError),
    Unanswered(hyper::Error),
}

impl SendError {
    pub(crate) fn fault(&self) -> Option<Fault> {
        Some(match self {
            Self::NeverSent(_) => Fault::NeverSent,
            Self::Unanswered(_) => Fault::Unanswered,
        })
    }
}

impl From<hyper::Error> for SendError {
    fn from(error: hyper::Error) -> Self {
        // RFC 9113, section 8.7: a refused stream was not processed, and nor was one beyond the
        // last that a GOAWAY names.
        let cause = error::Error::source(&error).and_then(|it| it.downcast_ref::<h2::Error>());
        let is_unprocessed = cause.is_some_and(|cause| match cause.reason() {
            Some(h2::Reason::REFUSED_STREAM) => cause.is_remote() && cause.is_reset(),
            Some(h2::Reason::NO_ERROR) => cause.is_remote() && cause.is_go_away(),
            _ => false,
        });
        match is_unprocessed {
            true => Self::NeverSent(error.into()),
            false => Self::Unanswered(error),
        }
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverSent(_) => "the upstream could not be reached",
            Self::Unanswered(_) => "the upstream did not answer",
        })
    }
}

impl error::Error for SendError {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::NeverSent(cause) => Some(&**cause),
            Self::Unanswered(cause) => Some(cause),
        }
    }
}
