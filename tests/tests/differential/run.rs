//! Plays a world's traffic through one client, on the paused clock.

use std::{fmt::Write, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::Instant};
use tower_headroom::Stop;

use crate::{
    server::{Exchange, Server},
    world::{Arrivals, Call, Lane, World},
};

/// A worker rests at least this long after a failure. Otherwise the client that says no sooner
/// would run through more of its calls during an outage.
const REST_AFTER_FAILURE: u64 = 1_000;

/// Longer than any call can take.
const NEVER: Duration = Duration::from_secs(30 * 86_400);

pub(crate) trait Client: Clone + Send + Sync + 'static {
    /// Makes the call, and says why it gave up, if it did.
    fn call(&self, call: &Call) -> impl Future<Output = Option<Stop>> + Send;
}

/// The way to a world's server.
#[derive(Clone)]
pub(crate) struct Network {
    start: Instant,
    server: Arc<Mutex<Server>>,
}

impl Network {
    pub(crate) fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    pub(crate) async fn sleep_until(&self, time: u64) {
        if time > self.now() {
            tokio::time::sleep_until(self.start + Duration::from_millis(time)).await;
        }
    }

    pub(crate) async fn send(&self, call: &Call, lane: Lane) -> Exchange {
        let send = self.server.lock().receive(call, lane, self.now());
        self.sleep_until(send.answered_at).await;
        send
    }
}

/// What became of a call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outcome {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) first_sent_at: Option<u64>,
    /// When the send that succeeded left.
    pub(crate) served_at: Option<u64>,
    pub(crate) stop: Option<Stop>,
}

pub(crate) struct Run {
    /// By the id of the call.
    pub(crate) outcomes: Vec<Outcome>,
    pub(crate) sends: Vec<Exchange>,
}

impl Run {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    pub(crate) async fn new<C: Client>(world: &World, client: impl FnOnce(Network) -> C) -> Self {
        let network = Network {
            start: Instant::now(),
            server: Arc::new(Mutex::new(Server::new(world))),
        };
        let client = client(network.clone());
        let mut callers = JoinSet::new();
        for (start, pause, calls) in schedule(world) {
            callers.spawn(call_in_turn(
                client.clone(),
                network.clone(),
                start,
                pause,
                calls,
            ));
        }
        let ended = tokio::time::timeout(NEVER, callers.join_all()).await;
        let mut ended = ended.expect("a call never ends").concat();
        ended.sort_unstable_by_key(|(id, _)| *id);

        let mut outcomes: Vec<_> = ended.into_iter().map(|(_, outcome)| outcome).collect();
        let sends = std::mem::take(&mut network.server.lock().sends);
        for send in &sends {
            let outcome = &mut outcomes[send.call];
            outcome.first_sent_at.get_or_insert(send.at);
            outcome.served_at = send.failure.is_none().then_some(send.at);
        }
        Self { outcomes, sends }
    }

    /// A line for each send, and for each call that failed.
    pub(crate) fn trace(&self) -> String {
        let mut lines = Vec::new();
        for send in &self.sends {
            let (id, Lane { account, model }) = (send.call, send.lane);
            let age = send.at - self.outcomes[id].start;
            let mut line = format!("#{id} +{age} ms to {account:?} {model:?}: ");
            match send.failure {
                Some((failure, _)) => write!(line, "{failure:?}, hint {:?}", send.hint).unwrap(),
                None => write!(line, "ok at {}", send.answered_at).unwrap(),
            }
            if let Some(quota) = send.quota {
                write!(line, ", {} left", quota.remaining).unwrap();
            }
            lines.push((send.at, line));
        }
        for (id, outcome) in self.outcomes.iter().enumerate() {
            if outcome.served_at.is_none() {
                let age = outcome.end - outcome.start;
                lines.push((
                    outcome.end,
                    format!("#{id} +{age} ms FAILS: {:?}", outcome.stop),
                ));
            }
        }
        lines.sort_by_key(|(at, _)| *at);
        let lines = lines.iter().map(|(at, line)| format!("{at:>9} {line}\n"));
        lines.collect()
    }
}

/// Each caller's start, its pause between calls, and its calls.
fn schedule(world: &World) -> Vec<(u64, u64, Vec<Call>)> {
    let (mut all, mut callers) = (world.calls().into_iter(), Vec::new());
    for flow in &world.flows {
        let calls: Vec<_> = all.by_ref().take(flow.calls).collect();
        match flow.arrivals {
            Arrivals::Poisson { gap } => {
                let mut at = flow.start;
                for call in calls {
                    callers.push((at, 0, vec![call]));
                    at += (-(1.0 - world.chance(("gap", call.id))).ln() * gap as f64) as u64;
                }
            }
            Arrivals::Bursts { size, gap } => {
                let at = |index| flow.start + (index / size) as u64 * gap;
                let calls = calls.into_iter().enumerate();
                callers.extend(calls.map(|(index, call)| (at(index), 0, vec![call])));
            }
            Arrivals::Loop { workers, pause } => {
                let share = |worker| {
                    calls
                        .iter()
                        .skip(worker)
                        .step_by(workers)
                        .copied()
                        .collect()
                };
                callers.extend((0..workers).map(|worker| (flow.start, pause, share(worker))));
            }
        }
    }
    callers
}

async fn call_in_turn(
    client: impl Client,
    network: Network,
    mut next: u64,
    pause: u64,
    calls: Vec<Call>,
) -> Vec<(usize, Outcome)> {
    let mut outcomes = Vec::new();
    for call in calls {
        network.sleep_until(next).await;
        let start = network.now();
        let stop = client.call(&call).await;
        let end = network.now();
        next = end + pause.max(stop.map_or(0, |_| REST_AFTER_FAILURE));
        outcomes.push((
            call.id,
            Outcome {
                start,
                end,
                stop,
                ..Outcome::default()
            },
        ));
    }
    outcomes
}
