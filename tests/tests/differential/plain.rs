//! The yardstick: a retry loop with the preset's attempts, backoff and deadlines, which obeys hints,
//! repeats no side effect and shares nothing between calls.

use std::sync::Arc;

use tower_headroom::{Stop, Workload};

use crate::{
    failures::Resend,
    run::{Client, Network, Run},
    world::{Call, World},
};

/// Each `round` has its own jitter.
pub(crate) fn run(world: &World, round: usize) -> Run {
    Run::new(world, |network| Plain {
        world: Arc::new(world.clone()),
        network,
        round,
    })
}

#[derive(Clone)]
struct Plain {
    world: Arc<World>,
    network: Network,
    round: usize,
}

impl Client for Plain {
    async fn call(&self, call: &Call) -> Option<Stop> {
        let (attempts, first_backoff, longest_backoff, patience) = match call.flow.workload {
            Workload::Interactive => (2, 250, 2_000, 10_000),
            Workload::Background => (8, 1_000, 60_000, 600_000),
        };
        let deadline = self.network.now() + patience;
        let (route, lanes) = (call.flow.route, self.world.lanes(call));
        let mut was_unanswered = false;
        for attempt in 0.. {
            let lane = lanes[(call.id + attempt) % lanes.len()];
            let exchange = self.network.send(call, lane).await;
            match exchange.failure?.0.resend() {
                Resend::Never => return Some(Stop::Final),
                Resend::Always => {}
                _ if !route.is_safe() => return Some(Stop::Unsafe),
                Resend::IfSafe => {}
                Resend::Unanswered if was_unanswered => return Some(Stop::Unsafe),
                Resend::Unanswered => was_unanswered = !route.is_get(),
            }
            if attempt + 1 == attempts {
                break;
            }
            let (floor, jitter) = match exchange.hint {
                Some(hint) => (hint, (hint / 10).min(1_000)),
                None => (0, (first_backoff << attempt).min(longest_backoff)),
            };
            let random = self.world.chance(("jitter", self.round, call.id, attempt));
            let next = self.network.now() + floor + (random * jitter as f64) as u64;
            if next > deadline {
                return Some(Stop::Deadline);
            }
            self.network.sleep_until(next).await;
        }
        Some(Stop::Attempts)
    }
}
