//! The command line.

use std::process::ExitCode;

use clap::Parser;

use crate::{bulk, explain, gateway};

/// Keeps any program within an API's rate limits.
#[derive(Parser)]
#[command(name = "headroom", version)]
enum Command {
    Serve(gateway::Args),
    Bulk(bulk::Args),
    Explain(explain::Options),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    match Command::parse() {
        Command::Serve(args) => match gateway::command(args) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {error}");
                ExitCode::FAILURE
            }
        },
        Command::Bulk(args) => bulk::command(args),
        Command::Explain(options) => explain::command(options),
    }
}
