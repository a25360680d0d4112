//! Quota headers.

use http::HeaderValue;
use tower_headroom_core::{
    Reading, ResetForm,
    Unit::{self, *},
};

use crate::{Head, read, secs};

fn reading(headers: &str, unit: Unit) -> Reading {
    *read(200, headers, "").quota.get(unit).expect(headers)
}

/// The three headers of one meter. `{}` in `name` stands for the field.
fn meter(name: &str, limit: &str, remaining: &str, reset: &str) -> String {
    [("limit", limit), ("remaining", remaining), ("reset", reset)]
        .map(|(field, value)| format!("{}: {value}\n", name.replace("{}", field)))
        .concat()
}

#[test]
#[rustfmt::skip]
fn each_family_is_read() {
    use ResetForm::*;
    for (name, reset, unit, seconds, form, window) in [
        ("x-ratelimit-{}-requests", "1m0.5s", Requests, 60.5, Precise, None),
        ("x-ratelimit-{}-project-tokens", "250ms", Tokens, 0.25, Precise, None),
        ("x-ratelimit-{}-tokens", "20", Tokens, 20.0, WholeSeconds, None),
        ("x-ratelimit-{}-tokens-minute", "4.5", Tokens, 4.5, Precise, secs(60.0)),
        ("x-ratelimit-{}-requests-day", "900", Requests, 900.0, WholeSeconds, secs(86_400.0)),
        ("x-ratelimit-{}-req-10-second", "2500", Requests, 2.5, Precise, secs(10.0)),
        ("x-ratelimit-{}-tokens-prompt", "1", InputTokens, 1.0, WholeSeconds, None),
        ("x-ratelimit-{}-tokens-generated", "1", OutputTokens, 1.0, WholeSeconds, None),
        ("anthropic-ratelimit-output-tokens-{}", "2026-01-13T12:00:03Z", OutputTokens, 3.0, Moment, None),
        ("ratelimit-{}", "8", Requests, 8.0, WholeSeconds, None),
        ("x-rate-limit-{}", "1768305610", Requests, 10.0, Moment, None),
        ("x-ratelimit-{}", "1768305610500", Requests, 10.5, Moment, None),
        ("x-ratelimit-{}", "Tue, 13 Jan 2026 12:00:30 GMT", Requests, 30.0, Moment, None),
    ] {
        let it = reading(&meter(name, "90", "70", reset), unit);
        assert_eq!((it.limit, it.remaining), (Some(90), 70), "{name}");
        assert_eq!((it.reset, it.reset_form, it.window), (secs(seconds), form, window), "{name}");
    }
}

#[test]
fn each_ietf_draft_is_read() {
    for headers in [
        "ratelimit: \"a\";r=7;t=5, \"b\";r=1\nratelimit-policy: \"a\";q=9;w=60
         ratelimit-policy: \"b\";q=9;qu=\"content-bytes\"",
        "ratelimit: limit=9, remaining=7, reset=5\nratelimit-policy: 900;w=3600, 9;w=60",
        "ratelimit-limit: 9, 9;w=60\nratelimit-remaining: 7\nratelimit-reset: 5
         ratelimit-policy: 9;w=60",
    ] {
        let it = reading(headers, Requests);
        let expected = (Some(9), 7, secs(5.0), secs(60.0));
        assert_eq!((it.limit, it.remaining, it.reset, it.window), expected);
    }
}

#[test]
fn vendor_particulars() {
    let azure = reading("x-ratelimit-remaining-tokens: 31", Tokens);
    assert_eq!(azure, Reading::new(31));

    let anthropic = "anthropic-ratelimit-tokens-remaining: 3000
                     anthropic-ratelimit-requests-remaining: 3";
    assert_eq!(reading(anthropic, Tokens).rounding, 1000);
    assert_eq!(reading(anthropic, Requests).rounding, 0);

    let discord = meter("x-ratelimit-{}", "5", "4", "1768305700") + "x-ratelimit-reset-after: 1.5";
    assert_eq!(reading(&discord, Requests).reset, secs(1.5));
}

#[test]
fn the_shortest_period_is_kept_unless_a_longer_has_less_left() {
    let window = |minute, day| {
        let headers = format!(
            "x-ratelimit-remaining-tokens-day: {day}\nx-ratelimit-remaining-tokens-minute: {minute}"
        );
        reading(&headers, Tokens).window
    };
    assert_eq!(window(50, 900), secs(60.0));
    assert_eq!(window(50, 50), secs(60.0));
    assert_eq!(window(50, 20), secs(86_400.0));
    assert_eq!(window(0, 0), secs(86_400.0));
}

#[test]
fn a_daily_figure_is_unmasked_by_its_refill_rate() {
    for (limit, remaining, reset, is_per_minute) in [
        ("600", "599", "100ms", true),
        ("600", "600", "0s", true),
        ("600", "0", "1m40s", true),
        ("1000", "999", "1m26.4s", false),
        ("14400", "14399", "6s", false),
        ("5000", "12", "2400", false),
    ] {
        let headers = meter("x-ratelimit-{}-requests", limit, remaining, reset);
        let it = reading(&headers, Requests);
        assert_eq!(
            (it.is_per_minute(), it.window),
            (is_per_minute, None),
            "{reset}"
        );
    }
    assert!(!reading("x-ratelimit-remaining-tokens-hour: 1", Tokens).is_per_minute());
}

