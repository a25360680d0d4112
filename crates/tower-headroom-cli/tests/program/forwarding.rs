//! What reaches the upstream, the caller, the log and the gateway's own pages.

use std::time::Duration;

use serde_json::Value;
use tower_headroom_test::{Mock, Reply, serve};

use crate::support::*;

#[tokio::test]
async fn a_path_goes_to_the_longest_prefix_and_under_its_base() {
    let mock = Mock::default();
    let server = serve(mock.clone()).await.unwrap();
    let tables = [("/a", "/one/v1/"), ("/a/b/", ""), ("", "/v1")].map(|(prefix, base)| {
        format!(
            "[[upstream]]\nprefix = '{prefix}'\nurl = '{}{base}'\n",
            server.url()
        )
    });
    let gateway = Program::serve(&tables.concat()).start().await;
    for (asked, expected) in [
        ("/a/v1/models?x=%20", "/one/v1/models?x=%20"),
        ("/a/models", "/one/v1/models"),
        ("/a/v1beta/models", "/one/v1/v1beta/models"),
        ("/a/b/v1/models", "/v1/models"),
        ("/a/b?x", "/?x"),
        ("/ab", "/v1/ab"),
        ("/v1/models", "/v1/models"),
        ("http://elsewhere.test/models", "/v1/models"),
    ] {
        assert_eq!(gateway.get(asked, &[]).await.status(), 200, "{asked}");
        assert_eq!(mock.calls().last().unwrap().uri, expected);
    }
}

#[tokio::test]
async fn a_path_with_no_upstream_is_not_found() {
    let (_server, table) = upstream(&Mock::default()).await;
    let gateway = Program::serve(&(table + "prefix = '/a'")).start().await;
    assert_eq!(gateway.get("/b", &[]).await.status(), 404);
    assert_eq!(gateway.send("OPTIONS *", &[], "").await.status(), 400);
}

#[tokio::test]
async fn headers_for_one_hop_go_no_further() {
    let reply = Reply::ok()
        .header("connection", "x-hop")
        .header("x-hop", 1)
        .header("keep-alive", "timeout=5")
        .header("proxy-authenticate", "Basic")
        .header("x-kept", 1);
    let mock = Mock::new([reply]);
    let (server, table) = upstream(&mock).await;
    let gateway = Program::serve(&table).start().await;
    let headers = [
        "connection: X-First , x-second",
        "x-first: 1",
        "x-second: 1",
        "keep-alive: 5",
        "proxy-authorization: Basic YTpi",
        "proxy-connection: keep-alive",
        "te: trailers",
        "upgrade: h2c",
        "x-tenant: a",
        "x-workload: Interactive",
        "x-kept: 1",
    ];
    let answer = gateway.chat("m", &headers).await;
    assert!(answer.has("x-kept"), "{answer:?}");
    assert!(
        !["x-hop", "keep-alive", "proxy-"]
            .iter()
            .any(|name| answer.has(name)),
        "{answer:?}"
    );

    let call = &mock.calls()[0];
    let mut names: Vec<_> = call.headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["content-length", "content-type", "host", "x-kept"]);
    assert_eq!(call.headers["host"], server.address().to_string());
    assert_eq!(gateway.chat("m", &["x-workload: soon"]).await.status(), 400);
}

#[tokio::test]
async fn the_log_has_each_request_and_retry_and_no_secret() {
    let busy = Reply::rate_limited().retry_after(Duration::from_millis(10));
    let (_server, table) = upstream(&Mock::new([busy])).await;
    let gateway = Program::serve(&table)
        .args(&["--log", "json"])
        .start()
        .await;
    let (model, headers) = ("a\"\n{b}", ["authorization: Bearer SECRET", "x-tenant: é"]);
    gateway.chat(model, &headers).await;
    gateway.get("/bot1:SECRET/updates?key=SECRET", &[]).await;

    let retry: Value = gateway.logged("retrying").await.parse().unwrap();
    assert_eq!(
        (&retry["status"], &retry["level"]),
        (&429.into(), &"INFO".into())
    );
    let request: Value = gateway.logged(CHAT).await.parse().unwrap();
    let fields = ["status", "attempts", "model", "tenant"].map(|name| request[name].clone());
    assert_eq!(
        fields,
        [Value::from(200), 2.into(), model.into(), "é".into()]
    );
    gateway.logged(r#""path":"/*/updates""#).await;
    let log = gateway.log().concat();
    assert!(!log.contains("SECRET") && !log.contains("PROMPT"), "{log}");
}

#[tokio::test]
async fn a_name_stays_one_short_field_of_the_text_log() {
    let (_server, table) = upstream(&Mock::default()).await;
    let gateway = Program::serve(&table).start().await;
    let tenant = format!("x-tenant: {}", "t".repeat(10_000));
    gateway.chat("a status=1\n\u{1b}[2J", &[&tenant]).await;
    let line = gateway.logged(CHAT).await;
    assert!(
        line.contains(r#" model="a status=1\n\u{1b}[2J" "#) && line.len() < 500,
        "{line}"
    );
}

#[tokio::test]
async fn its_own_pages_are_not_forwarded_and_show_no_key() {
    let mock = Mock::new([Reply::rate_limited().retry_after(Duration::from_millis(10))]);
    let (_server, table) = upstream(&mock).await;
    let gateway = Program::serve(&table).start().await;
    gateway.chat("m", &["authorization: Bearer SECRET"]).await;

    for (path, status, text) in [
        ("/_headroom/health", 200, "ok"),
        ("/_headroom/lanes", 200, r#""model":"m""#),
        (
            "/_headroom/",
            200,
            "content-security-policy: default-src 'none'",
        ),
        ("/_headroom", 307, "location: _headroom/"),
        ("/_headroom/other", 404, "no such page"),
        ("/metrics", 200, "headroom_retries_total{"),
    ] {
        let answer = gateway.get(path, &[]).await;
        assert_eq!(answer.status(), status, "{path}");
        assert!(answer.has(text) && !answer.has("SECRET"), "{answer:?}");
    }
    assert_eq!(mock.calls().len(), 2);
    until(async || {
        let history = gateway.get("/_headroom/history", &[]).await.json();
        let samples = history["lanes"][0]["samples"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        [0, 1].map(|kind| {
            samples
                .iter()
                .filter_map(|it| it[kind].as_u64())
                .sum::<u64>()
        }) == [2, 1]
    })
    .await;
}

#[tokio::test]
async fn a_gateway_runs_inside_a_program() {
    let mock = Mock::default();
    let (_server, table) = upstream(&mock).await;
    let gateway = tower_headroom_cli::start(&table).await.unwrap();
    let (url, lanes) = (gateway.url(), gateway.lanes().clone());
    let outer = Program::new(&["serve", "--listen", "127.0.0.1:0", "--upstream", &url]);
    assert_eq!(outer.start().await.chat("m", &[]).await.status(), 200);
    assert_eq!((mock.calls().len(), lanes.snapshot().len()), (1, 1));

    gateway.shutdown().await;
    assert!(std::net::TcpStream::connect(url.trim_start_matches("http://")).is_err());
}
