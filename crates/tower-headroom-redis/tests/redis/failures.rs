//! Redis is never in the way.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tower_headroom::{HeadroomLayer, LaneStatus};
use tower_headroom_redis::RedisStore;
use tower_headroom_test::{Mock, chat};

use crate::{
    server::{Port, Redis},
    support::*,
};

const TIMEOUT: Duration = Duration::from_millis(300);

/// The timeout, and room for a loaded machine. It is short of the lanes' own last resort.
const LONGEST_CALL: Duration = Duration::from_millis(900);

const RATE: u64 = 20;

fn process(url: &str, mock: &Mock) -> Process {
    let store = RedisStore::new(url).unwrap().timeout(TIMEOUT);
    Process::with(limited(per_second(RATE)), store, mock)
}

async fn assert_goes_on_alone(process: &Process) {
    let first = process.time(chat("first", "Hello")).await;
    assert!(first < LONGEST_CALL, "{first:?}");

    // Each of these opens a lane, and so would ask the store.
    let mut later = Vec::new();
    for lane in 0..9 {
        later.push(process.time(chat(&format!("later-{lane}"), "Hello")).await);
        pass(0.1).await;
    }
    later.sort();
    assert!(later[6] < TIMEOUT / 2, "{later:?}");

    let started = Instant::now();
    for _ in 0..2 * RATE {
        process.time(hello()).await;
    }
    assert!(
        started.elapsed() >= secs(0.9),
        "the limit should still hold"
    );
}

/// A hold that only the store can have told `process` of.
async fn assert_shares_again(process: &Process, redis: &Redis) {
    Process::new(redis, &Mock::new([long_hold()]))
        .send(urgent())
        .await;
    until("sharing has resumed", async || {
        process.send(urgent()).await.status() == 429
    })
    .await;
}

/// `fail` and `mend` come in the middle of a process's work.
async fn survives(fail: impl Fn(&mut Redis), mend: impl Fn(&mut Redis)) {
    let mut redis = Redis::start();
    let process = process(&redis.url(), &Mock::new([]));
    process.time(hello()).await;
    until_stored(&redis, LIMIT_ENTRY).await;

    fail(&mut redis);
    assert_goes_on_alone(&process).await;
    mend(&mut redis);
    assert_shares_again(&process, &redis).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn frozen() {
    survives(|redis| redis.signal("STOP"), |redis| redis.signal("CONT")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn restarted() {
    survives(Redis::kill, Redis::run).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn refusing() {
    let needs_replicas = |count| {
        move |redis: &mut Redis| redis.command(&["CONFIG", "SET", "min-replicas-to-write", count])
    };
    survives(needs_replicas("1"), needs_replicas("0")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn flushed() {
    let flush = |redis: &mut Redis| {
        redis.command(&["FLUSHALL"]);
        redis.command(&["SCRIPT", "FLUSH"]);
    };
    survives(flush, flush).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn absent_at_first() {
    let mut redis = Redis::start();
    redis.kill();
    let process = process(&redis.url(), &Mock::new([]));
    assert_goes_on_alone(&process).await;
    redis.run();
    assert_shares_again(&process, &redis).await;
}

#[test]
#[ignore = "needs redis-server"]
fn a_stopped_server_keeps_its_port() {
    let mut stopped = Redis::start();
    stopped.kill();
    let other = Redis::start();
    assert_ne!(other.url(), stopped.url());
    stopped.run();
    assert_eq!(stopped.query::<String>(&["PING"]), "PONG");
}

#[tokio::test]
async fn never_there() {
    let port = Port::reserve();
    let url = format!("redis://127.0.0.1:{port}");
    assert_goes_on_alone(&process(&url, &Mock::new([]))).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slow() {
    let (redis, delay) = (Redis::start(), watch::Sender::new(Duration::ZERO));
    let url = delaying_proxy(redis.port.address, delay.subscribe()).await;
    let process = process(&url, &Mock::new([]));
    process.time(hello()).await;

    delay.send_replace(TIMEOUT * 4);
    assert_goes_on_alone(&process).await;
    delay.send_replace(Duration::ZERO);
    assert_shares_again(&process, &redis).await;
}

/// The URL of a proxy that holds back each of the server's answers.
async fn delaying_proxy(server: SocketAddr, delay: watch::Receiver<Duration>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(server).await.unwrap();
            let (mut questions, mut to_client) = client.into_split();
            let (mut answers, mut to_server) = server.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut questions, &mut to_server).await });
            let delay = delay.clone();
            tokio::spawn(async move {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = answers.read(&mut buffer).await {
                    let delay = *delay.borrow();
                    tokio::time::sleep(delay).await;
                    to_client.write_all(&buffer[..length]).await.ok();
                }
            });
        }
    });
    url
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flush_loses_no_hold_that_a_request_is_waiting_out() {
    let redis = Redis::start();
    let held = Process::new(&redis, &Mock::new([long_hold()]));
    held.send(urgent()).await;
    let _waiting = held.spawn(hello());
    until_stored(&redis, "barrier:held").await;
    redis.command(&["FLUSHALL"]);
    until_stored(&redis, "barrier:held").await;

    let newcomer = Process::new(&redis, &Mock::new([]));
    newcomer.send(urgent()).await;
    assert_eq!(newcomer.status(), Some(LaneStatus::Held));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_connection_closed_while_idle_costs_no_sharing() {
    let redis = Redis::start();
    let idle = Process::new(&redis, &Mock::new([]));
    idle.time(chat("other", "Hello")).await;
    Process::new(&redis, &Mock::new([long_hold()]))
        .send(urgent())
        .await;
    until_stored(&redis, "barrier:held").await;
    pass(1.5).await;

    redis.command(&["CLIENT", "KILL", "TYPE", "normal"]);
    assert_eq!(idle.send(urgent()).await.status(), 429);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_deadline_shorter_than_the_timeout_is_still_met() {
    let redis = Redis::start();
    redis.signal("STOP");
    let layer = HeadroomLayer::new().deadline(secs(0.05));
    let waited = Process::with(layer, store(&redis), &Mock::new([]))
        .time(urgent())
        .await;
    assert!(waited < LONGEST_CALL, "{waited:?}");
}
