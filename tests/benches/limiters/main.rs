//! Runs tower-headroom against simulated limiters of every shape, on a paused clock.
//!
//! `cargo bench --bench limiters -- --help` lists the options.

mod awkward;
mod random;
mod world;

use std::collections::BTreeMap;

use clap::{Parser, Subcommand};
use rayon::prelude::*;

use crate::random::{Draw, quantile};
use crate::world::Outcome;

/// The fastest limiter that is drawn, in calls a second.
const FASTEST: f64 = 500.0;

/// Prints how much of each quota is used and how many calls are refused, as Markdown tables.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench limiters --")]
struct Options {
    #[command(subcommand)]
    part: Option<Part>,
    /// The first seed
    #[arg(long, short, default_value_t = 1, global = true)]
    first_seed: u32,
    /// How many limiters to draw for each number of clients
    #[arg(long, short, default_value_t = 200, global = true, value_parser = clap::value_parser!(u32).range(1..))]
    draws: u32,
    /// Passed by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Subcommand)]
enum Part {
    /// Limiters that are easy to misread
    Awkward,
    /// Random limiters with one client
    Alone,
    /// Random limiters with 2 to 8 independent clients
    Shared,
    /// The calls in each second at the random limiter of the first seed
    Timeline { clients: usize },
}

fn main() {
    let options = Options::parse();
    let first = u64::from(options.first_seed);
    let seeds = first..first + u64::from(options.draws);
    let runs = |part| options.part.map_or(options.bench, |chosen| chosen == part);
    if runs(Part::Awkward) {
        print_awkward(first);
    }
    if runs(Part::Alone) {
        print_random("One client", seeds.clone(), |_| 1);
    }
    if runs(Part::Shared) {
        print_random("2 to 8 clients", seeds, |seed| 2 + seed as usize % 7);
    }
    if let Some(Part::Timeline { clients }) = options.part {
        let world = random::draw(first, clients.max(1), FASTEST).world;
        println!(
            "{}\n\n| Second | Accepted | Refused |\n|---|---|---|",
            world.about
        );
        for step in world.run(first).timeline {
            println!(
                "| {} | {} | {} |",
                step.start.as_secs(),
                step.accepted,
                step.refused
            );
        }
    }
}

fn print_awkward(first_seed: u64) {
    println!("The worst of 3 seeds.\n");
    println!("| Limiter | Quota used, % | Refused per 100 | Lost |\n|---|---|---|---|");
    for (world, _) in awkward::all() {
        let seeds = (first_seed..first_seed + 3).into_par_iter();
        let runs: Vec<_> = seeds.map(|seed| world.run(seed)).collect();
        let used = quantile(runs.iter().map(|run| run.used), 0.0);
        let refused = quantile(runs.iter().map(|run| run.refused), 1.0);
        let lost: usize = runs.iter().map(|run| run.lost).sum();
        println!("| {} | {used:.1} | {refused:.1} | {lost} |", world.about);
    }
    println!();
}

fn print_random(title: &str, seeds: std::ops::Range<u64>, clients: fn(u64) -> usize) {
    let run = |seed| {
        let Draw { world, classes } = random::draw(seed, clients(seed), FASTEST);
        let outcome = world.run(seed);
        if outcome.used < 85.0 || outcome.lost > 0 {
            let Outcome {
                used,
                refused,
                lost,
                ..
            } = outcome;
            let (clients, about) = (world.clients, world.about);
            eprintln!(
                "seed {seed}, {clients} clients: {used:.1}%, {refused:.1} refused, {lost} lost: {about}"
            );
        }
        (classes, outcome)
    };
    let runs: Vec<_> = seeds.into_par_iter().map(run).collect();

    let mut classes = BTreeMap::<_, Vec<&Outcome>>::new();
    for (names, outcome) in &runs {
        for class in names.iter().chain(&["all"]).enumerate() {
            classes.entry(class).or_default().push(outcome);
        }
    }
    println!("Each cell is the median, then the worst twentieth.\n");
    println!(
        "| {title} | Limiters | Quota used, % | Refused per 100 | Lost |\n|---|---|---|---|---|"
    );
    for ((_, class), runs) in classes {
        let used = [0.5, 0.05].map(|share| quantile(runs.iter().map(|run| run.used), share));
        let refused = [0.5, 0.95].map(|share| quantile(runs.iter().map(|run| run.refused), share));
        let (count, lost) = (runs.len(), runs.iter().map(|run| run.lost).sum::<usize>());
        println!(
            "| {class} | {count} | {:.1}, {:.1} | {:.1}, {:.1} | {lost} |",
            used[0], used[1], refused[0], refused[1],
        );
    }
    println!();
}
