//! The preset against a server that refuses, streams, hangs up or is not there.

use std::{
    convert::Infallible,
    io::ErrorKind,
    net::Ipv4Addr,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::stream;
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::net::TcpSocket;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_headroom::{Body, HeadroomLayer, Kind, Lanes, Stop, Workload};
use tower_headroom_test::{Mock, Reply, serve};

use crate::{BRIEF, hyper, quick_retry, report};

const EVENT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"one\"}}]}\n\n";

fn preset() -> HeadroomLayer {
    HeadroomLayer::new().retry(quick_retry())
}

fn hang_up() -> Reply {
    Reply::transport_error(ErrorKind::ConnectionReset)
}

#[tokio::test]
async fn a_429_is_resent_after_its_hint() {
    let mock = Mock::new([
        Reply::rate_limited().retry_after(BRIEF),
        Reply::ok().body("done"),
    ]);
    let server = serve(mock.clone()).await.unwrap();
    let start = Instant::now();
    let client = HeadroomLayer::new().layer(hyper());
    let response = client.oneshot(server.chat("small", "Hello")).await.unwrap();

    assert!(start.elapsed() >= BRIEF);
    assert_eq!(report(&response).attempts(), 2);
    assert_eq!(response.into_body().bytes().await.unwrap(), "done");
    let calls = mock.calls();
    assert_eq!(
        (&calls[0].headers, &calls[0].body),
        (&calls[1].headers, &calls[1].body)
    );
}

#[tokio::test]
async fn a_stream_arrives_while_it_is_open_and_keeps_its_slot_until_dropped() {
    let server = serve(Mock::new([Reply::events([EVENT]).stall()]))
        .await
        .unwrap();
    let lanes = Lanes::new();
    let client = preset().lanes(lanes.clone()).layer(hyper());
    let mut body = client
        .oneshot(server.chat("small", "Hello"))
        .await
        .unwrap()
        .into_body();

    assert_eq!(
        body.frame().await.unwrap().unwrap().into_data().unwrap(),
        EVENT
    );
    assert_eq!(lanes.snapshot()[0].in_flight, 1);
    drop(body);
    assert_eq!(lanes.snapshot()[0].in_flight, 0);
}

#[tokio::test]
async fn a_stream_is_resent_for_an_error_before_its_content_but_not_after() {
    let error =
        "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";
    let mock = Mock::new([
        Reply::events([error]),
        Reply::events([EVENT]).gap(BRIEF).cut_off(),
    ]);
    let server = serve(mock.clone()).await.unwrap();
    let client = preset().layer(hyper());
    let mut body = client
        .oneshot(server.chat("small", "Hello"))
        .await
        .unwrap()
        .into_body();

    assert_eq!(
        body.frame().await.unwrap().unwrap().into_data().unwrap(),
        EVENT
    );
    assert!(body.frame().await.unwrap().is_err());
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn after_a_hang_up_inference_is_resent_once_and_another_post_never() {
    let mock = Mock::default().then_always(hang_up());
    let server = serve(mock.clone()).await.unwrap();
    let client = preset().layer(hyper());

    client
        .clone()
        .oneshot(server.chat("small", "Hello"))
        .await
        .unwrap_err();
    assert_eq!(mock.calls().len(), 2);
    let payment = Request::post(format!("{}/v1/payments", server.url()));
    client
        .oneshot(payment.body(Body::from("{}")).unwrap())
        .await
        .unwrap_err();
    assert_eq!(mock.calls().len(), 3);
}

#[tokio::test]
async fn without_redirects_a_refused_connection_is_tried_again_for_any_post() {
    // Bound, so that no other test's server gets the port, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let url = format!("http://{}/v1/payments", socket.local_addr().unwrap());
    let tries = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&tries);
    let client = ServiceBuilder::new()
        .layer(
            preset()
                .classify(tower_headroom::RateLimitClassifyLayer::new().no_redirects())
                .retry(quick_retry().attempts(Workload::Background, NonZero::new(3).unwrap())),
        )
        .map_request(move |request: Request<Body>| {
            counter.fetch_add(1, Relaxed);
            request
        })
        .service(hyper());

    let error = client
        .oneshot(Request::post(url).body(Body::from("{}")).unwrap())
        .await
        .unwrap_err();
    assert!(error.is_connect());
    assert_eq!(tries.load(Relaxed), 3);
}

#[tokio::test]
async fn an_upload_is_resent_up_to_the_replay_limit_and_beyond_it_sent_once_and_whole() {
    const CHUNK: usize = 16 << 10;
    for (chunks, sends, kind, stop) in [
        (4, 2, Kind::Ok, None),
        (64, 1, Kind::RateLimited, Some(Stop::BodyTooLarge)),
    ] {
        let mock = Mock::new([Reply::rate_limited().retry_after(Duration::from_millis(1))]);
        let server = serve(mock.clone()).await.unwrap();
        let pieces: Vec<Bytes> = (0..chunks).map(|byte| vec![byte; CHUNK].into()).collect();
        let frames = pieces
            .clone()
            .into_iter()
            .map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
        let upload = Request::post(format!("{}/v1/files", server.url()));
        let upload = upload.body(StreamBody::new(stream::iter(frames))).unwrap();
        let client = preset().replay_limit(4 * CHUNK).layer(hyper());
        let response = client.oneshot(upload).await.unwrap();

        let report = report(&response);
        assert_eq!((report.verdict().kind, report.stop()), (kind, stop));
        assert_eq!(mock.calls().len(), sends);
        assert!(mock.calls().iter().all(|call| call.body == pieces.concat()));
    }
}
