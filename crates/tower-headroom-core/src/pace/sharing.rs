//! What a pace tells other processes, and takes from them.
//!
//! They share how many they are, and what is left of each limit in the headers. Rates learned from
//! refusals are not shared, as each process has to measure its own part anyway.

use std::time::Duration;

use super::Pace;
use crate::{
    Reading, Seconds,
    share::{Heard, News, Peer},
};

/// A process that was answered within this many seconds knows the quota at first hand.
const FIRST_HAND: Seconds = 2.0;

impl Pace {
    /// `opened_with` is the calls that left while other processes may have been starting unseen.
    pub(crate) fn share_with(&mut self, peers: &[Peer], opened_with: u64) {
        // Light users of the quota are left to the gain, like strangers on the key.
        let busy = peers.iter().filter(|peer| peer.presence.queued > 0).count();
        self.ramp.share_with(busy as f64 + 1.0, opened_with as f64);
        self.meters.share_with(busy);
    }

    fn knows_at_first_hand(&self, now: Seconds) -> bool {
        self.answered_at.is_some_and(|at| now - at < FIRST_HAND)
    }

    /// Only first-hand knowledge is passed on, or news would echo for ever.
    pub(crate) fn news(&self, now: Seconds) -> Vec<News> {
        let meters = self.meters.iter().filter(|_| self.knows_at_first_hand(now));
        let news = meters.map(|meter| {
            let (level, (reset, period)) =
                (meter.level(now, &self.log), meter.refill(now, &self.log));
            News::Level {
                unit: level.unit,
                limit: level.limit,
                remaining: level.remaining,
                reset,
                period,
            }
        });
        news.collect()
    }

    /// A lane with calls in flight takes no levels, as its answers would be older than they are.
    pub(crate) fn hear(&mut self, now: Seconds, heard: &Heard, in_flight: usize) {
        let News::Level {
            unit,
            limit,
            remaining,
            reset,
            period,
        } = heard.news
        else {
            return;
        };
        let (told_at, last) = (now - heard.age, self.log.last());
        let has_sent_since = last.number() > 0 && last.at > told_at;
        // What is left of a window says nothing once the window is over.
        let is_over = period.is_none() && reset.unwrap_or(FIRST_HAND) <= heard.age;
        if in_flight > 0 || has_sent_since || is_over || self.knows_at_first_hand(now) {
            return;
        }
        let duration = |seconds| Duration::try_from_secs_f64(seconds).ok();
        let reading = Reading {
            limit,
            reset: reset.and_then(duration),
            window: period.and_then(duration),
            ..Reading::new(remaining)
        };
        self.meters
            .adopt(unit, reading, last.moved_to(told_at), &self.log);
    }
}
