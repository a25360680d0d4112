//! Turns the file's tables into the library's layers.

use std::{
    collections::HashSet,
    num::{NonZeroU32, NonZeroU64},
    path::Path,
    sync::Arc,
    time::Duration,
};

use toml::Spanned;
use tower::Layer;
use tower_headroom::{
    BatchLayer, Cap, ConcurrencyGateLayer, Headroom, HeadroomLayer, HttpService, Lanes, Member,
    ModelFallbackLayer, Origin, Pool, QuotaPacerLayer, Rate, RateLimitClassifyLayer,
    ResponseCacheLayer, RetryAfterBackoffLayer, Target, Unit, Workload,
};
use tower_headroom_redis::RedisStore;

use super::{
    Mistake, Provider, Secret,
    file::{self, Each, File, Period, Source},
};
use crate::{client::SendError, tokens::Tokens};

/// The stack's parts, to which a command can add before it builds them.
pub(crate) struct Layers {
    preset: HeadroomLayer,
    lanes: Lanes,
    fallback: ModelFallbackLayer,
    pub(crate) pacer: QuotaPacerLayer,
    pub(crate) attempts: Option<NonZeroU32>,
    pub(crate) first_output_timeout: Option<Duration>,
    pub(crate) stall_timeout: Option<Duration>,
    /// The pools' members, and the fallbacks at other origins.
    pub(crate) providers: Vec<Provider>,
    /// The models that pools serve.
    pub(crate) pools: HashSet<String>,
}

impl Layers {
    pub(super) fn new(file: &File, folder: &Path) -> Result<Self, Mistake> {
        let mut layers = Self {
            preset: preset(file),
            lanes: lanes(file, folder)?,
            fallback: ModelFallbackLayer::new(),
            pacer: pacer(file)?,
            attempts: file.attempts,
            first_output_timeout: file.timeouts.first_output.map(|it| it.0),
            stall_timeout: file.timeouts.stall.map(|it| it.0),
            providers: Vec::new(),
            pools: HashSet::new(),
        };
        for table in &file.pool {
            let pool = layers.pool(table, folder)?;
            layers.fallback = layers.fallback.pool(pool);
        }
        for table in &file.fallback {
            let target = layers.target(table, folder)?;
            layers.fallback = match &table.get_ref().primary {
                Some(model) => layers.fallback.for_model(&model.0, target),
                None => layers.fallback.target(target),
            };
        }
        Ok(layers)
    }

    /// Adds up the tokens that every call uses.
    pub(crate) fn count_tokens(&mut self) -> Arc<Tokens> {
        let tokens = Arc::new(Tokens::default());
        let sum = tokens.clone();
        self.lanes = (self.lanes.clone())
            .on_usage(move |usage| sum.add(usage.input_tokens, usage.output_tokens));
        tokens
    }

    /// Puts the stack over `client`, which must follow no redirect.
    pub(crate) fn build<S: HttpService>(self, client: S) -> (Headroom<S>, Lanes) {
        let classify = RateLimitClassifyLayer::new()
            .no_redirects()
            .fault(SendError::fault);
        let retry = RetryAfterBackoffLayer::new().set(self.attempts, |retry, attempts| {
            retry.attempts(Workload::Background, attempts)
        });
        let layer = (self.preset.lanes(self.lanes.clone()))
            .fallback(self.fallback)
            .retry(retry)
            .pacer(self.pacer)
            .classify(classify)
            .set(
                self.first_output_timeout,
                HeadroomLayer::first_output_timeout,
            )
            .set(self.stall_timeout, HeadroomLayer::stall_timeout);
        (layer.layer(client), self.lanes)
    }

    fn pool(&mut self, table: &Spanned<file::Pool>, folder: &Path) -> Result<Pool, Mistake> {
        let model = &table.get_ref().model.0;
        if !self.pools.insert(model.clone()) {
            return Err(Mistake::at(table, "another pool has the same model"));
        }
        let mut members = Vec::new();
        for table in &table.get_ref().member {
            let member = table.get_ref();
            members.push(
                Member::new(self.origin(table, &member.provider(), folder)?)
                    .tier(member.tier.into())
                    .set(member.model.as_ref(), |it, model| it.model(&model.0))
                    .set(member.name.as_ref(), |it, name| it.name(&name.0)),
            );
        }
        Pool::new(model, members).map_err(|error| Mistake::at(table, error))
    }

    fn target(
        &mut self,
        table: &Spanned<file::Fallback>,
        folder: &Path,
    ) -> Result<Target, Mistake> {
        let (fallback, keys) = (table.get_ref(), table.get_ref().provider());
        let is_elsewhere = keys.url.is_some()
            || !matches!(keys.key, Source(_, None, None))
            || keys.key_header.is_some()
            || !keys.headers.is_empty();
        let origin = is_elsewhere.then(|| self.origin(table, &keys, folder));
        match (&fallback.model, origin.transpose()?) {
            (Some(model), origin) => Ok(Target::model(&model.0).set(origin, Target::at)),
            (None, Some(origin)) => Ok(Target::same_model_at(origin)),
            (None, None) => Err(Mistake::at(
                table,
                "a fallback needs a `model`, a `url` or both",
            )),
        }
    }

