//! Closing the lanes tells waiters at once, and lets calls in flight finish.

use std::num::NonZero;

use serde_json::json;
use tokio::time::{Instant, timeout};
use tower_headroom::{ConcurrencyGateLayer, HeadroomLayer, Lanes, Refusal};
use tower_headroom_test::{Mock, Reply};

use crate::{fleet::*, support::*};

#[tokio::test(start_paused = true)]
async fn waiters_and_newcomers_are_refused_and_calls_in_flight_finish() {
    for (layer, slots) in [(HeadroomLayer::new(), 2), (pool(2), 4)] {
        let (lanes, start) = (Lanes::new(), Instant::now());
        let gate = ConcurrencyGateLayer::new().max(NonZero::new(2).unwrap());
        let mock = Mock::default().then_always(Reply::ok().after(secs(10.0)));
        let client = layer.lanes(lanes.clone()).gate(gate).layer(mock.clone());
        let calls = client.burst(10, ask);
        pass(3.0).await;

        assert!(!lanes.is_closed());
        lanes.close();
        assert!(lanes.is_closed());
        let newcomer = client.send(ask("Late")).await;
        assert_eq!(
            (newcomer.status, newcomer.refusal()),
            (503, Some(Refusal::ShuttingDown))
        );
        // Another replica may serve it, so an SDK should try again.
        assert!(!newcomer.headers.contains_key("x-should-retry"));

        lanes.drained().await;
        assert_within(start.elapsed().as_secs_f64(), 10.0, 10.5);
        let answers = calls.await;
        assert_eq!((served(&answers), mock.calls().len()), (slots, slots));
        for refused in answers.iter().filter(|answer| answer.status != 200) {
            assert_eq!(refused.refusal(), Some(Refusal::ShuttingDown));
            assert_within(refused.took, 3.0, 3.01);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_between_attempts_gets_its_last_answer_at_once() {
    let (lanes, mock) = (Lanes::new(), Mock::new([throttled_for(60.0)]));
    let call = HeadroomLayer::new()
        .lanes(lanes.clone())
        .layer(mock)
        .spawn(ask("Hello"));
    pass(1.0).await;
    lanes.close();
    let answer = call.await.unwrap();
    assert_eq!(
        (answer.status, answer.refusal()),
        (429, Some(Refusal::ShuttingDown))
    );
    assert_within(answer.took, 1.0, 1.01);
}

#[tokio::test(start_paused = true)]
async fn the_drain_waits_for_the_end_of_a_stream() {
    let word = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
    let (lanes, start) = (Lanes::new(), Instant::now());
    let mock = Mock::new([Reply::events([word; 6]).gap(secs(2.0))]);
    let client = HeadroomLayer::new().lanes(lanes.clone()).layer(mock);
    let call = client.spawn(ask_with(CHAT, "Hello", json!({"stream": true})));
    pass(1.0).await;
    lanes.close();
    lanes.drained().await;
    assert_within(start.elapsed().as_secs_f64(), 10.0, 10.1);
    assert_eq!(call.await.unwrap().text, word.repeat(6));
}

#[tokio::test(start_paused = true)]
async fn idle_lanes_are_drained_at_once() {
    let lanes = Lanes::new();
    lanes.close();
    timeout(secs(0.001), lanes.drained()).await.unwrap();
}
