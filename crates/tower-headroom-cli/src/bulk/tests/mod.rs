//! Whole runs against a mock on a socket.

mod addresses;
mod files;
mod options;
mod resuming;
mod stopping;

use std::{fs, path::PathBuf};

use clap::Parser;
use serde_json::{Value, json};
use tempfile::TempDir;
use tower_headroom_test::{Call, Mock, Reply, Server, serve};

use crate::bulk::{Args, Exit, halt::Halt, progress::Summary, run::run};

const ONE_AT_A_TIME: &[&str] = &["--max-concurrency", "1"];

struct Bench {
    mock: Mock,
    server: Server,
    input: PathBuf,
    output: PathBuf,
    folder: TempDir,
}

impl Bench {
    async fn new(mock: Mock, input: impl AsRef<[u8]>) -> Self {
        let (folder, server) = (TempDir::new().unwrap(), serve(mock.clone()).await.unwrap());
        let path = |name| folder.path().join(name);
        fs::write(path("in"), input).unwrap();
        Self {
            mock,
            server,
            input: path("in"),
            output: path("out"),
            folder,
        }
    }

    fn args(&self, options: &[&str]) -> Args {
        let (url, input, output) = (self.server.url(), self.input.to_str(), self.output.to_str());
        let args = [
            "bulk",
            "--url",
            &url,
            "--input",
            input.unwrap(),
            "--output",
            output.unwrap(),
        ];
        Args::parse_from(args.iter().chain(options))
    }

    async fn try_run(&self, options: &[&str], halt: Halt) -> Result<Summary, String> {
        let env = |name: &str| Some(format!("value-of-{name}"));
        let summary = run(self.args(options), env, halt).await;
        summary.map_err(|error| error.to_string())
    }

    async fn run(&self, options: &[&str]) -> Summary {
        self.try_run(options, Halt::default()).await.unwrap()
    }

    async fn refusal(&self) -> String {
        self.try_run(&[], Halt::default()).await.unwrap_err()
    }

    fn written(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    /// In the order of the input.
    fn records(&self) -> Vec<Value> {
        let mut records: Vec<Value> = self
            .written()
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        records.sort_by_key(|record| record["line"].as_u64());
        records
    }

    /// Each record as its line and what was echoed, or else its status.
    fn outline(&self) -> String {
        let brief = |record: &Value| {
            let echo = record["response"]["body"]["echo"].as_str();
            format!(
                "{}:{}",
                record["line"],
                echo.or(record["status"].as_str()).unwrap()
            )
        };
        self.records()
            .iter()
            .map(brief)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn calls(&self) -> usize {
        self.mock.calls().len()
    }
}

/// A request body for each word. A dash makes a bad line.
fn lines(words: &str) -> String {
    let line = |word| match word {
        "-" => "{oops\n".to_owned(),
        _ => format!(
            "{}\n",
            json!({"model": "m", "messages": [{"content": word}]})
        ),
    };
    words.split_whitespace().map(line).collect()
}

fn echo(call: &Call) -> Reply {
    Reply::new(200).json(&json!({"echo": call.json()["messages"][0]["content"]}))
}

/// Echoes, but for the calls with these numbers, counted from 1.
fn echo_except(exceptions: impl Into<Vec<(usize, Reply)>>) -> Mock {
    let (exceptions, mut number) = (exceptions.into(), 0);
    Mock::from_fn(move |call| {
        number += 1;
        let exception = exceptions.iter().find(|(at, _)| *at == number);
        exception.map_or_else(|| echo(call), |(_, reply)| reply.clone())
    })
}
