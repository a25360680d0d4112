//! What the layers cost for each call, beside their peers, against an in-process service.
//!
//! `cargo bench --bench overhead -- [calls|bodies|threads|scale|pools|memory]` runs some parts.

mod bodies;
mod calls;
mod fixture;
mod peers;
mod pools;
mod scale;
mod timing;

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    // `cargo test` runs a benchmark without this flag, and only to see that it starts.
    if !args.iter().any(|arg| arg == "--bench") {
        return;
    }
    let names: Vec<_> = args.iter().filter(|arg| !arg.starts_with('-')).collect();
    // The comparison goes last, so that its verdict is the closing line.
    let parts: [(&str, fn()); 6] = [
        ("bodies", bodies::run),
        ("threads", scale::threads),
        ("scale", scale::queues_and_lanes),
        ("pools", pools::run),
        ("memory", scale::memory),
        ("calls", calls::run),
    ];
    for (name, run) in parts {
        if names.is_empty() || names.iter().any(|chosen| *chosen == name) {
            run();
        }
    }
}