#[test]
fn junk_gives_no_reading() {
    for junk in ["-1", "", "many", "12 apples", "1e400", &"9".repeat(9000)] {
        let headers =
            meter("x-ratelimit-{}-tokens", junk, junk, "0") + &format!("ratelimit: \"a\";r={junk}");
        assert_eq!(read(200, &headers, "").quota.iter().count(), 0, "{junk}");
    }
    let mut head = Head::new(200, "x-ratelimit-remaining-images: 4");
    let not_text = HeaderValue::from_bytes(b"\xff\xfe").unwrap();
    head.1.insert("x-ratelimit-remaining", not_text);
    assert_eq!(head.verdict(&head.peek([])).quota.iter().count(), 0);
}

#[test]
fn every_period_is_a_reading_of_its_own() {
    let headers = "x-ratelimit-remaining-tokens-minute: 70\nx-ratelimit-remaining-requests-day: 5
                   x-ratelimit-remaining-requests-minute: 30";
    let quota = read(200, headers, "").quota;
    let readings: Vec<_> = quota
        .iter()
        .map(|(unit, it)| (unit, it.window, it.remaining))
        .collect();
    let (minute, day) = (secs(60.0), secs(86_400.0));
    assert_eq!(
        readings,
        [
            (Requests, minute, 30),
            (Requests, day, 5),
            (Tokens, minute, 70)
        ]
    );
}

#[test]
fn a_scope_may_stand_before_the_field() {
    let key = meter("x-ratelimit-api_key-{}-requests", "50", "41", "9");
    assert_eq!(reading(&key, Requests).remaining, 41);
    let team = "x-ratelimit-team-remaining-requests: 8\n";
    assert_eq!(reading(&format!("{team}{key}"), Requests).remaining, 8);
    for other in [
        "x-ratelimit-end_user-remaining-requests: 0",
        "x-ratelimit-api_key-remaining-max_parallel_requests: 0",
        "llm_provider-x-ratelimit-remaining-requests: 0",
    ] {
        assert_eq!(reading(&format!("{key}{other}"), Requests).remaining, 41);
    }
}

#[test]
fn a_limit_in_two_forms_is_one_reading_with_its_window() {
    let legacy = meter("x-ratelimit-{}", "20", "19", "1768305611");
    for standard in [
        meter("ratelimit-{}", "20", "19", "10") + "ratelimit-policy: 20;w=10",
        "ratelimit: limit=20, remaining=19, reset=10\nratelimit-policy: 20;w=10".into(),
        "ratelimit: \"20-in-10sec\"; r=19; t=10
         ratelimit-policy: \"20-in-10sec\"; q=20; w=10; pk=:YWJj:"
            .into(),
    ] {
        let quota = read(200, &format!("{legacy}{standard}"), "").quota;
        let readings: Vec<_> = quota.iter().map(|(_, it)| (it.window, it.reset)).collect();
        assert_eq!(readings, [(secs(10.0), secs(10.0))], "{standard}");
    }
    let docker = "ratelimit-limit: 20;w=600\nratelimit-remaining: 3;w=600";
    assert_eq!(reading(docker, Requests).window, secs(600.0));
    assert_eq!(
        reading("x-shopify-shop-api-call-limit: 3/80", Requests).remaining,
        77
    );
}

#[test]
fn a_response_names_its_bucket() {
    let bucket = |headers| read(200, headers, "").quota.bucket();
    assert_eq!(
        bucket("x-ratelimit-remaining: 3\nratelimit-policy: 9;w=60"),
        None
    );
    // FNV-1a, which must not change while processes of two versions share a store.
    let core = bucket("x-ratelimit-resource: a").unwrap();
    assert_eq!((core.id, core.per_resource), (0xaf63_dc4c_8601_ec8c, false));
    assert_ne!(bucket("x-ratelimit-resource: b"), Some(core));
    assert!(bucket("x-ratelimit-bucket: a").unwrap().per_resource);
    assert!(bucket("anthropic-fast-input-tokens-remaining: 9").is_some());

    let both = bucket("ratelimit-policy: \"m\";q=9, \"d\";q=99\nratelimit: \"m\";r=1");
    assert_eq!(
        both,
        bucket("ratelimit-policy: \"d\";q=99, \"m\";q=9\nratelimit: \"d\";r=1")
    );
    assert_ne!(both, bucket("ratelimit-policy: \"m\";q=9"));
}

#[test]
fn an_answer_from_a_cache_has_no_readings() {
    for (header, readings) in [
        ("age: 4", 0),
        ("x-cache: MISS, HIT", 0),
        ("cf-cache-status: STALE", 0),
        ("cache-status: edge; hit", 0),
        ("age: 0", 1),
        ("x-cache: Miss from cloudfront", 1),
        ("cf-cache-status: DYNAMIC", 1),
    ] {
        let quota = read(200, &format!("x-ratelimit-remaining: 0\n{header}"), "").quota;
        assert_eq!(quota.iter().count(), readings, "{header}");
    }
}
