use super::*;
use crate::bulk::{line::MAX_LINE, output::Output};

/// Version 0.1.0 wrote these results, and they must stay readable: never edit this pair.
const PINNED_INPUT: &str = include_str!("requests.jsonl");
const PINNED_OUTPUT: &str = include_str!("results.jsonl");

#[tokio::test]
async fn results_are_written_in_the_pinned_format() {
    let pretty = "{\r\n  \"z\": 1.10,\n  \"a\": \"two  words\"\n}\n";
    let mock = Mock::new([
        Reply::new(200).header("x-request-id", "req_1").body(pretty),
        Reply::new(400).body("no\nthanks"),
        Reply::new(200).body(&b"\xff\xfb"[..]),
        Reply::new(404),
    ]);
    let bench = Bench::new(mock, PINNED_INPUT).await;
    bench.run(ONE_AT_A_TIME).await;
    assert_eq!(bench.written(), PINNED_OUTPUT);
}

#[tokio::test]
async fn the_pinned_format_is_resumed() {
    let bench = Bench::new(Mock::default(), PINNED_INPUT).await;
    fs::write(&bench.output, PINNED_OUTPUT).unwrap();
    assert_eq!(bench.run(&[]).await.exit(), Exit::SomeFailed);
    assert_eq!(bench.outline(), "1:ok 2:failed 3:ok 4:failed 5:ok");
    assert_eq!(bench.calls(), 1);
    let finished = &PINNED_OUTPUT[..PINNED_OUTPUT.find(r#"{"id":"line-5""#).unwrap()];
    assert!(bench.written().starts_with(finished));
}

#[tokio::test]
async fn files_as_people_save_them_give_the_same_results() {
    let clean = lines("a é");
    let bench = Bench::new(echo_except([]), &clean).await;
    bench.run(&[]).await;
    assert_eq!(bench.outline(), "1:a 2:é");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for saved in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        clean.trim_end().into(),
        format!("{clean}\n \t\n").into_bytes(),
    ] {
        let other = Bench::new(echo_except([]), saved).await;
        assert_eq!(other.run(&[]).await.exit(), Exit::Done);
        assert_eq!(other.records(), bench.records());
    }
}

#[tokio::test]
async fn bad_lines_are_reported_by_number_and_the_rest_go_on() {
    let (long, good) = (vec![b'x'; MAX_LINE + 9], lines("a"));
    let input = [
        b"{oops",
        &b""[..],
        b"{\"a\":\"\xe9\"}",
        &long,
        b"[1]",
        good.as_bytes(),
    ];
    let bench = Bench::new(echo_except([]), input.join(&b'\n')).await;
    assert_eq!(bench.run(&[]).await.exit(), Exit::SomeFailed);
    assert_eq!(bench.outline(), "1:failed 3:failed 4:failed 5:failed 6:a");
    for (record, cause) in bench
        .records()
        .iter()
        .zip(["column 2", "UTF-8", "64 MiB", "object"])
    {
        assert!(
            record["error"]["message"].as_str().unwrap().contains(cause),
            "{record}"
        );
    }
}

#[tokio::test]
async fn the_input_is_refused_as_the_output_under_any_name() {
    let bench = Bench::new(Mock::default(), lines("a")).await;
    fs::hard_link(&bench.input, &bench.output).unwrap();
    assert!(bench.refusal().await.contains("same file"));
    assert_eq!(bench.written(), lines("a"));
}

#[tokio::test]
async fn a_second_run_is_refused_also_after_a_rewrite() {
    let bench = Bench::new(Mock::default(), lines("a")).await;
    let mut first = Output::open(&bench.output, &bench.input).unwrap();
    assert!(bench.refusal().await.contains("another run"));
    first.rewrite(|_| Ok(None)).unwrap();
    assert!(bench.refusal().await.contains("another run"));
    assert_eq!(bench.calls(), 0);
}

#[tokio::test]
async fn a_file_of_another_kind_is_left_alone() {
    let bench = Bench::new(Mock::default(), lines("a")).await;
    for text in ["my notes", "{\"id\":\"batch_req_1\"}\n"] {
        fs::write(&bench.output, text).unwrap();
        assert!(bench.refusal().await.contains("line 1 is not a result"));
        assert_eq!(bench.written(), text);
    }
}

#[tokio::test]
async fn a_run_that_is_still_dying_is_waited_for() {
    let bench = Bench::new(Mock::default(), lines("a")).await;
    let dying = Output::open(&bench.output, &bench.input).unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        drop(dying);
    });
    assert_eq!(bench.run(&[]).await.exit(), Exit::Done);
}
