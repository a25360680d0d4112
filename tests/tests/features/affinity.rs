//! State goes back to the account that holds it, and a conversation to where it is cached.

use http::Request;
use serde_json::{Value, json};
use tower_headroom::{HeadroomLayer, ModelFallbackLayer, Target};
use tower_headroom_test::{Call, Mock, Reply, Unit};

use crate::{fleet::*, support::*};

/// Makes responses whose ids start with `at<member>x`, and knows no others.
fn respond(call: &Call) -> Reply {
    let home = format!("at{}x", member_at(&call.uri).unwrap_or(9));
    if (mentions(call, "_at") || mentions(call, "sealed-at")) && !mentions(call, &home) {
        return error(
            404,
            "previous_response_not_found",
            "The response was not found.",
        );
    }
    let name = format!("{home}{}", call.json()["input"].as_str().unwrap_or("next"));
    let reasoning = json!({"type": "reasoning", "encrypted_content": format!("sealed-{name}")});
    let id = format!("resp_{name}");
    let response =
        json!({"id": id, "object": "response", "status": "completed", "output": [reasoning]});
    let reply = match call.json()["stream"] == true {
        true => Reply::events([
            event(
                "response.created",
                json!({"response": {"id": id, "output": []}}),
            ),
            event("response.output_text.delta", json!({"delta": "Hi"})),
            event("response.output_item.done", json!({"item": reasoning})),
            event("response.completed", json!({"response": response})),
        ]),
        false => Reply::new(200).json(&response),
    };
    reply.after(secs(0.3)).gap(secs(0.1))
}

fn start(n: usize, stream: bool) -> Request<String> {
    post(
        RESPONSES,
        json!({"model": "main", "input": n.to_string(), "stream": stream}),
    )
}

/// The response that an answer holds, whole or as the last event of a stream.
fn response_in(answer: &Answer) -> Value {
    match answer.text.rsplit_once("data: ") {
        Some((_, last)) => serde_json::from_str::<Value>(last).unwrap()["response"].take(),
        None => answer.json(),
    }
}

fn continue_from(response: &Value) -> Request<String> {
    post(
        RESPONSES,
        json!({"model": "main", "input": "more", "previous_response_id": response["id"]}),
    )
}

const FOLLOW_UPS: [fn(&Value) -> Request<String>; 3] = [
    continue_from,
    |response| {
        post(
            RESPONSES,
            json!({"model": "main", "store": false, "input": response["output"]}),
        )
    },
    |response| get(format!("{RESPONSES}/{}", response["id"].as_str().unwrap())),
];

#[tokio::test(start_paused = true)]
async fn state_goes_straight_back_to_the_member_that_made_it() {
    for stream in [false, true] {
        let client = pool(3).layer(Mock::from_fn(respond));
        let made = client.burst(30, |n| start(n, stream)).await;
        assert!((0..3).all(|member| served_by(member, &made) > 0));
        for follow_up in FOLLOW_UPS {
            let answers = client
                .burst(30, |n| follow_up(&response_in(&made[n])))
                .await;
            for (answer, first) in answers.iter().zip(&made) {
                assert_eq!((answer.status, answer.report.attempts()), (200, 1));
                assert_eq!(member_of(answer), member_of(first));
            }
        }
    }
}

/// The first request that continues a response is told to wait five seconds.
fn busy_once() -> Mock {
    let mut refusal = Some(throttled_for(5.0));
    Mock::from_fn(move |call| {
        let refusal = refusal.take_if(|_| mentions(call, "previous_response_id"));
        refusal.unwrap_or_else(|| respond(call))
    })
}

#[tokio::test(start_paused = true)]
async fn state_waits_for_its_home_and_takes_no_other_member_or_fallback() {
    let elsewhere = Target::model("spare").at(origin(7).bearer("key-7").unwrap());
    let fallback = ModelFallbackLayer::new().target(elsewhere);
    for layer in [
        pool(3),
        pool(3).fallback(fallback.clone()),
        HeadroomLayer::new().fallback(fallback),
    ] {
        let mock = busy_once();
        let client = layer.layer(mock.clone());
        let made = client.send(start(0, false)).await.json();
        let answer = client.send(continue_from(&made).interactive()).await;
        assert_eq!((answer.status, mock.calls().len()), (200, 3));
        assert_within(answer.took, 5.0, 6.0);
    }
}

