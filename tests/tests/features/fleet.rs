//! Pools of simulated members. Member `n` is at the host `n.example.com`, with the key `key-n`.

use std::convert::Infallible;

use http::{Request, Uri};
use tower::{ServiceExt, service_fn};
use tower_headroom::{Body, HeadroomLayer, Member, Origin, Pool};
use tower_headroom_test::{Dialect, Limit, Provider, Quota, Unit};

use crate::support::*;

pub(crate) fn origin(n: usize) -> Origin {
    Origin::new(&format!("https://{n}.example.com")).unwrap()
}

pub(crate) fn member(n: usize) -> Member {
    Member::new(origin(n).bearer(&format!("key-{n}")).unwrap()).name(n.to_string())
}

/// The preset with a pool for the model `main`.
pub(crate) fn pool_of(members: impl IntoIterator<Item = Member>) -> HeadroomLayer {
    HeadroomLayer::new().pool(Pool::new("main", members).unwrap())
}

pub(crate) fn pool(size: usize) -> HeadroomLayer {
    pool_of((0..size).map(member))
}

/// The member that an address belongs to.
pub(crate) fn member_at(uri: &Uri) -> Option<usize> {
    uri.host()?.split('.').next()?.parse().ok()
}

pub(crate) fn member_of(answer: &Answer) -> usize {
    answer.report.member().unwrap().parse().unwrap()
}

pub(crate) fn served_by(member: usize, answers: &[Answer]) -> usize {
    let is_counted = |answer: &&Answer| answer.status == 200 && member_of(answer) == member;
    answers.iter().filter(is_counted).count()
}

/// A provider with a second's allowance in hand, whose answers take half a second.
pub(crate) fn metered(unit: Unit, per_minute: u64) -> Provider {
    let limit = Limit::per_minute(per_minute).starting_with(secs(1.0));
    let provider = Provider::builder(Dialect::OpenAi).quota(Quota::unlimited().limit(unit, limit));
    provider.latency(secs(0.5), 0.0).build()
}

/// A client whose member `n` is `providers[n]`.
pub(crate) fn over(layer: HeadroomLayer, providers: &[Provider]) -> impl Client + use<> {
    let providers = providers.to_vec();
    layer.layer(service_fn(move |request: Request<Body>| {
        let provider = providers[member_at(request.uri()).unwrap()].clone();
        async { Ok::<_, Infallible>(provider.oneshot(request).await.unwrap()) }
    }))
}
