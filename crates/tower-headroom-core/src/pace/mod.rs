//! Learns one lane's quota, and says when the next request fits it.
//!
//! A request leaves when all of these allow it:
//!
//! - the *ramp*, which keeps traffic from growing faster than refusals can come back;
//! - a *meter* for each limit in the headers, read as a *bucket* or a *window*;
//! - the *blind* rate, learned from refusals that no meter foresees and that are not *noise*;
//! - each *stated* limit.

mod blind;
mod bucket;
mod gain;
mod ledger;
mod meter;
mod misses;
mod noise;
mod ramp;
mod rate;
mod refusals;
mod report;
mod sharing;
mod spend;
mod surprise;
mod window;

pub use ledger::Load;
pub use rate::Rate;

use self::{
    blind::Blind,
    ledger::{Entry, Ledger},
    meter::Meter,
    misses::Misses,
    noise::Noise,
    ramp::Ramp,
    report::Report,
};
use crate::{Kind, LONGEST_SILENCE, Limit, Seconds, Unit, Usage, Verdict};

/// A request that wants to leave.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// Its own size.
    pub(crate) load: Load,
    /// The requests that will leave before it.
    pub(crate) ahead: Load,
    /// Whether it is interactive, and so may use the reserve.
    pub(crate) may_use_reserve: bool,
}

/// What is known of one limit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Level {
    /// What it counts.
    pub unit: Unit,
    /// The whole allowance, if the provider or the user states it.
    pub limit: Option<u64>,
    /// What is left now, with the calls in flight taken off.
    pub remaining: u64,
    /// How fast it comes back, if that is known.
    pub per_second: Option<f64>,
}

/// The receipt for a send, to be handed back with its outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    entry: Entry,
    /// What each meter expected the provider to report, or zero.
    expected: [f32; 4],
}

/// The pace of one lane.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    ledger: Ledger,
    ramp: Ramp,
    meters: [Option<Box<Meter>>; 4],
    misses: Misses,
    noise: Noise,
    /// The provider calls its limit an overload, as nginx does.
    overloads_at_limit: bool,
    blind: Option<Box<Blind>>,
    /// The usual age of a success's headers.
    latency: Seconds,
    other_processes: usize,
    answered_at: Option<Seconds>,
}

impl Pace {
    /// The load of a request whose cost the caller knows.
    pub(crate) fn load_costing(&self, cost: Usage) -> Load {
        self.ledger.load_costing(cost)
    }

    /// Brings the state up to `now`. Call it before asking when a request may leave.
    pub(crate) fn advance(&mut self, now: Seconds) {
        self.ramp.advance(now, self.ledger.last_send());
        if self.blind.take_if(|blind| blind.is_stale(now)).is_some() {
            self.overloads_at_limit = false;
        }
        for place in &mut self.meters {
            place.take_if(|meter| {
                now - meter.reported_at().max(self.ledger.last_send()) >= LONGEST_SILENCE
            });
            place
                .iter_mut()
                .for_each(|meter| meter.advance(now, &self.ledger));
        }
        let typical = Demand {
            load: self.ledger.typical(),
            ahead: Load::default(),
            may_use_reserve: false,
        };
        let learned = self
            .meters()
            .map(|m| m.ready_at(now, &typical, &self.ledger));
        let learned = learned.fold(now, f64::max);
        if let Some(blind) = self.blind.as_mut().filter(|_| learned > now) {
            blind.excuse_until(learned);
        }
    }

    /// When the quota will have room for `demand`.
    pub(crate) fn room_at(&self, now: Seconds, demand: Demand) -> Seconds {
        let ahead = demand.ahead;
        let ledger = &self.ledger;

        let learned = self.meters().map(|m| m.ready_at(now, &demand, ledger));
        let learned = learned.fold(now, f64::max);
        let blind = self
            .blind
            .iter()
            .map(|blind| blind.ready_at(&demand, ledger));
        let slowed = self.ramp.drained_at(ahead.calls + 1.0);
        blind.fold(learned.max(slowed), f64::max)
    }

    /// When the ramp lets the next call go. Unlike a lack of room, this is always soon over.
    pub(crate) fn turn_at(&self, interactive: bool) -> Seconds {
        self.ramp.ready_at(interactive)
    }

    /// Records a send, made while `beside` other calls are in flight.
    pub(crate) fn send(&mut self, now: Seconds, load: Load, beside: usize) -> Receipt {
        self.ramp.send(self.ledger.price(Unit::InputTokens, load));
        if let Some(blind) = &mut self.blind {
            blind.send(now, load, &self.ledger);
        }
        let entry = self.ledger.record(now, load, beside);
        let expect = |meter: &Meter| meter.remaining(now, &self.ledger) as f32;
        let expected = self
            .meters
            .each_ref()
            .map(|meter| meter.as_deref().map_or(0.0, expect));
        Receipt { entry, expected }
    }

