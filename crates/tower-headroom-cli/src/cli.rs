//! The command line.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;

use crate::{bulk, explain, run, serve};

/// The exit status for an unusable argument, file or address. clap uses it too.
const UNUSABLE: u8 = 2;

/// Keeps any program within an API's rate limits.
#[derive(Parser)]
#[command(name = "headroom", version)]
enum Command {
    /// Runs a gateway that forwards requests to an API at the pace that it allows.
    Serve(serve::Args),
    /// Checks a configuration file, and the secrets that it names, without starting anything.
    Check(serve::CheckArgs),
    Run(run::Args),
    Bulk(bulk::Args),
    Explain(explain::Options),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::command(args),
        Command::Check(args) => serve::check(args),
        Command::Run(args) => run::command(args),
        Command::Bulk(args) => Ok(bulk::command(args)),
        Command::Explain(options) => Ok(explain::command(options)),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("error: {error}"));
        ExitCode::from(UNUSABLE)
    })
}

/// Unlike `eprintln!`, this does not panic when the terminal or pipe has gone.
pub(crate) fn say(text: impl fmt::Display) {
    writeln!(io::stderr(), "{text}").ok();
}
