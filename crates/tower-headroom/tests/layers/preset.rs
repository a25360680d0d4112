//! The layers together, told no limit, against a metered provider.

use std::{convert::Infallible, num::NonZero};

use http::{Request, Response};
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_headroom::{Body, ConcurrencyGateLayer, HeadroomLayer, Lanes, QuotaPacerLayer};
use tower_headroom_test::{Dialect, Limit, Mock, Provider, Quota, Reply, Unit};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn each_kind_of_quota_is_used_nearly_in_full() {
    let requests = |limit| Quota::unlimited().limit(Unit::Requests, limit);
    let low = Limit::per_minute(600).starting_with(secs(3.0));
    let cases = [
        (Dialect::OpenAi, requests(low), 3),
        (Dialect::Anthropic, requests(low), 3),
        (
            Dialect::OpenAi,
            requests(Limit::per_minute(600).by_the_second()),
            20,
        ),
        (
            Dialect::Azure,
            requests(Limit::per_minute(600).in_windows_of(secs(10.0))),
            12,
        ),
        (
            Dialect::OpenAi,
            requests(Limit::per_minute(600).in_windows_of(secs(10.0))),
            12,
        ),
        (Dialect::Silent, requests(low), 30),
        (Dialect::Silent, Quota::unlimited().concurrency(6), 30),
        (Dialect::OpenAi, Quota::unlimited().concurrency(6), 30),
    ];
    for (index, (dialect, quota, most_refused)) in cases.into_iter().enumerate() {
        let provider = Provider::builder(dialect)
            .quota(quota)
            .latency(secs(0.5), 0.2)
            .build();
        let (client, start) = (HeadroomLayer::new().layer(provider.clone()), Instant::now());

        assert_eq!(
            served(&client.burst(1_200, hello).await),
            1_200,
            "case {index}"
        );
        assert!(
            start.elapsed() < secs(126.0),
            "case {index} took {:?}",
            start.elapsed()
        );
        assert!(
            provider.stats().refused <= most_refused,
            "case {index}: {}",
            provider.stats().refused
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pacer_and_a_gate_on_the_same_lanes_take_one_permit() {
    let (lanes, mock) = (
        Lanes::new(),
        Mock::new([]).then_always(Reply::ok().after(secs(1.0))),
    );
    let client = ServiceBuilder::new()
        .layer(QuotaPacerLayer::new().lanes(lanes.clone()))
        .layer(
            ConcurrencyGateLayer::new()
                .max(NonZero::new(1).unwrap())
                .lanes(lanes),
        )
        .service(mock.clone());

    let responses = client.burst(3, hello).await;
    assert_eq!((served(&responses), mock.peak_in_flight()), (3, 1));
    assert_eq!(report(&responses[2]).attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn services_from_one_layer_share_what_they_learn() {
    let (layer, mock) = (
        HeadroomLayer::new(),
        Mock::new([Reply::rate_limited().retry_after(secs(60.0))]),
    );
    layer.layer(mock.clone()).send(urgent()).await;
    assert!(report(&layer.layer(mock).send(urgent()).await).is_local());
}

#[tokio::test(start_paused = true)]
async fn a_queued_request_holds_no_capacity_of_the_inner_service() {
    let mock = Mock::new([Reply::rate_limited().retry_after(secs(60.0))]);
    let client = ServiceBuilder::new()
        .layer(HeadroomLayer::new())
        .concurrency_limit(1)
        .service(mock);
    client.spawn(hello());
    client.spawn(hello());
    pass(1.0).await;

    let start = Instant::now();
    client
        .send(tower_headroom_test::chat("other", "Hello"))
        .await;
    assert!(start.elapsed().is_zero());
}

#[tokio::test(start_paused = true)]
async fn the_inner_error_type_is_kept_and_a_boxed_client_can_be_spawned() {
    fn shareable<T: Clone + Send + Sync>(value: T) -> T {
        value
    }
    let echo =
        service_fn(|_: Request<Body>| async { Ok::<_, Infallible>(Response::new(String::new())) });
    let mut client = shareable(HeadroomLayer::new().layer(echo));
    let Ok(ready) = client.ready().await;
    let Ok(response) = tower::Service::call(ready, hello()).await;
    assert_eq!(response.status(), 200);

    let boxed =
        BoxCloneSyncService::new(ServiceExt::<Request<Body>>::map_err(echo, BoxError::from));
    let client = HeadroomLayer::new().layer(boxed);
    let spawned = tokio::spawn(async move {
        client
            .oneshot(hello())
            .await?
            .into_body()
            .bytes()
            .await
            .map_err(BoxError::from)
    });
    assert!(spawned.await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn windows_are_met_without_a_probe_once_their_length_is_known() {
    let quota = Quota::unlimited().limit(
        Unit::Requests,
        Limit::per_minute(120).in_windows_of(secs(10.0)),
    );
    let provider = Provider::builder(Dialect::Azure)
        .quota(quota)
        .latency(secs(0.3), 0.2)
        .build();
    let (client, start) = (HeadroomLayer::new().layer(provider.clone()), Instant::now());

    assert_eq!(served(&client.burst(2_000, hello).await), 2_000);
    assert_within(start.elapsed().as_secs_f64(), 990.0, 1_005.0);
    assert_within(provider.stats().refused as f64, 1.0, 6.0);
}

#[tokio::test(start_paused = true)]
async fn independent_clients_on_one_key_find_each_other_and_finish_together() {
    let quota = Quota::unlimited().limit(
        Unit::Requests,
        Limit::per_minute(1_200).starting_with(secs(3.0)),
    );
    let provider = Provider::builder(Dialect::OpenAi)
        .quota(quota)
        .latency(secs(0.6), 0.2)
        .build();
    let (clients, start) = (
        [(); 4].map(|()| HeadroomLayer::new().layer(provider.clone())),
        Instant::now(),
    );

    let bursts =
        futures_util::future::join_all(clients.iter().map(|client| client.burst(300, hello))).await;
    assert!(bursts.iter().all(|responses| served(responses) == 300));
    assert_within(start.elapsed().as_secs_f64(), 57.0, 62.0);
    assert!(
        provider.stats().refused <= 25,
        "{}",
        provider.stats().refused
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_changed_between_two_layers_is_read_again() {
    let lanes = Lanes::new();
    let client = ServiceBuilder::new()
        .layer(tower_headroom::RetryAfterBackoffLayer::new())
        .map_request(|request: Request<Body>| request.map(|_| Body::from(r#"{"model":"changed"}"#)))
        .layer(ConcurrencyGateLayer::new().lanes(lanes.clone()))
        .service(Mock::new([]));

    client.send(hello()).await;
    assert_eq!(lanes.snapshot()[0].model.as_deref(), Some("changed"));
}
