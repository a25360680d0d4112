//! What the cache and the batcher tell an operator.

#[cfg(feature = "batch")]
pub(crate) use self::batch::{Merge, merged};
#[cfg(feature = "cache")]
pub(crate) use self::cache::{Lookup, cache_lookup};

#[cfg(feature = "cache")]
mod cache {
    use tracing::debug;

    use crate::telemetry::{TARGET, Trace, metric::Metric};

    static LOOKUPS: Metric = Metric::new(
        "headroom_cache_lookups_total",
        "Requests that reached the cache, by what it did with them.",
    )
    .by("result");

    #[derive(Clone, Copy)]
    pub(crate) enum Lookup {
        Hit,
        /// It waited for an equal request's answer.
        Shared,
        Miss,
        Bypass,
    }

    pub(crate) fn cache_lookup(trace: &Trace, lookup: Lookup) {
        let result = match lookup {
            Lookup::Hit => "hit",
            Lookup::Shared => "shared",
            Lookup::Miss => "miss",
            Lookup::Bypass => "bypass",
        };
        debug!(target: TARGET, model = trace.model(), result, "cache lookup");
        trace.current.count(&LOOKUPS, result, 1);
    }
}

#[cfg(feature = "batch")]
mod batch {
    use tracing::{debug, warn};

    use crate::telemetry::{TARGET, Trace, metric::Metric};

    static BATCHES: Metric = Metric::new(
        "headroom_batches_total",
        "Merged calls that have ended, by what became of them.",
    )
    .by("result");

    static BATCHED_REQUESTS: Metric = Metric::new(
        "headroom_batched_requests_total",
        "Requests in those merged calls.",
    )
    .by("result");

    /// What became of a merged call.
    #[derive(Clone, Copy)]
    pub(crate) enum Merge {
        Split,
        Halved,
        Unsplittable,
        Failed,
    }

    pub(crate) fn merged(trace: &Trace, requests: usize, merge: Merge) {
        let result = match merge {
            Merge::Split => "split",
            Merge::Halved => "halved",
            Merge::Unsplittable => "unsplittable",
            Merge::Failed => "failed",
        };
        let model = trace.model();
        match merge {
            Merge::Unsplittable => {
                warn!(target: TARGET, model, requests, "cannot split an answer: sending one by one");
            }
            _ => debug!(target: TARGET, model, requests, result, "merged call ended"),
        }
        let series = trace.current;
        series.count(&BATCHES, result, 1);
        series.count(&BATCHED_REQUESTS, result, requests as u64);
    }
}
