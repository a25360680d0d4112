//! Limiters drawn at random.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tower_headroom_test::{Dialect, Limit, Quota, Unit};

use crate::world::{TOKENS_PER_CALL, World};

/// The calls that one window may hold. A run lasts many windows, so larger ones take too long.
const SIZES: Range<f64> = 2.0..3_000.0;

/// A run lasts 20 minutes or 15 windows, whichever is longer, unless that is more calls than this.
const MOST_CALLS: f64 = 30_000.0;

type Shape = (&'static str, fn(Limit, Duration) -> Limit);

const SHAPES: [Shape; 5] = [
    ("token bucket", |limit, _| limit),
    ("aligned window", Limit::in_windows_of),
    ("window from first call", |limit, _| limit.from_first_call()),
    ("sliding log", |limit, _| limit.sliding()),
    ("weighted window", |limit, _| limit.weighted()),
];

/// What the provider tells, and the dialects that tell it.
const HEADERS: [(&str, &[Dialect]); 4] = [
    (
        "full headers",
        &[Dialect::OpenAi, Dialect::XRateLimit, Dialect::Ietf],
    ),
    ("remainder only", &[Dialect::Azure]),
    (HINT_ONLY, &[Dialect::Azure]),
    ("no headers", &[Dialect::Silent]),
];

const HINT_ONLY: &str = "`Retry-After` only";

/// A world, and the classes that it is counted in.
pub(crate) struct Draw {
    pub(crate) world: World,
    pub(crate) classes: [&'static str; 3],
}

fn log_uniform(rng: &mut Rng, range: Range<f64>) -> f64 {
    rng.random_range(range.start.ln()..range.end.ln()).exp()
}

/// Any 20 seeds in a row meet each shape with each kind of headers. `fastest` is in calls a second.
pub(crate) fn draw(seed: u64, clients: usize, fastest: f64) -> Draw {
    let mut rng = Rng::seed_from_u64(seed);
    let (shape, shaped) = SHAPES[seed as usize % SHAPES.len()];
    let (headers, dialects) = HEADERS[seed as usize % HEADERS.len()];
    let dialect = *dialects.choose(&mut rng).expect("no list is empty");

    let (calls, seconds) = loop {
        let seconds = match log_uniform(&mut rng, 1.0..3_600.0) {
            seconds if seconds < 45.0 => seconds.round(),
            seconds => (seconds / 60.0).round() * 60.0,
        };
        let calls = (log_uniform(&mut rng, 0.05..fastest) * seconds).round();
        if SIZES.contains(&calls) {
            break (calls, seconds);
        }
    };
    let (rate, period) = (calls / seconds, Duration::from_secs_f64(seconds));
    let (unit, each) = match calls >= 30.0 && rng.random_bool(0.3) {
        true => (Unit::Tokens, TOKENS_PER_CALL),
        false => (Unit::Requests, 1),
    };
    let limit = shaped(Limit::new(calls as u64 * each, period), period);
    let limit = if headers == HINT_ONLY {
        limit.hidden()
    } else {
        limit
    };
    let (refusals_count, is_late) = (rng.random_bool(0.25), rng.random_bool(0.3));
    let quota = Quota::unlimited().limit(unit, limit);
    let quota = if refusals_count {
        quota.refusals_count()
    } else {
        quota
    };

    let latency = log_uniform(&mut rng, 0.1..5.0);
    let windows = ((1_200.0 / seconds).max(15.0).min(MOST_CALLS / calls)).ceil();
    let about = format!(
        "{shape}, {dialect:?}, {headers}: {calls} calls in {seconds} s, by {unit:?}, {latency:.1} s answers{}{}",
        if refusals_count {
            ", refusals count"
        } else {
            ""
        },
        if is_late { ", late headers" } else { "" },
    );
    let world = World {
        unit,
        clients,
        // Half as many again as the limit keeps busy, and five seconds of work to queue behind them.
        workers: (rate * (1.5 * latency + 5.0)) as usize + 3 * clients,
        length: period.mul_f64(windows) - Duration::from_millis(1),
        deadline: (seconds > 60.0).then_some(10 * period),
        ..World::new(&about, dialect, quota)
    };
    let world = world.with(|it| it.latency(Duration::from_secs_f64(latency), 0.25));
    Draw {
        world: world.with(|it| if is_late { it.late_headers() } else { it }),
        classes: [
            shape,
            headers,
            if each == 1 { "requests" } else { "tokens" },
        ],
    }
}

/// The value that `share` of the values lie below.
pub(crate) fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share) as usize).min(values.len() - 1)]
}
