//! A simulated LLM provider that meters its calls.

mod answer;
mod api;
mod builder;
mod dialect;
mod embeddings;
mod ledger;
mod limit;
mod meter;
mod prompt;
mod quota;
mod quote;
mod responses;
mod stats;

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use http::header::AGE;
use http::{Request, Response};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;
use tower_service::Service;

use self::api::Account;
pub use self::builder::ProviderBuilder;
pub use self::dialect::Dialect;
use self::ledger::{Ledger, Refusal};
pub use self::limit::Limit;
use self::meter::into_window;
use self::prompt::Prompt;
pub use self::quota::{Quota, Unit};
pub use self::quote::{Charging, Quote};
pub use self::stats::{Stats, Step};
use crate::Body;
use crate::Reply;
use crate::request::read_body;

/// A simulated LLM API that meters calls against a [`Quota`]. Clones share the meters.
///
/// It serves `/chat/completions` and `/embeddings` in every dialect, `/messages` in Anthropic's and
/// `/responses` in the others, and rejects a request in the wrong format. Any other path is a chat
/// in the dialect's usual format. A chat is streamed if the request asks, and a vector depends on
/// its input alone.
///
/// Each key is an account with meters of its own, and only it can continue its responses.
///
/// A call is metered when it arrives, and its quota headers describe that moment, so they are as
/// old as the call by the time the client reads them.
///
/// ```
/// use tower::ServiceExt;
/// use tower_headroom_test::{Dialect, Provider, Quota, chat};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), std::convert::Infallible> {
/// let provider = Provider::new(Dialect::OpenAi, Quota::requests_per_minute(1));
///
/// let first = provider.clone().oneshot(chat("small", "Hello")).await?;
/// assert_eq!(first.headers()["x-ratelimit-remaining-requests"], "0");
///
/// let second = provider.clone().oneshot(chat("small", "Hello again")).await?;
/// assert_eq!(second.status(), 429);
/// assert_eq!((provider.stats().accepted, provider.stats().refused), (1, 1));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Provider(Arc<Shared>);

struct Shared {
    settings: ProviderBuilder,
    started: Instant,
    /// The date at `started`. Later dates follow Tokio's clock.
    start_date: SystemTime,
    state: Mutex<State>,
}

/// By account, model and counter.
type Ledgers = HashMap<(Account, String, usize), Ledger>;

struct State {
    network: Xoshiro256PlusPlus,
    ledgers: Ledgers,
    stats: Stats,
}

impl Provider {
    /// A provider with default settings that gives each model this quota.
    pub fn new(dialect: Dialect, quota: Quota) -> Self {
        Self::builder(dialect).quota(quota).build()
    }

    /// Starts from the default settings.
    pub fn builder(dialect: Dialect) -> ProviderBuilder {
        ProviderBuilder::new(dialect)
    }

    fn start(settings: ProviderBuilder) -> Self {
        let mut network = Xoshiro256PlusPlus::seed_from_u64(settings.tariff.seed);
        // The fraction of a second decides how dates round, so it comes from the seed.
        let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let fraction = Duration::from_millis(network.random_range(0..1000));
        Self(Arc::new(Shared {
            settings,
            started: Instant::now(),
            start_date: UNIX_EPOCH + Duration::from_secs(seconds) + fraction,
            state: Mutex::new(State {
                network,
                ledgers: HashMap::new(),
                stats: Stats::default(),
            }),
        }))
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        self.0.state.lock().stats.clone()
    }

    /// What a request would cost and how long it would take, or `None` if it would be rejected.
    ///
    /// The same prompt always gets the same quote: vary the text to vary the latency.
    pub fn quote(&self, request: &Request<impl AsRef<[u8]>>) -> Option<Quote> {
        let (path, body) = (request.uri().path(), request.body().as_ref());
        let prompt = Prompt::parse(self.0.settings.dialect, path, request.headers(), body).ok()?;
        Some(self.0.settings.tariff.quote(&prompt))
    }

    /// Like `ServiceExt::ready`, which would need to be told the type of the request body.
    pub async fn ready(&mut self) -> Result<&mut Self, Infallible> {
        Ok(self)
    }
}

