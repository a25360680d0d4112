//! Shutdown, and the timeouts on both sides.

use std::time::Duration;

use tokio::{io::AsyncWriteExt, net::TcpStream};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

const TEXT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const FOR_EVER: Duration = Duration::from_secs(3_600);

#[tokio::test]
async fn sigterm_finishes_calls_in_flight_and_turns_the_rest_away() {
    let mock =
        Mock::new([Reply::events([TEXT, TEXT, "data: [DONE]\n\n"]).gap(Duration::from_secs(1))]);
    let (_server, table) = upstream(&mock).await;
    let mut gateway = Program::serve(&table)
        .args(&["--max-concurrency", "1"])
        .start()
        .await;
    let _idle = TcpStream::connect(&gateway.address).await.unwrap();
    let late = async {
        until(async || mock.calls().len() == 1).await;
        let stop = async {
            gateway.queued(1).await;
            gateway.terminate();
        };
        let queued = tokio::join!(gateway.chat("m", &[]), stop).0;
        [
            queued,
            gateway.chat("m", &[]).await,
            gateway.get("/_headroom/health", &[]).await,
        ]
    };
    let (in_flight, late) = tokio::join!(gateway.chat("m", &[]), late);

    assert!(
        in_flight.has("[DONE]") && in_flight.0.ends_with("0\r\n\r\n"),
        "{in_flight:?}"
    );
    for answer in late {
        assert!(
            answer.status() == 503 && !answer.has("x-should-retry"),
            "{answer:?}"
        );
    }
    assert_eq!(
        (gateway.exit_code().await, mock.calls().len()),
        (Some(0), 1)
    );
}

#[tokio::test]
async fn a_second_signal_cuts_the_calls() {
    let mock = Mock::new([Reply::ok().after(FOR_EVER)]);
    let (_server, table) = upstream(&mock).await;
    let mut gateway = Program::serve(&table).start().await;
    let _call = gateway.open("GET /", &[], "").await;
    until(async || mock.calls().len() == 1).await;
    gateway.terminate();
    gateway.logged("finishing").await;
    gateway.terminate();
    assert_eq!(gateway.exit_code().await, Some(130));
}

#[tokio::test]
async fn a_silent_or_stalled_provider_is_timed_out() {
    let mock = Mock::new([Reply::ok().after(FOR_EVER), Reply::events([TEXT]).stall()]);
    let (_server, table) = upstream(&mock).await;
    let flags = [
        "--first-output-timeout",
        "0.5",
        "--stall-timeout",
        "0.5",
        "--fallback",
        "spare",
    ];
    let gateway = Program::serve(&table).args(&flags).start().await;
    let answer = gateway.chat("m", &["x-workload: interactive"]).await;
    assert_eq!(mock.calls()[1].json()["model"], "spare");
    assert!(
        answer.has("Hi") && !answer.0.ends_with("0\r\n\r\n"),
        "{answer:?}"
    );
    gateway.logged("falling back").await;
}

#[tokio::test]
async fn idle_and_slow_callers_are_let_go() {
    let endless = Reply::new(200).chunks([vec![b'x'; 1 << 20]]).endless();
    let mock = Mock::new([endless]);
    let (_server, table) = upstream(&mock).await;
    let gateway = Program::serve(&(table + "[timeouts]\nclient = 0.5"))
        .start()
        .await;
    for sent in ["", "GET / HT", "GET /_headroom/health HTTP/1.1\r\n\r\n"] {
        let mut stream = TcpStream::connect(&gateway.address).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        assert_eq!(
            Answer::read(stream).await.has("200 OK"),
            sent.ends_with('\n')
        );
    }
    let _unread = gateway.open("GET /file", &[], "").await;
    until(async || mock.calls().len() == 1 && mock.in_flight() == 0).await;
}

#[tokio::test]
async fn a_caller_that_leaves_the_queue_is_never_sent() {
    let mock = Mock::new([Reply::ok().after(FOR_EVER)]);
    let (_server, table) = upstream(&mock).await;
    let gateway = Program::serve(&table)
        .args(&["--max-concurrency", "1"])
        .start()
        .await;
    let (start, body) = (format!("POST {CHAT}"), chat("m"));
    let first = gateway.open(&start, &[], &body).await;
    until(async || mock.calls().len() == 1).await;
    let second = gateway.open(&start, &[], &body).await;
    gateway.queued(1).await;
    drop(second);
    gateway.logged("status=499").await;
    drop(first);
    assert_eq!(
        (gateway.chat("m", &[]).await.status(), mock.calls().len()),
        (200, 2)
    );
}

#[tokio::test]
async fn only_an_sdk_is_reassured_and_only_while_it_waits() {
    let second = Duration::from_secs(1);
    let busy = Reply::rate_limited().retry_after(second);
    let script = [Reply::ok().after(second), busy.clone(), Reply::ok(), busy];
    let (_server, table) = upstream(&Mock::new(script)).await;
    let gateway = Program::serve(&format!("extend_sdk_timeouts = true\n{table}"))
        .start()
        .await;
    let sdk = ["x-stainless-read-timeout: 0.3"];
    assert_eq!(gateway.chat("m", &sdk).await.status(), 200);

    let answer = gateway.chat("m", &sdk).await.0;
    let last = answer.trim_start_matches("HTTP/1.1 102 Processing\r\n\r\n");
    assert!(answer.matches(" 102 ").count() > 2, "{answer}");
    assert!(
        last.starts_with("HTTP/1.1 200") && last.ends_with('}'),
        "{answer}"
    );
    assert_eq!(gateway.chat("m", &[]).await.status(), 200);
}
