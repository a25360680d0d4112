use std::{io, time::Duration};

use futures_util::stream;
use http::{Request, Version};
use reqwest::multipart::{Form, Part};
use tower::ServiceBuilder;
use tower_headroom::{Body, Cost, Kind, SafeToResend, Stop, Workload, reqwest::Client};
use tower_headroom_test::Reply;

use crate::support::*;

#[tokio::test]
async fn a_429_is_waited_out_and_the_response_is_reqwests_own() {
    let (mock, server) = start([busy(), Reply::new(200).body("done")]).await;
    let request = Client::new(layer()).post(url(&server, CHAT));
    let request = request.query(&[("a", "b c")]).bearer_auth("key");

    // Spawning shows that the future is `Send` and `'static`.
    let sending = tokio::spawn(request.json(&prompt()).send());
    let response = sending.await.unwrap().unwrap();

    assert_eq!(response.url().as_str(), url(&server, CHAT) + "?a=b+c");
    assert_eq!(response.remote_addr(), Some(server.address()));
    assert_eq!(response.content_length(), Some(4));
    assert_eq!(report(&response).attempts(), 2);
    assert_eq!(response.text().await.unwrap(), "done");
    assert_eq!(mock.calls().len(), 2);
    for call in mock.calls() {
        assert_eq!(call.json(), prompt());
        assert_eq!(call.headers["authorization"], "Bearer key");
        assert_eq!(call.headers["content-length"], call.body.len().to_string());
    }
}

#[tokio::test]
async fn billing_is_not_retried_and_a_local_refusal_keeps_the_url() {
    let (mock, server) = start([Reply::billing(), Reply::billing()]).await;
    let client = Client::new(layer());

    // The second request confirms that the account is empty.
    for is_local in [false, false, true] {
        let request = client.post(url(&server, CHAT)).json(&prompt());
        let response = request.send().await.unwrap();
        assert_eq!(report(&response).verdict().kind, Kind::Billing);
        assert_eq!(report(&response).is_local(), is_local);
        assert_eq!(response.url().as_str(), url(&server, CHAT));
    }
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn a_stream_is_retried_and_not_buffered() {
    let (mock, server) = start([busy(), open_stream()]).await;
    let request = Client::new(layer()).post(url(&server, CHAT));

    let mut response = request.json(&prompt()).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), event());
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn a_form_with_a_streamed_part_is_resent() {
    let (mock, server) = start([busy()]).await;
    let chunks = stream::iter(["first ", "second"].map(Ok::<_, io::Error>));
    let form = Form::new().part("file", Part::stream(reqwest::Body::wrap_stream(chunks)));

    let request = Client::new(layer()).post(url(&server, "/v1/files"));
    assert_eq!(request.multipart(form).send().await.unwrap().status(), 200);
    assert_form_resent(&mock, "first second");
}

#[tokio::test]
async fn a_stream_over_the_replay_limit_is_sent_once_and_whole() {
    let (mock, server) = start([busy()]).await;
    let chunks = stream::iter(["first ", "second ", "third"].map(Ok::<_, io::Error>));
    let request = Client::new(layer().replay_limit(8)).post(url(&server, JOBS));

    let response = request.body(reqwest::Body::wrap_stream(chunks)).send();
    assert_eq!(
        report(&response.await.unwrap()).stop(),
        Some(Stop::BodyTooLarge)
    );
    assert_eq!(mock.calls().len(), 1);
    assert_eq!(mock.calls()[0].body, "first second third");
}

#[tokio::test]
async fn a_timeout_applies_to_each_attempt() {
    let timeout = Duration::from_millis(500);
    let (mock, server) = start([
        Reply::ok().after(Duration::from_secs(60)),
        Reply::rate_limited().retry_after(timeout),
        open_stream(),
    ])
    .await;

    let request = Client::new(layer()).get(server.url()).timeout(timeout);
    let response = request.send().await.unwrap();
    assert_eq!(mock.calls().len(), 3);
    assert!(response.bytes().await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn the_version_is_kept_both_ways() {
    let (_, server) = start([busy()]).await;
    let request = Client::new(layer()).get(server.url());
    let response = request.version(Version::HTTP_10).send().await.unwrap();
    assert_eq!(response.version(), Version::HTTP_10);
}

#[tokio::test]
async fn a_307_is_followed_with_its_body_and_sets_the_url() {
    let (mock, server) = start([Reply::new(307).header("location", "/moved")]).await;
    let request = Client::new(layer()).post(url(&server, JOBS)).body("work");

    assert_eq!(request.send().await.unwrap().url().path(), "/moved");
    assert_eq!(mock.calls()[1].body, "work");
}

#[tokio::test]
async fn a_requests_workload_overrides_its_clients() {
    for (workload, attempts) in [(None, 2), (Some(Workload::Background), ATTEMPTS)] {
        let (mock, server) = start(vec![busy(); 10]).await;
        let client = Client::new(layer()).workload(Workload::Interactive);
        let mut request = client.post(url(&server, CHAT)).json(&prompt());
        if let Some(workload) = workload {
            request = request.workload(workload);
        }
        assert_eq!(request.send().await.unwrap().status(), 429);
        assert_eq!(mock.calls().len(), attempts);
    }
}

#[tokio::test]
async fn a_deadline_ends_the_waiting() {
    let (_, server) = start([busy_for_long()]).await;
    let request = Client::new(layer()).post(url(&server, CHAT));
    let response = request.deadline(Duration::from_secs(5)).send().await;
    assert_eq!(report(&response.unwrap()).stop(), Some(Stop::Deadline));
}

#[tokio::test]
async fn extensions_reach_any_stack_of_layers() {
    let cost = Cost {
        input_tokens: 7,
        output_tokens: 9,
    };
    let layers = ServiceBuilder::new()
        .layer(layer())
        .map_request(move |request: Request<Body>| {
            assert_eq!(request.extensions().get(), Some(&cost));
            request
        });
    let (mock, server) = start([Reply::new(500)]).await;

    let request = Client::new(layers).post(url(&server, JOBS));
    let response = request.extension(cost).extension(SafeToResend).send().await;
    assert_eq!(response.unwrap().status(), 200);
    assert_eq!(mock.calls().len(), 2);
}
