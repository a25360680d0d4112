//! A server error that one input causes, and one that none does.

use tokio::time::Instant;
use tower_headroom::Workload;

use crate::{support::*, *};

const WORKLOADS: [Workload; 2] = [Workload::Interactive, Workload::Background];

fn crashing_on(bad: &'static [usize], crash: Reply) -> Mock {
    Mock::from_fn(move |call| {
        let number = |input: &Value| input.as_str().unwrap().parse().unwrap();
        match inputs(call).iter().any(|it| bad.contains(&number(it))) {
            true => crash.clone().after(secs(0.01)),
            false => echo(call).after(secs(0.1)),
        }
    })
}

#[tokio::test(start_paused = true)]
async fn inputs_that_crash_the_server_fail_alone_and_hold_nobody_up() {
    for workload in WORKLOADS {
        for (bad, most_calls) in [(&[13][..], 32), (&[0, 63], 56), (&[30, 31], 48)] {
            let mock = crashing_on(bad, Reply::new(500));
            let client = preset().workload(workload).layer(mock.clone());
            let start = Instant::now();
            let (failing, sound): (Vec<_>, Vec<_>) = (0..64)
                .map(|number| (number, client.spawn(embed(number))))
                .partition(|(number, _)| bad.contains(number));
            for (number, response) in sound {
                assert_own(response.await.unwrap(), number).await;
            }
            assert!(start.elapsed() < secs(1.5), "{:?}", start.elapsed());
            for (_, response) in failing {
                assert_eq!(response.await.unwrap().status(), 500);
            }
            assert!(mock.calls().len() <= most_calls, "{:?}", sizes(&mock));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_input_is_found_behind_any_server_error_and_without_a_retry_layer() {
    let too_long = Reply::new(500).json(&json!({"error": "the input is too long"}));
    let hinted = Reply::new(500).retry_after(secs(1.0));
    for crash in [Reply::new(502), Reply::new(503), too_long, hinted] {
        let mock = crashing_on(&[5], crash);
        let inputs = || (0..16).map(embed);
        assert_eq!(served(&send_all(&batched(&mock), inputs()).await), 15);
        assert_eq!(served(&send_all(&preset().layer(mock), inputs()).await), 15);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_a_few_more_calls() {
    for (workload, attempts) in WORKLOADS.into_iter().zip([2, 8]) {
        let mock = Mock::default().then_always(Reply::new(500).body("down"));
        let client = preset().workload(workload).layer(mock.clone());
        for response in send_all(&client, (0..200).map(embed)).await {
            assert!(response.status().is_server_error());
            assert_eq!(response.headers()["x-should-retry"], "false");
        }
        assert!(mock.calls().len() <= attempts + 7, "{:?}", sizes(&mock));
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_loses_nothing() {
    for (workload, length) in WORKLOADS.into_iter().zip([0.2, 5.0]) {
        let ends = Instant::now() + secs(length);
        let mock = Mock::from_fn(move |call| match Instant::now() < ends {
            true => Reply::new(500),
            false => echo(call),
        });
        let client = preset().workload(workload).layer(mock);
        assert_eq!(served(&send_all(&client, (0..200).map(embed)).await), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn no_probe_leaves_during_a_stated_wait() {
    let mock = Mock::default().then_always(Reply::new(503).retry_after(secs(60.0)));
    let client = preset().workload(Workload::Interactive).layer(mock.clone());
    for response in send_all(&client, (0..8).map(embed)).await {
        assert_eq!(
            report(&response).stop(),
            Some(tower_headroom::Stop::Deadline)
        );
    }
    assert_eq!(sizes(&mock), [8]);
}

#[tokio::test(start_paused = true)]
async fn many_bad_inputs_cost_no_sound_one() {
    const BAD: &[usize] = &[3, 9, 10, 22, 37, 38, 39, 51, 64, 77, 78, 90, 99];
    for workload in WORKLOADS {
        let client = preset()
            .workload(workload)
            .layer(crashing_on(BAD, Reply::new(500)));
        assert_eq!(
            served(&send_all(&client, (0..100).map(embed)).await),
            100 - BAD.len()
        );
    }
}
