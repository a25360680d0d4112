//! Reaching the server, and what is left there.

use std::{fs, sync::Arc};

use tower_headroom::{HeadroomLayer, Unit};
use tower_headroom_redis::RedisStore;
use tower_headroom_test::{Mock, Reply, chat};

use crate::{
    server::{Port, Redis},
    support::*,
};

#[test]
fn a_bad_url_is_named_and_not_repeated() {
    for url in [
        "",
        "secret",
        "http://:secret@127.0.0.1",
        "redis://:secret@127.0.0.1:port",
    ] {
        let error = RedisStore::new(url).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains("expected redis://") && !shown.contains("secret"),
            "{shown}"
        );
    }
    assert!(RedisStore::new(" redis://127.0.0.1\n").is_ok());
    assert_eq!(
        RedisStore::new("rediss://127.0.0.1").is_ok(),
        cfg!(feature = "tls")
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_is_used_and_never_shown() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    // A subscriber for one thread would miss events that other tests' threads saw first.
    subscriber
        .with_writer(Arc::new(log.reopen().unwrap()))
        .init();

    let redis = Redis::with(&["--requirepass", "right/sesame"]);
    let store = |password: &str| {
        let url = format!("redis://:{password}@127.0.0.1:{}/3", redis.port);
        RedisStore::new(&url).unwrap().timeout(secs(1.0))
    };
    assert!(shares_a_hold(|| store("right%2Fsesame")).await);
    assert!(!shares_a_hold(|| store("wrong-sesame")).await);

    let store = store("right%2Fsesame");
    let log = fs::read_to_string(log.path()).unwrap();
    assert!(
        log.to_lowercase().contains("password"),
        "the cause should be logged: {log}"
    );
    let shown = format!(
        "{log} {store:?} {:?}",
        HeadroomLayer::new().share(store.clone())
    );
    assert!(!shown.contains("sesame"));
}

#[cfg(feature = "tls")]
#[tokio::test]
#[ignore = "needs redis-server"]
async fn tls_trusts_only_the_right_authority() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (server, stranger) = (certify(), certify());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        server.cert.pem() + &server.signing_key.serialize_pem(),
    )
    .unwrap();
    let (path, port) = (file.path().to_str().unwrap(), Port::reserve());
    let _redis = Redis::with(&[
        "--tls-port",
        &port.to_string(),
        "--tls-auth-clients",
        "no",
        "--tls-cert-file",
        path,
        "--tls-key-file",
        path,
    ]);

    let url = format!("rediss://127.0.0.1:{port}");
    let trusting = |pem: &str| RedisStore::with_authority(&url, pem.as_bytes());
    assert!(!shares_a_hold(|| trusting(&stranger.cert.pem()).unwrap()).await);
    assert!(!shares_a_hold(|| RedisStore::new(&url).unwrap()).await);
    assert!(shares_a_hold(|| trusting(&server.cert.pem()).unwrap().timeout(secs(1.0))).await);
    assert!(trusting("ca.pem").unwrap_err().to_string().contains("PEM"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lane_and_its_account_lie_in_one_cluster_slot() {
    let bus = Port::reserve();
    let redis = Redis::with(&[
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        &bus.to_string(),
    ]);
    redis.command(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    let is_up = async || {
        redis
            .query::<String>(&["CLUSTER", "INFO"])
            .contains("cluster_state:ok")
    };
    until("the cluster is up", is_up).await;

    let process = Process::new(&redis, &Mock::new([Reply::billing()]));
    process.send(chat("{odd}", "Hello")).await;
    until("both keys are written", async || redis.keys().len() == 2).await;
    let slot = |key: &String| redis.query::<u16>(&["CLUSTER", "KEYSLOT", key]);
    let slots: Vec<_> = redis.keys().iter().map(slot).collect();
    assert_eq!(slots.first(), slots.last());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_key_is_versioned_expires_and_holds_no_secret() {
    let redis = Redis::start();
    let answer = Reply::ok().header("x-ratelimit-remaining-requests", 99);
    let refusal =
        Reply::new(429).body(r#"{"error":{"message":"secret","code":"insufficient_quota"}}"#);
    let layer = limited(per_minute(Unit::Requests, 100));
    let process = Process::with(layer, store(&redis), &Mock::new([answer, refusal]));
    for _ in 0..2 {
        let mut request = chat("secret-model", "secret prompt");
        *request.uri_mut() = "https://secret.example.com/v1/chat/completions?key=secret"
            .parse()
            .unwrap();
        for header in ["authorization", "x-api-key", "openai-organization"] {
            request
                .headers_mut()
                .insert(header, "secret".parse().unwrap());
        }
        process.send(request).await;
    }
    for field in ["barrier:billing", "level:requests", LIMIT_ENTRY] {
        until_stored(&redis, field).await;
    }

    let keys = redis.keys();
    assert_eq!(keys.len(), 3);
    for key in &keys {
        assert!(key.starts_with("headroom:v2:"), "{key}");
        assert!(
            (1..=120).contains(&redis.query::<i64>(&["TTL", key])),
            "{key}"
        );
    }
    let stored = keys.concat() + &contents(&redis).concat();
    assert!(!stored.contains("secret"), "{stored}");
}
