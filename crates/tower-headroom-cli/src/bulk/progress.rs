//! What the user sees on standard error.

use std::{fmt, sync::Arc, time::Duration};

use indicatif::{FormattedDuration, HumanCount, ProgressBar, ProgressStyle};
use tokio::time::{self, Instant};

use super::{
    Exit,
    halt::Reason,
    record::{Record, Status},
    resume::Tally,
};
use crate::{cli::say, tokens::Tokens};

const REDRAW: Duration = Duration::from_millis(200);
const PLAIN_LINE: Duration = Duration::from_secs(5);
/// Failures beyond this many are in the output only.
pub(crate) const MAX_SHOWN: u64 = 100;
/// After this long with no result, the recent rate says nothing of the time that is left.
const STALL: Duration = Duration::from_secs(20);
const LONGEST_FORECAST: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone)]
pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// Counts this run's lines only, so that earlier results do not inflate the rate.
    pub(crate) fn new(lines: u64) -> Self {
        let style =
            ProgressStyle::with_template("{wide_bar} {msg}").expect("the template is valid");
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
        let (mut done, mut last_result) = (0, Instant::now());
        loop {
            time::sleep(if bar.is_hidden() { PLAIN_LINE } else { REDRAW }).await;
            if bar.position() > done {
                (done, last_result) = (bar.position(), Instant::now());
            }
            let total = bar.length().unwrap_or(done);
            let figures = figures(done, total, bar.per_sec(), last_result.elapsed());
            match bar.is_hidden() {
                true => say(figures),
                false => bar.set_message(figures),
            }
        }
    }

    pub(crate) fn finish(&self) -> Duration {
        self.0.finish_and_clear();
        self.0.elapsed()
    }
}

pub(super) fn figures(done: u64, total: u64, rate: f64, silence: Duration) -> String {
    let lines = format!("{}/{} lines", HumanCount(done), HumanCount(total));
    let left = Duration::try_from_secs_f64(total.saturating_sub(done) as f64 / rate);
    match left {
        _ if done == 0 => format!("{lines}, waiting for the first answer"),
        _ if silence >= STALL => format!("{lines}, no result for {}", FormattedDuration(silence)),
        Ok(left) if left < LONGEST_FORECAST => {
            format!("{lines}, {rate:.1}/s, {} left", FormattedDuration(left))
        }
        _ => lines,
    }
}

#[derive(Debug)]
pub(crate) struct Summary {
    pub(crate) total: u64,
    pub(crate) earlier: Tally,
    pub(crate) now: Tally,
    pub(crate) elapsed: Duration,
    /// Of this run alone.
    pub(crate) tokens: Arc<Tokens>,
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
            "Lines: {}. Succeeded: {}. Failed: {}. Left: {}. This run finished {} in {}.\n\
             Tokens in this run: {}.",
            HumanCount(self.total),
            HumanCount(self.earlier.ok + self.now.ok),
            HumanCount(self.earlier.failed + self.now.failed),
            HumanCount(self.left()),
            HumanCount(self.now.finished()),
            FormattedDuration(self.elapsed),
            self.tokens,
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
