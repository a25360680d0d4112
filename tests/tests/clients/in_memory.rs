//! The reqwest client over a mock, on the paused clock.

use std::{error::Error, io, num::NonZero, time::Duration};

use tower_headroom::{Cap, HeadroomLayer, QuotaPacerLayer, Tenant, Unit, reqwest::Client};
use tower_headroom_test::{Dialect, Mock, Provider, Quota, Reply};

use crate::support::*;

const CHAT_URL: &str = "https://api.example.com/v1/chat/completions";
const JOBS_URL: &str = "https://api.example.com/v1/jobs";
const MINUTE: Duration = Duration::from_secs(60);

fn always(reply: Reply) -> (Mock, Client) {
    let mock = Mock::default().then_always(reply);
    (mock.clone(), Client::with_service(mock, layer()))
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_waited_out() {
    let mock = Mock::new([Reply::rate_limited().retry_after(MINUTE)]);
    let client = Client::with_service(mock.clone(), HeadroomLayer::new());
    let request = client.post(CHAT_URL).bearer_auth("key").json(&prompt());
    let response = tokio::spawn(request.send()).await.unwrap().unwrap();

    assert_eq!(response.url().as_str(), CHAT_URL);
    assert_eq!(report(&response).attempts(), 2);
    let call = &mock.calls()[1];
    assert!(call.at >= MINUTE);
    assert_eq!(call.uri, CHAT_URL);
    assert_eq!(call.headers["authorization"], "Bearer key");
    assert_eq!(call.json(), prompt());
}

#[tokio::test(start_paused = true)]
async fn a_refused_connection_is_a_connect_error_and_is_resent() {
    let (mock, client) = always(Reply::transport_error(io::ErrorKind::ConnectionRefused));
    let error = client.post(JOBS_URL).send().await.unwrap_err();
    assert!(error.is_connect());
    assert_eq!(error.url().unwrap().as_str(), JOBS_URL);
    assert_eq!(mock.calls().len(), ATTEMPTS);
}

#[tokio::test(start_paused = true)]
async fn any_other_error_is_kept_and_repeats_no_side_effect() {
    for kind in [io::ErrorKind::ConnectionReset, io::ErrorKind::TimedOut] {
        let (mock, client) = always(Reply::transport_error(kind));
        let error = client.post(JOBS_URL).send().await.unwrap_err();
        assert!(!error.is_connect());
        assert_eq!(error.is_timeout(), kind == io::ErrorKind::TimedOut);
        let source = error.source().unwrap().downcast_ref::<io::Error>();
        assert_eq!(source.unwrap().kind(), kind);
        assert_eq!(mock.calls().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_covers_the_head_and_the_body() {
    let (_, client) = always(Reply::ok().after(2 * MINUTE));
    let error = client.post(JOBS_URL).timeout(MINUTE).send().await;
    assert!(error.unwrap_err().is_timeout());

    let (_, client) = always(open_stream());
    let request = client.post(CHAT_URL).json(&prompt()).timeout(MINUTE);
    let response = request.send().await.unwrap();
    assert!(response.bytes().await.unwrap_err().is_timeout());
}

#[tokio::test(start_paused = true)]
async fn the_provider_fits_too() {
    let provider = Provider::new(Dialect::OpenAi, Quota::requests_per_minute(10));
    let client = Client::with_service(provider.clone(), HeadroomLayer::new());
    for _ in 0..20 {
        let response = client.post(CHAT_URL).json(&prompt()).send().await;
        assert_eq!(response.unwrap().status(), 200);
    }
    assert_eq!(provider.stats().accepted, 20);
}

#[tokio::test(start_paused = true)]
async fn a_requests_tenant_overrides_its_clients() {
    let one_each = Cap::calendar_month(Unit::Requests, NonZero::new(1).unwrap()).per_tenant();
    let layer = HeadroomLayer::new().pacer(QuotaPacerLayer::new().cap(one_each));
    let client = Client::with_service(Mock::default(), layer).tenant(Tenant::new("first"));
    let client = client.deadline(Duration::from_secs(1));

    assert_eq!(client.post(CHAT_URL).send().await.unwrap().status(), 200);
    assert_eq!(client.post(CHAT_URL).send().await.unwrap().status(), 429);
    let other = client.post(CHAT_URL).tenant(Tenant::new("second"));
    assert_eq!(other.send().await.unwrap().status(), 200);
}
