//! The two proxies, as processes.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;
use tokio::time::sleep;
use tower::BoxError;

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    process: Child,
    _folder: TempDir,
}

impl Proxy {
    /// nginx, as one process with no log, and then headroom with `flags`.
    pub(crate) async fn both(upstream: SocketAddr, flags: &[&str]) -> Result<[Self; 2], BoxError> {
        let nginx = Self::start(|address, folder| {
            let path = folder.path().join("nginx.conf");
            fs::write(&path, nginx_config(address, upstream))?;
            let mut command = Command::new("nginx");
            command
                .args(["-e", "stderr", "-p"])
                .arg(folder.path())
                .arg("-c")
                .arg(path);
            Ok(command)
        });
        let ours = Self::start(|address, folder| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_headroom"));
            command.args(["serve", "--listen", &address.to_string()]);
            command
                .args(["--upstream", &format!("http://{upstream}")])
                .args(flags);
            command.stderr(fs::File::create(folder.path().join("log"))?);
            Ok(command)
        });
        Ok([nginx.await?, ours.await?])
    }

    async fn start(
        command: impl FnOnce(SocketAddr, &TempDir) -> Result<Command, BoxError>,
    ) -> Result<Self, BoxError> {
        let (address, folder) = (
            TcpListener::bind("127.0.0.1:0")?.local_addr()?,
            TempDir::new()?,
        );
        let mut command = command(address, &folder)?;
        let process = command.stdin(Stdio::null()).spawn();
        let name = command.get_program().display();
        let mut proxy = Self {
            address,
            process: process.map_err(|error| format!("cannot run {name}: {error}"))?,
            _folder: folder,
        };
        while TcpStream::connect(address).is_err() {
            if let Some(status) = proxy.process.try_wait()? {
                return Err(format!("{name} ended with {status}").into());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(proxy)
    }

    /// The time that all its threads have run, in the kernel too.
    pub(crate) fn cpu_time(&self) -> Result<Duration, BoxError> {
        let mut total = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            total += Duration::from_nanos(figures.split(' ').next().unwrap_or_default().parse()?);
        }
        Ok(total)
    }

    pub(crate) fn resident_kib(&self) -> Result<u64, BoxError> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        Ok(line
            .unwrap_or_default()
            .trim_end_matches("kB")
            .trim()
            .parse()?)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

fn nginx_config(address: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        r#"
        daemon off;
        master_process off;
        pid pid;
        events {{ worker_connections 30000; }}
        http {{
            access_log off;
            client_body_temp_path temp;
            proxy_temp_path temp;
            fastcgi_temp_path temp;
            uwsgi_temp_path temp;
            scgi_temp_path temp;
            client_body_buffer_size 1m;
            keepalive_requests 1000000000;
            upstream api {{
                server {upstream};
                keepalive 128;
                keepalive_requests 1000000000;
            }}
            server {{
                listen {address} backlog=4096;
                location / {{
                    proxy_pass http://api;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                    proxy_buffering off;
                }}
            }}
        }}"#
    )
}
