//! Says what a response means and what to do about it.
//!
//! ```sh
//! curl -si https://api.openai.com/v1/… | headroom explain
//! ```

mod paste;

use std::{
    convert::Infallible,
    io::{self, IsTerminal, Read, Write},
    process::ExitCode,
    time::Duration,
};

use bytes::Bytes;
use clap::Parser;
use http::{Request, Response};
use http_body_util::Full;
use serde_json::{Map, Value, json};
use tower::{Layer, ServiceExt, service_fn};
use tower_headroom::{Body, Kind, RateLimitClassifyLayer, Report, Verdict};

/// Reads one response from standard input, as `curl -i` prints it, and says what it means.
#[derive(Parser)]
pub(crate) struct Options {
    /// Print one line of JSON instead of words
    #[arg(long)]
    json: bool,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn command(options: Options) -> ExitCode {
    match run(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("explain: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: Options) -> Result<(), Box<dyn std::error::Error>> {
    if io::stdin().is_terminal() {
        eprintln!("Paste a response as `curl -i` prints it, then press Ctrl-D.");
    }
    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let verdict = classify(paste::parse(&input)?).await;

    let explanation = match options.json {
        true => as_json(&verdict).to_string(),
        false => in_words(&verdict),
    };
    Ok(writeln!(io::stdout(), "{explanation}")?)
}

/// Passes the response through the layer, as if a client had just received it.
async fn classify(response: Response<Bytes>) -> Verdict {
    let client = service_fn(move |_: Request<Body>| {
        let response = response.clone().map(Full::new);
        async { Ok::<_, Infallible>(response) }
    });
    let service = RateLimitClassifyLayer::new().layer(client);
    let Ok(response) = service.oneshot(Request::new(Body::empty())).await;
    let report = response.extensions().get::<Report>();
    report
        .expect("the layer reports on every response")
        .verdict()
        .clone()
}

fn as_json(verdict: &Verdict) -> Value {
    let per_minute = verdict.quota.iter().filter(|(_, it)| it.is_per_minute());
    let remaining: Map<_, _> = per_minute
        .map(|(unit, reading)| (unit.to_string(), reading.remaining.into()))
        .collect();
    json!({
        "kind": verdict.kind.as_str(),
        "limit": verdict.limit.map(|limit| limit.as_str()),
        "wait_s": verdict.wait.map(|wait| wait.as_secs_f64()),
        "remaining": remaining,
    })
}

fn in_words(verdict: &Verdict) -> String {
    let (meaning, remedy) = meaning_and_remedy(verdict);
    let mut lines = vec![format!("{}: {meaning}", verdict.kind)];
    let mut add = |label: &str, fact: &str| lines.push(format!("  {label:<10} {fact}"));

    if let Some(limit) = verdict.limit {
        add("limit", &limit.as_str().replace('_', " "));
    }
    if let Some(wait) = verdict.wait {
        add("wait", &format!("{}, says the response", span(wait)));
    }
    if let Some(reset) = verdict.reset.filter(|&reset| Some(reset) != verdict.wait) {
        add("resets in", &span(reset));
    }
    for (unit, reading) in verdict.quota.iter() {
        let of = reading.limit.map(|limit| format!(" of {limit}"));
        let (of, unit) = (of.unwrap_or_default(), unit.as_str().replace('_', " "));
        let period = match reading.window {
            Some(window) => format!(" per {}", span(window)),
            None if reading.is_per_minute() => String::new(),
            None => " for the hour, day or month".into(),
        };
        add(
            "remaining",
            &format!("{}{of} {unit}{period}", reading.remaining),
        );
    }
    add("remedy", remedy);
    lines.join("\n")
}

fn meaning_and_remedy(verdict: &Verdict) -> (&'static str, &'static str) {
    match verdict.kind {
        Kind::Ok => ("the response reports no failure.", "None is needed."),
        Kind::RateLimited => (
            "a short-term limit was hit.",
            "Send again after the wait, or back off if none is stated, and spread calls out.",
        ),
        Kind::SlowDown => (
            "traffic grew too quickly.",
            "Halve the rate, then raise it gradually.",
        ),
        Kind::Overloaded if verdict.maybe_processed => (
            "the service is unavailable, and the request may have reached it.",
            "Back off, and send again only if the request is safe to repeat.",
        ),
        Kind::Overloaded => (
            "the provider has no capacity just now, whatever your quota.",
            "Back off and send again, or use another model.",
        ),
        Kind::ServerError => (
            "the provider failed, and may have processed the request.",
            "Back off, and send again only if the request is safe to repeat.",
        ),
        Kind::QuotaExhausted => (
            "the allowance for the day, month or plan is spent.",
            "Use another model until the reset, or move to a larger plan.",
        ),
        Kind::Billing if !verdict.names_account => (
            "the credit, budget or plan does not cover this request.",
            "Waiting will not help. Add credit, raise the cap, or use another model.",
        ),
        Kind::Billing => (
            "the account is out of credit or has reached a spending cap.",
            "Retrying will not help. Add credit or raise the cap.",
        ),
        Kind::TooLarge => (
            "this one request exceeds the whole allowance.",
            "Waiting will not help. Shorten it, lower max_tokens, or use a model with a higher limit.",
        ),
        _ => (
            "the request itself was refused, and not for its rate.",
            "Retrying will not help. Check the request and its credentials.",
        ),
    }
}

/// `1.25s` for a short time, and `7h 12m` for a long one.
fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    if seconds < 60 {
        return format!("{}s", duration.as_millis() as f64 / 1000.0);
    }
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = parts
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    parts.join(" ")
}
