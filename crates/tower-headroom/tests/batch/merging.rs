//! What is merged, and what each caller gets back.

use std::{io::Write, num::NonZero};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_headroom::{Cost, Deadline, Lanes, Workload};

use crate::{support::*, *};

#[tokio::test(start_paused = true)]
async fn each_caller_gets_its_rows_from_zero_and_its_share_of_usage() {
    let texts = [
        json!("a \"quote\"\n"),
        json!(["b", "c".repeat(400)]),
        json!(["d"]),
    ];
    let tokens = [json!([1, 2]), json!([[3], [4, 5]]), json!([[6]])];
    for given in [texts, tokens] {
        let mock = Mock::from_fn(echo);
        let body = |input| request(json!({"model": "e", "input": input, "dimensions": 2}));
        let (mut vectors, mut used) = (Vec::new(), Vec::new());
        let responses = send_all(&batched(&mock), given.iter().map(body)).await;
        for (response, rows) in responses.into_iter().zip([1, 2, 1]) {
            assert_eq!(
                (report(&response).batch_size(), report(&response).attempts()),
                (3, 1)
            );
            let answer = json_of(response).await;
            assert_eq!(
                (&answer["model"], &answer["data"][rows]),
                (&json!("e"), &Value::Null)
            );
            for index in 0..rows {
                assert_eq!(answer["data"][index]["index"], index);
                vectors.push(answer["data"][index]["embedding"].clone());
            }
            used.push(answer["usage"]["total_tokens"].as_u64().unwrap());
        }
        assert_eq!(vectors, inputs(&mock.calls()[0]));
        assert_eq!(mock.calls()[0].json()["dimensions"], 2);
        assert_eq!(used.iter().sum::<u64>(), 100);
        assert!(used[1] > used[2]);
    }
}

#[tokio::test(start_paused = true)]
async fn numbers_keep_their_digits_and_lengths_are_corrected() {
    let vector = "[0.10000000000000000555, -1E-7]";
    let answer =
        format!(r#"{{"data":[{{"embedding":{vector}}},{{"index":1,"embedding":"AAA="}}]}}"#);
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(answer.as_bytes()).unwrap();
    let zipped = gzip.finish().unwrap();
    let reply = Reply::new(200).header("content-length", zipped.len());
    let mock = Mock::new([reply.header("content-encoding", "gzip").body(zipped)]);

    let sized = |n| {
        with_header(
            embed(n),
            "content-length",
            &embed(n).body().len().to_string(),
        )
    };
    let requests = [1, 22].map(|n| with_header(sized(n), "accept-encoding", "gzip"));
    let first = send_all(&batched(&mock), requests).await.remove(0);
    let expected = format!(r#"{{"data":[{{"index":0,"embedding":{vector}}}]}}"#);
    assert_eq!(
        first.headers()["content-length"],
        expected.len().to_string()
    );
    assert!(!first.headers().contains_key("content-encoding"));
    assert_eq!(first.into_body().bytes().await.unwrap(), expected);
    let sent = &mock.calls()[0];
    assert_eq!(sent.headers["content-length"], sent.body.len().to_string());
    assert!(!sent.headers.contains_key("accept-encoding"));
}

#[tokio::test(start_paused = true)]
async fn requests_that_differ_stay_apart() {
    let mock = Mock::from_fn(echo);
    let lanes = Lanes::new().key(|head, _| format!("{:?}", head.extensions.get::<u8>()));
    let requests = [
        embed(0),
        with_header(embed(1), "traceparent", "1"),
        request("\u{feff} {\"input\": \"2\", \"model\": \"e\"}"),
        with_header(embed(3), "authorization", "Bearer other"),
        with_header(embed(4), "x-tenant", "a"),
        with(embed(5), Workload::Interactive),
        with(embed(6), Deadline(secs(30.0))),
        with(embed(7), 1_u8),
        request(json!({"model": "f", "input": "8"})),
        request(json!({"model": "e", "input": "9", "novel": 1})),
        request(json!({"model": "e", "input": [10]})),
    ];
    let responses = send_all(&preset().lanes(lanes).layer(mock), requests).await;
    let merged: Vec<_> = responses.iter().map(|it| report(it).batch_size()).collect();
    assert_eq!(merged, [3, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_merged_leaves_at_once() {
    let requests: [fn() -> Request<String>; 7] = [
        hello,
        || request("not JSON"),
        || request(json!({"model": "e", "input": ""})),
        || request(json!({"model": "e", "input": []})),
        || request(json!({"model": "e", "input": ["a", [1]]})),
        || request(json!({"model": "e", "input": "a", "late_chunking": true})),
        || with_header(embed(1), "idempotency-key", "1"),
    ];
    for request in requests {
        let mock = Mock::default();
        batched(&mock).burst(2, request).await;
        assert_eq!(times(&mock), [0.0, 0.0]);
    }
}

#[tokio::test(start_paused = true)]
async fn batches_keep_within_their_items_and_tokens() {
    let mock = Mock::from_fn(echo);
    let layer = BatchLayer::new().max_items(NonZero::new(4).unwrap());
    send_all(&layer.layer(mock.clone()), (0..10).map(embed)).await;
    assert_eq!(sizes(&mock), [4, 4, 2]);

    let mock = Mock::from_fn(echo);
    let cost = Cost {
        input_tokens: 20_000,
        output_tokens: 0,
    };
    let inner = mock.clone().map_request(move |request: Request<Body>| {
        assert_eq!(
            request.extensions().get::<Cost>().unwrap().input_tokens,
            60_000
        );
        request
    });
    send_all(
        &BatchLayer::new().layer(inner),
        (0..6).map(|n| with(embed(n), cost)),
    )
    .await;
    assert_eq!(sizes(&mock), [3, 3]);
}

#[tokio::test(start_paused = true)]
async fn past_the_bound_requests_are_refused_until_there_is_room() {
    let client = BatchLayer::new().max_queued(3).layer(Mock::from_fn(echo));
    for _ in 0..2 {
        let responses = send_all(&client, (0..5).map(embed)).await;
        assert_eq!(served(&responses), 3);
        assert_eq!(responses[4].headers()["x-headroom-local"], "queue_full");
    }
}

#[cfg(feature = "cache")]
#[tokio::test(start_paused = true)]
async fn the_cache_keeps_each_callers_part() {
    let mock = Mock::from_fn(echo);
    let cache = tower_headroom::ResponseCacheLayer::new();
    let client = preset().cache(cache).layer(mock.clone());
    send_all(&client, [1, 2, 1, 3].map(embed)).await;
    assert_own(client.send(embed(2)).await, 2).await;
    assert_eq!(sizes(&mock), [3]);
}

#[tokio::test(start_paused = true)]
async fn a_merged_call_reports_its_usage_once_under_its_tenant() {
    use tower_headroom::{Lanes, Tenant};

    let (reports, reported) = std::sync::mpsc::channel();
    let lanes = Lanes::new().on_usage(move |usage| {
        let tenant = usage.tenant.as_ref().map(|it| it.name().to_owned());
        reports.send((tenant, usage.input_tokens)).unwrap();
    });
    let for_tenant = |number: usize| {
        let mut request = embed(number);
        request
            .extensions_mut()
            .insert(Tenant::new(["a", "b"][number % 2]));
        request
    };
    let client = preset().lanes(lanes).layer(Mock::from_fn(echo));
    send_all(&client, (0..8).map(for_tenant)).await;
    let mut reported: Vec<_> = reported.try_iter().collect();
    reported.sort();
    assert_eq!(reported, [(Some("a".into()), 100), (Some("b".into()), 100)]);
}
