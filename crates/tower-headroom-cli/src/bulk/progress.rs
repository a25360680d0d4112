//! What the user sees on standard error.

use std::{
    fmt,
    io::{self, Write},
    time::Duration,
};

use indicatif::{FormattedDuration, HumanCount, ProgressBar, ProgressState, ProgressStyle};
use tokio::time;

use super::{
    Exit,
    halt::Reason,
    record::{Record, Status},
    resume::Tally,
};

const REDRAW: Duration = Duration::from_millis(200);
const PLAIN_LINE: Duration = Duration::from_secs(5);
/// Failures beyond this many are in the output only.
const MAX_SHOWN: u64 = 100;

/// Unlike `eprintln!`, this does not end the run when the terminal or pipe has gone.
pub(crate) fn say(text: impl fmt::Display) {
    writeln!(io::stderr(), "{text}").ok();
}

#[derive(Clone)]
pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// Counts this run's lines only, so that earlier results do not inflate the rate.
    pub(crate) fn new(lines: u64) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {figures}")
            .expect("the template is valid")
            .with_key(
                "figures",
                |state: &ProgressState, out: &mut dyn fmt::Write| {
                    out.write_str(&figures(
                        state.pos(),
                        state.len(),
                        state.per_sec(),
                        state.eta(),
                    ))
                    .ok();
                },
            );
        Self(ProgressBar::new(lines).with_style(style))
    }

    /// `tally` includes `record`.
    pub(crate) fn count(&self, record: &Record, tally: Tally) {
        self.0.inc(1);
        let Some(problem) = &record.error else {
            return;
        };
        let (line, message) = (record.line, &problem.message);
        let note = if record.status == Status::Retry {
            " (left for the next run)"
        } else {
            ""
        };
        match (tally.failed + tally.retry).saturating_sub(MAX_SHOWN) {
            0 => self
                .0
                .suspend(|| say(format_args!("line {line}: {message}{note}"))),
            1 => self
                .0
                .suspend(|| say("Further failures are listed in the output only.")),
            _ => {}
        }
    }

    /// Keeps the bar fresh, or prints plain lines where there is no terminal. Never returns.
    pub(crate) async fn show(&self) {
        let bar = &self.0;
        loop {
            if bar.is_hidden() {
                time::sleep(PLAIN_LINE).await;
                say(figures(
                    bar.position(),
                    bar.length(),
                    bar.per_sec(),
                    bar.eta(),
                ));
            } else {
                time::sleep(REDRAW).await;
                bar.tick();
            }
        }
    }

    pub(crate) fn finish(&self) -> Duration {
        self.0.finish_and_clear();
        self.0.elapsed()
    }
}

fn figures(done: u64, total: Option<u64>, rate: f64, left: Duration) -> String {
    let lines = format!(
        "{}/{} lines",
        HumanCount(done),
        HumanCount(total.unwrap_or(done))
    );
    match done {
        0 => format!("{lines}, waiting for the first answer"),
        _ => format!("{lines}, {rate:.1}/s, {} left", FormattedDuration(left)),
    }
}

#[derive(Debug)]
pub(crate) struct Summary {
    pub(crate) total: u64,
    pub(crate) earlier: Tally,
    pub(crate) now: Tally,
    pub(crate) elapsed: Duration,
    pub(crate) stopped: Option<Reason>,
}

impl Summary {
    fn left(&self) -> u64 {
        self.total
            .saturating_sub(self.earlier.finished() + self.now.finished())
    }

    pub(crate) fn exit(&self) -> Exit {
        match (&self.stopped, self.left()) {
            (Some(Reason::Interrupted), 1..) => Exit::Interrupted,
            (Some(Reason::InputChanged), _) | (_, 1..) => Exit::Unfinished,
            _ if self.earlier.failed + self.now.failed > 0 => Exit::SomeFailed,
            _ => Exit::Done,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(reason) = &self.stopped {
            writeln!(f, "Stopped: {reason}.")?;
        }
        write!(
            f,
            "Lines: {}. Succeeded: {}. Failed: {}. Left: {}. This run finished {} in {}.",
            HumanCount(self.total),
            HumanCount(self.earlier.ok + self.now.ok),
            HumanCount(self.earlier.failed + self.now.failed),
            HumanCount(self.left()),
            HumanCount(self.now.finished()),
            FormattedDuration(self.elapsed),
        )?;
        f.write_str(match self.exit() {
            Exit::Unfinished | Exit::Interrupted => "\nRun the same command again to go on.",
            Exit::SomeFailed => {
                "\nFix the lines whose result has \"status\":\"failed\", and run again."
            }
            Exit::Done | Exit::Error => "",
        })
    }
}
