//! Checks that the preset does no harm: in random worlds, it serves what a plain retry loop serves,
//! and not much later. `verdict.rs` has the exact bar, and `exceptions.rs` what is forgiven.
//!
//! ```sh
//! SEEDS=0..20000 cargo test --release --test differential random -- --nocapture
//! ```
//!
//! `SEEDS=7,9` runs single worlds again. The first few failures are shrunk (`SHRINK=20` for more), and printed as tests for `kept.rs`.
//! With `TRACE=1`, the sends of both sides are printed too, for the shrunk world if there is one.

mod draw;
mod exceptions;
mod failures;
#[rustfmt::skip]
mod kept;
mod plain;
mod preset;
mod run;
mod server;
mod shrink;
mod verdict;
mod world;

use std::{collections::BTreeMap, env, ops::Range, panic};

use crate::{
    preset::Budget,
    verdict::{Verdict, judge},
    world::World,
};

const DEFAULT_SEEDS: Range<u64> = 0..100;

#[test]
fn random_worlds_come_to_no_harm() {
    let to_shrink = env::var("SHRINK").map_or(3, |count| count.parse().unwrap());
    let mut summary = BTreeMap::<String, usize>::new();
    let mut count = |what: &str| *summary.entry(what.into()).or_default() += 1;
    let mut failed = Vec::new();
    for seed in seeds() {
        let mut world = draw::world(seed);
        match panic::catch_unwind(|| judge(&world)) {
            Ok(Verdict::Passed(exceptions)) if exceptions.is_empty() => count("passed outright"),
            Ok(Verdict::Passed(exceptions)) => count(&format!("passed, given {exceptions:?}")),
            Ok(Verdict::WithinJitter) => count("passed, within jitter of the bar"),
            Ok(Verdict::Failed(mut harm)) => {
                count(&format!("FAILED on {:?} {:?}", harm.group, harm.measure));
                println!("SEEDS={seed} fails. {harm}, with {:?}", world.faults);
                if failed.len() < to_shrink {
                    (world, harm) = shrink::shrink(world, harm);
                    println!("// {harm}\n#[test]\nfn seed_{seed}() {{\ncheck({world});\n}}\n");
                }
                failed.push(seed);
            }
            Err(_) => {
                count("FAILED with a panic");
                println!("SEEDS={seed} panics in {world}");
                failed.push(seed);
            }
        }
        trace_if_asked(&world);
    }
    println!("Of {} worlds:", seeds().len());
    for (what, worlds) in summary {
        println!("{worlds:>7} {what}");
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[track_caller]
fn check(world: World) {
    trace_if_asked(&world);
    if let Verdict::Failed(harm) = judge(&world) {
        panic!("{harm}");
    }
}

fn trace_if_asked(world: &World) {
    if env::var_os("TRACE").is_some() {
        println!("{world}");
        println!("The preset:\n{}", preset::run(world, Budget::Usual).trace());
        println!("The plain loop:\n{}", plain::run(world, 0).trace());
    }
}

fn seeds() -> Vec<u64> {
    let Ok(list) = env::var("SEEDS") else {
        return DEFAULT_SEEDS.collect();
    };
    let number = |text: &str| {
        text.trim()
            .parse::<u64>()
            .expect("SEEDS is like 0..1000 or 7,9")
    };
    let range = |text: &str| match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(text)..number(text) + 1,
    };
    list.split(',').flat_map(range).collect()
}
