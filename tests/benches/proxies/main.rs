//! Sends a bulk job through real nginx and HAProxy, with tower-headroom and with plainer clients.
//!
//! `cargo bench --bench proxies` needs both programs, and takes about five minutes of real time.

mod proxy;

use std::{io, num::NonZeroU32, sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use governor::{DefaultDirectRateLimiter, RateLimiter, clock::Clock};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, sleep},
};
use tower::{Layer, ServiceExt};
use tower_headroom::{Body, HeadroomLayer, HttpService};
use tower_headroom_test::{Mock, Reply, serve};

use crate::proxy::{Limiter, Proxy};

/// The calls a second that each limiter comes to.
const RATE: usize = 20;

/// The seconds that a client needs if it knows everything.
const SECONDS: usize = 45;

const LATENCY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    Ours,
    Backoff,
    Semaphore,
    Governor,
}

const CLIENTS: [(Client, &str); 4] = [
    (Client::Ours, "tower-headroom"),
    (Client::Backoff, "Plain backoff"),
    (Client::Semaphore, "Backoff behind a semaphore of 64"),
    (Client::Governor, "governor, told the rate"),
];

/// Each limiter, with the calls that it takes at once at the start.
fn limiters() -> [(&'static str, Limiter, usize); 4] {
    let slots = RATE / 2;
    let zone = "limit_conn_zone $server_port zone=all:1m;".into();
    [
        ("nginx `limit_req`", Limiter::nginx_rate(RATE, ""), 1),
        (
            "The same with a burst of 40",
            Limiter::nginx_rate(RATE, "burst=40 nodelay"),
            41,
        ),
        (
            "nginx `limit_conn`",
            Limiter::Nginx(zone, format!("limit_conn all {slots};")),
            slots,
        ),
        ("HAProxy, over 5 s", Limiter::HaProxy(RATE * 5, 5), 1),
    ]
}

#[tokio::main]
async fn main() -> io::Result<()> {
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let mut columns = Vec::new();
    for (client, name) in CLIENTS {
        eprintln!("running {name}");
        let runs = limiters().map(|(_, limiter, opening)| run(client, limiter, opening));
        columns.push(try_join_all(runs).await?);
    }
    println!("Refused calls per 100 requests / pace, %\n");
    println!(
        "| Limiter | {} |\n|---|---|---|---|---|",
        CLIENTS.map(|it| it.1).join(" | ")
    );
    for (row, (name, ..)) in limiters().iter().enumerate() {
        let cells: Vec<_> = columns.iter().map(|cells| cells[row].as_str()).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

async fn run(client: Client, limiter: Limiter, opening: usize) -> io::Result<String> {
    let upstream = serve(Mock::new([]).then_always(Reply::ok().after(LATENCY))).await?;
    let proxy = Arc::new(Proxy::start(&limiter, upstream.address()).await?);
    let (count, start) = (RATE * SECONDS + opening, Instant::now());

    let (plain, peer) = (proxy.client(), Arc::new(Peer::new(client)));
    let ours = HeadroomLayer::new().layer(plain.clone());
    let send = |number| {
        let (proxy, plain, ours, peer) = (proxy.clone(), plain.clone(), ours.clone(), peer.clone());
        tokio::spawn(async move {
            match client {
                Client::Ours => (ours.oneshot(proxy.request(number)).await)
                    .is_ok_and(|it| it.status().is_success()),
                _ => peer.send(plain, &proxy, number).await,
            }
        })
    };
    let outcomes = join_all((0..count).map(send)).await;
    let served = outcomes.iter().filter(|it| matches!(it, Ok(true))).count();

    let per_100 = |calls: usize| 100.0 * calls as f64 / count as f64;
    let pace = 100.0 * (SECONDS as f64 + LATENCY.as_secs_f64()) / start.elapsed().as_secs_f64();
    Ok(match served == count {
        true => format!("{:.1} / {pace:.0}", per_100(proxy.refused())),
        false => format!(
            "{:.1} / {:.0}% served",
            per_100(proxy.refused()),
            per_100(served).floor()
        ),
    })
}

/// A client with the official SDKs' backoff, and ten times their retries.
struct Peer {
    slots: Semaphore,
    /// governor has no queue. This lock keeps hundreds of waiters from racing for each cell.
    governor: Option<Mutex<DefaultDirectRateLimiter>>,
}

impl Peer {
    fn new(client: Client) -> Self {
        let rate = NonZeroU32::new(RATE as u32).expect("the rate is not zero");
        let quota = governor::Quota::per_second(rate).allow_burst(NonZeroU32::MIN);
        Self {
            slots: Semaphore::new(if client == Client::Semaphore {
                64
            } else {
                Semaphore::MAX_PERMITS
            }),
            governor: (client == Client::Governor).then(|| RateLimiter::direct(quota).into()),
        }
    }

    async fn send(&self, client: impl HttpService, proxy: &Proxy, number: usize) -> bool {
        let _slot = self.slots.acquire().await;
        for retries in 0..=20 {
            if let Some(governor) = &self.governor {
                let governor = governor.lock().await;
                while let Err(later) = governor.check() {
                    sleep(later.wait_time_from(governor.clock().now())).await;
                }
            }
            let response = client
                .clone()
                .oneshot(proxy.request(number).map(Body::new))
                .await;
            if response.is_ok_and(|response| response.status().is_success()) {
                return true;
            }
            let longest = Duration::from_millis(500 << retries.min(4));
            sleep(longest.mul_f64(rand::random())).await;
        }
        false
    }
}
