//! The connections to one origin.

use std::{
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{
    HeaderValue, Request, Response, Uri, Version,
    header::{HOST, PROXY_AUTHORIZATION},
};
use hyper::client::conn::http1;
use hyper_util::client::proxy::matcher::Intercept;
use parking_lot::Mutex;
use tower::BoxError;
use tower_headroom::Body;

use super::{
    Answer, SendError,
    dial::{Dialer, Multiplexed, Sender, is_https},
};

/// A connection that two sweeps in a row find unused is closed, so it idles for less than the
/// minute after which many load balancers drop one.
const SWEEP_EVERY: Duration = Duration::from_secs(25);

pub(super) struct Pool {
    origin: Uri,
    host: HeaderValue,
    proxy: Option<Intercept>,
    open: Mutex<Open>,
    /// Whether the next connection is expected to speak HTTP/2. Calls then take turns to dial,
    /// since one connection may serve them all.
    multiplexes: AtomicBool,
    turn_to_dial: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Open {
    /// The most recently used is last.
    idle: Vec<Kept<http1::SendRequest<Body>>>,
    /// Each call holds a clone of the `Arc`, which so counts the streams.
    multiplexed: Vec<Kept<Arc<Multiplexed>>>,
}

struct Kept<T> {
    sender: T,
    was_used: bool,
}

impl<T> Kept<T> {
    fn new(sender: T) -> Self {
        Self {
            sender,
            was_used: true,
        }
    }
}

enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(Arc<Multiplexed>),
}

/// Gives a connection back when it is dropped.
pub(super) struct Lease {
    pool: Arc<Pool>,
    connection: Option<Connection>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(Connection::Http1(sender)) = self.connection.take() {
            self.pool.open.lock().idle.push(Kept::new(sender));
        }
    }
}

impl Pool {
    pub(super) fn new(url: &Uri, proxy: Option<Intercept>) -> Result<Arc<Self>, BoxError> {
        let mut origin = url.clone().into_parts();
        origin.path_and_query = Some("/".parse()?);
        let authority = url.authority().map_or("", |it| it.as_str());
        let default_port = if is_https(url) { ":443" } else { ":80" };
        let host = authority.strip_suffix(default_port).unwrap_or(authority);
        let pool = Arc::new(Self {
            origin: origin.try_into()?,
            host: host.parse()?,
            proxy,
            open: Mutex::default(),
            multiplexes: is_https(url).into(),
            turn_to_dial: tokio::sync::Mutex::default(),
        });
        tokio::spawn(sweep(Arc::downgrade(&pool)));
        Ok(pool)
    }

    pub(super) async fn send(
        self: Arc<Self>,
        dialer: &Dialer,
        mut request: Request<Body>,
    ) -> Result<Response<Answer>, SendError> {
        let target = mem::take(request.uri_mut());
        loop {
            let (mut connection, is_reused) = match self.reuse() {
                Some(connection) => (connection, true),
                // Boxed, or every call's future would have the size of a TLS handshake.
                None => (Box::pin(self.connect(dialer)).await?, false),
            };
            self.address(&mut request, &target, &connection);
            let outcome = match &mut connection {
                Connection::Http1(sender) => sender.try_send_request(request).await,
                Connection::Http2(shared) => shared.sender.clone().try_send_request(request).await,
            };
            let mut error = match outcome {
                Ok(response) => {
                    let _lease = Lease {
                        pool: self,
                        connection: Some(connection),
                    };
                    return Ok(response.map(|body| Answer { body, _lease }));
                }
                Err(error) => error,
            };
            request = match error.take_message() {
                // The server closed the connection while it was idle, and nothing was written.
                Some(request) if is_reused => request,
                Some(_) => return Err(SendError::NeverSent(error.into_error().into())),
                None => return Err(error.into_error().into()),
            };
        }
    }

    /// Names `target` in the form that this kind of connection needs.
    fn address(&self, request: &mut Request<Body>, target: &Uri, connection: &Connection) {
        if let Connection::Http2(_) = connection {
            request.headers_mut().remove(HOST);
            *request.uri_mut() = target.clone();
            return;
        }
        *request.version_mut() = Version::HTTP_11;
        request.headers_mut().insert(HOST, self.host.clone());
        *request.uri_mut() = match &self.proxy {
            Some(proxy) if !is_https(target) => {
                let credentials = proxy.basic_auth().cloned();
                let header = credentials.map(|value| (PROXY_AUTHORIZATION, value));
                request.headers_mut().extend(header);
                target.clone()
            }
            _ => (target.path_and_query().cloned()).map_or_else(Uri::default, Uri::from),
        };
    }

    fn reuse(&self) -> Option<Connection> {
        let open = &mut *self.open.lock();
        for kept in &mut open.multiplexed {
            let streams = Arc::strong_count(&kept.sender) - 1;
            if streams < (kept.sender.most_streams)() {
                kept.was_used = true;
                return Some(Connection::Http2(kept.sender.clone()));
            }
        }
        // One that is neither ready nor closed is still finishing its last exchange.
        for at in (0..open.idle.len()).rev() {
            if open.idle[at].sender.is_ready() {
                return Some(Connection::Http1(open.idle.remove(at).sender));
            } else if open.idle[at].sender.is_closed() {
                open.idle.remove(at);
            }
        }
        None
    }

    async fn connect(&self, dialer: &Dialer) -> Result<Connection, SendError> {
        let mut turn = None;
        if self.multiplexes.load(Relaxed) {
            turn = Some(self.turn_to_dial.lock().await);
            if let Some(connection) = self.reuse() {
                return Ok(connection);
            }
        }
        // After a failure or an HTTP/1 connection, those who waited all dial at once.
        let _turn = turn.filter(|_| self.multiplexes.load(Relaxed));
        let dialed = dialer.dial(&self.origin, self.proxy.as_ref()).await;
        let multiplexes = matches!(dialed, Ok(Sender::Http2(_)));
        self.multiplexes.store(multiplexes, Relaxed);
        Ok(match dialed.map_err(SendError::NeverSent)? {
            Sender::Http1(sender) => Connection::Http1(sender),
            Sender::Http2(sender) => {
                let sender = Arc::new(sender);
                self.open.lock().multiplexed.push(Kept::new(sender.clone()));
                Connection::Http2(sender)
            }
        })
    }
}

async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut open = pool.open.lock();
        open.idle.retain_mut(|kept| mem::take(&mut kept.was_used));
        open.multiplexed.retain_mut(|kept| {
            let is_busy = Arc::strong_count(&kept.sender) > 1;
            (kept.sender.most_streams)() > 0 && (mem::take(&mut kept.was_used) || is_busy)
        });
    }
}
