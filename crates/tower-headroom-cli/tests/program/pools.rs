//! The configuration's pools, fallbacks and caps, through `serve` and `bulk`.

use std::fs;

use tower_headroom_test::{Mock, Reply, Server, serve};

use crate::support::*;

/// A pool whose first choice is down, and whose second has a key file and a name for the model.
async fn pool() -> ([Mock; 2], [Server; 2], String) {
    let mocks = [
        Mock::default().then_always(Reply::overloaded()),
        Mock::default(),
    ];
    let servers = [
        serve(mocks[0].clone()).await.unwrap(),
        serve(mocks[1].clone()).await.unwrap(),
    ];
    let config = format!(
        "[[pool]]
        model = 'main'
        [[pool.member]]
        url = '{}'
        key_env = 'EAST'
        [[pool.member]]
        url = '{}/openai/v1'
        name = 'west'
        model = 'deployment'
        tier = 1
        key_file = 'west'
        key_header = 'api-key'
        headers = {{ x-region = 'w' }}
        ",
        servers[0].url(),
        servers[1].url(),
    );
    (mocks, servers, config)
}

#[tokio::test]
async fn each_member_gets_its_own_key_and_none_of_the_caller() {
    let ([east, west], _servers, config) = pool().await;
    let gateway = Program::serve(&config)
        .env("EAST", "e")
        .file("west", "w1")
        .start()
        .await;
    assert_eq!(
        gateway
            .chat("main", &["authorization: Bearer mine"])
            .await
            .status(),
        200
    );
    assert_eq!(seen(&east, "authorization")[0], "Bearer e");
    let sent = ["authorization", "api-key", "x-region"].map(|name| seen(&west, name).concat());
    assert_eq!(sent, ["-", "w1", "w"]);
    let call = &west.calls()[0];
    assert_eq!(call.uri, "/openai/v1/chat/completions");
    assert_eq!(call.json()["model"], "deployment");
    assert!(gateway.logged(CHAT).await.contains("member=west"));

    let other = gateway.chat("other", &[]).await;
    assert!(other.status() == 404 && other.has("No pool"), "{other:?}");

    fs::write(gateway.folder.path().join("west"), "w2").unwrap();
    until(async || {
        assert_eq!(gateway.chat("main", &[]).await.status(), 200);
        seen(&west, "api-key").last().unwrap() == "w2"
    })
    .await;
}

#[tokio::test]
async fn bulk_sends_to_a_pool_with_no_url() {
    let ([_, west], _servers, config) = pool().await;
    let mut bulk = Program::new(&[
        "bulk", "--config", "c.toml", "--input", "in", "--output", "out",
    ])
    .file("c.toml", &config)
    .file("in", &[chat("main"), chat("other")].join("\n"))
    .file("west", "w")
    .env("EAST", "e");
    let (code, text) = bulk.finish().await;
    assert!(
        code == 3 && text.contains("Succeeded: 1. Failed: 0. Left: 1."),
        "{text}"
    );
    assert_eq!(seen(&west, "api-key"), ["w"]);
    assert!(
        fs::read_to_string(bulk.folder.path().join("out"))
            .unwrap()
            .contains("no pool")
    );
}

#[tokio::test]
async fn a_fallback_serves_its_own_model_alone() {
    let mock = Mock::from_fn(|call| match call.json()["model"].as_str() {
        Some("small") => Reply::ok(),
        _ => Reply::overloaded(),
    });
    let (_server, table) = upstream(&mock).await;
    let gateway = Program::serve(&(table + "[[fallback]]\nfor = 'large'\nmodel = 'small'"))
        .start()
        .await;
    let interactive = ["x-workload: interactive"];
    assert_eq!(gateway.chat("large", &interactive).await.status(), 200);
    assert!(gateway.chat("other", &interactive).await.status() >= 500);
}

#[tokio::test]
async fn a_cap_holds_for_each_tenant_and_a_limit_for_its_model() {
    let (_server, table) = upstream(&Mock::default()).await;
    let rules = "[[cap]]\neach = 'tenant'\nrequests = 2\nper = 'calendar_month'\n\
                 [[limit]]\nmodel = 'scarce'\nrequests = 1\nper = 'hour'";
    let gateway = Program::serve(&(table + rules)).start().await;
    for (tenant, model, expected) in [
        ("a", "m", "200 OK"),
        ("a", "m", "200 OK"),
        ("a", "m", "x-headroom-local: cap"),
        ("b", "scarce", "200 OK"),
        ("c", "scarce", "x-headroom-local: saturated"),
    ] {
        let headers = [&format!("x-tenant: {tenant}"), "x-workload: interactive"];
        let answer = gateway.chat(model, &headers).await;
        assert!(answer.has(expected), "{tenant} {model}: {answer:?}");
    }
}
