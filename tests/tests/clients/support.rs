use std::{net::Ipv4Addr, num::NonZero, time::Duration};

use http::{HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
#[cfg(feature = "reqwest-middleware")]
use reqwest_middleware::ClientBuilder;
use serde_json::{Value, json};
use tokio::net::TcpSocket;
#[cfg(feature = "reqwest-middleware")]
use tower_headroom::reqwest_middleware::ClientBuilderExt;
use tower_headroom::{
    HeadroomLayer, ModelFallbackLayer, Origin, Report, RetryAfterBackoffLayer, Target, Workload,
    reqwest::{Client, Transport},
};
use tower_headroom_test::{Dialect, Mock, Provider, Reply, Server, serve};

pub(crate) const CHAT: &str = "/v1/chat/completions";

/// A POST here may have a side effect.
pub(crate) const JOBS: &str = "/v1/jobs";

/// The attempts that [`layer`] allows background work. Interactive work keeps its two.
pub(crate) const ATTEMPTS: usize = 3;

/// The preset, with backoff short enough for a real clock.
pub(crate) fn layer() -> HeadroomLayer {
    let short = Duration::from_millis(5);
    let retry = RetryAfterBackoffLayer::new()
        .attempts(Workload::Background, NonZero::new(ATTEMPTS as u32).unwrap())
        .backoff(Workload::Background, short, short)
        .backoff(Workload::Interactive, short, short);
    HeadroomLayer::new().retry(retry)
}

pub(crate) fn falling_back_to(server: &Server) -> HeadroomLayer {
    let origin = Origin::new(&server.url()).unwrap().bearer("spare").unwrap();
    layer().fallback(ModelFallbackLayer::new().target(Target::model("other").at(origin)))
}

pub(crate) async fn start(script: impl IntoIterator<Item = Reply>) -> (Mock, Server) {
    let mock = Mock::new(script);
    (mock.clone(), serve(mock).await.unwrap())
}

pub(crate) fn url(server: &Server, path: &str) -> String {
    format!("{}{path}", server.url())
}

/// A port that refuses connections, and that nobody else can take while the socket is held.
pub(crate) fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

pub(crate) fn without_redirects() -> reqwest::Client {
    let builder = reqwest::Client::builder().redirect(Policy::none());
    builder.build().unwrap()
}

pub(crate) fn with_default_key() -> reqwest::Client {
    default_keys().build().unwrap()
}

fn default_keys() -> reqwest::ClientBuilder {
    let mut headers = HeaderMap::new();
    headers.insert("x-api-key", HeaderValue::from_static("primary"));
    headers.insert("authorization", HeaderValue::from_static("primary"));
    headers.insert("x-unusual", HeaderValue::from_static("primary"));
    headers.insert("user-agent", HeaderValue::from_static("primary"));
    reqwest::Client::builder().default_headers(headers)
}

/// A client from either adapter.
pub(crate) enum AnyClient {
    Reqwest(Client),
    #[cfg(feature = "reqwest-middleware")]
    Middleware(reqwest_middleware::ClientWithMiddleware),
}

impl AnyClient {
    /// Each adapter over `http`, told nothing about it.
    pub(crate) fn all_over(http: reqwest::Client, layer: impl Fn() -> HeadroomLayer) -> Vec<Self> {
        vec![
            Self::Reqwest(Client::with_client(http.clone(), layer())),
            #[cfg(feature = "reqwest-middleware")]
            Self::Middleware(ClientBuilder::new(http).with_headroom(layer()).build()),
        ]
    }

    /// Each adapter over a client with default keys, and `other` for other origins. Both are
    /// declared to follow no redirects.
    pub(crate) fn all_declared(
        other: reqwest::Client,
        layer: impl Fn() -> HeadroomLayer,
    ) -> Vec<Self> {
        let http = default_keys().redirect(Policy::none()).build().unwrap();
        let transport = Transport::new(http.clone()).other_origins(other.clone());
        vec![
            Self::Reqwest(Client::with_transport(transport.no_redirects(), layer())),
            #[cfg(feature = "reqwest-middleware")]
            Self::Middleware({
                let transport = tower_headroom::reqwest_middleware::Transport::new();
                let transport = transport.no_redirects().other_origins(other);
                ClientBuilder::new(http)
                    .with_headroom_transport(transport, layer())
                    .build()
            }),
        ]
    }

    /// Posts a [`prompt`].
    pub(crate) async fn post(
        &self,
        url: &str,
        workload: Workload,
    ) -> reqwest::Result<reqwest::Response> {
        match self {
            Self::Reqwest(client) => {
                client
                    .post(url)
                    .json(&prompt())
                    .workload(workload)
                    .send()
                    .await
            }
            #[cfg(feature = "reqwest-middleware")]
            Self::Middleware(client) => {
                let request = client.post(url).json(&prompt()).with_extension(workload);
                request.send().await.map_err(|error| match error {
                    reqwest_middleware::Error::Reqwest(error) => error,
                    other => panic!("{other}"),
                })
            }
        }
    }
}

pub(crate) fn prompt() -> Value {
    json!({"model": "small", "messages": [{"role": "user", "content": "Hello"}]})
}

pub(crate) fn busy() -> Reply {
    Reply::rate_limited().header("retry-after-ms", 10)
}

/// A refusal that background work would wait out, and a test would not.
pub(crate) fn busy_for_long() -> Reply {
    Reply::rate_limited().retry_after(Duration::from_secs(300))
}

/// What the simulated provider says to any prompt.
pub(crate) const ANSWER: &str = "This answer is simulated.";

pub(crate) async fn start_provider(dialect: Dialect) -> Server {
    let provider = Provider::builder(dialect).latency(Duration::from_millis(5), 0.0);
    serve(provider.build()).await.unwrap()
}

/// A stream that says "one" and then stays open, so its event arrives only if nothing buffers it.
pub(crate) fn open_stream() -> Reply {
    Reply::events([event()]).stall()
}

pub(crate) fn event() -> String {
    let chunk = json!({
        "id": "c", "object": "chat.completion.chunk", "created": 0, "model": "small",
        "choices": [{"index": 0, "delta": {"role": "assistant", "content": "one"}}],
    });
    format!("data: {chunk}\n\n")
}

pub(crate) fn report(response: &reqwest::Response) -> &Report {
    response.extensions().get().unwrap()
}

/// Checks that the same form, holding `content`, arrived twice.
pub(crate) fn assert_form_resent(mock: &Mock, content: &str) {
    let [first, second] = &mock.calls()[..] else {
        panic!("expected two calls: {mock:?}");
    };
    assert_eq!(first.body, second.body);
    let content_type = second.headers["content-type"].to_str().unwrap();
    let (_, boundary) = content_type.split_once("boundary=").unwrap();
    let body = str::from_utf8(&second.body).unwrap();
    assert!(body.contains(content));
    assert!(body.ends_with(&format!("--{boundary}--\r\n")));
}
