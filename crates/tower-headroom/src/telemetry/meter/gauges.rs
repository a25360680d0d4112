//! The gauges of lanes, several of which may share their labels.
//!
//! States add up. Quotas do not, as a sum would hide the one account that is running out, so the
//! lanes of a series are ranked and the tightest is shown.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;
use tower_headroom_core::{Kind, Seconds, Unit, health::Block, pace::Level};

use super::{Raised, Series};
use crate::telemetry::{
    Label,
    metric::{LANES_BLOCKED, QUOTA_LIMIT, QUOTA_REMAINING},
};

/// Most quotas refill in a minute, so a lane that has been silent for longer gives way to others.
const FRESH_FOR: Duration = Duration::from_secs(60);

/// A lane posts at most this many successes in this time. No scrape could tell the difference.
const BUSY: (u32, Seconds) = (10, 0.01);

/// Shares of a quota are ranked in these parts.
const PARTS: u128 = 1_000_000;

static NEXT_LANE: AtomicU64 = AtomicU64::new(0);

/// Orders lanes by the share that they have left, and those without a known limit last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    share: u32,
    remaining: u64,
    lane: u64,
}

struct Posted {
    limit: Option<u64>,
    answered_at: Instant,
}

/// The lanes of one series, ranked for each unit.
#[derive(Default)]
pub(super) struct Board([BTreeMap<Rank, Posted>; Unit::ALL.len()]);

impl Board {
    fn show(&mut self, series: Series, unit: Unit, now: Instant) {
        let ranking = &mut self.0[unit as usize];
        let is_stale = |posted: &Posted| posted.answered_at + FRESH_FOR < now;
        while ranking.len() > 1 && ranking.values().next().is_some_and(is_stale) {
            ranking.pop_first();
        }
        if let Some((rank, posted)) = ranking.first_key_value() {
            let set = |metric, value: u64| series.gauge(metric, unit.as_str()).set(value as f64);
            set(&QUOTA_REMAINING, rank.remaining);
            if let Some(limit) = posted.limit {
                set(&QUOTA_LIMIT, limit);
            }
        }
    }
}

/// One lane's part in its gauges. Dropping it takes that part back.
#[derive(Default)]
pub(crate) struct LaneGauges(Option<Box<Part>>);

struct Part {
    lane: u64,
    series: Series,
    answered_at: Instant,
    ranks: [Option<Rank>; Unit::ALL.len()],
    blocked: Option<Raised>,
    /// When the current moment began, and the successes in it.
    moment: (Seconds, u32),
}

impl LaneGauges {
    /// Shows the lane as it stands. `answer` is that of a call that has just ended, if one has.
    pub(crate) fn update<L: Iterator<Item = Level>>(
        &mut self,
        label: &Label,
        now: Seconds,
        (block, answer): (Option<Block>, Option<Kind>),
        levels: impl FnOnce() -> L,
    ) {
        let is_routine = block.is_none() && answer == Some(Kind::Ok);
        if is_routine && self.0.as_mut().is_some_and(|part| part.can_skip(now)) {
            return;
        }
        let series = match &self.0 {
            Some(part) if part.series.is_proven() => part.series,
            _ => Series::named(
                &label.host,
                label.model.as_deref(),
                answer == Some(Kind::Ok),
            ),
        };
        self.0
            .take_if(|part| !std::ptr::eq(part.series.0, series.0));
        let instant = Instant::now();
        let part = self.0.get_or_insert_with(|| {
            Box::new(Part {
                lane: NEXT_LANE.fetch_add(1, Relaxed),
                series,
                answered_at: instant,
                ranks: Default::default(),
                blocked: None,
                moment: (now, 0),
            })
        });
        if answer.is_some() {
            part.answered_at = instant;
        }
        part.blocked = block.map(|block| series.raise(&LANES_BLOCKED, block.as_str()));
        part.post(levels(), instant);
    }
}

impl Part {
    fn can_skip(&mut self, now: Seconds) -> bool {
        if now - self.moment.0 > BUSY.1 {
            self.moment = (now, 0);
        }
        self.moment.1 += 1;
        self.moment.1 > BUSY.0 && self.blocked.is_none()
    }

    /// Puts `levels` in the place of those posted before.
    fn post(&mut self, levels: impl Iterator<Item = Level>, now: Instant) {
        // A unit can have both a learned and a stated limit.
        let mut tightest = [None::<(Rank, Option<u64>)>; Unit::ALL.len()];
        for level in levels {
            let (place, ranked) = (
                &mut tightest[level.unit as usize],
                (self.rank(level), level.limit),
            );
            *place = Some(place.map_or(ranked, |other| other.min(ranked)));
        }
        for (unit, new) in Unit::ALL.into_iter().zip(tightest) {
            let old = std::mem::replace(&mut self.ranks[unit as usize], new.map(|(rank, _)| rank));
            if old.is_none() && new.is_none() {
                continue;
            }
            let mut board = self.series.0.board.lock();
            let ranking = &mut board.0[unit as usize];
            if let Some(old) = old {
                ranking.remove(&old);
            }
            if let Some((rank, limit)) = new {
                let answered_at = self.answered_at;
                ranking.insert(rank, Posted { limit, answered_at });
            }
            board.show(self.series, unit, now);
        }
    }

    fn rank(
        &self,
        Level {
            limit, remaining, ..
        }: Level,
    ) -> Rank {
        let share = limit.map(|limit| u128::from(remaining) * PARTS / u128::from(limit.max(1)));
        Rank {
            share: share
                .and_then(|share| share.try_into().ok())
                .unwrap_or(u32::MAX),
            remaining,
            lane: self.lane,
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.post(std::iter::empty(), Instant::now());
    }
}
