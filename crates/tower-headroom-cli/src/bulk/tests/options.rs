use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::bulk::{dry_run::Forecast, halt::Reason, progress::figures, run::forecast};

#[tokio::test]
async fn a_bare_body_is_sent_without_its_custom_id() {
    let input = r#"{"model":"m","custom_id":"a","messages":[{"content":"x"}],"top_p":1.10}
        {"custom_id":null,"model":"m","messages":[{"content":"y"}]}
        {"custom_id":"alone"}
        {"custom_id":"b","params":{"model":"m"}}"#;
    let bench = Bench::new(echo_except([]), input).await;
    bench.run(ONE_AT_A_TIME).await;
    assert_eq!(bench.outline(), "1:x 2:y 3:failed 4:failed");
    assert_eq!(bench.records()[0]["custom_id"], "a");
    let calls = bench.mock.calls();
    assert_eq!(
        calls[0].body,
        r#"{"model":"m","messages":[{"content":"x"}],"top_p":1.10}"#
    );
    assert_eq!(
        calls[1].body,
        r#"{"model":"m","messages":[{"content":"y"}]}"#
    );
}

#[tokio::test]
async fn an_array_is_read_like_lines_and_resumed() {
    let bodies: Vec<Value> = lines("a b c")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let pretty = format!("\u{feff}{:#}\r\n", json!(bodies));
    for input in [json!(bodies).to_string(), pretty] {
        let bench = Bench::new(echo_except([(1, Reply::new(401))]), input).await;
        assert_eq!(bench.run(ONE_AT_A_TIME).await.exit(), Exit::Unfinished);
        assert_eq!(bench.run(&[]).await.exit(), Exit::Done);
        assert_eq!(bench.run(&[]).await.exit(), Exit::Done);
        assert_eq!(
            (bench.outline().as_str(), bench.calls()),
            ("1:a 2:b 3:c", 4)
        );
    }
}

#[tokio::test]
async fn a_broken_array_or_a_table_by_columns_sends_nothing() {
    let bench = Bench::new(Mock::default(), format!("[\n{}", lines("a b"))).await;
    assert!(
        bench
            .refusal()
            .await
            .contains("not a whole JSON array: expected `,` or `]` at line 3")
    );

    fs::write(&bench.input, r#"{"model":{"0":"m"},"messages":{"0":[]}}"#).unwrap();
    assert_eq!(
        (bench.run(&[]).await.exit(), bench.calls()),
        (Exit::SomeFailed, 0)
    );
    assert!(bench.written().contains("orient"));
}

#[tokio::test]
async fn a_dry_run_counts_what_is_left_and_touches_nothing() {
    let bench = Bench::new(echo_except([]), lines("a")).await;
    bench.run(&[]).await;
    let long =
        json!({"model": "m", "max_tokens": 50, "messages": [{"content": "word ".repeat(1_000)}]});
    fs::write(&bench.input, format!("{long}\n{}", lines("a a -"))).unwrap();
    let before = bench.written();

    let forecast = forecast(&bench.args(&["--dry-run"])).unwrap();
    let expected = Forecast {
        finished: 1,
        bad: 1,
        to_send: 2,
        most_output_tokens: 50,
        unlimited: 1,
        ..forecast
    };
    assert!(
        (1_000..1_500).contains(&forecast.input_tokens),
        "{forecast}"
    );
    assert_eq!(
        (forecast, bench.written(), bench.calls()),
        (expected, before, 1)
    );
}

#[tokio::test]
async fn tokens_are_added_up() {
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 700, "completion_tokens": 3}});
    let mock = Mock::default().then_always(Reply::new(200).json(&usage));
    let summary = Bench::new(mock, lines("a b")).await.run(&[]).await;
    assert_eq!(summary.tokens.to_string(), "1,400 in, 6 out");
}

#[tokio::test]
async fn headers_are_added_and_replace_our_own() {
    let bench = Bench::new(Mock::default(), lines("a")).await;
    bench
        .run(&[
            "--header",
            "X-Team:  blue ",
            "-H",
            "Authorization: Token a:b",
        ])
        .await;
    let headers = &bench.mock.calls()[0].headers;
    assert_eq!(
        [&headers["x-team"], &headers["authorization"]],
        ["blue", "Token a:b"]
    );
    let refusal = bench
        .try_run(&["--header", "SECRET"], Halt::default())
        .await
        .unwrap_err();
    assert!(refusal.contains("Name: value") && !refusal.contains("SECRET"));
}

#[tokio::test]
async fn attempts_are_limited() {
    let busy = Reply::rate_limited().retry_after(Duration::from_millis(10));
    let bench = Bench::new(Mock::default().then_always(busy), lines("a")).await;
    assert_eq!(
        bench.run(&["--attempts", "2"]).await.exit(),
        Exit::Unfinished
    );
    assert_eq!(bench.calls(), 2);
}

#[tokio::test]
async fn a_rate_cap_holds_over_all_models_and_fails_no_line() {
    let input = lines("a b") + &lines("c d").replace(r#""m""#, r#""other""#);
    let bench = Bench::new(echo_except([]), input).await;
    let halt = Halt::default();
    let interrupt = async {
        while bench.calls() < 3 {
            sleep(Duration::from_millis(10)).await;
        }
        sleep(Duration::from_millis(500)).await;
        halt.stop(Reason::Interrupted);
    };
    let run = bench.try_run(&["--requests-per-minute", "3"], halt.clone());
    assert_eq!(tokio::join!(run, interrupt).0.unwrap().now.ok, 3);
    assert_eq!((bench.calls(), bench.records().len()), (3, 3));
    let calls = bench.mock.calls();
    assert!(calls[2].at - calls[0].at > Duration::from_secs(1));
}

#[test]
fn the_time_left_is_shown_only_while_it_means_something() {
    let seconds = Duration::from_secs;
    assert_eq!(
        figures(10, 130, 2.0, seconds(1)),
        "10/130 lines, 2.0/s, 00:01:00 left"
    );
    assert_eq!(
        figures(10, 130, 1e-9, seconds(75)),
        "10/130 lines, no result for 00:01:15"
    );
    for rate in [0.0, 1e-300, 1e-9, f64::NAN] {
        assert_eq!(figures(10, 130, rate, seconds(1)), "10/130 lines");
    }
}
