//! The real Bedrock client, with fixed credentials, against a loopback server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_bedrockruntime::{
    Client, Config,
    config::{BehaviorVersion, Credentials, Region, retry::RetryConfig},
    error::{DisplayErrorContext, SdkError},
    operation::converse::{ConverseError, ConverseOutput},
    types::{ContentBlock, ConversationRole, Message},
};
use aws_smithy_async::time::TimeSource;
use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{self, Header, HeaderValue};
use http::Request;
use serde_json::json;
use tower::ServiceBuilder;
use tower_headroom::{Body, Deadline, Report, aws};
use tower_headroom_test::{Mock, Reply, serve};

use crate::support::*;

/// Its colon is escaped in the path, and again in the signature.
const MODEL: &str = "vendor.small-v1:0";
const HOUR: u64 = 3_600;

/// The SDK's clock, which moves only when a test moves it. As a source of credentials, it gives
/// new ones each hour.
#[derive(Clone, Debug, Default)]
struct Clock(Arc<AtomicU64>);

impl Clock {
    fn at(seconds: u64) -> Self {
        Self(Arc::new(seconds.into()))
    }

    fn time(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
    }
}

impl TimeSource for Clock {
    fn now(&self) -> SystemTime {
        Self::time(self.0.load(Relaxed))
    }
}

impl ProvideCredentials for Clock {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        let hour = self.0.load(Relaxed) / HOUR;
        let [id, secret, token] = ["id", "secret", "token"].map(|part| format!("{part}{hour}"));
        let expiry = Some(Self::time((hour + 1) * HOUR));
        future::ProvideCredentials::ready(Ok(Credentials::new(
            id,
            secret,
            Some(token),
            expiry,
            "test",
        )))
    }
}

fn sdk_client() -> impl aws_sdk_bedrockruntime::config::HttpClient {
    aws_smithy_http_client::Builder::new().build_http()
}

fn config(url: &str, clock: &Clock) -> aws_sdk_bedrockruntime::config::Builder {
    Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url(url)
        .credentials_provider(clock.clone())
        .time_source(clock.clone())
        .retry_config(RetryConfig::disabled())
        .http_client(aws::Client::new(sdk_client(), layer()))
}

fn client(url: &str) -> Client {
    Client::from_conf(config(url, &Clock::default()).build())
}

async fn converse(client: &Client) -> Result<ConverseOutput, Box<SdkError<ConverseError>>> {
    let message = Message::builder().role(ConversationRole::User);
    let message = message.content(ContentBlock::Text("Hello".into()));
    let request = client.converse().model_id(MODEL);
    Ok(request.messages(message.build().unwrap()).send().await?)
}

fn answer() -> Reply {
    Reply::new(200).json(&json!({
        "output": {"message": {"role": "assistant", "content": [{"text": "ok"}]}},
        "stopReason": "end_turn",
        "usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2},
        "metrics": {"latencyMs": 1},
    }))
}

fn throttled() -> Reply {
    let reply = Reply::new(429).header("x-amzn-errortype", "ThrottlingException");
    reply.json(&json!({"message": "Too many requests, please wait before trying again."}))
}

/// Throttles the first call while `seconds` pass on `clock`, and answers the others.
fn slow_to_admit(clock: &Clock, seconds: u64) -> Mock {
    let clock = clock.clone();
    Mock::from_fn(move |_| match clock.0.swap(seconds, Relaxed) {
        0 => throttled(),
        _ => answer(),
    })
}

#[tokio::test]
async fn a_throttled_call_is_resent() {
    let (mock, server) = start([throttled(), answer()]).await;
    let client = client(&server.url());
    let sending = tokio::spawn(async move { converse(&client).await });
    let output = sending.await.unwrap().unwrap().output.unwrap();

    assert_eq!(
        output.as_message().unwrap().content,
        [ContentBlock::Text("ok".into())]
    );
    let calls = mock.calls();
    assert_eq!(calls.len(), 2);
    assert_eq!(calls[0].headers, calls[1].headers);
    assert_eq!(
        calls[1].json()["messages"][0]["content"][0]["text"],
        "Hello"
    );
}

/// A stream that sends one message and then stays open.
fn stream_of(kind: &'static str, name: &'static str, payload: serde_json::Value) -> Reply {
    let header =
        |name: String, value: &'static str| Header::new(name, HeaderValue::String(value.into()));
    let message = event_stream::Message::new(payload.to_string())
        .add_header(header(":message-type".into(), kind))
        .add_header(header(format!(":{kind}-type"), name))
        .add_header(header(":content-type".into(), "application/json"));
    let mut frame = Vec::new();
    write_message_to(&message, &mut frame).unwrap();
    let reply = Reply::new(200).header("content-type", "application/vnd.amazon.eventstream");
    reply.chunks([frame]).stall()
}

