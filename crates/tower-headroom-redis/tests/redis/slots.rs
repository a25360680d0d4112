//! A ceiling holds for all processes together.

use tower_headroom::{ModelFallbackLayer, Target};
use tower_headroom_test::{Mock, Reply};

use crate::{server::Redis, support::*};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn taking(seconds: f64) -> Mock {
    Mock::new([]).then_always(Reply::ok().after(secs(seconds)))
}

async fn until_each_has_sent(mock: &Mock, calls: usize) {
    let before = NAMES.map(|name| calls_saying(mock, name));
    let has_sent = |(name, before)| calls_saying(mock, name) >= before + calls;
    until("each has had its turn", async || {
        NAMES.into_iter().zip(before).all(has_sent)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_are_filled_and_never_exceeded_even_by_a_flush() {
    let (redis, mock) = (Redis::start(), taking(0.1));
    let _work = NAMES.map(|name| Process::with(gated(6), store(&redis), &mock).keep_busy(20, name));
    until_each_has_sent(&mock, 30).await;
    assert_eq!(mock.peak_in_flight(), 6);

    redis.command(&["FLUSHALL"]);
    until_each_has_sent(&mock, 40).await;
    assert_eq!(mock.peak_in_flight(), 6);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_slot_goes_round_three_processes() {
    let (redis, mock) = (Redis::start(), taking(0.05));
    let _work = NAMES.map(|name| Process::with(gated(1), store(&redis), &mock).keep_busy(5, name));
    until_each_has_sent(&mock, 10).await;
    assert_eq!(mock.peak_in_flight(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slot_is_kept_while_its_holder_lives_and_freed_when_it_dies() {
    let (redis, endless) = (Redis::start(), taking(3_600.0));
    let holder = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let process = Process::with(gated(1), store(&redis), &endless);
    holder.spawn(async move { process.spawn(hello()).await });
    until("the slot is taken", async || endless.in_flight() == 1).await;

    let mock = Mock::new([]);
    let _waiting = Process::with(gated(1), store(&redis), &mock).spawn(hello());
    pass(4.0).await;
    let (sent, (scripts, _)) = (mock.calls().len(), redis.counts());
    // Its tasks end without a farewell.
    holder.shutdown_background();
    assert_eq!(sent, 0);
    assert!(scripts < 100, "{scripts} scripts while one waited");
    until("the lease has run out", async || mock.calls().len() == 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_learned_ceiling_reaches_a_newcomer() {
    let redis = Redis::start();
    let refusal = Reply::new(429).body(r#"{"error":{"message":"Too many concurrent requests"}}"#);
    let mock = Mock::new(vec![Reply::ok().after(secs(60.0)); 4]).then_always(refusal);
    // One refused request would not show a ceiling.
    let _work = Process::new(&redis, &mock).keep_busy(10, "a");
    until_stored(&redis, "ceiling").await;

    let newcomer = Process::new(&redis, &Mock::new([]));
    let _call = newcomer.spawn(hello());
    let ceiling = || newcomer.lane().and_then(|lane| lane.ceiling);
    until("it has heard", async || {
        ceiling().is_some_and(|ceiling| ceiling <= 4)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_wait_for_a_free_slot_sends_nobody_to_a_spare_model() {
    let (redis, mock) = (Redis::start(), taking(0.5));
    let layer = gated(64).fallback(ModelFallbackLayer::new().target(Target::model("spare")));
    let process = Process::with(layer, store(&redis), &mock);
    let first = process.spawn(urgent());
    until("it has joined", async || mock.in_flight() == 1).await;

    for call in [(); 6]
        .map(|()| process.spawn(urgent()))
        .into_iter()
        .chain([first])
    {
        assert_eq!(call.await.unwrap().status(), 200);
    }
    assert!(
        mock.calls()
            .iter()
            .all(|call| call.json()["model"] == "main")
    );
}
