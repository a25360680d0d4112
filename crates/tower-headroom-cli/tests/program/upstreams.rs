//! Connections to upstreams: reuse, HTTP/2, proxies and failures.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use http::{Request, Response};
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{ServerConfig, crypto::ring, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::Barrier,
};
use tokio_rustls::TlsAcceptor;
use tower_headroom_test::{Mock, serve};

use crate::support::*;

/// An HTTP/2 server that takes two calls on a connection, and answers when `together` have come.
struct Http2Server {
    address: SocketAddr,
    certificate: String,
    connections: Arc<AtomicUsize>,
}

impl Http2Server {
    async fn start(together: usize) -> Self {
        let made =
            rcgen::generate_simple_self_signed(["127.0.0.1".into(), "api.test".into()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        #[allow(deprecated, reason = "the program uses ring too")]
        let mut config = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())
            .unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        let tls = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (connections, barrier) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(Barrier::new(together)),
        );
        let server = Self {
            address: listener.local_addr().unwrap(),
            certificate: made.cert.pem(),
            connections: connections.clone(),
        };
        let service = service_fn(move |request: Request<_>| {
            let barrier = barrier.clone();
            async move {
                barrier.wait().await;
                let text = format!("{:?} {}", request.version(), request.uri());
                Ok::<_, Infallible>(Response::new(text))
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                connections.fetch_add(1, Relaxed);
                let Ok(stream) = tls.accept(stream).await else {
                    continue;
                };
                let mut http = http2::Builder::new(TokioExecutor::new());
                tokio::spawn(
                    http.max_concurrent_streams(2)
                        .serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });
        server
    }

    fn gateway(&self, url: &str) -> Program {
        Program::serve(&format!(
            "threads = 1\nattempts = 1\n[[upstream]]\nurl = '{url}'"
        ))
        .file("ca.pem", &self.certificate)
        .env("SSL_CERT_FILE", "ca.pem")
    }
}

#[tokio::test]
async fn http2_calls_share_connections_and_never_wait_for_a_stream() {
    let server = Http2Server::start(6).await;
    let url = format!("https://{}", server.address);
    let gateway = server.gateway(&url).start().await;
    let mut opened = Vec::new();
    for _ in 0..2 {
        let mut calls = Vec::new();
        // Each key has a lane of its own, so that none waits for a first answer.
        for key in 0..6 {
            calls.push(
                gateway
                    .open("GET /x?y", &[&format!("api-key: {key}")], "")
                    .await,
            );
        }
        for call in calls {
            assert!(Answer::read(call).await.has(&format!("HTTP/2.0 {url}/x?y")));
        }
        opened.push(server.connections.load(Relaxed));
    }
    assert!(opened[0] >= 3 && opened[1] == opened[0], "{opened:?}");
}

#[tokio::test]
async fn a_certificate_that_is_not_trusted_is_a_502_with_its_cause_in_the_log() {
    let (server, other) = (Http2Server::start(1).await, Http2Server::start(1).await);
    let gateway = other
        .gateway(&format!("https://{}", server.address))
        .start()
        .await;
    assert_eq!(gateway.get("/", &[]).await.status(), 502);
    assert!(gateway.logged("no answer").await.contains("certificate"));
}

#[tokio::test]
async fn https_goes_through_the_proxys_tunnel() {
    let server = Http2Server::start(1).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let variable = format!("http://me:pw@{}", proxy.local_addr().unwrap());
    let gateway = server
        .gateway("https://api.test")
        .env("HTTPS_PROXY", &variable)
        .start()
        .await;
    let tunnel = async {
        let (mut near, mut head) = (proxy.accept().await.unwrap().0, String::new());
        while !head.ends_with("\r\n\r\n") {
            head.push(near.read_u8().await.unwrap().into());
        }
        near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut far = TcpStream::connect(server.address).await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await });
        head
    };
    let (answer, head) = tokio::join!(gateway.get("/x", &[]), tunnel);
    assert!(answer.has("https://api.test/x"), "{answer:?}");
    assert!(
        head.starts_with("CONNECT api.test:443 ") && head.contains("Basic bWU6cHc="),
        "{head}"
    );
}

#[tokio::test]
async fn http_goes_to_the_proxy_unless_it_is_for_loopback() {
    let (proxied, direct) = (Mock::default(), Mock::default());
    let (proxy, (_server, table)) = (
        serve(proxied.clone()).await.unwrap(),
        upstream(&direct).await,
    );
    let config = table + "[[upstream]]\nprefix = '/far'\nurl = 'http://api.test'";
    let variable = format!("http://me:pw@{}", proxy.address());
    let gateway = Program::serve(&config)
        .env("http_proxy", &variable)
        .start()
        .await;
    gateway.get("/far/x", &[]).await;
    gateway.get("/near", &[]).await;
    assert_eq!(proxied.calls()[0].uri, "http://api.test/x");
    assert_eq!(seen(&proxied, "proxy-authorization"), ["Basic bWU6cHc="]);
    assert_eq!(seen(&direct, "proxy-authorization"), ["-"]);

    let (code, text) = Program::serve(&config)
        .env("ALL_PROXY", "socks5://127.0.0.1:1")
        .finish()
        .await;
    assert!(code == 2 && text.contains("SOCKS"), "{text}");
}

#[tokio::test]
async fn an_http1_connection_is_used_again_until_the_server_closes_it() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = format!(
        "threads = 1\n[[upstream]]\nurl = 'http://{}'",
        listener.local_addr().unwrap()
    );
    let gateway = Program::serve(&config).start().await;
    tokio::spawn(async move {
        for connection in 0.. {
            let mut stream = listener.accept().await.unwrap().0;
            for last in ["", "connection: close\r\n"] {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") {
                    head.push(stream.read_u8().await.unwrap());
                }
                let answer =
                    format!("HTTP/1.1 200 OK\r\n{last}content-length: 1\r\n\r\n{connection}");
                stream.write_all(answer.as_bytes()).await.unwrap();
            }
        }
    });
    for connection in [0, 0, 1, 1, 2] {
        assert_eq!(gateway.get("/", &[]).await.json(), connection);
    }
}
