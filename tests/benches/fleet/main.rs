//! Many processes on one quota, through a crash and a restart of Redis: `cargo bench --bench fleet`.
//!
//! It needs `redis-server`. The provider is simulated, on loopback.

mod latency;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../crates/tower-headroom-redis/tests/redis/server/mod.rs"]
mod server;
mod worker;

use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use tower::BoxError;
use tower_headroom_test::{Dialect, Limit, Provider, Quota, Unit, serve};

use self::{server::Redis, worker::Worker};

const PROCESSES: usize = 16;

const REQUESTS_PER_MINUTE: u64 = 12_000;

/// How long the processes make new requests.
const RUN: Duration = Duration::from_secs(30);

const KILL_AT: Duration = Duration::from_secs(12);

const REDIS_STOPS_AT: Duration = Duration::from_secs(15);

const REDIS_STARTS_AT: Duration = Duration::from_secs(17);

#[derive(Parser)]
struct Options {
    /// What the processes know of the quota.
    #[arg(long, value_enum, default_value = "headers")]
    knowing: Knowledge,
    /// Run without Redis, for comparison.
    #[arg(long)]
    apart: bool,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Be one of the processes.
    #[arg(long, hide = true)]
    worker: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Knowledge {
    /// The provider sends rate-limit headers.
    Headers,
    /// It sends none, and each process states the limit.
    Stated,
    /// It sends none, and no limit is stated.
    Nothing,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let options = Options::parse();
    if options.worker {
        return worker::work(&options).await;
    }
    let mut redis = Redis::start();
    race(&options, &mut redis).await?;
    latency::report(&redis).await
}

async fn race(options: &Options, redis: &mut Redis) -> Result<(), BoxError> {
    let workers = (0..PROCESSES).map(|_| Worker::spawn());
    let mut workers = workers.collect::<Result<Vec<_>, _>>()?;

    // Nearly empty, so that what is measured is the pace and not an opening burst.
    let limit = Limit::per_minute(REQUESTS_PER_MINUTE).starting_with(Duration::from_secs(1));
    let quota = Quota::unlimited().limit(Unit::Requests, limit);
    let dialect = match options.knowing {
        Knowledge::Headers => Dialect::OpenAi,
        Knowledge::Stated | Knowledge::Nothing => Dialect::Silent,
    };
    let provider = Provider::builder(dialect)
        .quota(quota.clone())
        .latency(Duration::from_millis(500), 0.4)
        .seed(options.seed)
        .build();
    let started = Instant::now();
    let server = serve(provider.clone()).await?;
    for worker in &mut workers {
        worker.start(&server.url(), &redis.url())?;
    }

    let at = |time: Duration| tokio::time::sleep_until((started + time).into());
    at(KILL_AT).await;
    workers.pop();
    at(REDIS_STOPS_AT).await;
    let before = redis.counts();
    redis.kill();
    at(REDIS_STARTS_AT).await;
    redis.run();
    at(RUN).await;
    let (in_time, allowance) = (
        provider.stats().accepted,
        quota.allowance(Unit::Requests, started.elapsed()),
    );

    let finish = move || {
        workers
            .into_iter()
            .map(Worker::finish)
            .collect::<Result<Vec<_>, _>>()
    };
    let tallies = tokio::task::spawn_blocking(finish).await??;
    let (stats, after) = (provider.stats(), redis.counts());
    let served = || tallies.iter().map(|tally| tally.served);
    let lost = tallies
        .iter()
        .map(|tally| tally.made - tally.served)
        .sum::<u64>() as f64;
    let used = 100.0 * in_time as f64 / allowance.ok_or("the quota has no limit")?;
    let refused = 100.0 * stats.refused as f64 / (stats.accepted + stats.refused) as f64;
    let per_request = |count: u64| count as f64 / stats.accepted as f64;
    let goal = |is_met| if is_met { "met" } else { "MISSED" };

    println!(
        "| {PROCESSES} processes, {} requests | Result | Goal |\n|---|---|---|",
        stats.accepted
    );
    println!(
        "| Requests lost by survivors | {lost} | 0: {} |",
        goal(lost == 0.0)
    );
    println!("| Quota used | {used:.1}% | 95%: {} |", goal(used >= 95.0));
    println!(
        "| Refused per 100 calls | {refused:.2} | 1: {} |",
        goal(refused <= 1.0)
    );
    println!(
        "| Requests served by one survivor | {} to {} | |",
        served().min().unwrap_or(0),
        served().max().unwrap_or(0)
    );
    println!(
        "| Redis round trips per request | {:.2} | |",
        per_request(before.0 + after.0)
    );
    println!(
        "| Redis commands per request, those inside the script included | {:.2} | |",
        per_request(before.1 + after.1)
    );
    Ok(())
}
