//! Three ways to load a server. Any answer but a 200 ends the benchmark.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{net::TcpStream, task::JoinSet, time::interval};
use tower::BoxError;

const SOURCE: &str = "fn main() {\n    println!(\"source code has quotes and line breaks\");\n}\n";

type Connection = http1::SendRequest<Full<Bytes>>;

#[derive(Clone)]
pub(crate) struct Call(Request<Full<Bytes>>);

impl Call {
    pub(crate) fn new(prefix: &str, prompt_bytes: usize) -> Self {
        let prompt = SOURCE.repeat(prompt_bytes / SOURCE.len());
        let body = json!({"model": "m", "messages": [{"role": "user", "content": prompt}]});
        let request = Request::post(format!("{prefix}/v1/chat/completions"))
            .header("host", "localhost")
            .header("authorization", "Bearer key")
            .header("content-type", "application/json");
        Self(
            request
                .body(body.to_string().into())
                .expect("its parts are valid"),
        )
    }

    async fn start(&self, connection: &mut Connection) -> Result<Incoming, BoxError> {
        connection.ready().await?;
        let response = connection.send_request(self.0.clone()).await?;
        match response.status().as_u16() {
            200 => Ok(response.into_body()),
            status => Err(format!("a call got a {status}").into()),
        }
    }

    async fn make(&self, connection: &mut Connection) -> Result<(), BoxError> {
        let mut body = self.start(connection).await?;
        while body.frame().await.transpose()?.is_some() {}
        Ok(())
    }
}

async fn connect(address: SocketAddr) -> Result<Connection, BoxError> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Counts the calls that `connections` make, one after another on each.
pub(crate) async fn saturate(
    address: SocketAddr,
    call: &Call,
    connections: usize,
    time: Duration,
) -> Result<u64, BoxError> {
    let end = Instant::now() + time;
    let callers = (0..connections).map(|_| async {
        let (mut connection, mut calls) = (connect(address).await?, 0);
        while Instant::now() < end {
            call.make(&mut connection).await?;
            calls += 1;
        }
        Ok::<u64, BoxError>(calls)
    });
    Ok(try_join_all(callers).await?.iter().sum())
}

/// Times calls that start on schedule, whether or not earlier ones have ended.
pub(crate) async fn one_a_millisecond(
    address: SocketAddr,
    call: &Call,
    time: Duration,
) -> Result<Vec<Duration>, BoxError> {
    let (mut ticks, mut calls) = (interval(Duration::from_millis(1)), JoinSet::new());
    let (mut idle, mut times) = (Vec::new(), Vec::new());
    for _ in 0..time.as_millis() {
        ticks.tick().await;
        while let Some(ended) = calls.try_join_next() {
            let (connection, time) = ended??;
            idle.push(connection);
            times.push(time);
        }
        let (call, connection, started) = (call.clone(), idle.pop(), Instant::now());
        calls.spawn(async move {
            let mut connection = match connection {
                Some(connection) => connection,
                None => connect(address).await?,
            };
            call.make(&mut connection).await?;
            Ok::<_, BoxError>((connection, started.elapsed()))
        });
    }
    for ended in calls.join_all().await {
        times.push(ended?.1);
    }
    Ok(times)
}

/// Opens `streams` calls and reads the first event of each. They last until they are dropped.
pub(crate) async fn hold(
    address: SocketAddr,
    call: &Call,
    streams: usize,
) -> Result<Vec<(Connection, Incoming)>, BoxError> {
    let open = stream::iter(0..streams).map(|_| async {
        let mut connection = connect(address).await?;
        let mut body = call.start(&mut connection).await?;
        body.frame().await.ok_or("a stream ended")??;
        Ok((connection, body))
    });
    open.buffer_unordered(100).try_collect().await
}
