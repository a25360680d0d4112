//! Learns one lane's quota, and says when the next request fits it.
//!
//! A request leaves when all of these allow it:
//!
//! - the *ramp*, which keeps traffic from growing faster than refusals can come back;
//! - a *meter* for each limit in the headers, which follows the *shape* that fits its readings best;
//! - the *loss* controller, which learns from the refusals that no meter accounts for;
//! - a *slowdown*, after the provider has asked for one.
//!
//! They all read one *log* of what was sent.

mod load;
mod log;
mod loss;
mod meter;
mod people;
mod ramp;
mod rate;
mod shape;
mod sharing;
mod slowdown;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::{load::Load, rate::Rate};
use self::{
    log::{Log, Mark},
    loss::{Lane, Loss, Refusal},
    meter::{Meters, Response},
    people::People,
    ramp::{OPENING, Ramp},
    slowdown::Slowdown,
};
use crate::{Kind, Limit, Seconds, Unit, Usage, Verdict};

/// Calls sent within this many seconds of each other can reach the provider in any order.
const JITTER: Seconds = 0.04;

/// Successes steepen the ramp only after this many calls, which small limits would have refused.
const SMALL_LIMIT: u64 = 200;

/// A request that wants to leave.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// Its own size.
    pub(crate) load: Load,
    /// The requests that will leave before it.
    pub(crate) ahead: Load,
    /// Whether it is interactive, and so may use the reserve.
    pub(crate) may_use_reserve: bool,
    /// If only resends wait, the attempts that they can spare, and until when those have to last.
    pub(crate) attempts: Option<(u32, Seconds)>,
}

/// What is known of one limit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Level {
    /// What it counts.
    pub unit: Unit,
    /// The whole allowance, if it is stated.
    pub limit: Option<u64>,
    /// What is left now, with the calls in flight taken off.
    pub remaining: u64,
    /// How fast it comes back, if that is known.
    pub per_second: Option<f64>,
}

/// The receipt for a send, to be handed back with its outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    mark: Mark,
    load: Load,
    /// The start of the run of sends that it was in.
    run: Mark,
    /// The calls in flight as it left.
    beside: usize,
    /// The accepted calls that had ended by then.
    ended: f64,
    /// Its request has failed before.
    pub(crate) is_resend: bool,
    /// Traffic was growing as fast as the ramp allows.
    is_ramping: bool,
}

/// The pace of one lane.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    log: Log,
    ramp: Ramp,
    meters: Meters,
    loss: Option<Box<Loss>>,
    slowdown: Option<Slowdown>,
    people: People,
    in_flight: usize,
    /// How long a success usually takes.
    latency: Seconds,
    answered_at: Option<Seconds>,
    /// How many calls had left when one was last refused for its rate.
    refused_after: Option<u64>,
}

impl Pace {
    /// The load of a request whose cost the caller knows.
    pub(crate) fn load_costing(&self, cost: Usage) -> Load {
        self.log.prices.load_costing(cost)
    }

    /// What `load` is thought to cost in `unit`.
    pub(crate) fn price(&self, unit: Unit, load: Load) -> f64 {
        self.log.prices.of(unit, load)
    }

    /// Notes that an interactive request has come, so that background work leaves room for more.
    pub(crate) fn expect_interactive(&mut self, now: Seconds, load: Load) {
        self.people.arrive(now, load);
    }

    /// Brings the state up to `now`. Call it before asking when a request may leave.
    pub(crate) fn advance(&mut self, now: Seconds) {
        self.ramp.advance(now, self.log.last().at);
        self.meters.advance(now);
        self.slowdown.take_if(|slowdown| slowdown.has_lapsed(now));
        self.tell_loss(|loss, lane| loss.advance(now, lane));
    }

