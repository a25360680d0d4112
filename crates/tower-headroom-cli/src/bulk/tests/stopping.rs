use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::bulk::halt::Reason;

#[tokio::test]
async fn a_run_stops_for_what_would_fail_every_line_and_goes_on_later() {
    let bad_key = Reason::BadKey("BULK_API_KEY");
    let gemini = json!({"error": {"code": 400, "details": [{"reason": "API_KEY_INVALID"}]}});
    let spent = json!({"error": {"type": "usage_limit_reached", "message": "The usage limit has been reached"}});
    for (reply, reason) in [
        (Reply::billing(), Reason::Billing),
        (Reply::new(429).json(&spent), Reason::QuotaSpent(None)),
        (Reply::new(401), bad_key.clone()),
        (Reply::new(400).json(&gemini), bad_key),
    ] {
        let bench = Bench::new(echo_except([(2, reply)]), lines("a b c d")).await;
        let summary = bench.run(ONE_AT_A_TIME).await;
        assert_eq!(
            (summary.exit(), summary.stopped),
            (Exit::Unfinished, Some(reason))
        );
        assert_eq!(bench.outline(), "1:a 2:retry");
        assert_eq!(bench.run(&[]).await.exit(), Exit::Done);
        assert_eq!(
            (bench.outline().as_str(), bench.calls()),
            ("1:a 2:b 3:c 4:d", 5)
        );
    }
}

#[tokio::test]
async fn a_long_streak_of_refusals_stops_the_run() {
    for status in [302, 403, 404] {
        let mock = Mock::default().then_always(Reply::new(status));
        let bench = Bench::new(mock, lines(&"a ".repeat(500))).await;
        let summary = bench.run(ONE_AT_A_TIME).await;
        assert!(matches!(summary.stopped, Some(Reason::NothingSucceeds(_))));
        assert_eq!((bench.calls(), summary.now.finished()), (50, 0));
    }
}

#[tokio::test]
async fn an_interrupt_keeps_calls_in_flight_and_sends_no_queued_one() {
    let mock = Mock::from_fn(|call| echo(call).after(Duration::from_millis(500)));
    let (bench, halt) = (
        Bench::new(mock, lines(&"a ".repeat(5_000))).await,
        Halt::default(),
    );
    let interrupt = async {
        while bench.calls() == 0 {
            sleep(Duration::from_millis(1)).await;
        }
        halt.stop(Reason::Interrupted);
    };
    let (summary, ()) = tokio::join!(bench.try_run(&[], halt.clone()), interrupt);
    let summary = summary.unwrap();
    assert_eq!(summary.exit(), Exit::Interrupted);
    assert_eq!(
        (summary.now.ok as usize, bench.records().len()),
        (bench.calls(), bench.calls())
    );
}

#[tokio::test]
async fn a_hung_call_times_out() {
    let late = Reply::ok().after(Duration::from_secs(3_600));
    let bench = Bench::new(
        Mock::new([late, Reply::new(200).chunks(["{"]).stall()]),
        lines("a"),
    )
    .await;
    assert_eq!(
        bench.run(&["--timeout", "1"]).await.exit(),
        Exit::Unfinished
    );
    assert_eq!(
        bench.records()[0]["error"]["message"],
        "timed out after 1 s"
    );
    assert_eq!(bench.calls(), 2);
}

#[tokio::test]
async fn calls_in_flight_fill_their_bound_and_no_more() {
    let mock = Mock::from_fn(|call| echo(call).after(Duration::from_millis(300)));
    let bench = Bench::new(mock, lines(&"a ".repeat(12))).await;
    assert_eq!(bench.run(&["--max-concurrency", "4"]).await.now.ok, 12);
    assert_eq!(bench.mock.peak_in_flight(), 4);
}
