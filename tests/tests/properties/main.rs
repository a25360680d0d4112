//! Drives stacks of layers through random traffic and random trouble, on the paused clock.
//!
//! `SEEDS=7..8` runs one seed again, and `SEEDS=0..100000` searches further. A seed fixes the
//! stack, the calls and the provider's dice, but not the layers' own jitter.

mod caller;
mod properties;
mod provider;
mod replies;
mod stack;

use std::{env, ops::Range, panic, time::Duration};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    caller::Plan,
    properties::Run,
    provider::Provider,
    stack::{Layout, Part, Part::*, Stack},
};

const DEFAULT_SEEDS: Range<u64> = 0..40;

const USUAL_ORDER: [Part; 6] = [Budget, Fallback, Retry, Pacer, Gate, Classify];

#[test]
fn the_preset() {
    for_each_seed(|_| Layout::preset(&[]));
}

#[test]
fn the_preset_with_fallback() {
    for_each_seed(|_| Layout::preset(&[Fallback]));
}

#[test]
fn the_preset_with_a_pool() {
    for_each_seed(|_| Layout::preset(&[Pool]));
}

#[test]
fn the_preset_with_everything() {
    for_each_seed(|_| Layout::preset(&[Cache, Batch, Fallback, Pool]));
}

#[test]
fn separate_layers_in_the_usual_order() {
    for_each_seed(|rng| Layout::separate(USUAL_ORDER).thinned(rng));
}

#[test]
fn a_timeout_between_any_two_layers() {
    for_each_seed(|rng| Layout::separate(USUAL_ORDER).with_timeout(rng));
}

#[test]
fn layers_in_any_order() {
    for_each_seed(|rng| {
        let parts = USUAL_ORDER
            .into_iter()
            .chain([Cache, Batch, Retry, Timeout]);
        Layout::separate(parts).thinned(rng).shuffled(rng)
    });
}

fn for_each_seed(layout: fn(&mut StdRng) -> Layout) {
    let fails = |seed: &u64| {
        let mut rng = StdRng::seed_from_u64(*seed);
        let layout = layout(&mut rng);
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| run(layout.clone(), rng)));
        let name_it = |_: &_| eprintln!("SEEDS={seed}..{} fails on {layout:?}", seed + 1);
        outcome.inspect_err(name_it).is_err()
    };
    let failed: Vec<_> = seeds().filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

fn seeds() -> Range<u64> {
    let Ok(range) = env::var("SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let (from, to) = range.split_once("..").expect("SEEDS is like 0..1000");
    from.parse().unwrap()..to.parse().unwrap()
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(layout: Layout, mut rng: StdRng) {
    let provider = Provider::new(&mut rng);
    let stack = Stack::new(layout, &provider, &mut rng);
    let spread = [1, 2_000, 60_000][rng.random_range(0..3)];
    // Most runs are kept short, as waiting out ten minutes of outage takes many steps.
    let usual_deadline = rng.random_bool(0.85).then_some(Duration::from_secs(50));
    let plans: Vec<_> = (0..rng.random_range(1..40))
        .map(|id| Plan::new(id, spread, usual_deadline, &mut rng))
        .collect();

    let call = |plan: &Plan| {
        tokio::spawn(
            plan.clone()
                .carry_out(stack.client.clone(), provider.clone()),
        )
    };
    let endings = join_all(plans.iter().map(call)).await;
    let run = Run {
        endings: endings.into_iter().map(Result::unwrap).collect(),
        sends: provider.sends(),
        plans,
        stack,
    };
    run.check();
    run.stack
        .assert_forgotten_calls_block_nobody(&provider)
        .await;
    drop(run.endings);
    run.stack.assert_nothing_leaked(&provider).await;
}
