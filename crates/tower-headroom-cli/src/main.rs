//! The `headroom` program.

fn main() -> std::process::ExitCode {
    tower_headroom_cli::main()
}
