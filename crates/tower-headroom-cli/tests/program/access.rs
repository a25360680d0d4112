//! Keys that the gateway holds, and who may spend them.

use std::{fs, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use tower_headroom_test::{Mock, Reply};

use crate::support::*;

const CLIENTS: &str = "
[[client]]
token_env = 'OPERATOR'
[[client]]
token_file = 'token'
tenant = 'shop'
workload = 'background'
";
const OPERATOR: &str = "the-operator's-token";
const SHOP: &str = "the-shop's-own-token";

async fn with_clients(config: &str) -> Running {
    let program = Program::serve(&[config, CLIENTS].concat()).env("KEY", "held");
    program
        .env("OPERATOR", OPERATOR)
        .file("token", SHOP)
        .start()
        .await
}

#[tokio::test]
async fn keys_are_not_offered_beyond_loopback_without_tokens() {
    let config =
        "listen = '0.0.0.0:0'\n[[upstream]]\nurl = 'http://127.0.0.1:1'\nkey_env = 'KEY'\n";
    let check = |config: &str| {
        let program = Program::new(&["check", "c.toml"]).file("c.toml", config);
        program
            .env("KEY", "held")
            .env("OPERATOR", OPERATOR)
            .file("token", SHOP)
    };
    let (code, text) = check(config).finish().await;
    assert!(code == 2 && text.contains("[[client]]"), "{text}");
    assert_eq!(check(&[config, CLIENTS].concat()).finish().await.0, 0);

    let flags = [
        "--upstream",
        "http://127.0.0.1:1",
        "--fallback",
        "m@http://127.0.0.1:2",
    ];
    let serve = Program::new(&["serve", "--listen", "0.0.0.0:0"]).args(&flags);
    assert_eq!(serve.env("FALLBACK_API_KEY", "held").finish().await.0, 2);
}

#[tokio::test]
async fn a_web_page_cannot_spend_a_held_key() {
    let mock = Mock::default();
    let (_server, table) = upstream(&mock).await;
    let gateway = Program::serve(&(table + "key_env = 'KEY'"))
        .env("KEY", "held")
        .start()
        .await;
    for header in [
        "origin: https://a.test",
        "origin: null",
        "sec-fetch-site: cross-site",
        "host: a.test",
    ] {
        assert_eq!(gateway.chat("m", &[header]).await.status(), 403, "{header}");
    }
    assert_eq!(
        gateway
            .get("/_headroom/lanes", &["host: a.test"])
            .await
            .status(),
        403
    );
    assert_eq!(gateway.send("TRACE /", &[], "").await.status(), 405);
    for path in ["/v1/../admin", "/v1/%2e%2E/admin", "/v1/..%2fadmin"] {
        assert_eq!(gateway.get(path, &[]).await.status(), 400, "{path}");
    }
    assert!(mock.calls().is_empty());

    // Node's `fetch` sends the second.
    for header in [
        "host: localhost:80",
        "sec-fetch-mode: cors",
        "x-api-key: mine",
    ] {
        assert_eq!(gateway.chat("m", &[header]).await.status(), 200, "{header}");
    }
    assert_eq!(seen(&mock, "authorization"), ["Bearer held"; 3]);
    assert_eq!(seen(&mock, "x-api-key"), ["-"; 3]);
}

#[tokio::test]
async fn a_token_is_needed_and_reaches_no_provider() {
    let mock = Mock::default();
    let (_server, table) = upstream(&mock).await;
    let gateway = with_clients(&table).await;
    let basic = format!(
        "authorization: Basic {}",
        STANDARD.encode(format!("me:{OPERATOR}"))
    );
    for header in [
        "accept: */*",
        "authorization: Bearer wrong",
        "x-api-key: ",
        &basic,
    ] {
        assert_eq!(gateway.chat("m", &[header]).await.status(), 401, "{header}");
    }
    for carrier in [
        "authorization: bearer",
        "x-api-key:",
        "api-key:",
        "x-goog-api-key:",
    ] {
        assert_eq!(
            gateway
                .chat("m", &[&format!("{carrier} {SHOP}")])
                .await
                .status(),
            200
        );
    }
    let own_key = [
        &format!("x-headroom-token: {SHOP}"),
        "authorization: Bearer mine",
    ];
    assert_eq!(gateway.chat("m", &own_key).await.status(), 200);
    assert_eq!(
        seen(&mock, "authorization"),
        ["-", "-", "-", "-", "Bearer mine"]
    );
    let calls = mock.calls();
    assert!(
        !calls
            .iter()
            .flat_map(|call| call.headers.values())
            .any(|value| value == SHOP)
    );

    for (path, header, status) in [
        ("/_headroom/health", "accept: */*", 200),
        ("/_headroom/lanes", "accept: */*", 401),
        ("/metrics", "accept: */*", 401),
        ("/metrics", &format!("authorization: Bearer {SHOP}"), 403),
        (
            "/metrics",
            &format!("authorization: Bearer {OPERATOR}"),
            200,
        ),
        ("/_headroom/", &basic, 200),
    ] {
        assert_eq!(
            gateway.get(path, &[header]).await.status(),
            status,
            "{path} {header}"
        );
    }
}

#[tokio::test]
async fn a_token_fixes_the_tenant_and_the_workload() {
    // An interactive request has two attempts, so only a background one outlasts these.
    let busy = Reply::rate_limited().retry_after(Duration::from_millis(10));
    let (_server, table) = upstream(&Mock::new([busy.clone(), busy])).await;
    let gateway = with_clients(&(table + "key_env = 'KEY'")).await;
    let headers = [
        &format!("api-key: {SHOP}"),
        "x-tenant: other",
        "x-workload: interactive",
    ];
    assert_eq!(gateway.chat("m", &headers).await.status(), 200);
    assert!(gateway.logged(CHAT).await.contains("tenant=shop"));
}

#[tokio::test]
async fn a_changed_key_file_serves_even_a_waiting_request() {
    let mock = Mock::new([Reply::rate_limited().retry_after(Duration::from_secs(2))]);
    let (_server, table) = upstream(&mock).await;
    let program = Program::serve(&(table + "key_file = 'key'\nkey_header = 'api-key'"));
    let gateway = program.file("key", "old\n").start().await;
    let path = gateway.folder.path().join("key");
    let rotate = async {
        until(async || mock.calls().len() == 1).await;
        fs::write(&path, "new\r\n").unwrap();
    };
    assert_eq!(tokio::join!(gateway.chat("m", &[]), rotate).0.status(), 200);
    assert_eq!(seen(&mock, "api-key"), ["old", "new"]);

    fs::remove_file(&path).unwrap();
    until(async || {
        assert_eq!(gateway.chat("m", &[]).await.status(), 200);
        gateway.log().concat().contains("keeping the last secret")
    })
    .await;
    assert_eq!(seen(&mock, "api-key").last().unwrap(), "new");
}
