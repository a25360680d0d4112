//! How the cost of a call grows with members, tenants, paths and the length of a conversation.

use http::Uri;
use tower::{Layer, ServiceExt};
use tower_headroom::{HeadroomLayer, Member, Origin, Pool, Tenant};

use crate::{
    fixture::{Question, Upstream, prose},
    timing::{Calls, calls, compare, table},
};

fn pool(members: usize, question: Question) -> Calls {
    let member = |number| {
        let origin = Origin::new("https://api.example.com").unwrap();
        Member::new(origin.bearer(&format!("key {number}")).unwrap())
    };
    let pool = Pool::new("model", (0..members).map(member)).unwrap();
    let service = HeadroomLayer::new().pool(pool).layer(Upstream::usual());
    calls(service, vec![question])
}

fn tenants(count: usize) -> Calls {
    let mut names = (0..count).cycle();
    let service = HeadroomLayer::new().layer(Upstream::usual());
    let service = service.map_request(move |mut request: http::Request<_>| {
        let name = names.next().unwrap().to_string();
        request.extensions_mut().insert(Tenant::new(&name));
        request
    });
    calls(service, vec![Question::usual()])
}

/// Each path is of letters, so that nothing marks it as an identifier.
fn endless_paths() -> Calls {
    let mut numbers = 0_u32..;
    let service = HeadroomLayer::new().layer(Upstream::usual());
    let service = service.map_request(move |mut request: http::Request<_>| {
        let number = numbers.next().unwrap().to_string();
        let letters = number.bytes().map(|digit| char::from(digit - b'0' + b'g'));
        let path: String = letters.collect();
        *request.uri_mut() = Uri::try_from(format!("https://api.example.com/{path}")).unwrap();
        request
    });
    calls(service, vec![Question::usual()])
}

pub(crate) fn run() {
    let long = || Question::new("key", "model", &prose(1 << 20));
    let plain = |question| {
        calls(
            HeadroomLayer::new().layer(Upstream::usual()),
            vec![question],
        )
    };
    table(&["a call through `HeadroomLayer`", "µs, with the service"]);
    for (name, count, calls) in [
        ("2 KB", 50_000, plain(Question::usual())),
        ("2 KB, a pool of 2", 50_000, pool(2, Question::usual())),
        ("2 KB, a pool of 20", 10_000, pool(20, Question::usual())),
        ("2 KB, a pool of 200", 2_000, pool(200, Question::usual())),
        ("2 KB, 100,000 tenants", 100_000, tenants(100_000)),
        ("2 KB, a new path each time", 50_000, endless_paths()),
        ("1 MB", 200, plain(long())),
        ("1 MB, a pool of 2", 200, pool(2, long())),
    ] {
        let nanos = compare(&mut [calls], 5, count)[0].nanos;
        println!("| {name} | {:.1} |", nanos / 1e3);
    }
}
