use http::HeaderMap;

use super::*;
use crate::bulk::{endpoint::Endpoint, key::Key};

#[test]
fn an_entry_goes_under_a_base_or_beside_a_full_endpoint() {
    let chat = "/v1/chat/completions";
    for (ours, entry, expected) in [
        ("", chat, chat),
        ("/v1/", chat, chat),
        ("/v1", "/chat/completions", chat),
        (chat, chat, chat),
        (chat, "/v1/completions", "/v1/completions"),
        ("/chat/completions", chat, "/chat/completions"),
        ("/v1/rerank", "/v1/rerank", "/v1/rerank"),
        ("/v2", "/v2/embed", "/v2/embed"),
        ("/openai", chat, "/openai/v1/chat/completions"),
        ("/v1beta/openai/", chat, "/v1beta/openai/chat/completions"),
        (
            "/openai/deployments/d?v=1",
            chat,
            "/openai/deployments/d/chat/completions?v=1",
        ),
        ("", "https://a.test/v1/embeddings", "/v1/embeddings"),
    ] {
        let uri = Endpoint::new(&format!("https://a.test{ours}"))
            .unwrap()
            .for_entry(entry);
        assert_eq!(
            uri.unwrap().to_string(),
            format!("https://a.test{expected}")
        );
    }
}

#[test]
fn a_bare_body_goes_to_the_endpoint_or_to_the_chat_of_a_base() {
    for (url, ending) in [
        ("https://a.test", "/v1/chat/completions"),
        ("https://a.test/v1", "/chat/completions"),
        ("https://a.test/v1/messages?beta=true", ""),
        ("https://api.anthropic.com", "/v1/messages"),
    ] {
        assert_eq!(
            Endpoint::new(url).unwrap().for_body(true).to_string(),
            [url, ending].concat()
        );
    }
}

#[test]
fn nothing_leads_to_another_origin() {
    let endpoint = Endpoint::new("https://a.test").unwrap();
    for url in [
        "https://b.test/v1",
        "http://a.test/v1",
        "https://a.test:8/",
        "//b.test/v1",
        "@b.test",
        ".b.test",
        "",
    ] {
        assert!(endpoint.for_entry(url).is_err(), "{url}");
    }
    for url in [
        "a.test/v1",
        "ftp://a.test",
        "https://me:secret@a.test",
        "http://a.test:99999",
    ] {
        assert!(Endpoint::new(url).is_err(), "{url}");
    }
}

#[test]
fn each_host_gets_its_own_variable_in_its_own_header() {
    let gemini = "generativelanguage.googleapis.com/v1beta";
    for (url, expected) in [
        (
            "api.openai.com/v1/responses",
            "authorization=Bearer OPENAI_API_KEY",
        ),
        (
            "api.anthropic.com/v1/messages",
            "anthropic-version=2023-06-01,x-api-key=ANTHROPIC_API_KEY",
        ),
        (
            "mine.openai.azure.com/openai/v1/responses",
            "api-key=AZURE_OPENAI_API_KEY",
        ),
        (
            &format!("{gemini}/models/m:generateContent"),
            "x-goog-api-key=GEMINI_API_KEY",
        ),
        (
            &format!("{gemini}/openai/chat/completions"),
            "authorization=Bearer GEMINI_API_KEY",
        ),
        ("api.openai.com.a.test/v1/responses", ""),
        ("localhost/v1/chat/completions", ""),
    ] {
        let url = format!("https://{url}").parse().unwrap();
        let env = |name: &str| (name != "BULK_API_KEY").then(|| format!("{name}\r\n"));
        let mut headers = HeaderMap::new();
        Key::find(&url, env).unwrap().sign(url.path(), &mut headers);
        let sent = headers
            .iter()
            .map(|(name, value)| format!("{name}={}", value.to_str().unwrap()));
        assert_eq!(sent.collect::<Vec<_>>().join(","), expected);
    }
    let missing = Key::find(&"https://api.openai.com".parse().unwrap(), |_| None);
    assert!(missing.err().unwrap().contains("OPENAI_API_KEY"));
}

#[tokio::test]
async fn an_entry_sends_its_body_unchanged_and_only_to_our_server() {
    let elsewhere = Bench::new(Mock::default(), "").await;
    let body = r#"{"z": 1.10, "input":"a"}"#;
    let entry =
        |url: &str| format!(r#"{{"custom_id":"x","method":"POST","url":"{url}","body":{body}}}"#);
    let input = [entry("/v1/embeddings"), entry(&elsewhere.server.url())].join("\n");
    let bench = Bench::new(Mock::default(), input).await;

    assert_eq!(bench.run(&[]).await.exit(), Exit::SomeFailed);
    assert_eq!(bench.outline(), "1:ok 2:failed");
    assert_eq!((bench.calls(), elsewhere.calls()), (1, 0));
    let call = &bench.mock.calls()[0];
    assert_eq!(
        (call.uri.path(), &call.body[..]),
        ("/v1/embeddings", body.as_bytes())
    );
    assert_eq!(
        call.headers["authorization"],
        "Bearer value-of-BULK_API_KEY"
    );
}
