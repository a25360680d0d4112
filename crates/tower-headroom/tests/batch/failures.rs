//! Merged calls that go wrong, and members that leave.

use std::io::ErrorKind;

use tower::ServiceExt;

use crate::{support::*, *};

fn has(call: &Call, number: usize) -> bool {
    inputs(call).contains(&json!(number.to_string()))
}

#[tokio::test(start_paused = true)]
async fn a_bad_input_fails_only_its_owner() {
    let mock = Mock::from_fn(|call| match has(call, 13) {
        true => Reply::new(400).body("bad input"),
        false => echo(call),
    });
    let responses = send_all(&preset().layer(mock.clone()), (0..64).map(embed)).await;
    for (number, response) in responses.into_iter().enumerate() {
        match number {
            13 => assert_eq!(response.into_body().bytes().await.unwrap(), "bad input"),
            _ => assert_own(response, number).await,
        }
    }
    assert_eq!(mock.calls().len(), 1 + 2 * 6);
}

#[tokio::test(start_paused = true)]
async fn halving_what_is_too_large_spends_no_attempts() {
    let mut is_down = true;
    let mock = Mock::from_fn(move |call| match inputs(call).len() {
        3.. => Reply::new(413),
        _ if std::mem::take(&mut is_down) => Reply::overloaded(),
        _ => echo(call),
    });
    let client = preset()
        .workload(tower_headroom::Workload::Interactive)
        .layer(mock);
    let responses = send_all(&client, (0..8).map(embed)).await;
    assert_eq!(served(&responses), 8);
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_no_input_caused_is_copied_to_all() {
    for status in [401, 403, 404, 429, 504] {
        let mock = Mock::new([Reply::new(status).chunks(["not ", "you"])]);
        for response in send_all(&batched(&mock), (0..8).map(embed)).await {
            assert_eq!(response.status(), status);
            assert_eq!(response.into_body().bytes().await.unwrap(), "not you");
        }
        assert_eq!(sizes(&mock), [8]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_doubtful_answer_is_asked_for_again_one_by_one() {
    let spoilers: [fn(&mut Vec<Value>); 6] = [
        |rows| drop(rows.remove(0)),
        |rows| rows.push(json!({"index": 3, "embedding": "?"})),
        |rows| rows[0]["index"] = json!(1),
        |rows| rows[0]["index"] = json!(-1),
        |rows| rows[0]["embedding"] = Value::Null,
        |rows| rows.fill(json!({"embedding": "?"})),
    ];
    for spoil in spoilers {
        let mock = Mock::from_fn(move |call| {
            let mut answer = echoed(call);
            let rows = answer["data"].as_array_mut().filter(|rows| rows.len() > 1);
            rows.map(spoil);
            Reply::new(200).json(&answer)
        });
        let responses = send_all(&batched(&mock), (0..3).map(embed)).await;
        for (number, response) in responses.into_iter().enumerate() {
            assert_own(response, number).await;
        }
        assert_eq!(sizes(&mock), [3, 1, 1, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transport_error_ends_every_call_and_is_repeated_once() {
    let mock = Mock::default().then_always(Reply::transport_error(ErrorKind::TimedOut));
    let client = preset().layer(mock.clone());
    let mut outcomes = join_all((0..4).map(|n| client.clone().oneshot(embed(n)))).await;
    assert_eq!(outcomes.remove(0).unwrap_err().kind(), ErrorKind::TimedOut);
    for response in outcomes.into_iter().map(Result::unwrap) {
        assert_eq!(response.status(), 502);
        assert_eq!(response.headers()["x-should-retry"], "false");
        assert_eq!(
            json_of(response).await["error"]["code"],
            "headroom_batch_unanswered"
        );
    }
    assert_eq!(sizes(&mock), [4, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_outlives_its_first_member() {
    for (cancelled_at, size) in [(0.001, 2), (0.5, 3)] {
        let mock = Mock::from_fn(|call| echo(call).after(secs(1.0)));
        let client = batched(&mock);
        let [first, second, third] = [0, 1, 2].map(|n| client.spawn(embed(n)));
        pass(cancelled_at).await;
        first.abort();
        assert_own(second.await.unwrap(), 1).await;
        assert_own(third.await.unwrap(), 2).await;
        assert_eq!(sizes(&mock), [size]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_stops_with_its_last_member() {
    for (cancelled_at, calls) in [(0.001, 0), (0.5, 1)] {
        let mock = Mock::from_fn(|call| echo(call).after(secs(60.0)));
        let client = BatchLayer::new().max_queued(3).layer(mock.clone());
        let members = [0, 1, 2].map(|n| client.spawn(embed(n)));
        pass(cancelled_at).await;
        members.iter().for_each(|member| member.abort());
        pass(1.0).await;
        assert_eq!((mock.calls().len(), mock.in_flight()), (calls, 0));
        assert_eq!(served(&send_all(&client, (0..3).map(embed)).await), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_no_longer_polled_holds_nobody_up() {
    let client = batched(&Mock::from_fn(|call| echo(call).after(secs(1.0))));
    let mut parked = Box::pin(client.send(embed(0)));
    assert!(futures_util::FutureExt::now_or_never(&mut parked).is_none());
    assert_own(client.send(embed(1)).await, 1).await;
    assert_own(parked.await, 0).await;
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_stalls_is_asked_for_again() {
    let stalled = Reply::new(200).chunks([r#"{"data":["#]).stall();
    let mut first = Some(stalled);
    let mock = Mock::from_fn(move |call| first.take().unwrap_or_else(|| echo(call)));
    let client = preset().layer(mock.clone());
    let responses = tokio::time::timeout(secs(250.0), send_all(&client, (0..2).map(embed))).await;
    for (number, response) in responses.unwrap().into_iter().enumerate() {
        assert_own(response, number).await;
    }
    assert_eq!(sizes(&mock), [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_only_slow_is_waited_for() {
    let mock = Mock::from_fn(|call| {
        let answer = echoed(call).to_string().into_bytes();
        let pieces = answer.chunks(20).map(<[u8]>::to_vec);
        Reply::new(200).chunks(pieces).gap(secs(100.0))
    });
    send_all(&batched(&mock), (0..2).map(embed)).await;
    assert_eq!(sizes(&mock), [2]);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_runs_from_the_merged_call() {
    let useless = Reply::new(200).body("{}").after(secs(500.0));
    let mock = Mock::new([useless]).then_always(Reply::overloaded().retry_after(secs(200.0)));
    send_all(&preset().layer(mock.clone()), (0..2).map(embed)).await;
    assert_eq!(sizes(&mock), [2, 1, 1]);
}
