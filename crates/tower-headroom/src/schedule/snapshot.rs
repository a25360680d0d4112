//! A read-only view of a lane.

use std::{fmt, time::Duration};

use tower_headroom_core::{health::Block, pace::Level};

use super::{key::LaneKey, scheduler::Scheduler};
use crate::{
    message::Workload,
    util::{clock, digest},
};

/// One lane at one moment, from [`Lanes::snapshot`](crate::Lanes::snapshot).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaneSnapshot {
    /// Tells it from other lanes with the same host and model. It means nothing outside this process.
    pub id: u64,
    /// The host that the lane's first request was for.
    pub host: String,
    /// Its model, or the first of the models that share it.
    pub model: Option<String>,
    /// The model name of its [`Pool`](crate::Pool), if it is a member of one.
    pub pool: Option<String>,
    /// Its name in that pool.
    pub member: Option<String>,
    /// Whether it lets calls through, for the route that it was last used for.
    pub status: LaneStatus,
    /// The time until a hold or a closure lifts, if that is known.
    pub reopens_in: Option<Duration>,
    /// The limits learned from headers, then the stated ones.
    pub limits: Vec<Level>,
    /// The calls a second that refusals have brought it down to, if they have.
    pub refused_rate: Option<f64>,
    /// The calls that hold a slot.
    pub in_flight: usize,
    /// The most that may, if there is a gate.
    pub ceiling: Option<usize>,
    /// The interactive requests that wait.
    pub queued_interactive: usize,
    /// The background requests that wait.
    pub queued_background: usize,
    /// The calls that it has sent so far.
    pub sent: u64,
    /// Those of them that the provider refused or failed.
    pub refused: u64,
}

impl Scheduler {
    pub(super) fn snapshot(&mut self, key: LaneKey) -> Option<LaneSnapshot> {
        self.publish(key, None);
        let (now, entry) = (self.now, self.lanes.get(&key)?);
        let (lane, label) = (&entry.lane, &entry.label);
        let barrier = lane.barrier(now, self.accounts.get(&key.account));
        let stated = entry.caps.iter().map(|it| self.allowances.level(now, it));
        let names = label
            .member
            .as_ref()
            .map(|(pool, name)| (pool.to_string(), name.to_string()));
        let ((pool, member), (sent, refused)) = (names.unzip(), lane.totals());
        Some(LaneSnapshot {
            id: digest(key),
            host: label.host.to_string(),
            model: label.model.as_deref().map(str::to_owned),
            pool,
            member,
            status: LaneStatus::of(barrier.map(|barrier| barrier.block)),
            reopens_in: barrier.and_then(|it| Some(clock::duration(it.until? - now))),
            limits: lane.levels(now).chain(stated).collect(),
            refused_rate: lane.refused_rate(),
            in_flight: lane.in_flight(),
            ceiling: lane.ceiling(now),
            queued_interactive: entry.queued[Workload::Interactive as usize],
            queued_background: entry.queued[Workload::Background as usize],
            sent,
            refused,
        })
    }
}

/// Whether a lane lets calls through. All but an open lane let only a probe through, now and then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LaneStatus {
    /// Calls leave at the quota's pace.
    Open,
    /// The provider asked for a wait.
    Held,
    /// A run of failures has tripped the breaker.
    Outage,
    /// The allowance for the day, month or plan is spent.
    QuotaExhausted,
    /// The account needs money.
    Billing,
    /// The model does not exist there, or the key of a pool's member is not accepted.
    Gone,
}

impl LaneStatus {
    /// The name used in logs and metrics, such as `quota_exhausted`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Held => "held",
            Self::Outage => "outage",
            Self::QuotaExhausted => "quota_exhausted",
            Self::Billing => "billing",
            Self::Gone => "gone",
        }
    }

    fn of(block: Option<Block>) -> Self {
        match block {
            None => Self::Open,
            Some(Block::Held) => Self::Held,
            Some(Block::QuotaExhausted) => Self::QuotaExhausted,
            Some(Block::Billing) => Self::Billing,
            Some(Block::Gone) => Self::Gone,
            Some(_) => Self::Outage,
        }
    }
}

impl fmt::Display for LaneStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