    fn origin<T>(
        &mut self,
        table: &Spanned<T>,
        keys: &file::Provider<'_>,
        folder: &Path,
    ) -> Result<Origin, Mistake> {
        let provider = Provider::read(table, keys, folder)?;
        self.providers.push(provider.clone());
        Ok(provider.into_origin())
    }
}

fn preset(file: &File) -> HeadroomLayer {
    let gate = (file.max_concurrency).map(|calls| ConcurrencyGateLayer::new().max(calls));
    let cache = file.cache.as_ref().map(|cache| {
        ResponseCacheLayer::new()
            .set(cache.time_to_live, |it, time| it.time_to_live(time.0))
            .set(cache.max_bytes, ResponseCacheLayer::max_bytes)
    });
    let batch = file.batch.as_ref().map(|batch| {
        BatchLayer::new()
            .set(batch.linger, |it, time| it.linger(time.0))
            .set(batch.max_items, BatchLayer::max_items)
    });
    HeadroomLayer::new()
        .set(gate, HeadroomLayer::gate)
        .set(cache, HeadroomLayer::cache)
        .set(batch, HeadroomLayer::batch)
}

fn lanes(file: &File, folder: &Path) -> Result<Lanes, Mistake> {
    let lanes = Lanes::new().set(file.max_queued, Lanes::max_queued);
    let Some(table) = &file.redis else {
        return Ok(lanes);
    };
    let redis = table.get_ref();
    let source = Source("url", redis.url_env.as_ref(), redis.url_file.as_ref());
    let store = match (&redis.url, Secret::find(&source, folder)?) {
        (Some(url), None) => RedisStore::new(url.get_ref()).map_err(|why| Mistake::at(url, why)),
        (None, Some(url)) => RedisStore::new(&url.current()).map_err(|why| Mistake::at(table, why)),
        _ => Err(Mistake::at(
            table,
            "give one of `url`, `url_env` and `url_file`",
        )),
    };
    Ok(lanes.share(store?.set(redis.prefix.as_ref(), |it, prefix| it.prefix(&prefix.0))))
}

fn pacer(file: &File) -> Result<QuotaPacerLayer, Mistake> {
    let mut pacer = QuotaPacerLayer::new();
    for table in &file.limit {
        let limit = table.get_ref();
        for (unit, amount) in at_least_one(table, limit.amounts())? {
            let rate = rate(unit, amount, limit.per)
                .ok_or_else(|| Mistake::at(table, "only a [[cap]] can go by the calendar"))?;
            pacer = match (&limit.model, &limit.host) {
                (None, None) => pacer.limit(rate),
                (Some(model), None) => pacer.limit_for(&model.0, rate),
                (None, Some(host)) if host.0.contains('/') => {
                    return Err(Mistake::at(
                        table,
                        "expected a `host` such as api.example.com",
                    ));
                }
                (None, Some(host)) => pacer.limit_for_host(&host.0, rate),
                _ => return Err(Mistake::at(table, "give `model` or `host`, not both")),
            };
        }
    }
    for table in &file.cap {
        let stated = table.get_ref();
        for (unit, amount) in at_least_one(table, stated.amounts())? {
            let cap = match (rate(unit, amount, stated.per), stated.per) {
                (Some(rate), _) => Cap::new(rate),
                (None, Period::CalendarDay) => Cap::calendar_day(unit, amount),
                (None, _) => Cap::calendar_month(unit, amount),
            };
            pacer = pacer.cap(match (&stated.tenant, stated.each) {
                (None, None) => cap,
                (Some(tenant), None) => cap.for_tenant(&tenant.0),
                (None, Some(Each::Tenant)) => cap.per_tenant(),
                (None, Some(Each::Account)) => cap.per_account(),
                _ => return Err(Mistake::at(table, "give `tenant` or `each`, not both")),
            });
        }
    }
    Ok(pacer)
}

fn at_least_one<T, A>(table: &Spanned<T>, amounts: Vec<A>) -> Result<Vec<A>, Mistake> {
    const WHY: &str = "give `requests`, `tokens`, `input_tokens` or `output_tokens`";
    match amounts.is_empty() {
        true => Err(Mistake::at(table, WHY)),
        false => Ok(amounts),
    }
}

/// `None` for a period of the calendar.
fn rate(unit: Unit, amount: NonZeroU64, period: Period) -> Option<Rate> {
    match period {
        Period::Second => Some(Rate::per_second(unit, amount)),
        Period::Minute => Some(Rate::per_minute(unit, amount)),
        Period::Hour => Some(Rate::per_hour(unit, amount)),
        Period::Day => Some(Rate::per_day(unit, amount)),
        Period::CalendarDay | Period::CalendarMonth => None,
    }
}

trait SetIfGiven: Sized {
    /// Calls `setter` if there is a `value`, and otherwise leaves the library's default.
    fn set<T>(self, value: Option<T>, setter: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => setter(self, value),
            None => self,
        }
    }
}

impl<T> SetIfGiven for T {}