    /// Learns from the response to a send.
    pub(crate) fn observe(&mut self, now: Seconds, receipt: &Receipt, verdict: &Verdict) {
        self.answered_at = Some(now);
        let mut entry = self.ledger.revised(receipt.entry);
        let accepted = verdict.kind == Kind::Ok;
        let is_at_limit = verdict.kind == Kind::Overloaded && self.overloads_at_limit;
        if accepted {
            let weight = if self.latency == 0.0 { 1.0 } else { 0.1 };
            self.latency += (now - entry.at - self.latency) * weight;
        } else if !verdict.maybe_processed || is_at_limit {
            self.ledger.void(&mut entry);
            self.meters
                .iter_mut()
                .flatten()
                .for_each(|meter| meter.void(&entry));
            self.blind.iter_mut().for_each(|blind| blind.void(&entry));
        }

        let sharers = self.sharers();
        for (unit, reading) in verdict.quota.iter() {
            let report = Report {
                now,
                entry: &entry,
                reading,
                accepted,
            };
            let meter = self.meters[unit as usize].get_or_insert_with(|| {
                // Refusals from before the first headers were most likely this limit's.
                self.blind = None;
                let mut meter = Meter::new(unit, &report, &self.ledger);
                meter.share_with(sharers);
                Box::new(meter)
            });
            let expected = receipt.expected[unit as usize].into();
            meter.observe(&report, expected, &self.ledger, self.latency);
        }

        let recent = self.ledger.recent_rate(now);
        match verdict.kind {
            Kind::Ok => self.lift_ramp(recent),
            Kind::SlowDown => self
                .ramp
                .slow_down(now, entry.number, self.ledger.count(), recent),
            Kind::RateLimited if verdict.limit != Some(Limit::Concurrency) => {
                self.refused(now, &entry, verdict);
            }
            _ if is_at_limit => self.refused(now, &entry, verdict),
            _ => {}
        }
    }

    fn lift_ramp(&mut self, recent: f64) {
        let rates = self
            .meters()
            .map(|meter| meter.ample_rate(&self.ledger).unwrap_or(0.0));
        if let Some(rate) = rates.reduce(f64::min) {
            self.ramp.lift(rate, recent);
        }
    }

    /// The wait that a refusal calls for. A bucket's reset is when it is full, not when it has
    /// room, so there it is no hint.
    pub(crate) fn hint(&self, verdict: &Verdict) -> Option<std::time::Duration> {
        match verdict.kind.is_throttle() && self.meters().any(Meter::refills_continuously) {
            true => verdict.wait,
            false => verdict.hint(),
        }
    }

    /// Corrects the estimates, and settles with the stated limits.
    pub(crate) fn settle(&mut self, _now: Seconds, receipt: &Receipt, usage: Usage) {
        self.ledger.correct(receipt.entry.load, usage);
    }

    /// Whether nothing has been accepted since the last refusal, so that calls only test the way.
    pub(crate) fn is_probing(&self) -> bool {
        self.blind.as_deref().is_some_and(Blind::is_dry)
    }

    /// The learned limits, then the stated ones.
    pub fn levels(&self, now: Seconds) -> impl Iterator<Item = Level> {
        let learned = self
            .meters()
            .map(move |meter| meter.level(now, &self.ledger));
        learned
    }

    /// The calls a second that refusals have brought the lane down to, if they have.
    pub fn refused_rate(&self) -> Option<f64> {
        let blind = self.blind.as_deref().map(Blind::rate);
        blind
            .into_iter()
            .chain(self.ramp.slowed_rate())
            .reduce(f64::min)
    }

    fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.meters.iter().flatten().map(Box::as_ref)
    }
}

#[allow(dead_code, reason = "the lanes do not call these yet")]
impl Pace {
    /// What `load` is thought to cost in `unit`.
    pub(crate) fn price(&self, unit: Unit, load: Load) -> f64 {
        self.ledger.price(unit, load)
    }

    /// Whether the provider has confirmed the limit that now binds.
    pub(crate) fn is_confirmed(&self, _now: Seconds) -> bool {
        self.blind.is_some() || self.meters().next().is_some()
    }

    /// A cap on calls in flight that was learned from refusals that did not name it.
    pub(crate) fn slots(&self, _now: Seconds) -> Option<usize> {
        None
    }

    /// The share of the tightest known limit that is left, or 1 if none is known.
    pub(crate) fn headroom(&self, now: Seconds) -> f64 {
        let share = |level: Level| Some(level.remaining as f64 / level.limit?.max(1) as f64);
        self.levels(now).filter_map(share).fold(1.0, f64::min)
    }

    /// Takes the place of [`observe`](Self::observe) when the answer says nothing of the limit.
    pub(crate) fn dismiss(&mut self, now: Seconds, receipt: &Receipt) {
        self.observe(now, receipt, &Verdict::new(Kind::Rejected));
    }

    /// Notes that a person wants `load`.
    pub(crate) fn expect_interactive(&mut self, _now: Seconds, _load: Load) {}

    /// Notes that a call no longer holds a slot.
    pub(crate) fn release(&mut self, _now: Seconds, _receipt: &Receipt) {}

    /// The provider is down, so its overloads teach no limit.
    pub(crate) fn note_outage(&mut self, now: Seconds) {
        self.note_breaker(now, false);
    }
}
