//! Reads a request's route and account, and strips its credentials.
#![no_main]

use headroom_fuzz::Message;
use http::Method;
use tower_headroom_core::request::{
    Facts, account_id, is_credential, is_signed, strip_credentials,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
});

fn check(input: &[u8]) -> Option<()> {
    let message = Message::read(input)?;
    let (head, _) = message.request_head()?;
    let facts = Facts::read(&head, &message.body);
    assert!(facts.is_stateless_inference() || !facts.is_cacheable());
    assert!(
        facts.is_inference() || !(facts.is_stateless_inference() || facts.is_text_generation())
    );
    assert!(head.method == Method::POST || !facts.is_inference());

    let mut bare = head.clone();
    strip_credentials(&mut bare);
    assert!(!bare.headers.keys().any(is_credential) && !is_signed(&bare));
    assert_eq!(
        (bare.uri.host(), bare.uri.path()),
        (head.uri.host(), head.uri.path())
    );
    let stripped = Facts::read(&bare, &message.body);
    assert_eq!(
        (stripped.class(), stripped.resource()),
        (facts.class(), facts.resource())
    );

    // Nothing that is left in the query may tell accounts apart.
    let mut queryless = bare.clone();
    let mut parts = bare.uri.clone().into_parts();
    parts.path_and_query = Some(bare.uri.path().parse().ok()?);
    queryless.uri = parts.try_into().ok()?;
    assert_eq!(account_id(&bare, 0), account_id(&queryless, 0));
    Some(())
}
