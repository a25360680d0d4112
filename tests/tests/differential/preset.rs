//! The client under test: `HeadroomLayer`, with only what the world sets up.

use std::{io, num::NonZero};

use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_headroom::{
    Body, Headroom, HeadroomLayer, Kind, Member, ModelFallbackLayer, Origin, Pool, QuotaPacerLayer,
    Rate, Report, RetryBudgetLayer, Stop, Target, Tenant, Unit,
};

use crate::{
    run::{Client, Network, Run},
    world::{Account, CAPPED, Call, Lane, MAIN, Route, SPARE, Setup, World},
};

const PATHS: [&str; 8] = [
    "files", "teams", "notes", "tasks", "pages", "rooms", "posts", "items",
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Budget {
    Usual,
    Endless,
}

pub(crate) fn run(world: &World, budget: Budget) -> Run {
    let mut layer = world.setup.iter().fold(HeadroomLayer::new(), set_up);
    if budget == Budget::Endless {
        layer = layer.budget(RetryBudgetLayer::new().floor(1_000_000));
    }
    Run::new(world, |network| {
        let provider = service_fn(move |request| serve(network.clone(), request));
        Preset(layer.layer(BoxCloneSyncService::new(provider)))
    })
}

#[derive(Clone)]
struct Preset(Headroom<BoxCloneSyncService<Request<Body>, Response<String>, io::Error>>);

impl Client for Preset {
    async fn call(&self, call: &Call) -> Option<Stop> {
        let Ok(response) = self.0.clone().oneshot(request(call)).await else {
            return Some(Stop::Final);
        };
        let report = response.extensions().get::<Report>().unwrap();
        (report.verdict().kind != Kind::Ok).then(|| report.stop().unwrap_or(Stop::Final))
    }
}

fn set_up(layer: HeadroomLayer, setup: &Setup) -> HeadroomLayer {
    match *setup {
        Setup::Pool { members } => {
            let member = |index| {
                let origin = Origin::new(&format!("https://{index}.example.com")).unwrap();
                Member::new(origin.bearer(&format!("member-{index}")).unwrap())
            };
            layer.pool(Pool::new(model_name(MAIN), (0..members).map(member)).unwrap())
        }
        Setup::Fallback => {
            let spare = Target::model(model_name(SPARE));
            layer.fallback(ModelFallbackLayer::new().target(spare))
        }
        Setup::OwnLimit { per_minute } => {
            let rate = Rate::per_minute(Unit::Requests, NonZero::new(per_minute).unwrap());
            layer.pacer(QuotaPacerLayer::new().limit_for(model_name(CAPPED), rate))
        }
    }
}

fn model_name(model: u8) -> String {
    format!("model-{model}")
}

fn request(call: &Call) -> Request<String> {
    let Call { id, flow, .. } = *call;
    let model = model_name(flow.model);
    let chat = |more| {
        format!(r#"{{"model":"{model}","messages":[{{"role":"user","content":"{id}"}}]{more}}}"#)
    };
    let (path, body) = match flow.route {
        Route::Chat => ("chat/completions".into(), chat("")),
        Route::FlexChat => ("chat/completions".into(), chat(r#","service_tier":"flex""#)),
        Route::SearchChat => (
            "chat/completions".into(),
            chat(r#","tools":[{"type":"web_search"}]"#),
        ),
        Route::CountTokens => ("messages/count_tokens".into(), chat("")),
        Route::Embeddings => (
            "embeddings".into(),
            format!(r#"{{"model":"{model}","input":"{id}"}}"#),
        ),
        Route::GetUser => (format!("users/{}", 1_000 + id), String::new()),
        Route::Search => (format!("search?q={id}"), String::new()),
        Route::GetMany => (
            format!("{}?page={id}", PATHS[call.class().1]),
            String::new(),
        ),
        Route::PostOrder => ("orders".into(), format!(r#"{{"item":{id}}}"#)),
    };
    let mut request = Request::builder()
        .method(if flow.route.is_get() { "GET" } else { "POST" })
        .uri(format!("https://api.example.com/v1/{path}"))
        .header("authorization", format!("Bearer key-{}", flow.key))
        .header("content-type", "application/json")
        .extension(flow.workload)
        .extension(*call);
    if let Some(tenant) = id.checked_rem(flow.tenants.into()) {
        request = request.extension(Tenant::new(&tenant.to_string()));
    }
    request.body(body).unwrap()
}

async fn serve(network: Network, request: Request<Body>) -> io::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let call = head.extensions.get::<Call>().unwrap();
    let account = match head.headers["authorization"]
        .to_str()
        .unwrap()
        .split_once('-')
    {
        Some(("Bearer key", key)) => Account::Key(key.parse().unwrap()),
        Some(("Bearer member", member)) => Account::Member(member.parse().unwrap()),
        other => panic!("an unknown credential: {other:?}"),
    };
    let body = body.bytes().await.unwrap();
    let model = body.strip_prefix(br#"{"model":"model-"#);
    let model = model.map(|rest| rest[0] - b'0');
    network.send(call, Lane { account, model }).await.response()
}