impl Shared {
    async fn respond(&self, request: Request<impl http_body::Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = read_body(body)
            .await
            .map_err(|_| "The body could not be read.".into());
        let (dialect, path) = (self.settings.dialect, head.uri.path());
        let prompt = match body.and_then(|body| Prompt::parse(dialect, path, &head.headers, &body))
        {
            Ok(prompt) => prompt,
            Err(rejection) => return dialect.rejection(rejection).into_response(None),
        };
        let travel = self
            .state
            .lock()
            .network
            .random_range(self.settings.network.clone());
        pause(travel).await;
        if self.sheds() {
            pause(travel).await;
            return Reply::new(429)
                .body("Resource exhausted.")
                .into_response(None);
        }
        let (mut response, delay, counter) = self.meter(&prompt);
        pause(delay).await;
        if self.settings.late_headers && !response.headers().contains_key(AGE) {
            let (mut state, now) = (self.state.lock(), self.started.elapsed());
            let ledger = self.ledger(&mut state.ledgers, &prompt, counter, now);
            let headers = dialect.quota_headers(ledger.meters(), self.limiter_date(now));
            response.headers_mut().extend(headers);
        }
        response.body_mut().release_unless_streamed();
        response
    }

    fn sheds(&self) -> bool {
        let (mut state, share) = (self.state.lock(), self.settings.shedding);
        let sheds = share > 0.0 && state.network.random_bool(share);
        state.stats.shed += u64::from(sheds);
        sheds
    }

    fn limiter_date(&self, now: Duration) -> SystemTime {
        self.start_date + now + self.settings.clock_ahead
    }

    fn ledger<'a>(
        &self,
        ledgers: &'a mut Ledgers,
        prompt: &Prompt,
        counter: usize,
        now: Duration,
    ) -> &'a mut Ledger {
        let ledger = ledgers
            .entry((prompt.account, prompt.model.clone(), counter))
            .or_insert_with(|| Ledger::new(self.settings.quota_of(prompt).clone()));
        ledger.advance(now);
        ledger
    }

    /// Accepts or refuses a call. Also says how long its response takes, and which counter it met.
    fn meter(&self, prompt: &Prompt) -> (Response<Body>, Duration, usize) {
        let (settings, dialect) = (&self.settings, self.settings.dialect);
        let quote = settings.tariff.quote(prompt);

        let mut state = self.state.lock();
        let State {
            ledgers,
            stats,
            network,
        } = &mut *state;
        let now = self.started.elapsed();
        let counter = match settings.quota_of(prompt).extra_counters {
            0 => 0,
            extra => network.random_range(0..=extra),
        };
        let ledger = self.ledger(ledgers, prompt, counter, now);
        let admission = ledger.admit(&quote, dialect.allows_debt());
        let is_stale =
            admission.is_ok() && settings.stale > 0.0 && network.random_bool(settings.stale);
        let mut headers = match is_stale {
            true => dialect.stale_headers(ledger.meters(), self.limiter_date(now)),
            false => dialect.quota_headers(ledger.meters(), self.limiter_date(now)),
        };
        let step = now - into_window(now, settings.timeline_step);
        match admission {
            Ok(_) => stats.accept(step, &quote),
            Err(_) => stats.refuse(step),
        }
        drop(state);

        let way_back = (*settings.network.start() + *settings.network.end()) / 2;
        let (reply, delay) = match (&admission, settings.bare_status) {
            (Ok(_), _) => answer::answer(prompt, &quote),
            (Err(Refusal::Rate { .. } | Refusal::Concurrency), Some(status)) => {
                (Reply::new(status), way_back)
            }
            (Err(refusal), _) => (dialect.refusal(refusal), way_back),
        };
        let dated = if settings.dated_on_departure {
            now + delay
        } else {
            now
        };
        dialect::set_date(&mut headers, self.start_date + dated);
        let mut response = reply.into_response(admission.ok());
        headers.extend(std::mem::take(response.headers_mut()));
        *response.headers_mut() = headers;
        (response, delay, counter)
    }
}

/// Tokio rounds even a sleep of zero up to its next millisecond.
async fn pause(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

impl<B> Service<Request<B>> for Provider
where
    B: http_body::Body + Send + 'static,
    B::Data: Send,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let shared = self.0.clone();
        Box::pin(async move { Ok(shared.respond(request).await) })
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider")
            .field("settings", &self.0.settings)
            .finish_non_exhaustive()
    }
}
