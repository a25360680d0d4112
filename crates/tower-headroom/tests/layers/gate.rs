use std::num::NonZero;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::time::{Instant, timeout};
use tower_headroom::{
    ConcurrencyGateLayer, Lanes, Refusal, RetryAfterBackoffLayer, Stop, Workload,
};
use tower_headroom_test::{Mock, Reply, chat};

use crate::support::*;

fn gate(max: usize) -> ConcurrencyGateLayer {
    ConcurrencyGateLayer::new().max(NonZero::new(max).unwrap())
}

fn slow(seconds: f64) -> Mock {
    Mock::new([]).then_always(Reply::ok().after(secs(seconds)))
}

fn stream() -> Reply {
    Reply::events(["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"]).gap(secs(1.0))
}

#[tokio::test(start_paused = true)]
async fn interactive_work_goes_first_and_the_rest_in_order() {
    let mock = slow(1.0);
    let client = gate(1).layer(mock.clone());
    let workloads = [
        Workload::Background,
        Workload::Background,
        Workload::Interactive,
    ];
    let requests = (0..6).map(|n| with(chat("main", &n.to_string()), workloads[n % 3]));
    join_all(requests.map(|request| client.send(request))).await;

    let order = mock
        .calls()
        .iter()
        .map(|call| call.json()["messages"][0]["content"].clone())
        .collect::<Vec<_>>();
    assert_eq!(order, ["0", "2", "5", "1", "3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn a_slot_lasts_as_long_as_a_stream() {
    for reply in [stream(), stream().cut_off()] {
        let mock = Mock::new([]).then_always(reply);
        let client = gate(2).layer(mock.clone());
        // The bodies are kept, so only their end or failure can free a slot.
        let read = || async {
            let mut body = client.send(hello()).await.into_body();
            while let Some(Ok(_)) = body.frame().await {}
            body
        };
        join_all((0..5).map(|_| read())).await;
        assert_within(times(&mock)[2], 2.0, 3.1);
        assert_within(times(&mock)[4], 4.0, 6.1);
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_at_any_point_frees_the_slot() {
    let lanes = Lanes::new();
    let mock = Mock::new([]).then_always(stream().after(secs(1.0)));
    let client = gate(1).lanes(lanes.clone()).layer(mock);
    let read = || async { client.send(hello()).await.into_body().bytes().await };
    for patience in [0.5, 1.5] {
        for _ in 0..100 {
            assert!(
                timeout(secs(patience), join_all([read(), read()]))
                    .await
                    .is_err()
            );
            let lane = &lanes.snapshot()[0];
            assert_eq!((lane.in_flight, lane.queued_background), (0, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unread_answers_cannot_deadlock() {
    let chunked = Reply::ok()
        .chunks([r#"{"id":"a","#, r#""choices":[]"#, "}"])
        .gap(secs(3.0));
    let large = Reply::ok().body(format!(r#"{{"data":"{}"}}"#, "x".repeat(2 << 20)));
    for (reply, most) in [(chunked, 46.0), (large, 0.0)] {
        let start = Instant::now();
        let client = gate(2).layer(Mock::new([]).then_always(reply));
        assert_eq!(served(&client.burst(10, hello).await), 10);
        assert_within(start.elapsed().as_secs_f64(), 0.0, most);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_stream_gives_up_its_slot_and_can_still_be_read() {
    let mock = Mock::new([stream()]);
    let client = gate(1)
        .lanes(Lanes::new().stream_idle_timeout(secs(30.0)))
        .layer(mock.clone());
    let unread = client.send(hello()).await;
    client.send(hello()).await;

    assert_within(times(&mock)[1], 30.0, 32.0);
    assert_eq!(unread.into_body().bytes().await.unwrap().len(), 27);
}

#[tokio::test(start_paused = true)]
async fn no_slot_is_held_during_backoff() {
    let mock = Mock::new([Reply::overloaded().retry_after(secs(4.0))]);
    let client = RetryAfterBackoffLayer::new().layer(gate(1).layer(mock.clone()));
    assert_eq!(served(&client.burst(2, hello).await), 2);
    assert_eq!(times(&mock)[1], 0.0);
}

#[tokio::test(start_paused = true)]
async fn one_flight_of_refusals_cuts_the_ceiling_once() {
    let crowded =
        Reply::new(429).json(&json!({"error": {"message": "Too many concurrent requests"}}));
    let script = (0..128).map(|n| {
        if n < 118 {
            Reply::ok().after(secs(5.0))
        } else {
            crowded.clone().after(secs(0.1))
        }
    });
    let (lanes, mock) = (
        Lanes::new(),
        Mock::new(script).then_always(Reply::ok().after(secs(1.0))),
    );
    let client = gate(128).lanes(lanes.clone()).layer(mock);

    client.burst(128, hello).await;
    assert_eq!(lanes.snapshot()[0].ceiling, Some(118));
    client.burst(2_000, hello).await;
    assert_eq!(lanes.snapshot()[0].ceiling, Some(128));
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_is_per_lane_unless_widened() {
    let total = NonZero::new(3).unwrap();
    for (layer, peak) in [(gate(2), 8), (gate(2).max_total(total), 3)] {
        let mock = slow(1.0);
        let client = layer.layer(mock.clone());
        let responses =
            join_all((0..24).map(|n| client.send(chat(&format!("m{}", n % 4), "Hello")))).await;
        assert_eq!((served(&responses), mock.peak_in_flight()), (24, peak));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_at_once() {
    let bytes = hello().body().len() as u64;
    for lanes in [
        Lanes::new().max_queued(3),
        Lanes::new().max_queued_bytes(3 * bytes),
    ] {
        let client = gate(1).lanes(lanes).layer(slow(1.0));
        for _ in 0..2 {
            let responses = client.burst(30, hello).await;
            assert_eq!(served(&responses), 4);
            assert_eq!(
                report(&responses[4]).stop(),
                Some(Stop::Refused(Refusal::QueueFull))
            );
            assert!(report(&responses[29]).waited().is_zero());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn background_work_waits_while_its_lane_has_successes() {
    let client = gate(1).layer(slow(60.0));
    assert_eq!(served(&client.burst(30, hello).await), 30);

    let patient = gate(1).first_output_timeout(secs(7_200.0));
    let responses = patient.layer(slow(3_600.0)).burst(2, hello).await;
    assert_eq!(
        report(&responses[1]).stop(),
        Some(Stop::Refused(Refusal::Saturated))
    );
    assert_within(report(&responses[1]).waited().as_secs_f64(), 600.0, 600.1);
}

#[tokio::test(start_paused = true)]
async fn idle_lanes_go_and_held_ones_stay() {
    let lanes = Lanes::new().max_lanes(NonZero::new(20).unwrap());
    let mock = Mock::new([Reply::rate_limited().retry_after(secs(300.0))]);
    let client = gate(1).lanes(lanes.clone()).layer(mock);
    client.send(hello()).await;
    for n in 0..200 {
        client.send(chat(&n.to_string(), "Hello")).await;
    }
    assert!(lanes.snapshot().len() <= 20);
    assert!(report(&client.send(urgent()).await).is_local());
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_a_slot_never_spins_on_its_timer() {
    // Each look for idle streams is a timer, whose time does not always survive rounding.
    let lanes = Lanes::new().stream_idle_timeout(secs(0.7));
    let client = gate(1).lanes(lanes).layer(slow(97.3));
    assert_eq!(served(&client.burst(20, hello).await), 20);
}
