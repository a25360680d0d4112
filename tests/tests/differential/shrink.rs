//! Makes a failing world as small as it can be while it still fails.

use crate::{
    verdict::{Harm, Verdict, judge},
    world::{Fault, Flow, Scope, World},
};

/// Under this, a median or a share says little.
const FEWEST_CALLS: usize = 12;

pub(crate) fn shrink(mut world: World, mut harm: Harm) -> (World, Harm) {
    loop {
        let still_fails = |smaller: World| match judge(&smaller) {
            Verdict::Failed(found) if found.measure == harm.measure => Some((smaller, found)),
            _ => None,
        };
        match simpler_worlds(&world).into_iter().find_map(still_fails) {
            Some(smaller) => (world, harm) = smaller,
            None => return (world, harm),
        }
    }
}

/// The worlds that are one step simpler, the largest steps first.
fn simpler_worlds(world: &World) -> Vec<World> {
    let mut worlds = Vec::new();
    let mut add = |change: &dyn Fn(&mut World)| {
        let mut changed = world.clone();
        change(&mut changed);
        if changed != *world {
            worlds.push(changed);
        }
    };
    for index in 0..world.faults.len() {
        add(&|world| _ = world.faults.remove(index));
    }
    for index in 0..world.flows.len() {
        add(&|world| _ = world.flows.remove(index));
    }
    for index in 0..world.setup.len() {
        add(&|world| _ = world.setup.remove(index));
    }
    for index in 0..world.faults.len() {
        add(&|world| match &mut world.faults[index] {
            Fault::Outage { scope, .. } | Fault::Limit(scope, ..) => *scope = Scope::All,
            Fault::Always(..) | Fault::Once { .. } => {}
        });
    }
    let steps: [fn(&mut Flow); 9] = [
        |flow| flow.calls = (flow.calls / 2).max(FEWEST_CALLS).min(flow.calls),
        |flow| flow.tenants = Flow::USUAL.tenants,
        |flow| flow.key = Flow::USUAL.key,
        |flow| flow.model = Flow::USUAL.model,
        |flow| flow.route = Flow::USUAL.route,
        |flow| flow.start = Flow::USUAL.start,
        |flow| flow.latency = Flow::USUAL.latency,
        |flow| flow.workload = Flow::USUAL.workload,
        |flow| flow.arrivals = Flow::USUAL.arrivals,
    ];
    for step in steps {
        for index in 0..world.flows.len() {
            add(&|world| step(&mut world.flows[index]));
        }
    }
    worlds
}
