//! Reads a request. Where the body is plain JSON, a full parser must find the same model.
#![no_main]

use headroom_fuzz::Message;
use http::{Method, header::CONTENT_ENCODING};
use serde_json::Value;
use tower_headroom_core::request::{self, Facts};

const LONGEST_MODEL: usize = 256;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
});

fn check(input: &[u8]) -> Option<()> {
    let message = Message::read(input)?;
    let (head, _) = message.request_head()?;
    let facts = Facts::read(&head, &message.body);
    request::account_id(&head, 0);
    request::is_signed(&head);
    request::portable_query(head.uri.query().unwrap_or_default());

    let portable = request::portable_headers(&head.headers);
    for secret in ["authorization", "cookie", "api-key", "x-api-key"] {
        assert!(!portable.contains_key(secret));
    }
    assert!(facts.model().is_none_or(|it| it.len() <= LONGEST_MODEL));
    assert!(head.method == Method::POST || !facts.is_stateless_inference());

    let names_model_in_path = Facts::read(&head, &Default::default()).model().is_some();
    if names_model_in_path || head.headers.contains_key(CONTENT_ENCODING) {
        return None;
    }
    let json: Value = serde_json::from_slice(&message.body).ok()?;
    // In a large body, long strings are measured and not parsed. That must change nothing.
    let padded = Facts::read(
        &head,
        &[&message.body[..], &[b' '; 1 << 15]].concat().into(),
    );
    assert_eq!(padded.estimate().input, facts.estimate().input);
    assert_eq!(
        padded.is_stateless_inference(),
        facts.is_stateless_inference()
    );
    if json["background"] == true {
        assert!(!facts.is_stateless_inference());
    }
    let model = json["model"].as_str()?;
    if (1..=LONGEST_MODEL).contains(&model.len()) && head.uri.path().starts_with("/v1/chat/") {
        assert!(facts.model() == Some(model) || head.uri.path().contains(':'));
    }
    Some(())
}
