use std::collections::HashSet;

use tower_headroom_core::request::{
    account, account_id, is_credential, is_signed, strip_credentials,
};

use super::*;

const URL: &str = "https://a.example/v1/chat";

fn bytes(head: &Parts) -> Vec<u8> {
    let mut bytes = Vec::new();
    account(head, |part| bytes.extend_from_slice(part));
    bytes
}

#[track_caller]
fn assert_one_account(heads: &[Parts]) {
    for head in heads {
        assert_eq!(bytes(head), bytes(&heads[0]), "{head:?}");
        assert_eq!(account_id(head, 1), account_id(&heads[0], 1), "{head:?}");
    }
}

fn signed(id: &str, day: u32) -> Parts {
    let value = format!("AWS4-HMAC-SHA256 Credential={id}/{day}/r/s/aws4_request, Signature={day}");
    post(
        URL,
        &[
            ("authorization", &value),
            ("x-amz-security-token", &day.to_string()),
        ],
    )
}

fn presigned(id: &str, day: u32) -> Parts {
    post(
        &format!("{URL}?X-Amz-Signature={day}&X-Amz-Credential={id}%2F{day}%2Fr"),
        &[],
    )
}

#[test]
fn every_part_tells_accounts_apart() {
    let mut heads = vec![
        post(URL, &[]),
        post("http://a.example/", &[]),
        post("https://b.example/", &[]),
        post("https://a.example:80/", &[]),
        post("https://me:pw@a.example/", &[]),
        post("https://[::1]/", &[]),
        post("https://[::1]:1/", &[]),
        post("/", &[("host", "a.example")]),
        post("/", &[("host", "b.example")]),
        post("https://a.example/v1/projects/p/locations/l/models", &[]),
        post("https://a.example/v1/projects/p/locations/m/models", &[]),
        post("https://a.example/v1/projects/q/locations/l/models", &[]),
        post(URL, &[("x-api-key", "ab"), ("api-key", "c")]),
        post(URL, &[("x-api-key", "a"), ("api-key", "bc")]),
        post(URL, &[("x-api-key", "a"), ("x-api-key", "d")]),
        post(URL, &[("x-api-key", "a")]),
        post(URL, &[("openai-organization", "a")]),
        post(URL, &[("openai-project", "a")]),
        post(URL, &[("cookie", "a")]),
        signed("a", 1),
        signed("b", 1),
    ];
    let headers = "authorization x-api-key api-key x-goog-api-key x-litellm-api-key cookie \
        x-amz-security-token proxy-authorization ocp-apim-subscription-key cf-aig-authorization";
    heads.extend(headers.split(' ').map(|name| post(URL, &[(name, name)])));
    for name in ["key", "api-key", "subscription-key", "access_token"] {
        heads.push(post(&format!("{URL}?alt=sse&{name}=in-{name}"), &[]));
    }
    let accounts: HashSet<_> = heads.iter().map(bytes).collect();
    assert_eq!(accounts.len(), heads.len());
    for shift in [0, 64] {
        let half = |head| (account_id(head, 0) >> shift) as u64;
        assert_eq!(
            heads.iter().map(half).collect::<HashSet<_>>().len(),
            heads.len()
        );
    }
}

#[test]
fn one_key_at_one_origin_is_one_account() {
    assert_one_account(&[
        post(URL, &[("authorization", "Bearer k")]),
        post(
            "HTTPS://A.Example:443/other",
            &[("authorization", "bearer k")],
        ),
        post(
            URL,
            &[
                ("x-request-id", "9"),
                ("x-api-key", "k"),
                ("cookie", "affinity=3"),
            ],
        ),
        post("https://a.example/?monkey=1&key=k", &[]),
    ]);
}

#[test]
fn order_makes_no_difference() {
    let mut headers = [
        ("authorization", "a"),
        ("api-key", "b"),
        ("openai-project", "c"),
    ];
    let forward = post("/?key=d&access_token=e", &headers);
    headers.reverse();
    assert_one_account(&[forward, post("/?access_token=e&key=d", &headers)]);
}

#[test]
fn a_signature_counts_by_its_access_key_id() {
    let heads = [
        signed("AKIA1", 1),
        signed("AKIA1", 2),
        presigned("AKIA1", 3),
    ];
    assert_one_account(&heads);
    assert!(heads.iter().all(is_signed));
    assert!(!is_signed(&post(
        "/?key=k",
        &[("authorization", "Bearer AWS4-")]
    )));
}

#[test]
fn the_digest_depends_on_the_seed() {
    assert_ne!(
        account_id(&post(URL, &[]), 1),
        account_id(&post(URL, &[]), 2)
    );
}

#[test]
fn a_credential_is_known_by_its_name() {
    let credentials = "xi-api-key private-token apikey x-auth-token x-client-secret x_api_key \
        x-shopify-access-token x-rapidapi-key x-accesstoken x-portkey-virtual-key";
    for name in credentials.split(' ') {
        assert!(is_credential(&name.parse().unwrap()), "{name}");
        assert_ne!(
            bytes(&post(URL, &[(name, "a")])),
            bytes(&post(URL, &[(name, "b")])),
            "{name}"
        );
    }
    let others = "idempotency-key x-csrftoken x-xsrf-token x-trace-token x-portkey-metadata \
        sec-websocket-key x-next-page-token x-max-tokens x-author user-agent";
    for name in others.split(' ') {
        assert!(!is_credential(&name.parse().unwrap()), "{name}");
        assert_one_account(&[post(URL, &[]), post(URL, &[(name, "a")])]);
    }
}

#[test]
fn oauth_1_counts_by_its_consumer_and_token() {
    let signed = |token: &str, nonce: u8| {
        let value =
            format!(r#"OAuth oauth_nonce="{nonce}", oauth_token="{token}",oauth_consumer_key="c""#);
        post(URL, &[("authorization", &value)])
    };
    assert_one_account(&[signed("t", 1), signed("t", 2)]);
    assert_ne!(bytes(&signed("t", 1)), bytes(&signed("u", 1)));

    let bare = |value| bytes(&post(URL, &[("authorization", value)]));
    assert_ne!(bare("OAuth one"), bare("OAuth two"));
}

#[test]
fn stripping_leaves_nothing_of_the_account() {
    let secret = [
        "authorization",
        "xi-api-key",
        "cookie",
        "cookie",
        "openai-organization",
        "openai-project",
    ];
    let mut headers = secret.map(|name| (name, "s")).to_vec();
    headers.push(("idempotency-key", "k"));
    for (uri, left) in [
        (
            "https://me:s@a.example/v1?Key=s&alt=sse;api%5Fkey=s&X-Amz-Signature=s",
            "https://a.example/v1?alt=sse",
        ),
        ("/v1?access_token=s", "/v1"),
        ("/v1?monkey=1&", "/v1?monkey=1&"),
    ] {
        let mut head = post(uri, &headers);
        strip_credentials(&mut head);
        assert_eq!(head.uri, left);
        assert_eq!(head.headers.keys().collect::<Vec<_>>(), ["idempotency-key"]);
    }
}
