//! What a pace tells other processes, and takes from them.

use std::{mem, time::Duration};

use super::{Pace, blind::Blind, meter::Meter, report::Report};
use crate::{
    Reading, Seconds,
    share::{Heard, News, Peer},
};

/// A process that was answered within this long knows the quota at first hand.
const FIRST_HAND: Seconds = 2.0;

impl Pace {
    pub(super) fn sharers(&self) -> f64 {
        self.other_processes as f64 + 1.0
    }

    /// `opened_with` is the calls that left while other processes may have been starting unseen.
    pub(crate) fn share_with(&mut self, now: Seconds, peers: &[Peer], opened_with: u64) {
        let rates = peers.iter().filter_map(|peer| peer.presence.rate);
        let rates = rates.filter(|rate| News::Rate(*rate).is_plausible());
        if let (Some(own), Some(blind)) = (self.binding_rate(now), &mut self.blind) {
            let (sum, count) =
                rates.fold((own, 1.0), |(sum, count), rate| (sum + rate, count + 1.0));
            blind.level_with(sum / count);
        }

        // Light users of the quota are left to the gain, like strangers on the key.
        self.other_processes = peers.iter().filter(|peer| peer.presence.queued > 0).count();
        let sharers = self.sharers();
        self.ramp.share_with(sharers, opened_with as f64);
        self.meters
            .iter_mut()
            .flatten()
            .for_each(|meter| meter.share_with(sharers));
    }

    pub(crate) fn binding_rate(&self, now: Seconds) -> Option<f64> {
        self.blind.as_ref()?.binding_rate(now)
    }

    fn knows_at_first_hand(&self, now: Seconds) -> bool {
        self.answered_at.is_some_and(|at| now - at < FIRST_HAND)
    }

    /// Only first-hand knowledge is passed on, or news would echo for ever.
    pub(crate) fn news(&mut self, now: Seconds) -> Vec<News> {
        if !self.knows_at_first_hand(now) {
            return Vec::new();
        }
        let mut news: Vec<_> = self
            .meters()
            .map(|meter| meter.news(now, &self.ledger))
            .collect();
        if let Some(blind) = &mut self.blind {
            news.push(News::Rate(blind.rate()));
            news.extend(mem::take(&mut blind.is_news).then_some(News::Refused));
        }
        news
    }

    /// A lane with calls in flight takes no levels, as its answers would be older than they are.
    pub(crate) fn hear(&mut self, now: Seconds, heard: &Heard, in_flight: usize) {
        if let (News::Refused, Some(blind)) = (heard.news, &mut self.blind) {
            return blind.hear_refusal(now, now - heard.age, &self.ledger);
        }
        let mut entry = self.ledger.hearsay(now - heard.age);
        let has_sent_since = self.ledger.count() > 0 && self.ledger.last_send() > entry.at;
        if in_flight > 0 || has_sent_since || self.knows_at_first_hand(now) {
            return;
        }
        match heard.news {
            News::Level {
                unit,
                limit,
                remaining,
                mut reset,
                period,
            } => {
                // What is left of a window stays as it is until the window ends.
                if period.is_none() {
                    if reset.unwrap_or(FIRST_HAND) <= heard.age {
                        return;
                    }
                    (entry.at, reset) = (now, reset.map(|reset| reset - heard.age));
                }
                let duration = |seconds| Duration::try_from_secs_f64(seconds).ok();
                let (reset, window) = (reset.and_then(duration), period.and_then(duration));
                let reading = Reading {
                    limit,
                    reset,
                    window,
                    ..Reading::new(remaining)
                };
                let report = Report {
                    now: entry.at,
                    entry: &entry,
                    reading: &reading,
                    accepted: true,
                };
                let meter = self.meters[unit as usize]
                    .get_or_insert_with(|| Box::new(Meter::new(unit, &report, &self.ledger)));
                meter.adopt(&report);
            }
            News::Rate(rate) if self.blind.is_none() => {
                self.blind = Some(Box::new(Blind::heard(now, &entry, rate, &self.ledger)));
            }
            _ => {}
        }
    }
}
