//! Counts what a run would send, and neither sends nor writes anything.

use std::{collections::HashMap, fmt, fs::File, io, path::Path};

use http::{Request, header::CONTENT_TYPE};
use indicatif::HumanCount;
use tower_headroom_core::request::Facts;

use super::{
    Exit,
    input::Input,
    line::Job,
    output,
    progress::MAX_SHOWN,
    record::{Digest, Status},
};
use crate::cli::say;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Forecast {
    pub(crate) finished: u64,
    pub(crate) bad: u64,
    pub(crate) to_send: u64,
    pub(crate) input_tokens: u64,
    /// The sum of the requests' own limits, and the number that have none.
    pub(crate) most_output_tokens: u64,
    pub(crate) unlimited: u64,
}

/// How many results each request already has in the file at `path`.
pub(crate) fn finished(path: &Path) -> io::Result<HashMap<Digest, u64>> {
    let mut finished = HashMap::new();
    if path.is_file() {
        output::scan(&File::open(path)?, |record, _| {
            *finished.entry(record.digest).or_default() +=
                u64::from(record.status != Status::Retry);
            Ok(())
        })?;
    }
    Ok(finished)
}

impl Forecast {
    pub(crate) fn of(input: &Input, mut finished: HashMap<Digest, u64>) -> io::Result<Self> {
        let mut forecast = Self::default();
        input.scan(|line| {
            let (label, job) = line.parse();
            match (job, finished.get_mut(&label.digest)) {
                (Err(why), _) => {
                    forecast.bad += 1;
                    if forecast.bad <= MAX_SHOWN {
                        say(format_args!("line {}: {why}", label.line));
                    }
                }
                (Ok(_), Some(results @ 1..)) => {
                    *results -= 1;
                    forecast.finished += 1;
                }
                (Ok(job), _) => forecast.add(job),
            }
            true
        })?;
        Ok(forecast)
    }

    fn add(&mut self, job: Job) {
        let request = Request::post(job.uri).header(CONTENT_TYPE, "application/json");
        let (head, ()) = request.body(()).expect("its parts are valid").into_parts();
        let estimate = Facts::read(&head, &job.body).estimate();
        self.to_send += 1;
        self.input_tokens = self.input_tokens.saturating_add(estimate.input);
        match estimate.max_output {
            Some(most) => self.most_output_tokens = self.most_output_tokens.saturating_add(most),
            None => self.unlimited += 1,
        }
    }

    pub(crate) fn exit(&self) -> Exit {
        if self.bad > 0 {
            Exit::SomeFailed
        } else {
            Exit::Done
        }
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [lines, finished, bad, to_send, input, output, unlimited] = [
            self.finished + self.bad + self.to_send,
            self.finished,
            self.bad,
            self.to_send,
            self.input_tokens,
            self.most_output_tokens,
            self.unlimited,
        ]
        .map(HumanCount);
        writeln!(
            f,
            "Lines: {lines}. Already finished: {finished}. Bad: {bad}. To send: {to_send}."
        )?;
        write!(f, "Input tokens: about {input}. Output tokens: ")?;
        match self.unlimited {
            0 => write!(f, "at most {output}."),
            all if all == self.to_send => write!(f, "unknown, as no request sets a limit."),
            _ => write!(
                f,
                "at most {output}, plus those of {unlimited} requests with no limit."
            ),
        }
    }
}
