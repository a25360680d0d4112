//! nginx or HAProxy on a loopback port, limiting the calls to a server behind it.

use std::{
    fs, io,
    net::{SocketAddr, TcpListener},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Request, Response};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tempfile::TempDir;
use tokio::{net::TcpStream, time::sleep};
use tower::ServiceExt;
use tower_headroom::{Body, HttpService};

/// A proxy's configuration.
#[derive(Clone, Debug)]
pub(crate) enum Limiter {
    /// The directives for nginx's `http` block, and for its `location`.
    Nginx(String, String),
    /// The calls that HAProxy allows in so many seconds.
    HaProxy(usize, usize),
}

impl Limiter {
    /// nginx's `limit_req`, which refuses with a 503 unless `options` say otherwise.
    pub(crate) fn nginx_rate(per_second: usize, options: &str) -> Self {
        Self::Nginx(
            format!("limit_req_zone $server_port zone=all:1m rate={per_second}r/s;"),
            format!("limit_req zone=all {options};"),
        )
    }
}

/// A running proxy. It is stopped when this is dropped.
pub(crate) struct Proxy {
    process: Child,
    address: SocketAddr,
    refused: Arc<AtomicUsize>,
    _folder: TempDir,
}

impl Proxy {
    pub(crate) async fn start(limiter: &Limiter, upstream: SocketAddr) -> io::Result<Self> {
        let folder = TempDir::new()?;
        let (home, file) = (folder.path().display(), folder.path().join("proxy.conf"));
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (program, flags, settings) = match limiter {
            Limiter::Nginx(zone, rule) => {
                let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
                let paths = kinds
                    .map(|kind| format!("{kind}_temp_path {home};"))
                    .concat();
                let settings = format!(
                    "daemon off; master_process off; pid {home}/nginx.pid;
                    events {{ worker_connections 4096; }}
                    http {{
                        access_log off; {paths} {zone}
                        server {{
                            listen {address} backlog=4096;
                            location / {{ {rule} proxy_pass http://{upstream}; }}
                        }}
                    }}"
                );
                ("nginx", ["-e", "/dev/null", "-c"].as_slice(), settings)
            }
            Limiter::HaProxy(calls, seconds) => {
                let settings = format!(
                    "global
                        maxconn 2000
                    listen limited
                        bind {address}
                        mode http
                        timeout connect 5s
                        timeout client 1m
                        timeout server 1m
                        stick-table type ip size 10 expire 10m store http_req_rate({seconds}s)
                        http-request track-sc0 src
                        http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {calls} }}
                        server upstream {upstream}\n"
                );
                ("haproxy", ["-db", "-f"].as_slice(), settings)
            }
        };
        fs::write(&file, settings)?;

        // Debian keeps servers off an ordinary user's path.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new(program);
        command
            .args(flags)
            .arg(&file)
            .env("PATH", path)
            .stdout(Stdio::null());
        let missing = |error| io::Error::other(format!("cannot start {program}: {error}"));
        let proxy = Self {
            process: command.spawn().map_err(missing)?,
            address,
            refused: Arc::default(),
            _folder: folder,
        };
        for _ in 0..500 {
            if TcpStream::connect(address).await.is_ok() {
                return Ok(proxy);
            }
            sleep(Duration::from_millis(20)).await;
        }
        Err(io::Error::other(format!("{program} is not listening")))
    }

    /// A client that counts the calls that the proxy refuses.
    pub(crate) fn client(
        &self,
    ) -> impl HttpService<Error = hyper_util::client::legacy::Error> + use<> {
        let refused = self.refused.clone();
        let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
        client.map_response(move |response: Response<_>| {
            refused.fetch_add(usize::from(!response.status().is_success()), Relaxed);
            response
        })
    }

    pub(crate) fn request(&self, number: usize) -> Request<String> {
        let mut request = tower_headroom_test::chat("main", &format!("Question {number}"));
        let url = format!("http://{}/v1/chat/completions", self.address);
        *request.uri_mut() = url.parse().expect("an address makes a valid URL");
        request
    }

    pub(crate) fn refused(&self) -> usize {
        self.refused.load(Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
