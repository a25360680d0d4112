//! The last minutes of each lane, for the live page's plots.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    mem,
    time::Duration,
};

use serde_json::{Value, json};
use tower_headroom::{LaneSnapshot, LaneStatus};

use super::pages::describe;

pub(super) const STEP: Duration = Duration::from_secs(2);
/// Five minutes.
const STEPS: usize = 150;
/// The page shows every member of a pool, and this many other lanes.
const MOST_SHOWN: usize = 100;

/// The calls sent and refused during a step, and the requests queued at its end.
type Sample = [u32; 3];

#[derive(Default)]
pub(super) struct History(HashMap<u64, Track>);

struct Track {
    lane: LaneSnapshot,
    /// The newest is last.
    samples: VecDeque<Sample>,
}

impl History {
    /// Lanes that the library has forgotten are forgotten here too.
    pub(super) fn add(&mut self, lanes: Vec<LaneSnapshot>) {
        let mut earlier = mem::take(&mut self.0);
        for lane in lanes {
            let (sent, refused, mut samples) = match earlier.remove(&lane.id) {
                Some(track) => (track.lane.sent, track.lane.refused, track.samples),
                None => Default::default(),
            };
            if samples.len() == STEPS {
                samples.pop_front();
            }
            let sample = [
                lane.sent.saturating_sub(sent),
                lane.refused.saturating_sub(refused),
                (lane.queued_interactive + lane.queued_background) as u64,
            ];
            samples.push_back(sample.map(|count| count.try_into().unwrap_or(u32::MAX)));
            self.0.insert(lane.id, Track { lane, samples });
        }
    }

    pub(super) fn to_json(&self) -> Value {
        let (members, mut others): (Vec<_>, Vec<_>) =
            self.0.values().partition(|track| track.lane.pool.is_some());
        // Where not all fit, those in trouble are shown, and then the busiest.
        others.sort_by_cached_key(|track| {
            let activity: u64 = track.samples.iter().flatten().copied().map(u64::from).sum();
            (
                track.lane.status == LaneStatus::Open,
                Reverse(activity),
                track.lane.id,
            )
        });
        let hidden = others.len().saturating_sub(MOST_SHOWN);
        others.truncate(MOST_SHOWN);
        let lanes = members.iter().chain(&others).map(|track| {
            let mut lane = describe(&track.lane);
            lane["samples"] = json!(track.samples);
            lane
        });
        json!({
            "step_s": STEP.as_secs(),
            "lanes": lanes.collect::<Vec<_>>(),
            "hidden": hidden,
        })
    }
}
