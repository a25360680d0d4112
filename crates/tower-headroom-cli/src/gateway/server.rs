//! Accepts connections, and shares them out among the workers.
//!
//! A worker is a thread with a runtime and upstream connections of its own, so a call starts and
//! ends on one thread and wakes no other. All workers share one stack.

use std::{
    io,
    net::{self, SocketAddr},
    num::NonZeroUsize,
    pin::pin,
    sync::Arc,
    thread,
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    runtime::{self, Handle},
    time::sleep,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{proxy::Proxy, socket::Socket};
use crate::client;

/// Room for a whole burst of connections that open at once.
const BACKLOG: u32 = 8_192;

/// The pause when no connection can be accepted, as when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// At the end, the time in which a request that is already on its way still gets an answer.
const LAST_CALL: Duration = Duration::from_millis(100);

pub(super) struct Server {
    pub(super) address: SocketAddr,
    life: Arc<Life>,
    _cut_on_drop: DropGuard,
}

/// The steps by which a server ends, in their order.
struct Life {
    stop_accepting: CancellationToken,
    /// Each connection closes once its response is complete.
    close: CancellationToken,
    connections: TaskTracker,
    /// It sets off the other two as well.
    cut: CancellationToken,
}

impl Server {
    pub(super) fn start(
        address: SocketAddr,
        threads: Option<NonZeroUsize>,
        proxy: Proxy,
    ) -> io::Result<Self> {
        let listener = bind(address)?;
        let cut = CancellationToken::new();
        let server = Self {
            address: listener.local_addr()?,
            _cut_on_drop: cut.clone().drop_guard(),
            life: Arc::new(Life {
                stop_accepting: cut.child_token(),
                close: cut.child_token(),
                connections: TaskTracker::new(),
                cut,
            }),
        };
        let (life, proxy) = (server.life.clone(), Arc::new(proxy));
        let workers = match threads {
            None => vec![Handle::current()],
            Some(threads) => (0..threads.get())
                .map(|index| start_worker(index, life.cut.clone()))
                .collect::<io::Result<_>>()?,
        };
        tokio::spawn(async move {
            let serving = async {
                tokio::select! {
                    () = accept(listener, &workers, &proxy, &life) => {}
                    () = proxy.pages.keep_history() => {}
                }
            };
            life.stop_accepting.run_until_cancelled(serving).await;
        });
        Ok(server)
    }

    pub(super) async fn close(self) {
        sleep(LAST_CALL).await;
        self.life.stop_accepting.cancel();
        sleep(LAST_CALL).await;
        self.life.close.cancel();
        self.life.connections.close();
        self.life.connections.wait().await;
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // On Windows the option would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn start_worker(index: usize, cut: CancellationToken) -> io::Result<Handle> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let handle = runtime.handle().clone();
    let thread = thread::Builder::new().name(format!("headroom-{index}"));
    thread.spawn(move || {
        client::use_shard(index);
        runtime.block_on(cut.cancelled());
    })?;
    Ok(handle)
}

async fn accept(listener: TcpListener, workers: &[Handle], proxy: &Arc<Proxy>, life: &Arc<Life>) {
    for worker in workers.iter().cycle() {
        let accepted = listener.accept().await;
        match accepted.and_then(|(stream, _)| stream.into_std()) {
            Ok(stream) => {
                let connection = serve(stream, proxy.clone(), life.clone());
                life.connections.spawn_on(connection, worker);
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(target: "headroom", %error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(stream: net::TcpStream, proxy: Arc<Proxy>, life: Arc<Life>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (socket, interim) = Socket::new(TcpStream::from_std(stream)?, proxy.client_timeout);
    let service = service_fn(|request| proxy.handle(request, &interim));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            // It runs from the end of the last response, so it bounds idle time too.
            .header_read_timeout(proxy.client_timeout)
            .serve_connection(TokioIo::new(socket), service)
    );
    // A token of its own, since every poll takes the token's lock.
    let close = life.close.child_token();
    tokio::select! {
        biased;
        _ = &mut connection => return Ok(()),
        () = close.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    life.cut.run_until_cancelled(connection).await;
    Ok(())
}
