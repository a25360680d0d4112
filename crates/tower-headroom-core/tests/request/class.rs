use std::collections::HashSet;

use http::Method;
use serde_json::{Value, json};

use super::*;

fn class(uri: &str) -> u64 {
    facts(uri, "").class()
}

#[test]
fn ids_models_and_queries_make_no_class() {
    for (one, other) in [
        ("/v2/orders/7/items?page=1", "/v2/orders/81/items/"),
        ("/v1/customers/cus_NffrFeUfNVaHib", "/v1/customers/cus_9s6"),
        (
            "/users/a%40b.example",
            "/users/0b9f3c1e-aaaa-4bbb-8ccc-deadbeefcafe",
        ),
        ("/v1/operations/12:cancel", "/v1/operations/13:cancel"),
        (GEMINI, "/v1beta/models/pro-2.5:generateContent"),
        (CONVERSE, "/model/arn:aws:bedrock/other/converse"),
    ] {
        assert_eq!(class(one), class(other), "{one}");
    }
}

#[test]
fn routes_and_methods_do() {
    let routes = "/v1/messages /v2/messages /v1/messages/count_tokens /v1/messages/7 \
        /api/chat.postMessage /api/oauth.v2.access /v1/operations/1:cancel /v1/operations/1:wait";
    let mut classes: Vec<_> = routes.split(' ').map(class).collect();
    let mut get = post("/v1/messages", &[]);
    get.method = Method::GET;
    classes.push(Facts::read(&get, &Bytes::new()).class());
    assert_eq!(classes.iter().collect::<HashSet<_>>().len(), classes.len());
}

#[test]
fn a_tier_a_speed_or_a_providers_tool_makes_a_variant() {
    let class = |body: &Value| facts(CHAT, body).class();
    let (search, code) = (
        json!({"googleSearch": {}}),
        json!({"type": "code_interpreter"}),
    );
    let variants = [
        json!({}),
        json!({"service_tier": "flex"}),
        json!({"serviceTier": {"type": "priority"}}),
        json!({"speed": "fast"}),
        json!({"web_search_options": {}}),
        json!({"tools": [search]}),
        json!({"tools": [code]}),
        json!({"tools": [search, code]}),
    ];
    assert_eq!(
        variants.iter().map(class).collect::<HashSet<_>>().len(),
        variants.len()
    );

    assert_eq!(
        class(&json!({"tools": [code, search, code]})),
        class(&variants[7])
    );
    for plain in [
        json!({"service_tier": "auto", "speed": 1.5}),
        json!({"tools": [{"name": "f", "description": "d"}]}),
    ] {
        assert_eq!(class(&plain), class(&variants[0]), "{plain}");
    }
    assert_eq!(
        facts("/cars", json!({"speed": "fast"})).class(),
        facts("/cars", "").class()
    );
}

#[test]
fn the_resource_is_the_first_id() {
    let resource = |uri| facts(uri, "").resource();
    assert_eq!(
        resource("/api/v10/channels/4/messages/9"),
        resource("/api/v10/channels/4/pins")
    );
    assert_ne!(
        resource("/api/v10/channels/4/pins"),
        resource("/api/v10/channels/5/pins")
    );
    assert_eq!(resource("/api/v10/gateway"), 0);
    assert_eq!(resource("/v1beta/models/pro-2.5:generateContent"), 0);
}