    fn lane(&self) -> Lane<'_> {
        Lane {
            log: &self.log,
            in_flight: self.in_flight,
            latency: self.latency,
            stated: self.meters.stated_rate(&self.log),
        }
    }

    /// `tell` returns whether the controller has just let go of the lane, which then ramps anew.
    fn tell_loss(&mut self, tell: impl FnOnce(&mut Loss, Lane<'_>) -> bool) {
        if let Some(mut loss) = self.loss.take() {
            if tell(&mut loss, self.lane()) {
                self.ramp.restart(0.0);
            }
            self.loss = Some(loss);
        }
    }

    /// When the quota will have room for `demand`.
    pub(crate) fn room_at(&self, now: Seconds, demand: Demand) -> Seconds {
        let bounds = self.bounds(now, demand);
        bounds.map(|(at, _)| at).fold(now, f64::max)
    }

    /// When each limit has room for `demand`, and whether the provider has confirmed that limit.
    fn bounds(&self, now: Seconds, demand: Demand) -> impl Iterator<Item = (Seconds, bool)> {
        let meters = self.meters.iter().map(move |meter| {
            let at = meter.room_at(now, &demand, &self.people, &self.log);
            (at, meter.is_confirmed())
        });
        let loss = self.loss.iter().map(move |loss| {
            let at = loss.room_at(now, &demand, self.lane());
            (at, loss.is_confirmed(now))
        });
        let slowdown = self
            .slowdown
            .and_then(|it| it.room_at(now, demand.ahead.calls));
        meters.chain(loss).chain(slowdown.map(|at| (at, true)))
    }

    /// Whether the provider has confirmed the limit that a short queue would wait for longest.
    pub(crate) fn is_confirmed(&self, now: Seconds) -> bool {
        let demand = Demand {
            load: self.log.typical(),
            ahead: self.log.typical() * OPENING,
            may_use_reserve: true,
            attempts: None,
        };
        let bounds = self
            .bounds(now, demand)
            .map(|(at, is_confirmed)| (at.max(now), is_confirmed));
        let tightest = bounds.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        tightest.is_some_and(|(_, is_confirmed)| is_confirmed)
    }

    /// When the ramp lets the next call go. Unlike a lack of room, this is always soon over.
    pub(crate) fn turn_at(&self, interactive: bool) -> Seconds {
        self.ramp.turn_at(interactive, self.in_flight)
    }

    /// A cap on calls in flight that was learned from refusals that did not name it.
    pub(crate) fn slots(&self, now: Seconds) -> Option<usize> {
        self.loss.as_ref()?.slots(now)
    }

    /// The share of the tightest known limit that is left, or 1 if none is known.
    pub(crate) fn headroom(&self, now: Seconds) -> f64 {
        let is_blocked = self.loss.as_deref().is_some_and(Loss::is_blocked);
        let shares = self.meters.iter().map(|m| m.share_left(now, &self.log));
        shares.fold(f64::from(!is_blocked), f64::min)
    }

    /// Whether the next call is likely to be refused, as the first few after a refusal are.
    pub(crate) fn is_probing(&self) -> bool {
        let is_recent = |after| self.log.last().number() < after + 3;
        self.refused_after.is_some_and(is_recent)
            || self.loss.as_deref().is_some_and(Loss::is_blocked)
    }

    /// Records a send, made while `beside` other calls are in flight.
    pub(crate) fn send(
        &mut self,
        now: Seconds,
        load: Load,
        beside: usize,
        is_resend: bool,
    ) -> Receipt {
        // What comes back during a wait for room leaves by the ramp, in case the model is wrong.
        if let Some(rate) = self.meters.send(now, &self.log) {
            self.ramp.restart(rate);
        }
        let is_ramping = self.ramp.send(self.price(Unit::InputTokens, load));
        self.slowdown.iter_mut().for_each(|it| it.send(now));
        self.in_flight = beside + 1;

        let is_modelled = !self.meters.is_empty() || self.loss.is_some();
        let accepted = self.log.between(Mark::default(), self.log.last()).calls;
        let call = Receipt {
            mark: self.log.record(now, load, is_modelled),
            load,
            run: self.log.run(),
            beside,
            ended: accepted - beside as f64,
            is_resend,
            is_ramping,
        };
        self.loss
            .iter_mut()
            .for_each(|it| it.send(&call, &self.log));
        call
    }

    /// Learns from the response to a send.
    pub(crate) fn observe(&mut self, now: Seconds, call: &Receipt, verdict: &Verdict) {
        if !self.log.knows(call.mark) {
            return;
        }
        self.answered_at = Some(now);
        let is_charged = match verdict.kind {
            Kind::Ok => true,
            Kind::RateLimited | Kind::SlowDown | Kind::Overloaded => false,
            _ => verdict.maybe_processed,
        };
        if !is_charged {
            self.log.refund(call.mark, call.load);
        }
        let response = Response {
            now,
            call,
            verdict,
            is_charged,
            latency: self.latency,
        };
        self.meters.observe(response, &self.log);

        if verdict.kind == Kind::SlowDown {
            let recent = self.log.recent_calls(now);
            let latest = self.log.last().moved_to(now);
            self.slowdown = Some(Slowdown::after(self.slowdown, latest, call.mark, recent));
        }
        let is_for_rate = match verdict.kind {
            Kind::Ok => return self.succeed(now, call),
            Kind::RateLimited => verdict.limit != Some(Limit::Concurrency),
            Kind::SlowDown => true,
            // Where headers describe the limits, an overload is not one of them.
            Kind::Overloaded => self.meters.is_empty(),
            _ => false,
        };
        if is_for_rate {
            self.refused_after = Some(self.log.last().number());
            self.ramp.refuse();
        }
        if is_for_rate && !self.meters.account_for(response, &self.log) {
            self.refuse(now, call, verdict);
        } else if let Some(loss) = &mut self.loss {
            loss.dismiss(now, call, false, &self.log);
        }
    }

    /// Notes that a request was refused again while other calls passed, and returns whether that
    /// can still be the doing of a limit that no header describes.
    pub(crate) fn hears_repeat(&mut self) -> bool {
        self.loss.as_deref_mut().is_some_and(Loss::hears_repeat)
    }

    fn succeed(&mut self, now: Seconds, call: &Receipt) {
        let weight = if self.latency == 0.0 { 1.0 } else { 0.1 };
        self.latency += (now - call.mark.at - self.latency) * weight;
        self.tell_loss(|loss, lane| loss.succeed(now, call, lane));
        if self.is_probing() {
            return;
        }
        self.ramp.relax();
        if self.loss.as_deref().is_none_or(Loss::is_open) {
            match self.meters.ample_rate(&self.log) {
                Some(rate) => self.ramp.lift(rate, || self.log.recent_calls(now)),
                None if self.log.last().number() > SMALL_LIMIT => self.ramp.succeed(),
                None => {}
            }
        }
    }

    fn refuse(&mut self, now: Seconds, call: &Receipt, verdict: &Verdict) {
        let wait = self.hint(verdict).map(|wait| wait.as_secs_f64());
        let spent = meter::spent_limit(call, verdict, &self.log).map(|(unit, _)| unit);
        let refusal = Refusal {
            wait,
            is_spent: spent.is_some(),
            // A wait beside headers that show room may be for that request alone.
            is_explicit: spent.is_some() || wait.is_some() && verdict.quota.iter().next().is_none(),

            is_ramping: call.is_ramping || self.ramp.is_binding(),
            is_overload: verdict.kind == Kind::Overloaded,
            // Messages often name the wrong limit, so the figures come first.
            unit: spent.or(verdict.limit.and_then(Limit::unit)),
            in_flight: self.in_flight.saturating_sub(1),
        };
        let loss = self
            .loss
            .get_or_insert_with(|| Loss::new(now, call, &self.log).into());
        loss.refuse(now, call, refusal, &self.log);
    }

    /// Takes the place of [`observe`](Self::observe) when the answer says nothing of the limit.
    /// `was_refused` says that the call is known to have taken nothing from it.
    pub(crate) fn dismiss(&mut self, now: Seconds, call: &Receipt, was_refused: bool) {
        if !self.log.knows(call.mark) {
            return;
        }
        if was_refused {
            self.log.refund(call.mark, call.load);
        }
        (self.loss.iter_mut()).for_each(|loss| loss.dismiss(now, call, was_refused, &self.log));
    }

    /// Notes that a call no longer holds a slot.
    pub(crate) fn release(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    /// The provider is down, so its overloads teach no limit.
    pub(crate) fn note_outage(&mut self, now: Seconds) {
        self.loss.iter_mut().for_each(|loss| loss.note_outage(now));
    }

    /// Corrects the estimates by what a call really used.
    pub(crate) fn settle(&mut self, call: &Receipt, usage: Usage) {
        self.log.prices.correct(call.load, usage);
    }

    /// The wait that a refusal calls for. A bucket's reset is when it is full, not when it has
    /// room, so there it is no hint.
    pub(crate) fn hint(&self, verdict: &Verdict) -> Option<Duration> {
        match verdict.kind.is_throttle() && self.meters.stated_rate(&self.log).is_some() {
            true => verdict.wait,
            false => verdict.hint(),
        }
    }

    /// The limits that the headers have shown.
    pub fn levels(&self, now: Seconds) -> impl Iterator<Item = Level> {
        self.meters.iter().map(move |m| m.level(now, &self.log))
    }

    /// The calls a second that refusals have brought the lane down to, if they have.
    pub fn refused_rate(&self) -> Option<f64> {
        let at = self.log.last().at;
        let learned = self.loss.as_ref().and_then(|loss| loss.rate(at));
        let slowed = self.slowdown.and_then(|slowdown| slowdown.rate(at));
        learned.into_iter().chain(slowed).reduce(f64::min)
    }
}
