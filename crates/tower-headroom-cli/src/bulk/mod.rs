//! Sends every line of a file to a rate-limited API, as fast as its quota allows.
//!
//! ```sh
//! OPENAI_API_KEY=... headroom bulk \
//!     --url https://api.openai.com/v1 --input requests.jsonl --output results.jsonl
//! ```
//!
//! Run the same command again to go on after any stop. `docs/bulk.md` is the manual.

mod client;
mod endpoint;
mod halt;
mod input;
mod key;
mod output;
mod progress;
mod record;
mod resume;
mod run;
#[cfg(test)]
mod tests;

use std::{
    env, io,
    num::{NonZeroU16, NonZeroU32},
    path::PathBuf,
    process::{self, ExitCode},
};

use clap::Parser;

use self::halt::{Halt, Reason};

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
    #[arg(long)]
    url: String,
    /// One request a line: a JSON body, or an entry in OpenAI's batch format.
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// Where results go, one a line. Requests that already have one there are not sent.
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// The longest that one call may take, its whole answer included.
    #[arg(long, value_name = "SECONDS", default_value = "600")]
    timeout: NonZeroU32,
    /// The most requests that are queued or in flight.
    #[arg(long, value_name = "N", default_value = "10000")]
    max_concurrency: NonZeroU16,
}

#[tokio::main]
pub(crate) async fn command(args: Args) -> ExitCode {
    let halt = Halt::default();
    tokio::spawn(halt_on_signal(halt.clone()));
    let exit = match run::run(args, |name| env::var(name).ok(), halt).await {
        Ok(summary) => {
            progress::say(&summary);
            summary.exit()
        }
        Err(error) => {
            progress::say(format_args!("error: {error}"));
            Exit::Error
        }
    };
    ExitCode::from(exit as u8)
}

async fn halt_on_signal(halt: Halt) -> io::Result<()> {
    signal().await?;
    halt.stop(Reason::Interrupted);
    progress::say("\nWaiting for the calls in flight. Press Ctrl-C again to abandon them.");
    signal().await?;
    process::exit(Exit::Interrupted as i32)
}

#[cfg(unix)]
async fn signal() -> io::Result<()> {
    use tokio::signal::{ctrl_c, unix};
    let mut terminate = unix::signal(unix::SignalKind::terminate())?;
    tokio::select! {
        result = ctrl_c() => result,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
use tokio::signal::ctrl_c as signal;
