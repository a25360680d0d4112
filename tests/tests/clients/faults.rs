//! What reqwest's errors say of whether a request left.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use http::{Request, Response};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_headroom::{
    Body, Fault, HeadroomLayer, RateLimitClassifyLayer,
    reqwest::{Client, SendError},
};
use tower_headroom_test::Reply;

use crate::support::*;

/// The preset, and a count of the reqwest errors that it meets.
pub(crate) fn counting_errors() -> (HeadroomLayer, impl Fn() -> usize) {
    let errors = Arc::new(AtomicUsize::new(0));
    let counter = errors.clone();
    let classify = RateLimitClassifyLayer::new().fault(move |_: &reqwest::Error| {
        counter.fetch_add(1, Relaxed);
        None
    });
    (layer().classify(classify), move || errors.load(Relaxed))
}

#[tokio::test]
async fn a_redirect_loop_is_not_retried() {
    let (mock, server) = start(vec![Reply::new(302).header("location", "/"); 100]).await;
    let error = Client::new(layer()).get(server.url()).send().await;
    assert!(error.unwrap_err().is_redirect());
    assert_eq!(mock.calls().len(), 11);
}

#[tokio::test]
async fn a_builder_error_is_not_retried() {
    let (_socket, closed) = closed_port();
    let (layer, errors) = counting_errors();
    let request = Client::new(layer).get(closed.replace("http", "ftp"));
    assert!(request.send().await.unwrap_err().is_builder());
    assert_eq!(errors(), 1);
}

/// The attempts that a request gets over reqwest without an adapter, its errors passed to `wrap`.
async fn attempts<E: Send + 'static>(
    request: Request<Body>,
    wrap: fn(reqwest::Error) -> E,
) -> usize {
    let (layer, errors) = counting_errors();
    let inner = service_fn(move |request: Request<Body>| async move {
        let request = request.map(reqwest::Body::wrap).try_into().unwrap();
        let response = reqwest::Client::new().execute(request).await;
        response.map(Response::from).map_err(wrap)
    });
    assert!(layer.layer(inner).oneshot(request).await.is_err());
    errors()
}

#[tokio::test]
async fn bare_and_boxed_errors_are_recognised_but_their_connect_errors_not_trusted() {
    let (_socket, closed) = closed_port();
    let unusable = || Request::get(closed.replace("http", "ftp")).body(Body::empty());
    let refused = || Request::post(closed.clone() + JOBS).body(Body::empty());

    assert_eq!(attempts(unusable().unwrap(), |error| error).await, 1);
    assert_eq!(attempts(unusable().unwrap(), BoxError::from).await, 1);
    assert_eq!(attempts(refused().unwrap(), |error| error).await, 1);
    assert_eq!(attempts(refused().unwrap(), BoxError::from).await, 1);
}

#[tokio::test]
async fn a_users_hook_overrules_the_adapter() {
    let (mock, server) = start([Reply::transport_error(std::io::ErrorKind::Other)]).await;
    let classify = RateLimitClassifyLayer::new().fault(|_: &reqwest::Error| Some(Fault::Fatal));
    let request = Client::new(layer().classify(classify)).get(server.url());
    assert!(request.send().await.is_err());
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn nothing_of_ours_prints_a_key() {
    let (_socket, closed) = closed_port();
    let layers = ServiceBuilder::new()
        .layer(layer())
        .map_err(|error: SendError| {
            assert!(!format!("{error} {error:?}").contains("primary"));
            error
        });
    let client = Client::with_client(with_default_key(), layers);
    let request = client.post(closed + "/?key=primary");

    assert!(!format!("{client:?} {request:?}").contains("primary"));
    assert!(request.send().await.unwrap_err().is_connect());
}
