//! An API that answers at once, on a thread of its own.

use std::{convert::Infallible, io, net::SocketAddr, thread};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpSocket, runtime, task::yield_now};
use tower::BoxError;
use tower_headroom::Body;

/// Path prefixes that choose the kind of answer.
pub(crate) const SILENT: &str = "/silent";
pub(crate) const STREAM: &str = "/stream";
pub(crate) const ENDLESS: &str = "/endless";

const EVENTS: usize = 100;
const EVENT: &str = "data: {\"object\":\"chat.completion.chunk\",\"model\":\"m\",\
                     \"choices\":[{\"index\":0,\"delta\":{\"content\":\" word\"}}]}\n\n";
const ANSWER: &str = r#"{"object":"chat.completion","model":"m","choices":[{"index":0,"message":{"role":"assistant","content":"Yes."},"finish_reason":"stop"}],"usage":{"prompt_tokens":250,"completion_tokens":2}}"#;

pub(crate) fn start() -> io::Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let address = socket.local_addr()?;
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listener = {
        let _inside = runtime.enter();
        socket.listen(4_096)?
    };
    thread::spawn(move || {
        runtime.block_on(async {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let io = TokioIo::new(stream);
                tokio::spawn(http1::Builder::new().serve_connection(io, service_fn(answer)));
            }
        });
    });
    Ok(address)
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
    let (head, mut body) = request.into_parts();
    while body.frame().await.transpose()?.is_some() {}

    let is = |kind| head.uri.path().starts_with(kind);
    let mut response = Response::builder();
    if !is(SILENT) {
        response = response
            .header("x-ratelimit-limit-requests", "100000000")
            .header("x-ratelimit-remaining-requests", "99999999")
            .header("x-ratelimit-reset-requests", "1ms");
    }
    // Yielding makes each event a write of its own, as a model's are.
    let frame = async |text: &'static str| {
        yield_now().await;
        Ok::<_, Infallible>(Frame::data(Bytes::from(text)))
    };
    let (kind, body) = if is(STREAM) {
        let events = stream::iter([EVENT; EVENTS]).chain(stream::iter(["data: [DONE]\n\n"]));
        (
            "text/event-stream",
            Body::new(StreamBody::new(events.then(frame))),
        )
    } else if is(ENDLESS) {
        let events = stream::iter([EVENT]).chain(stream::pending());
        (
            "text/event-stream",
            Body::new(StreamBody::new(events.then(frame))),
        )
    } else {
        ("application/json", ANSWER.into())
    };
    Ok(response.header("content-type", kind).body(body)?)
}
