//! Nothing that follows a redirect makes a side effect happen twice.

use http::Method;
use reqwest::redirect::Policy;
use tower_headroom::{
    HeadroomLayer, Redirected,
    Workload::Background,
    reqwest::{Client, Transport},
};
use tower_headroom_test::{Mock, Reply, serve};

use crate::{faults::counting_errors, support::*};

/// The clients that see every redirect.
fn observing(layer: impl Fn() -> HeadroomLayer) -> Vec<AnyClient> {
    let transport = Transport::from_builder(reqwest::Client::builder(), Policy::limited(2));
    vec![
        AnyClient::Reqwest(Client::new(layer())),
        AnyClient::Reqwest(Client::with_transport(transport.unwrap(), layer())),
    ]
}

fn following() -> impl Iterator<Item = AnyClient> {
    let undeclared = AnyClient::all_over(reqwest::Client::new(), layer);
    observing(layer).into_iter().chain(undeclared)
}

fn redirect(status: u16, location: &str) -> Reply {
    Reply::new(status).header("location", location)
}

#[tokio::test]
async fn a_post_whose_redirect_leads_to_a_failure_is_sent_once() {
    for status in [301, 302, 303, 307, 308] {
        for failure in [busy(), Reply::overloaded()] {
            for client in following() {
                let (mock, server) = start([redirect(status, "/jobs/7"), failure.clone()]).await;
                let response = client.post(&url(&server, JOBS), Background).await.unwrap();
                assert!(!response.status().is_success());
                assert_eq!(response.extensions().get(), Some(&Redirected));
                assert_eq!(mock.calls().len(), 2);
            }
        }
    }
}

#[tokio::test]
async fn a_redirect_back_to_the_same_url_counts() {
    for client in observing(layer) {
        let mock = Mock::from_fn(|call| match call.method {
            Method::POST => redirect(303, JOBS),
            _ => busy(),
        });
        let server = serve(mock.clone()).await.unwrap();
        let response = client.post(&url(&server, JOBS), Background).await.unwrap();
        assert_eq!(response.status(), 429);
        assert_eq!(mock.calls().len(), 2);
    }
}

#[tokio::test]
async fn a_post_that_was_not_redirected_is_resent() {
    for client in following() {
        let (mock, server) = start([busy()]).await;
        let url = url(&server, "/v1/./jobs?name=a b#part");
        let response = client.post(&url, Background).await.unwrap();
        assert_eq!(response.extensions().get::<Redirected>(), None);
        assert_eq!((response.status().as_u16(), mock.calls().len()), (200, 2));
    }
}

#[tokio::test]
async fn an_inference_call_is_resent_after_a_redirect() {
    for client in following() {
        let (mock, server) = start([redirect(307, "/moved"), busy()]).await;
        let response = client.post(&url(&server, CHAT), Background).await.unwrap();
        assert_eq!((response.status().as_u16(), mock.calls().len()), (200, 3));
    }
}

#[tokio::test]
async fn a_post_redirected_to_a_closed_port_is_sent_once() {
    let (_socket, closed) = closed_port();
    for status in [303, 307] {
        for client in following() {
            let (mock, server) = start([redirect(status, &closed)]).await;
            let error = client.post(&url(&server, JOBS), Background).await;
            assert!(error.unwrap_err().is_connect());
            assert_eq!(mock.calls().len(), 1);
        }
    }
}

#[tokio::test]
async fn a_refused_post_is_resent_only_where_no_redirect_can_have_come_first() {
    let (layer, errors) = counting_errors();
    let layer = || layer.clone();
    for (clients, attempts) in [
        (observing(layer), ATTEMPTS),
        (
            AnyClient::all_declared(without_redirects(), layer),
            ATTEMPTS,
        ),
        (AnyClient::all_over(reqwest::Client::new(), layer), 1),
    ] {
        for client in clients {
            // A port of its own keeps each client clear of the others' breakers.
            let ((_socket, closed), before) = (closed_port(), errors());
            let error = client.post(&(closed + JOBS), Background).await;
            assert!(error.unwrap_err().is_connect());
            assert_eq!(errors() - before, attempts);
        }
    }
}
