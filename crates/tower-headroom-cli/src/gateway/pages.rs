//! The gateway's own pages: health, lanes, metrics and the live page.

use http::{
    HeaderValue, Method, Response, StatusCode,
    header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE,
        X_CONTENT_TYPE_OPTIONS,
    },
    request::Parts,
};
use metrics_exporter_prometheus::PrometheusHandle;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};
use tower_headroom::{Body, LaneSnapshot, Lanes};

use super::{
    access::Access,
    history::{History, STEP},
    proxy::Rejection,
    routes::after,
};
use crate::config::OWN_PREFIX;

const JSON: &str = "application/json";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
                      connect-src 'self'; img-src data:; frame-ancestors 'none'";

const NO_PAGE: Rejection = Rejection(StatusCode::NOT_FOUND, "The gateway has no such page.");
const READ_ONLY: Rejection = Rejection(StatusCode::METHOD_NOT_ALLOWED, "This page takes GET.");

pub(super) struct Pages {
    lanes: Lanes,
    metrics: Option<PrometheusHandle>,
    history: Mutex<History>,
}

impl Pages {
    pub(super) fn new(lanes: Lanes, metrics: Option<PrometheusHandle>) -> Self {
        Self {
            lanes,
            metrics,
            history: Mutex::default(),
        }
    }

    /// Never returns.
    pub(super) async fn keep_history(&self) {
        let mut steps = interval(STEP);
        steps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            steps.tick().await;
            let lanes = self.lanes.snapshot();
            self.history.lock().add(lanes);
        }
    }

    /// `None` if the request is for an upstream.
    pub(super) fn answer(&self, head: &mut Parts, access: &Access) -> Option<Response<Body>> {
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let name = match head.uri.path() {
            "/metrics" if is_read && self.metrics.is_some() => "/metrics",
            path => after(path, OWN_PREFIX)?,
        };
        let name = name.to_owned();
        let mut response = match name.as_str() {
            _ if !is_read => READ_ONLY.response(),
            "/health" => self.health(),
            _ => (access.admit_viewer(head))
                .and_then(|()| self.page(&name))
                .unwrap_or_else(Rejection::response),
        };
        let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
        let mut set = |name, value| {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        set(CACHE_CONTROL, "no-store");
        set(CONTENT_SECURITY_POLICY, POLICY);
        set(X_CONTENT_TYPE_OPTIONS, "nosniff");
        if is_unauthorized {
            set(WWW_AUTHENTICATE, r#"Basic realm="headroom""#);
        }
        Some(response)
    }

    fn health(&self) -> Response<Body> {
        let (status, body) = match self.lanes.is_closed() {
            false => (StatusCode::OK, r#"{"status":"ok"}"#),
            true => (
                StatusCode::SERVICE_UNAVAILABLE,
                r#"{"status":"shutting_down"}"#,
            ),
        };
        let mut response = content(JSON, body);
        *response.status_mut() = status;
        response
    }

    fn page(&self, name: &str) -> Result<Response<Body>, Rejection> {
        Ok(match name {
            "" => {
                let mut response = Response::new(Body::empty());
                *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
                (response.headers_mut()).insert(LOCATION, HeaderValue::from_static("_headroom/"));
                response
            }
            "/" => content("text/html; charset=utf-8", include_str!("page/index.html")),
            "/page.css" => content("text/css", include_str!("page/page.css")),
            "/page.js" => content(
                "text/javascript; charset=utf-8",
                include_str!("page/page.js"),
            ),
            "/lanes" => {
                let mut lanes = self.lanes.snapshot();
                lanes.sort_by_key(|lane| lane.id);
                let lanes: Vec<_> = lanes.iter().map(describe).collect();
                content(JSON, json!({ "lanes": lanes }).to_string())
            }
            "/history" => content(JSON, self.history.lock().to_json().to_string()),
            "/metrics" => {
                let metrics = self.metrics.as_ref().ok_or(NO_PAGE)?;
                // A snapshot brings the gauges of idle lanes up to date.
                self.lanes.snapshot();
                content("text/plain; version=0.0.4; charset=utf-8", metrics.render())
            }
            _ => return Err(NO_PAGE),
        })
    }
}

fn content(kind: &'static str, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub(super) fn describe(lane: &LaneSnapshot) -> Value {
    let limits = lane.limits.iter().map(|level| {
        json!({
            "unit": level.unit.as_str(),
            "limit": level.limit,
            "remaining": level.remaining,
            "per_second": level.per_second,
        })
    });
    json!({
        // As text, since JavaScript would round it.
        "id": lane.id.to_string(),
        "host": lane.host,
        "model": lane.model,
        "pool": lane.pool,
        "member": lane.member,
        "status": lane.status.as_str(),
        "reopens_in_s": lane.reopens_in.map(|time| time.as_secs_f64()),
        "limits": limits.collect::<Vec<_>>(),
        "refused_rate": lane.refused_rate,
        "in_flight": lane.in_flight,
        "ceiling": lane.ceiling,
        "queued_interactive": lane.queued_interactive,
        "queued_background": lane.queued_background,
        "sent": lane.sent,
        "refused": lane.refused,
    })
}
