use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Extensions;
use reqwest::{Request, Response, multipart::Form};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next, Result};
use tower_headroom::{
    Deadline, HeadroomLayer, Kind, Stop, Workload, reqwest_middleware::ClientBuilderExt,
};
use tower_headroom_test::Reply;

use crate::support::*;

fn client(http: reqwest::Client, layer: HeadroomLayer) -> ClientWithMiddleware {
    ClientBuilder::new(http).with_headroom(layer).build()
}

fn post(url: String) -> reqwest_middleware::RequestBuilder {
    client(reqwest::Client::new(), layer()).post(url)
}

/// Numbers the requests that pass it in the header `name`, counting in the call's extensions.
fn numbering(name: &'static str) -> impl Middleware {
    fn middleware<F>(handle: F) -> F
    where
        F: for<'a> Fn(Request, &'a mut Extensions, Next<'a>) -> BoxFuture<'a, Result<Response>>,
    {
        handle
    }
    middleware(move |mut request, extensions, next| {
        assert!(request.body().unwrap().as_bytes().is_some());
        let count = extensions.get_or_insert(0_u32);
        *count += 1;
        request.headers_mut().insert(name, (*count).into());
        next.run(request, extensions)
    })
}

#[tokio::test]
async fn earlier_middleware_runs_once_a_call_and_later_middleware_once_an_attempt() {
    let (mock, server) = start([busy()]).await;
    let client = ClientBuilder::new(reqwest::Client::new())
        .with(numbering("earlier"))
        .with_headroom(layer())
        .with(numbering("later"))
        .build();

    let request = client.post(url(&server, CHAT)).json(&prompt());
    let response = tokio::spawn(request.send()).await.unwrap().unwrap();

    assert_eq!(response.status(), 200);
    assert_eq!(response.url().as_str(), url(&server, CHAT));
    assert_eq!(report(&response).attempts(), 2);
    for (call, later) in mock.calls().iter().zip(["2", "3"]) {
        assert_eq!(call.headers["earlier"], "1");
        assert_eq!(call.headers["later"], later);
    }
}

#[tokio::test]
async fn billing_costs_one_call() {
    let (mock, server) = start([Reply::billing()]).await;
    let response = post(url(&server, CHAT)).json(&prompt()).send().await;
    assert_eq!(report(&response.unwrap()).verdict().kind, Kind::Billing);
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_stream_is_retried_and_not_buffered() {
    let (mock, server) = start([busy(), open_stream()]).await;
    let response = post(url(&server, CHAT)).json(&prompt()).send().await;
    assert_eq!(response.unwrap().chunk().await.unwrap().unwrap(), event());
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn a_form_is_resent() {
    let (mock, server) = start([busy()]).await;
    let request = post(url(&server, "/v1/files")).multipart(Form::new().text("a", "content"));
    assert_eq!(request.send().await.unwrap().status(), 200);
    assert_form_resent(&mock, "content");
}

#[tokio::test]
async fn a_timeout_applies_to_each_attempt() {
    let (mock, server) = start([Reply::ok().after(Duration::from_secs(60))]).await;
    let request = post(url(&server, CHAT)).timeout(Duration::from_millis(500));
    assert_eq!(request.json(&prompt()).send().await.unwrap().status(), 200);
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn workload_and_deadline_come_from_extensions() {
    let (mock, server) = start(vec![busy(); 10]).await;
    let request = post(url(&server, CHAT)).with_extension(Workload::Interactive);
    assert_eq!(request.send().await.unwrap().status(), 429);
    assert_eq!(mock.calls().len(), 2);

    let (_, server) = start([busy_for_long()]).await;
    let request = post(url(&server, CHAT)).with_extension(Deadline(Duration::from_secs(5)));
    let response = request.send().await.unwrap();
    assert_eq!(report(&response).stop(), Some(Stop::Deadline));
}
