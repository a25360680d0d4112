//! Starts the program, and talks plain HTTP/1.1 to it.

use std::{fs, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
    sync::watch,
    time::{sleep, timeout},
};
use tower_headroom_test::{Mock, Server, serve};

pub(crate) const CHAT: &str = "/v1/chat/completions";
/// Far longer than anything should take, so that a hang fails and a slow machine does not.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// The program in a folder of its own, with none of our environment.
pub(crate) struct Program {
    pub(crate) command: Command,
    pub(crate) folder: TempDir,
}

impl Program {
    pub(crate) fn new(args: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_headroom"));
        command
            .args(args)
            .env_clear()
            .current_dir(&folder)
            .kill_on_drop(true);
        Self { command, folder }
    }

    pub(crate) fn serve(config: &str) -> Self {
        let args = [
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--config",
            "headroom.toml",
        ];
        Self::new(&args).file("headroom.toml", config)
    }

    pub(crate) fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn file(self, name: &str, text: &str) -> Self {
        fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    /// Its exit code, and all that it printed.
    pub(crate) async fn finish(&mut self) -> (i32, String) {
        let output = timeout(PATIENCE, self.command.output())
            .await
            .unwrap()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    }

    /// Returns once it has printed its address.
    pub(crate) async fn start(mut self) -> Running {
        let mut child = self.command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (sink, log) = watch::channel(Vec::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                sink.send_modify(|log| log.push(line));
            }
        });
        let mut running = Running {
            child,
            log,
            address: String::new(),
            folder: self.folder,
        };
        let line = running.logged("http://127.0.0.1:").await;
        let address = line
            .split_once("http://")
            .unwrap()
            .1
            .split(['"', '/'])
            .next();
        running.address = address.unwrap().into();
        running
    }
}

pub(crate) struct Running {
    child: Child,
    log: watch::Receiver<Vec<String>>,
    pub(crate) address: String,
    pub(crate) folder: TempDir,
}

impl Running {
    /// Waits for the first line that has `text`.
    pub(crate) async fn logged(&self, text: &str) -> String {
        let find = |log: &[String]| log.iter().find(|line| line.contains(text)).cloned();
        let mut log = self.log.clone();
        timeout(PATIENCE, log.wait_for(|log| find(log).is_some()))
            .await
            .ok();
        find(&self.log()).unwrap_or_else(|| panic!("no {text:?} in {:#?}", self.log()))
    }

    pub(crate) fn log(&self) -> Vec<String> {
        self.log.borrow().clone()
    }

    pub(crate) fn terminate(&self) {
        let pid = Pid::from_raw(self.child.id().unwrap() as i32).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
    }

    pub(crate) async fn exit_code(&mut self) -> Option<i32> {
        timeout(PATIENCE, self.child.wait())
            .await
            .unwrap()
            .unwrap()
            .code()
    }

    /// Sends a request, and leaves the answer unread. `start` is the method and the path.
    pub(crate) async fn open(&self, start: &str, headers: &[&str], body: &str) -> TcpStream {
        let host = format!("host: {}", self.address);
        let has_host = headers.iter().any(|header| header.starts_with("host:"));
        let headers = headers.iter().copied().chain((!has_host).then_some(&*host));
        let request = format!(
            "{start} HTTP/1.1\r\nconnection: close\r\ncontent-type: application/json\r\n\
             content-length: {}\r\n{}\r\n\r\n{body}",
            body.len(),
            headers.collect::<Vec<_>>().join("\r\n"),
        );
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    pub(crate) async fn send(&self, start: &str, headers: &[&str], body: &str) -> Answer {
        Answer::read(self.open(start, headers, body).await).await
    }

    pub(crate) async fn get(&self, path: &str, headers: &[&str]) -> Answer {
        self.send(&format!("GET {path}"), headers, "").await
    }

    pub(crate) async fn chat(&self, model: &str, headers: &[&str]) -> Answer {
        self.send(&format!("POST {CHAT}"), headers, &chat(model))
            .await
    }

    /// Waits until this many background requests are queued.
    pub(crate) async fn queued(&self, requests: u64) {
        until(async || {
            let lanes = self.get("/_headroom/lanes", &[]).await.json();
            let lanes = lanes["lanes"].as_array().unwrap().iter();
            lanes
                .filter_map(|lane| lane["queued_background"].as_u64())
                .sum::<u64>()
                == requests
        })
        .await;
    }
}

/// All that came back on a connection.
#[derive(Debug)]
pub(crate) struct Answer(pub(crate) String);

impl Answer {
    pub(crate) async fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        timeout(PATIENCE, stream.read_to_end(&mut bytes))
            .await
            .unwrap()
            .ok();
        Self(String::from_utf8_lossy(&bytes).into())
    }

    pub(crate) fn status(&self) -> u16 {
        self.0[9..12].parse().unwrap()
    }

    pub(crate) fn has(&self, text: &str) -> bool {
        self.0.contains(text)
    }

    pub(crate) fn json(&self) -> Value {
        self.0.split_once("\r\n\r\n").unwrap().1.parse().unwrap()
    }
}

pub(crate) fn chat(model: &str) -> String {
    json!({"model": model, "messages": [{"role": "user", "content": "PROMPT"}]}).to_string()
}

/// Serves `mock`, and returns the table that makes it the upstream. More keys can follow.
pub(crate) async fn upstream(mock: &Mock) -> (Server, String) {
    let server = serve(mock.clone()).await.unwrap();
    let table = format!("[[upstream]]\nurl = '{}'\n", server.url());
    (server, table)
}

/// The value of a header in each call so far, or `-`.
pub(crate) fn seen(mock: &Mock, header: &str) -> Vec<String> {
    let calls = mock.calls();
    let values = calls.iter().map(|call| call.headers.get(header));
    values
        .map(|value| value.map_or("-", |it| it.to_str().unwrap()).into())
        .collect()
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, waiting)
        .await
        .expect("it never came to hold");
}