#[tokio::test]
async fn a_stream_that_opens_with_a_throttle_is_resent_and_not_buffered() {
    let (mock, server) = start([
        stream_of(
            "exception",
            "throttlingException",
            json!({"message": "Too many requests"}),
        ),
        stream_of(
            "event",
            "contentBlockDelta",
            json!({"contentBlockIndex": 0, "delta": {"text": "one"}}),
        ),
    ])
    .await;
    let request = client(&server.url()).converse_stream().model_id(MODEL);
    let event = request
        .send()
        .await
        .unwrap()
        .stream
        .recv()
        .await
        .unwrap()
        .unwrap();

    let delta = event.as_content_block_delta().unwrap().delta().unwrap();
    assert_eq!(delta.as_text().unwrap(), "one");
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn after_a_wait_the_signature_is_the_one_that_the_sdk_would_make_now() {
    // The longer wait outlasts the credentials too.
    for wait in [600, 2 * HOUR] {
        let clock = Clock::default();
        let mock = slow_to_admit(&clock, wait);
        let server = serve(mock.clone()).await.unwrap();
        let ours = config(&server.url(), &clock);
        converse(&Client::from_conf(ours.build())).await.unwrap();

        let bare = config(&server.url(), &Clock::at(wait)).http_client(sdk_client());
        converse(&Client::from_conf(bare.build())).await.unwrap();

        let [first, resent, expected] = &mock.calls()[..] else {
            panic!("expected three calls: {mock:?}");
        };
        assert_ne!(resent.headers["x-amz-date"], first.headers["x-amz-date"]);
        for name in ["x-amz-date", "x-amz-security-token", "authorization"] {
            assert_eq!(resent.headers[name], expected.headers[name]);
        }
    }
}

#[tokio::test]
async fn a_signature_that_cannot_be_renewed_is_not_sent_stale() {
    for (wait, sends) in [(60, 2), (600, 1)] {
        let clock = Clock::default();
        let mock = slow_to_admit(&clock, wait);
        let server = serve(mock.clone()).await.unwrap();
        let as_sigv4a = |mut request: Request<Body>| {
            let value = "AWS4-ECDSA-P256-SHA256 Credential=id/20270115/bedrock/aws4_request";
            request
                .headers_mut()
                .insert("authorization", value.parse().unwrap());
            request
        };
        let layers = ServiceBuilder::new().map_request(as_sigv4a).layer(layer());
        let config =
            config(&server.url(), &clock).http_client(aws::Client::new(sdk_client(), layers));

        let outcome = converse(&Client::from_conf(config.build())).await;
        assert_eq!(mock.calls().len(), sends);
        let error = outcome.err().map(|e| DisplayErrorContext(e).to_string());
        assert_eq!(
            error.is_some_and(|e| e.contains("cannot be renewed")),
            sends == 1
        );
    }
}

#[tokio::test]
async fn refusals_are_the_sdks_own_errors_and_carry_a_report() {
    let (mock, server) = start(vec![throttled().retry_after(Duration::from_secs(300)); 2]).await;
    let hurried = |mut request: Request<Body>| {
        request
            .extensions_mut()
            .insert(Deadline(Duration::from_secs(1)));
        request
    };
    let layers = ServiceBuilder::new().map_request(hurried).layer(layer());
    let config = config(&server.url(), &Clock::default());
    let client = Client::from_conf(
        config
            .http_client(aws::Client::new(sdk_client(), layers))
            .build(),
    );

    for is_local in [false, true] {
        let error = converse(&client).await.unwrap_err();
        assert!(error.as_service_error().unwrap().is_throttling_exception());
        let report = error.raw_response().unwrap().extension::<Report>().unwrap();
        assert_eq!(report.is_local(), is_local);
    }
    assert_eq!(mock.calls().len(), 1);
}

#[tokio::test]
async fn a_call_with_side_effects_is_resent_only_if_it_never_left() {
    let (_socket, closed) = closed_port();
    let (_, hanging_up) = start(vec![Reply::transport_error(std::io::ErrorKind::Other); 3]).await;
    for (url, expected) in [(closed, ATTEMPTS), (hanging_up.url(), 1)] {
        let attempts = Arc::new(AtomicU64::new(0));
        let counter = attempts.clone();
        let layers =
            ServiceBuilder::new()
                .layer(layer())
                .map_request(move |request: Request<Body>| {
                    counter.fetch_add(1, Relaxed);
                    request
                });
        let config =
            config(&url, &Clock::default()).http_client(aws::Client::new(sdk_client(), layers));
        let job = Client::from_conf(config.build())
            .start_async_invoke()
            .model_id(MODEL);

        assert!(matches!(
            job.send().await,
            Err(SdkError::DispatchFailure(_))
        ));
        assert_eq!(attempts.load(Relaxed), expected as u64);
    }
}

#[tokio::test]
async fn a_response_that_the_layers_kept_does_not_set_the_sdks_clock() {
    let (mock, server) = start([answer(), answer()]).await;
    let keep = |response| async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(response)
    };
    let layers = ServiceBuilder::new().and_then(keep).layer(layer());
    let config = config(&server.url(), &Clock::default());
    let client = Client::from_conf(
        config
            .http_client(aws::Client::new(sdk_client(), layers))
            .build(),
    );

    // The server's `Date` is far from the SDK's clock, which would otherwise follow it.
    converse(&client).await.unwrap();
    converse(&client).await.unwrap();
    let calls = mock.calls();
    assert_eq!(
        calls[0].headers["x-amz-date"],
        calls[1].headers["x-amz-date"]
    );
}
