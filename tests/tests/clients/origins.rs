//! A client's default headers stay with the origin that its caller named.

use http::Request;
use tower_headroom::{Member, ModelFallbackLayer, Origin, Pool, Target, Workload::Interactive};
use tower_headroom_test::{Call, Reply};

use crate::support::*;

fn has_primary_key(call: &Call) -> bool {
    call.headers.values().any(|value| value == "primary")
}

#[tokio::test]
async fn another_origin_gets_no_default_header_of_any_name() {
    let (spare, second) = start([]).await;
    for client in AnyClient::all_over(with_default_key(), || falling_back_to(&second)) {
        let (primary, first) = start([busy_for_long()]).await;
        let response = client.post(&url(&first, CHAT), Interactive).await.unwrap();

        assert_eq!(response.url().as_str(), url(&second, CHAT));
        assert_eq!(primary.calls()[0].headers["x-unusual"], "primary");
        let call = spare.calls().pop().unwrap();
        assert!(!has_primary_key(&call));
        assert_eq!(call.headers["authorization"], "Bearer spare");
    }
}

#[tokio::test]
async fn nor_does_it_when_the_request_is_built_anew() {
    let (spare, second) = start([]).await;
    let origin = Origin::new(&second.url()).unwrap();
    let target = Target::same_model_at(origin).reshape(|request| {
        let (head, body) = request.into_parts();
        Request::post(head.uri).body(body).ok()
    });
    let layer = || layer().fallback(ModelFallbackLayer::new().target(target.clone()));
    for client in AnyClient::all_over(with_default_key(), layer) {
        let (_, first) = start([busy_for_long()]).await;
        let response = client.post(&url(&first, CHAT), Interactive).await.unwrap();
        assert_eq!(response.status(), 200);
        assert!(!has_primary_key(&spare.calls().pop().unwrap()));
    }
}

#[tokio::test]
async fn nor_does_a_pool_member() {
    let (member, second) = start([]).await;
    let origin = Origin::new(&second.url())
        .unwrap()
        .bearer("member")
        .unwrap();
    let layer = || layer().pool(Pool::new("small", [Member::new(origin.clone())]).unwrap());
    let (_socket, unused) = closed_port();
    for client in AnyClient::all_over(with_default_key(), layer) {
        client
            .post(&format!("{unused}{CHAT}"), Interactive)
            .await
            .unwrap();
        let call = member.calls().pop().unwrap();
        assert_eq!(call.headers["authorization"], "Bearer member");
        assert!(!has_primary_key(&call));
    }
}

#[tokio::test]
async fn another_model_at_the_same_origin_keeps_the_default_key() {
    let layer = || layer().fallback(ModelFallbackLayer::new().target(Target::model("other")));
    for client in AnyClient::all_over(with_default_key(), layer) {
        let (mock, server) = start([busy_for_long(), Reply::ok()]).await;
        client.post(&url(&server, CHAT), Interactive).await.unwrap();
        assert_eq!(mock.calls()[1].json()["model"], "other");
        assert_eq!(mock.calls()[1].headers["x-api-key"], "primary");
    }
}

#[tokio::test]
async fn the_client_for_other_origins_can_be_chosen() {
    let (spare, second) = start([]).await;
    let other = reqwest::Client::builder().user_agent("other");
    let other = other.redirect(reqwest::redirect::Policy::none());
    for client in AnyClient::all_declared(other.build().unwrap(), || falling_back_to(&second)) {
        let (_, first) = start([busy_for_long()]).await;
        client.post(&url(&first, CHAT), Interactive).await.unwrap();
        let call = spare.calls().pop().unwrap();
        assert_eq!(call.headers["user-agent"], "other");
        assert!(!has_primary_key(&call));
    }
}
