//! A chat backend for several customers, over a pool of two deployments that an ingestion job is
//! filling: `cargo run --example chat_backend`.
//!
//! The providers are simulated. A visitor's request goes ahead of the job's, a customer who floods
//! the queue delays mostly itself, and whoever has to wait is told for about how long.

use std::{convert::Infallible, net::Ipv4Addr, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    response::sse::{Event, Sse},
    routing::post,
};
use futures_util::{Stream, future::join_all, stream};
use http::{Request, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};
use tokio::{
    net::TcpListener,
    sync::mpsc,
    time::{Instant, sleep},
};
use tower::{BoxError, Layer, ServiceExt};
use tower_headroom::{
    Body, Headroom, HeadroomLayer, Member, Origin, Pool, Progress, Status, Tenant, Workload,
};
use tower_headroom_test::{Dialect, Limit, Provider, Quota, Server, Unit, serve};

type Http = Client<HttpConnector, Body>;

/// The handlers and the job each have a clone, and all clones share one queue.
#[derive(Clone)]
struct Model {
    client: Headroom<Http>,
    url: String,
}

impl Model {
    fn request(
        &self,
        text: &str,
        tenant: &str,
        workload: Workload,
    ) -> http::Result<Request<String>> {
        let messages = [json!({"role": "user", "content": text})];
        let stream = workload == Workload::Interactive;
        Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .extension(Tenant::new(tenant))
            .extension(workload)
            .body(json!({"model": "chat", "messages": messages, "stream": stream}).to_string())
    }
}

/// Streams `status` events while the question waits, and then the answer as `text` events.
///
/// A real backend takes the tenant from the visitor's session, not from the path.
async fn chat(
    State(model): State<Model>,
    Path(tenant): Path<String>,
    question: String,
) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
    let (visitor, mut events) = mpsc::channel(16);
    tokio::spawn(async move {
        tokio::select! {
            // Dropping the call takes it out of the queue, or ends its stream.
            () = visitor.closed() => {}
            outcome = answer(model, &tenant, &question, &visitor) => if outcome.is_err() {
                visitor.send(event("status", "busy, please try again")).await.ok();
            }
        }
    });
    Sse::new(stream::poll_fn(move |cx| {
        events.poll_recv(cx).map(|event| event.map(Ok))
    }))
}

async fn answer(
    model: Model,
    tenant: &str,
    question: &str,
    visitor: &mpsc::Sender<Event>,
) -> Result<(), BoxError> {
    let (mut request, mut progress) = (
        model.request(question, tenant, Workload::Interactive)?,
        Progress::new(),
    );
    request.extensions_mut().insert(progress.clone());
    let mut call = std::pin::pin!(model.client.oneshot(request));
    let mut shown = u64::MAX;
    let response = loop {
        tokio::select! {
            biased;
            response = &mut call => break response?,
            status = progress.changed() => if let Status::Queued { wait } = status {
                // The estimate is renewed often, and the visitor only sees it count down.
                let seconds = wait.as_secs_f64().round() as u64;
                if (1..shown).contains(&seconds) {
                    shown = seconds;
                    visitor.send(event("status", &format!("queued, about {seconds} s"))).await?;
                }
            }
        }
    };
    // The provider's errors describe our account, so they stay here.
    if !response.status().is_success() {
        return Err("the model did not answer".into());
    }
    let (mut body, mut decoder) = (response.into_body(), SseDecoder::new());
    while let Some(frame) = body.frame().await {
        let mut bytes = frame?.into_data().unwrap_or_default();
        while let Some(decoded) = decoder.next(&mut bytes) {
            if let SseEvent::Message(message) = decoded?
                && let Ok(chunk) = message.data.parse::<Value>()
                && let Some(text) = chunk["choices"][0]["delta"]["content"].as_str()
            {
                visitor.send(event("text", text)).await?;
            }
        }
    }
    Ok(())
}

fn event(name: &str, data: &str) -> Event {
    Event::default().event(name).data(data)
}

/// Queues all its documents at once, and returns how many were summarised.
async fn ingest(model: Model, documents: usize) -> usize {
    let summaries = (0..documents).map(async |number| {
        let text = format!("Summarise document {number}.");
        let request = model
            .request(&text, "ingestion", Workload::Background)
            .ok()?;
        let response = model.client.clone().oneshot(request).await.ok()?;
        response.status().is_success().then_some(())
    });
    join_all(summaries).await.into_iter().flatten().count()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (east, west) = (deployment(120).await?, deployment(180).await?);
    let member = |server: &Server, name: &str| {
        let origin = Origin::new(&server.url())?.bearer(&format!("key-{name}"))?;
        Ok::<_, BoxError>(Member::new(origin).name(name))
    };
    let pool = Pool::new("chat", [member(&east, "east")?, member(&west, "west")?])?;
    let http = Client::builder(TokioExecutor::new()).build_http();
    let model = Model {
        client: HeadroomLayer::new().pool(pool).layer(http.clone()),
        url: format!("{}/v1/chat/completions", east.url()),
    };

    let app = Router::new()
        .route("/{tenant}/chat", post(chat))
        .with_state(model.clone());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    println!("The job queues 40 documents. Then ten visitors of acme come, and one of zenith.");
    let job = tokio::spawn(ingest(model, 40));
    sleep(Duration::from_secs(2)).await;
    let crowd = join_all((1..=10).map(|number| visit(&http, &url, "acme", number)));
    let latecomer = async {
        sleep(Duration::from_millis(100)).await;
        visit(&http, &url, "zenith", 1).await
    };
    let (crowd, latecomer) = tokio::join!(crowd, latecomer);
    crowd
        .into_iter()
        .chain([latecomer])
        .collect::<Result<(), _>>()?;
    println!("The job has summarised {} documents.", job.await?);
    Ok(())
}

async fn deployment(requests_a_minute: u64) -> std::io::Result<Server> {
    let limit = Limit::per_minute(requests_a_minute).by_the_second();
    let quota = Quota::unlimited().limit(Unit::Requests, limit);
    let provider = Provider::builder(Dialect::OpenAi).quota(quota);
    serve(provider.latency(Duration::from_millis(300), 0.0).build()).await
}

/// Plays a browser, and prints what it is shown.
async fn visit(http: &Http, url: &str, tenant: &str, number: u32) -> Result<(), BoxError> {
    let request = Request::post(format!("{url}/{tenant}/chat")).body("Hello".into())?;
    let (started, mut decoder, mut text) = (Instant::now(), SseDecoder::new(), String::new());
    let mut body = http.request(request).await?.into_body();
    while let Some(frame) = body.frame().await {
        let mut bytes = frame?.into_data().unwrap_or_default();
        while let Some(Ok(SseEvent::Message(message))) = decoder.next(&mut bytes) {
            match &*message.event {
                "status" => println!("{tenant} {number}: {}", message.data),
                _ => text.push_str(&message.data),
            }
        }
    }
    if !text.is_empty() {
        println!(
            "{tenant} {number}: answered after {:.1} s",
            started.elapsed().as_secs_f64()
        );
    }
    Ok(())
}
