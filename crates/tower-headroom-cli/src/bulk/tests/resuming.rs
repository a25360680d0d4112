use super::*;

#[tokio::test]
async fn a_kill_at_any_point_costs_only_the_torn_result() {
    let bench = Bench::new(echo_except([]), lines("a b")).await;
    bench.run(ONE_AT_A_TIME).await;
    let whole = bench.written();
    let end = whole.find('\n').unwrap();
    for (cut, resent) in [
        (0, 2),
        (3, 2),
        (end - 1, 2),
        (end, 1),
        (end + 1, 1),
        (end + 40, 1),
        (whole.len(), 0),
    ] {
        fs::write(&bench.output, &whole[..cut]).unwrap();
        let before = bench.calls();
        assert_eq!(bench.run(ONE_AT_A_TIME).await.exit(), Exit::Done);
        assert_eq!(
            (bench.written(), bench.calls() - before),
            (whole.clone(), resent)
        );
    }
}

#[tokio::test]
async fn a_passing_failure_is_replaced_and_a_final_one_stays() {
    let passing = Reply::overloaded().header("x-should-retry", "false");
    let bench = Bench::new(
        echo_except([(1, passing), (2, Reply::new(400))]),
        lines("a b c"),
    )
    .await;
    assert_eq!(bench.run(ONE_AT_A_TIME).await.exit(), Exit::Unfinished);
    assert_eq!(bench.outline(), "1:retry 2:failed 3:c");
    assert_eq!(bench.run(&[]).await.exit(), Exit::SomeFailed);
    assert_eq!(
        (bench.outline().as_str(), bench.calls()),
        ("1:a 2:failed 3:c", 4)
    );
}

#[tokio::test]
async fn results_follow_their_requests_through_edits() {
    let bench = Bench::new(echo_except([]), lines("a - b b")).await;
    bench.run(&[]).await;
    for (edited, outline, calls) in [
        ("a c b b", "1:a 2:c 3:b 4:b", 4),
        ("b b c a", "1:b 2:b 3:c 4:a", 4),
        ("d b b c a b", "1:d 2:b 3:b 4:c 5:a 6:b", 6),
    ] {
        fs::write(&bench.input, lines(edited)).unwrap();
        assert_eq!(bench.run(&[]).await.exit(), Exit::Done);
        assert_eq!((bench.outline().as_str(), bench.calls()), (outline, calls));
    }
}

#[tokio::test]
async fn a_success_with_no_request_refuses_the_run_and_is_kept() {
    let bench = Bench::new(echo_except([]), lines("a b")).await;
    bench.run(&[]).await;
    let before = bench.written();
    for edited in ["a c", "a", "x y z", ""] {
        fs::write(&bench.input, lines(edited)).unwrap();
        assert!(bench.refusal().await.contains("not in this input"));
        assert_eq!((bench.written(), bench.calls()), (before.clone(), 2));
    }
    assert_eq!(fs::read_dir(bench.folder.path()).unwrap().count(), 2);
}
