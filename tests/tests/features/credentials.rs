//! A member's credential is looked up as each call leaves.

use std::{future::ready, num::NonZero};

use http::HeaderName;
use tokio::time::Instant;
use tower::BoxError;
use tower_headroom::{HeadroomLayer, Lanes, Member, QuotaPacerLayer, Rate, Refusal, Unit};
use tower_headroom_test::{Mock, Reply};

use crate::{fleet::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_key_rotates_under_a_backlog_with_nothing_lost_and_the_limit_kept() {
    let start = Instant::now();
    let key_at = |time: std::time::Duration| format!("key-{}", time.as_secs() / 7);
    let origin = origin(0).bearer_with(move || ready(Ok::<_, BoxError>(key_at(start.elapsed()))));
    let mock = Mock::from_fn(move |call| {
        match call.headers["authorization"] == format!("Bearer {}", key_at(call.at)) {
            true => Reply::ok(),
            false => Reply::new(401),
        }
    });
    let (lanes, rate) = (
        Lanes::new(),
        Rate::per_second(Unit::Requests, NonZero::new(5).unwrap()),
    );
    let layer = pool_of([Member::new(origin)]).pacer(QuotaPacerLayer::new().limit(rate));
    let answers = layer
        .lanes(lanes.clone())
        .layer(mock.clone())
        .burst(150, ask)
        .await;

    assert_eq!(served(&answers), 150);
    assert_eq!(most_in_any(1.0, &times(&mock)), 5);
    assert_eq!(lanes.snapshot().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_look_up_may_take_time_and_set_any_header() {
    let origin = origin(0).header_with(HeaderName::from_static("api-key"), || async {
        pass(2.0).await;
        Ok::<_, BoxError>("from-the-vault\n".to_owned())
    });
    let mock = Mock::default();
    let answer = pool_of([Member::new(origin)])
        .layer(mock.clone())
        .send(ask("Hello"))
        .await;
    assert_within(answer.took, 2.0, 2.1);
    assert_eq!(mock.calls()[0].headers["api-key"], "from-the-vault");
    assert!(!mock.calls()[0].headers.contains_key("authorization"));
}

#[tokio::test(start_paused = true)]
async fn without_a_pool_the_key_goes_to_its_own_origin_only() {
    let origin = origin(0).bearer_with(|| ready(Ok::<_, BoxError>("fresh".to_owned())));
    let mock = Mock::default();
    let client = HeadroomLayer::new().credentials(origin).layer(mock.clone());
    for host in ["0.example.com", "1.example.com"] {
        client.send(ask("Hello").at_host(host)).await;
    }
    assert_eq!(mock.calls()[0].headers["authorization"], "Bearer fresh");
    assert_eq!(mock.calls()[1].headers["authorization"], "Bearer test-key");
}

fn without_a_key(n: usize) -> [Member; 3] {
    [
        origin(n).bearer_with(|| ready(Err::<String, BoxError>("the vault is sealed".into()))),
        origin(n).bearer_with(|| ready(Ok::<_, BoxError>("two\nlines".to_owned()))),
        origin(n).bearer_with(|| ready(Ok::<_, BoxError>(String::new()))),
    ]
    .map(Member::new)
}

#[tokio::test(start_paused = true)]
async fn a_member_with_no_usable_key_is_passed_over() {
    for keyless in without_a_key(0) {
        let mock = Mock::default();
        let client = pool_of([keyless, member(1).tier(1)]).layer(mock.clone());
        let answers = client.steadily(20, 0.1, |n| ask(n).interactive()).await;
        assert_eq!((served_by(1, &answers), mock.calls().len()), (20, 20));
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_key_at_all_nothing_is_sent_and_the_refusal_says_why() {
    for keyless in without_a_key(0) {
        let mock = Mock::default();
        let answer = pool_of([keyless])
            .layer(mock.clone())
            .send(ask("Hello").interactive())
            .await;
        assert_eq!(
            (
                answer.status,
                answer.headers["x-headroom-local"].to_str().unwrap()
            ),
            (503, Refusal::NoCredential.as_str())
        );
        assert!(mock.calls().is_empty());
    }
}
