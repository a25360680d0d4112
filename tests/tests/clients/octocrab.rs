//! octocrab takes any Tower service, so it needs no adapter.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Uri, header::USER_AGENT};
use octocrab::{
    AuthState, Octocrab, OctocrabBuilder,
    service::middleware::{
        auth_header::AuthHeaderLayer, base_uri::BaseUriLayer, extra_headers::ExtraHeadersLayer,
    },
};
use serde_json::{Value, json};
use tower::Layer;
use tower_headroom::HeadroomLayer;
use tower_headroom_test::{Mock, Reply};

const ISSUES: &str = "/repos/owner/name/issues";

fn github(mock: &Mock) -> Octocrab {
    let api = Uri::from_static("https://api.example.com");
    let token = HeaderValue::from_static("Bearer token");
    let agent = vec![(USER_AGENT, HeaderValue::from_static("test"))];
    let Ok(github) = OctocrabBuilder::new_empty()
        .with_service(HeadroomLayer::new().layer(mock.clone()))
        .with_layer(&ExtraHeadersLayer::new(Arc::new(agent)))
        .with_layer(&AuthHeaderLayer::new(Some(token), api.clone(), api.clone()))
        .with_layer(&BaseUriLayer::new(api))
        .with_auth(AuthState::None)
        .build();
    github
}

#[tokio::test(start_paused = true)]
async fn a_secondary_rate_limit_is_waited_out() {
    let minute = Duration::from_secs(60);
    let message = json!({"message": "You have exceeded a secondary rate limit."});
    let refusal = Reply::new(403).retry_after(minute).json(&message);
    let mock = Mock::new([refusal, Reply::new(200).json(&json!([{"number": 7}]))]);

    let issues: Value = github(&mock).get(ISSUES, None::<&()>).await.unwrap();

    assert_eq!(issues[0]["number"], 7);
    let call = &mock.calls()[1];
    assert!(call.at >= minute);
    assert_eq!(call.uri, *format!("https://api.example.com{ISSUES}"));
    assert_eq!(call.headers["authorization"], "Bearer token");
}

#[tokio::test(start_paused = true)]
async fn an_issue_is_not_opened_twice() {
    let mock = Mock::new([Reply::new(502).json(&json!({"message": "Server Error"}))]);
    let opened = github(&mock)
        .issues("owner", "name")
        .create("Title")
        .send()
        .await;

    assert!(
        matches!(opened, Err(octocrab::Error::GitHub { source, .. }) if source.status_code == 502)
    );
    assert_eq!(mock.calls().len(), 1);
    assert_eq!(mock.calls()[0].json()["title"], "Title");
}
