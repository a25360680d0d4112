//! Sends every line of a file to a rate-limited API, as fast as its quota allows.
//!
//! Run the same command again to go on after any stop. `docs/bulk.md` is the manual.

mod client;
mod dry_run;
mod endpoint;
mod halt;
mod input;
mod key;
mod line;
mod output;
mod progress;
mod record;
mod resume;
mod run;
mod setup;
#[cfg(test)]
mod tests;

use std::{
    env,
    io::{self, Write},
    num::{NonZeroU16, NonZeroU32, NonZeroU64},
    path::PathBuf,
    process::{self, ExitCode},
};

use clap::Parser;

use self::halt::{Halt, Reason};
use crate::{cli::say, signal::Signals};

/// How the program ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    SomeFailed = 1,
    Error = 2,
    Unfinished = 3,
    Interrupted = 130,
}

/// Sends every line of a file to a rate-limited API, as fast as its quota allows.
///
/// Run the same command again to go on after any stop.
#[derive(Parser)]
#[command(
    name = "bulk",
    after_help = "\
The key comes from BULK_API_KEY or, on that vendor's own host, from OPENAI_API_KEY,
ANTHROPIC_API_KEY, AZURE_OPENAI_API_KEY, GEMINI_API_KEY or GOOGLE_API_KEY.

Exit codes: 0 every line succeeded, 1 some lines failed for good, 2 an unusable argument or file,
3 lines are left for the next run, 130 interrupted."
)]
pub(crate) struct Args {
    /// A full endpoint, or a base such as https://api.openai.com/v1.
    #[arg(long, required_unless_present_any = ["config", "dry_run"])]
    url: Option<String>,
    /// The file of `headroom serve`, for its pools, fallbacks, limits and keys.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One request a line, or a JSON array of them: bodies, or entries in OpenAI's batch format.
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// Where results go, one a line. Requests that already have one there are not sent.
    #[arg(long, value_name = "FILE", required_unless_present = "dry_run")]
    output: Option<PathBuf>,
    /// Count the lines and estimate their tokens, and send nothing.
    #[arg(long)]
    dry_run: bool,
    /// Send at most this many requests a minute, to leave some of the quota to others.
    #[arg(long, value_name = "N")]
    requests_per_minute: Option<NonZeroU64>,
    /// Use at most this many tokens a minute.
    #[arg(long, value_name = "N")]
    tokens_per_minute: Option<NonZeroU64>,
    /// The most times that one request is sent in a run [default: 8].
    #[arg(long, value_name = "N")]
    attempts: Option<NonZeroU32>,
    /// A header for every request. It can be given several times.
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The longest that one call may take, its whole answer included.
    #[arg(long, value_name = "SECONDS", default_value = "600")]
    timeout: NonZeroU32,
    /// The most requests that are queued or in flight.
    #[arg(long, value_name = "N", default_value = "10000")]
    max_concurrency: NonZeroU16,
}

#[tokio::main]
pub(crate) async fn command(args: Args) -> ExitCode {
    let outcome = match args.dry_run {
        true => run::forecast(&args).map(|forecast| {
            writeln!(io::stdout(), "{forecast}").ok();
            forecast.exit()
        }),
        false => {
            let halt = Halt::default();
            tokio::spawn(halt_on_signal(halt.clone()));
            let summary = run::run(args, |name| env::var(name).ok(), halt).await;
            summary
                .inspect(|summary| say(summary))
                .map(|summary| summary.exit())
        }
    };
    let exit = outcome.unwrap_or_else(|error| {
        say(format_args!("error: {error}"));
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

async fn halt_on_signal(halt: Halt) -> io::Result<()> {
    let mut signals = Signals::listen()?;
    signals.next().await;
    halt.stop(Reason::Interrupted);
    say("\nWaiting for the calls in flight. Press Ctrl-C again to abandon them.");
    signals.next().await;
    process::exit(Exit::Interrupted as i32)
}
