//! Junk in a key is ignored and replaced.

use serde_json::{Value, json};
use tower_headroom::{ConcurrencyGateLayer, LaneStatus, Unit};
use tower_headroom_test::Mock;

use crate::{server::Redis, support::*};

const DAY: u64 = 86_400_000;

/// `spoil` gets the lane's key, the account's and the limit's. Calls must go on, and sharing with them.
async fn survives(spoil: impl Fn(&Redis, &str)) -> Redis {
    let (redis, mock) = (Redis::start(), Mock::new([]));
    let gate = ConcurrencyGateLayer::new().max(4.try_into().unwrap());
    let layer = || limited(per_minute(Unit::Tokens, 1_000)).gate(gate.clone());
    let process = || Process::with(layer(), store(&redis), &mock);
    let old = process();
    old.time(costing(1)).await;
    until_stored(&redis, LIMIT_ENTRY).await;
    until_stored(&redis, "process:").await;
    for key in redis.keys() {
        spoil(&redis, &key);
        if !key.contains(":limit:") {
            spoil(&redis, key.rsplit_once(':').unwrap().0);
        }
    }

    for process in [process(), old] {
        process.time(costing(400)).await;
        let lane = process.lane().unwrap();
        assert_eq!((lane.status, lane.ceiling), (LaneStatus::Open, Some(4)));
        assert_eq!((lane.limits.len(), lane.refused_rate), (1, None));
    }
    let _too_much = process().spawn(costing(900));
    pass(1.0).await;
    assert_eq!(mock.calls().len(), 3);
    for key in redis.keys() {
        assert!(
            redis.query::<i64>(&["PTTL", &key]) != -1,
            "{key} never expires"
        );
    }
    redis
}

/// Stores a well-formed field that lasts for `life` milliseconds.
fn plant(redis: &Redis, key: &str, field: &str, life: u64, amount: &str, text: &Value) {
    let now = redis.query::<(u64, u64)>(&["TIME"]).0 * 1_000;
    redis.command(&[
        "HSET",
        key,
        field,
        &format!("{now} {} {amount} {text}", now + life),
    ]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_of_the_wrong_type() {
    survives(|redis, key| redis.command(&["SET", key, "junk"])).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn fields_that_mean_nothing() {
    let redis = survives(|redis, key| {
        let timeless = format!("{0} {0} 1.0 junk", "9".repeat(400));
        for (field, value) in [
            ("0123", r#"{"at":"junk"}"#),
            ("process:junk", "1 2 3.0 junk"),
            ("barrier:held", &timeless),
            ("level:requests", "nan nan nan junk"),
            ("junk\0é", ""),
        ] {
            redis.command(&["HSET", key, field, value]);
        }
    })
    .await;
    assert!(!contents(&redis).concat().contains("junk"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn absurd_amounts() {
    survives(|redis, key| {
        let (huge, crowd) = (
            "9".repeat(400) + ".0",
            json!({"in_flight": u32::MAX, "queued": u32::MAX}),
        );
        let now = redis.query::<(u64, u64)>(&["TIME"]).0;
        for (field, spent) in [("for-ever", [1e15, 900.0]), ("negative", [50.0, -1e15])] {
            let entry = json!({"at": now, "stays": true, "log": [spent], "needs": 0, "waited": 0});
            redis.command(&["HSET", key, field, &entry.to_string()]);
        }
        plant(redis, key, "process:lasting", DAY, &huge, &crowd);
        plant(redis, key, "process:passing", 3_000, &huge, &crowd);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn absurd_news() {
    let barrier = |block, seen: f64, lasts: Option<f64>, next_probe: f64| {
        json!({"barrier": {
            "block": block, "seen": seen, "lasts": lasts, "next_probe": next_probe, "failed_probes": 9,
        }})
    };
    let level = |unit, reset: f64, period: Option<f64>| json!({"level": {"unit": unit, "limit": 1, "remaining": 0, "reset": reset, "period": period}});
    let news = [
        ("barrier:held", barrier("held", 0.0, Some(1e300), 500.0)),
        ("barrier:outage", barrier("outage", -1e300, None, 500.0)),
        ("barrier:billing", barrier("billing", 0.0, None, 1e300)),
        ("level:requests", level("requests", 1e15, None)),
        ("level:tokens", level("tokens", 1e15, Some(1e15))),
        ("rate", json!({"rate": 1e300})),
        ("ceiling", json!({"ceiling": 0})),
        ("lifted:held", json!([[[]]])),
    ];
    survives(|redis, key| {
        for (field, text) in &news {
            let notice = json!({"scope": "lane", "news": text});
            plant(redis, key, field, 60_000, "0.0", &notice);
        }
    })
    .await;
}
