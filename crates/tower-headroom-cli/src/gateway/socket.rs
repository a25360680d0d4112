//! A caller's socket, with two things that hyper lacks: a timeout on writes, and interim responses.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

const PROCESSING: &[u8] = b"HTTP/1.1 102 Processing\r\n\r\n";

/// Lets a handler ask for a `102 Processing`. hyper flushes the socket after it has polled the
/// handler, and the response goes out then.
#[derive(Clone, Default)]
pub(super) struct Interim(Arc<AtomicBool>);

impl Interim {
    pub(super) fn request(&self) {
        self.0.store(true, Relaxed);
    }

    /// Must be called before the handler returns, as none may follow the final response's head.
    pub(super) fn withdraw(&self) {
        self.0.store(false, Relaxed);
    }
}

pub(super) struct Socket {
    stream: TcpStream,
    timeout: Duration,
    /// Runs while the caller takes no bytes.
    stalled: Option<Pin<Box<Sleep>>>,
    interim: Interim,
    /// The rest of an interim response, which goes before anything else.
    unsent: &'static [u8],
}

impl Socket {
    pub(super) fn new(stream: TcpStream, timeout: Duration) -> (Self, Interim) {
        let interim = Interim::default();
        let socket = Self {
            stream,
            timeout,
            stalled: None,
            interim: interim.clone(),
            unsent: &[],
        };
        (socket, interim)
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let stream = Pin::new(&mut self.stream);
        let sent = match parts {
            [only] => stream.poll_write(cx, only),
            _ => stream.poll_write_vectored(cx, parts),
        };
        if sent.is_ready() {
            self.stalled = None;
            return sent;
        }
        let stalled = (self.stalled).get_or_insert_with(|| Box::pin(sleep(self.timeout)));
        ready!(stalled.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(self.poll_send(cx, &[IoSlice::new(self.unsent)]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.unsent = &self.unsent[sent..],
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_unsent(cx))?;
        self.poll_send(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.interim.0.load(Relaxed) && self.unsent.is_empty() {
            self.interim.withdraw();
            self.unsent = PROCESSING;
        }
        self.poll_unsent(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
