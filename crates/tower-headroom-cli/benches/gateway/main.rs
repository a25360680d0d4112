//! `headroom serve`, with its defaults, beside nginx as a bare proxy. It needs Linux and `nginx`.
//!
//! ```sh
//! cargo bench -p tower-headroom-cli --bench gateway
//! ```
//!
//! The load, the proxy and the upstream share the machine, so calls a second understate the gap
//! between two proxies. The CPU time that the proxy takes for a call does not.

mod load;
mod proxy;
mod upstream;

use std::{env, net::SocketAddr, time::Duration};

use tower::BoxError;

use self::{load::Call, proxy::Proxy};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(2);
const CONNECTIONS: usize = 32;
const OPEN_STREAMS: usize = 10_000;
const OTHER_FILES: u64 = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let files = rlimit::increase_nofile_limit(1 << 20)?;
    let upstream = upstream::start()?;
    throughput(upstream).await?;
    latency(upstream).await?;
    // Each stream takes two descriptors.
    memory(
        upstream,
        OPEN_STREAMS.min(files.saturating_sub(OTHER_FILES) as usize / 2),
    )
    .await
}

async fn throughput(upstream: SocketAddr) -> Result<(), BoxError> {
    println!("| Load | nginx, calls/s | headroom | Ratio | nginx, CPU µs a call | headroom |");
    println!("|---|---|---|---|---|---|");
    for (name, call) in [
        ("1 KB prompts", Call::new("", 1_000)),
        ("200 KB prompts", Call::new("", 200_000)),
        ("1 KB, no quota headers", Call::new(upstream::SILENT, 1_000)),
        ("Streams of 100 events", Call::new(upstream::STREAM, 1_000)),
    ] {
        let proxies = Proxy::both(upstream, &[]).await?;
        let (mut rates, mut costs) = ([vec![], vec![]], [vec![], vec![]]);
        // The first round warms up.
        for round in 0..=ROUNDS {
            for (at, proxy) in proxies.iter().enumerate() {
                let before = proxy.cpu_time()?;
                let calls = load::saturate(proxy.address, &call, CONNECTIONS, ROUND).await? as f64;
                if round > 0 {
                    rates[at].push(calls / ROUND.as_secs_f64());
                    costs[at].push((proxy.cpu_time()? - before).as_micros() as f64 / calls);
                }
            }
        }
        let [nginx, ours] = rates.map(|mut rates| quantile(&mut rates, 0.5));
        let [its_cost, our_cost] = costs.map(|mut costs| quantile(&mut costs, 0.5));
        let ratio = ours / nginx;
        println!(
            "| {name} | {nginx:.0} | {ours:.0} | {ratio:.2} | {its_cost:.0} | {our_cost:.0} |"
        );
    }
    Ok(())
}

async fn latency(upstream: SocketAddr) -> Result<(), BoxError> {
    let ([nginx, ours], call) = (Proxy::both(upstream, &[]).await?, Call::new("", 1_000));
    let mut times = [vec![], vec![], vec![]];
    for round in 0..=ROUNDS {
        for (times, address) in times
            .iter_mut()
            .zip([upstream, nginx.address, ours.address])
        {
            let taken = load::one_a_millisecond(address, &call, ROUND).await?;
            times.extend(
                taken
                    .iter()
                    .filter(|_| round > 0)
                    .map(|it| it.as_micros() as f64),
            );
        }
    }
    println!(
        "\n| At 1,000 calls/s | Direct, µs | Added by nginx | Added by headroom |\n|---|---|---|---|"
    );
    for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
        let [direct, nginx, ours] = times.each_mut().map(|times| quantile(times, share));
        println!(
            "| {name} | {direct:.0} | {:.0} | {:.0} |",
            nginx - direct,
            ours - direct
        );
    }
    Ok(())
}

async fn memory(upstream: SocketAddr, streams: usize) -> Result<(), BoxError> {
    println!(
        "\n| Memory | Idle, MiB | With {streams} open streams | KiB a stream |\n|---|---|---|---|"
    );
    let proxies = Proxy::both(upstream, &["--max-concurrency", &streams.to_string()]).await?;
    for (name, proxy) in ["nginx", "headroom"].into_iter().zip(proxies) {
        let idle = proxy.resident_kib()?;
        let _open =
            load::hold(proxy.address, &Call::new(upstream::ENDLESS, 1_000), streams).await?;
        let busy = proxy.resident_kib()?;
        let each = busy.saturating_sub(idle) / streams as u64;
        println!("| {name} | {} | {} | {each} |", idle / 1024, busy / 1024);
    }
    Ok(())
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
