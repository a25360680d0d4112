//! Limits on one account are kept apart where they differ, and found where they are shared.

use std::collections::HashMap;

use serde_json::json;
use tower_headroom::HeadroomLayer;
use tower_headroom_test::{Call, Mock, Reply};

use crate::support::*;

/// Windows that open with their first call. `limit` gives a call's bucket, its size and its seconds.
fn windows(name_header: &'static str, limit: fn(&Call) -> (&str, String, u32, f64)) -> Mock {
    let mut windows = HashMap::<String, (f64, u32)>::new();
    Mock::from_fn(move |call| {
        let ((name, key, size, length), now) = (limit(call), call.at.as_secs_f64());
        let (end, used) = windows.entry(key).or_default();
        if now >= *end {
            (*end, *used) = (now + length, 0);
        }
        *used += 1;
        let reply = match *used <= size {
            true => Reply::new(200).json(&json!({})),
            false => Reply::new(429).retry_after(secs(*end - now)),
        };
        reply
            .header(name_header, name)
            .header("x-ratelimit-limit", size)
            .header("x-ratelimit-remaining", size.saturating_sub(*used))
            .header("x-ratelimit-reset-after", format!("{:.3}", *end - now))
            .after(secs(0.05))
    })
}

#[tokio::test(start_paused = true)]
async fn a_spent_search_limit_leaves_the_core_limit_alone() {
    let mock = windows("x-ratelimit-resource", |call| {
        match mentions(call, "search") {
            true => ("search", "search".into(), 10, 60.0),
            false => ("core", "core".into(), 5_000, 3_600.0),
        }
    });
    let client = HeadroomLayer::new().layer(mock.clone());
    let searches = client.burst(30, |n| get(format!("/search/code?q={n}")));
    let page = |n| get(format!("/repos/a/b/{}/{n}", ["issues", "pulls"][n % 2])).interactive();
    let pages = client.steadily(200, 0.5, page).await;

    assert_eq!((served(&pages), served(&searches.await)), (200, 30));
    assert_within(took(&pages, 1.0), 0.0, 0.5);
    assert!(mock.calls().len() <= 233, "{} calls", mock.calls().len());
}

#[tokio::test(start_paused = true)]
async fn each_channel_has_its_own_window() {
    let mock = windows("x-ratelimit-bucket", |call| {
        ("abcd", call.uri.path().into(), 5, 5.0)
    });
    let message = |n| {
        post(
            &format!("/api/channels/{}/messages", 7_000 + n % 20),
            json!({}),
        )
    };
    let answers = HeadroomLayer::new()
        .layer(mock.clone())
        .burst(200, message)
        .await;
    assert_eq!(served(&answers), 200);
    assert_within(took(&answers, 1.0), 5.0, 9.0);
    assert!(mock.calls().len() <= 215, "{} calls", mock.calls().len());
}

#[tokio::test(start_paused = true)]
async fn one_silent_limit_over_many_routes_is_found() {
    let (mut level, mut last) = (10.0_f64, 0.0);
    let mock = Mock::from_fn(move |call| {
        let now = call.at.as_secs_f64();
        (level, last) = ((level + 10.0 * (now - last)).min(10.0), now);
        if level < 1.0 {
            return Reply::new(429).after(secs(0.01));
        }
        level -= 1.0;
        Reply::ok().after(secs(0.2))
    });
    let request = |n| get(format!("/{}-list", char::from(b'a' + (n % 16) as u8)));
    let answers = HeadroomLayer::new()
        .layer(mock.clone())
        .burst(600, request)
        .await;
    assert_eq!(served(&answers), 600);
    assert_within(took(&answers, 1.0), 59.0, 80.0);
    assert!(mock.calls().len() <= 660, "{} calls", mock.calls().len());
}

#[tokio::test(start_paused = true)]
async fn one_hint_on_every_route_soon_holds_them_all() {
    let mock = Mock::default().then_always(throttled_for(120.0));
    let request = |n| get(format!("/{}-list", char::from(b'a' + n as u8))).interactive();
    HeadroomLayer::new()
        .layer(mock.clone())
        .steadily(26, 1.0, request)
        .await;
    assert!(mock.calls().len() <= 4, "{} calls", mock.calls().len());
}
