//! Limiters of 300 calls a minute that are easy to misread.

use std::time::Duration;

use http::StatusCode;
use tower_headroom_test::{Dialect, Limit, Quota, Unit};

use crate::world::World;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3_600);

/// Each world, with the percentage of its quota that should be used.
pub(crate) fn all() -> Vec<(World, f64)> {
    use Dialect::{Azure, Ietf, OpenAi, Silent, XRateLimit};

    let only = |limit| Quota::unlimited().limit(Unit::Requests, limit);
    let bucket = Limit::per_minute(300);
    let window = bucket.in_windows_of(MINUTE);
    let day = only(Limit::new(14_400, 24 * HOUR)).and_limit(Unit::Requests, bucket.hidden());
    let hour = only(Limit::new(100_000, HOUR).in_windows_of(HOUR))
        .and_limit(Unit::Requests, bucket.in_windows_of(SECOND).hidden());
    let quarter = Limit::per_minute(75);
    let ban = bucket.from_first_call().with_ban(MINUTE);

    let plain = [
        World::new(
            "A day's limit in the headers, and a minute's in none",
            OpenAi,
            day,
        ),
        World::new(
            "An hour's limit in the headers, and a second's in none",
            XRateLimit,
            hour,
        ),
        World::new(
            "A weighted sliding window",
            XRateLimit,
            only(bucket.weighted()),
        ),
        World::new("The same with no headers", Silent, only(bucket.weighted())),
        World::new(
            "A sliding log with late headers",
            XRateLimit,
            only(bucket.sliding()),
        )
        .with(|it| it.late_headers()),
        World::new(
            "A bucket of 3, which the headers hide",
            OpenAi,
            only(bucket.burst(3)),
        ),
        World::new(
            "A bucket of 3, which the headers show",
            XRateLimit,
            only(Limit::new(3, 3 * SECOND / 5)),
        ),
        World::new(
            "A bucket of 1 with no headers",
            Silent,
            only(bucket.burst(1)),
        ),
        World::new(
            "A bucket that refuses with a bare 503",
            Silent,
            only(bucket.burst(10)),
        )
        .with(|it| it.refusing_with(StatusCode::SERVICE_UNAVAILABLE)),
        World::new(
            "Reset times two minutes ahead of `Date`",
            XRateLimit,
            only(window),
        )
        .with(|it| it.clock_ahead(2 * MINUTE)),
        World::new(
            "Reset times an hour ahead of `Date`",
            XRateLimit,
            only(window),
        )
        .with(|it| it.clock_ahead(HOUR)),
        World::new(
            "2% of answers have an `Age` and a remainder of 0",
            OpenAi,
            only(bucket),
        )
        .with(|it| it.stale_headers(0.02)),
    ];
    let harsh = [
        World::new(
            "Four buckets behind a load balancer",
            OpenAi,
            only(quarter).counters(4),
        ),
        World::new(
            "Four windows behind a load balancer",
            Ietf,
            only(quarter.from_first_call()).counters(4),
        ),
        World::new(
            "A minute's ban for one call too many",
            XRateLimit,
            only(ban),
        ),
        World::new(
            "The same with only `Retry-After`",
            Azure,
            only(ban.hidden()),
        ),
    ];
    let plain = plain.into_iter().map(|world| (world, 85.0));
    plain.chain(harsh.map(|world| (world, 70.0))).collect()
}