#[tokio::test(start_paused = true)]
async fn state_made_on_a_fallback_goes_back_there() {
    let elsewhere = Target::model("spare").at(origin(7).bearer("key-7").unwrap());
    let layer = HeadroomLayer::new().fallback(ModelFallbackLayer::new().target(elsewhere));
    let mut refusal = Some(Reply::overloaded());
    let client = layer.layer(Mock::from_fn(move |call| {
        refusal.take().unwrap_or_else(|| respond(call))
    }));
    let made = client.send(start(0, false).interactive()).await;
    pass(60.0).await;
    let answer = client.send(continue_from(&made.json())).await;
    assert_eq!((answer.status, answer.report.model()), (200, Some("spare")));
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_the_home_is_found_and_remembered() {
    for workload in WORKLOADS {
        for home in 0..4 {
            let client = pool(4).layer(Mock::from_fn(respond));
            let request =
                || continue_from(&json!({"id": format!("resp_at{home}x0")})).with(workload);
            let answer = client.send(request()).await;
            assert_eq!((answer.status, member_of(&answer)), (200, home));
            assert_eq!(client.send(request()).await.report.attempts(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn state_that_no_member_has_is_asked_of_each_once() {
    let client = pool(3).layer(Mock::from_fn(respond));
    let answer = client
        .send(continue_from(&json!({"id": "resp_at8x0"})))
        .await;
    assert_eq!((answer.status, answer.report.attempts()), (404, 3));
}

/// Turn `turn` of a conversation. All conversations start with the same long system prompt.
fn conversation(id: usize, turn: usize, stream: bool) -> Request<String> {
    let mut messages = vec![json!({"role": "system", "content": "Be helpful. ".repeat(500)})];
    for n in 0..=2 * turn {
        let content = format!("Message {n} of conversation {id}. ").repeat(200);
        let role = ["user", "assistant"][n % 2];
        messages.push(json!({"role": role, "content": content}));
    }
    post(
        CHAT,
        json!({"model": "main", "messages": messages, "stream": stream}),
    )
}

#[tokio::test(start_paused = true)]
async fn a_conversation_stays_on_its_member_and_a_system_prompt_pins_nothing() {
    for stream in [false, true] {
        let client = over(pool(4), &[(); 4].map(|()| metered(Unit::Requests, 6_000)));
        let first = client
            .steadily(40, 0.05, |id| conversation(id, 0, stream))
            .await;
        assert!((0..4).all(|member| served_by(member, &first) >= 4));
        for turn in 1..4 {
            let next = client
                .steadily(40, 0.05, |n| conversation(n * 7 % 40, turn, stream))
                .await;
            assert!((0..40).all(|n| member_of(&next[n]) == member_of(&first[n * 7 % 40])));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_key_keeps_unlike_prompts_together() {
    let client = over(pool(4), &[(); 4].map(|()| metered(Unit::Requests, 6_000)));
    let request = |n| {
        ask_with(
            CHAT,
            n,
            json!({"prompt_cache_key": format!("session-{}", n % 7)}),
        )
    };
    let answers = client.steadily(70, 0.1, request).await;
    assert!((7..70).all(|n| member_of(&answers[n]) == member_of(&answers[n % 7])));
}

#[tokio::test(start_paused = true)]
async fn a_conversation_leaves_a_member_that_would_keep_it_waiting() {
    let client = pool(2).layer(Mock::new([Reply::ok(), throttled_for(60.0)]));
    let first = client.send(conversation(0, 0, false)).await;
    for turn in 1..3 {
        let next = client.send(conversation(0, turn, false)).await;
        assert_ne!(member_of(&next), member_of(&first));
        assert_within(next.took, 0.0, 1.0);
    }
}
