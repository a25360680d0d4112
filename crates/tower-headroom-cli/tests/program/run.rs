//! `headroom run`.

use tower_headroom_test::{Mock, serve};

use crate::support::*;

fn run(flags: &[&str], script: &str) -> Program {
    Program::new(&["run"])
        .args(flags)
        .args(&["--", "/bin/sh", "-c", script])
}

#[tokio::test]
async fn the_command_is_served_at_its_own_base_url_and_a_summary_follows() {
    let mock = Mock::default();
    let base = serve(mock.clone()).await.unwrap();
    let job = format!(
        "{} bulk --url $OPENAI_BASE_URL/chat/completions --input in --output out; exit 7",
        env!("CARGO_BIN_EXE_headroom"),
    );
    let (code, text) = run(&[], &job)
        .env("OPENAI_BASE_URL", &format!("{}/api/v2", base.url()))
        .env("ANTHROPIC_BASE_URL", &base.url())
        .file("in", &[chat("a"), chat("b")].join("\n"))
        .finish()
        .await;
    assert!(
        code == 7 && text.contains("headroom: Succeeded: 2. Failed: 0."),
        "{text}"
    );
    assert_eq!(mock.calls()[0].uri, "/api/v2/chat/completions");
}

#[tokio::test]
async fn the_command_gets_base_urls_that_skip_a_proxy() {
    let script =
        "echo ${OPENAI_BASE_URL#*:*:*/} ${ANTHROPIC_BASE_URL##*[0-9]}. $no_proxy $OPENAI_API_KEY";
    let (_, text) = run(&["--config", "c.toml"], script)
        .file(
            "c.toml",
            "[[upstream]]\nurl = 'http://127.0.0.1:1'\nkey_env = 'KEY'",
        )
        .env("KEY", "held")
        .env("HTTP_PROXY", "http://127.0.0.1:2")
        .env("NO_PROXY", "a.test")
        .finish()
        .await;
    assert!(
        text.starts_with("v1 . a.test,127.0.0.1 held-by-headroom\n"),
        "{text}"
    );
    assert!(text.contains("no request came"), "{text}");
}

#[tokio::test]
async fn it_ends_as_its_command_does() {
    let flags = ["--upstream", "http://127.0.0.1:1"];
    assert_eq!(run(&flags, "kill -9 $$").finish().await.0, 137);
    let mut missing = Program::new(&["run"])
        .args(&flags)
        .args(&["./missing", "--help"]);
    assert_eq!(missing.finish().await.0, 127);

    let script = "trap 'exit 9' TERM; echo trapped >&2; while :; do /bin/sleep 0.05; done";
    let mut running = run(&flags, script).start().await;
    running.logged("trapped").await;
    running.terminate();
    assert_eq!(running.exit_code().await, Some(9));
}
