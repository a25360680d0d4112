//! The provider of a world. It decides the fate of each send as it arrives, and keeps a record.

use std::{collections::HashMap, io};

use http::{HeaderName, Response};

use crate::{
    failures::Failure,
    world::{Account, Allowance, Call, Disclosure, Fault, Lane, World},
};

/// Failures come back in this long at most, but for a gateway's timeout.
const FAILURE_LATENCY: u64 = 40;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange {
    pub(crate) call: usize,
    pub(crate) lane: Lane,
    pub(crate) at: u64,
    pub(crate) answered_at: u64,
    /// How it failed, and the index of the fault that made it.
    pub(crate) failure: Option<(Failure, usize)>,
    /// The wait that `retry-after` states.
    pub(crate) hint: Option<u64>,
    pub(crate) quota: Option<Quota>,
}

/// What the headers say of a limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quota {
    /// The index of the fault that is the limit.
    pub(crate) fault: usize,
    is_named: bool,
    size: u64,
    pub(crate) remaining: u64,
    pub(crate) reset: u64,
}

pub(crate) struct Server {
    world: World,
    meters: HashMap<(usize, Account), Meter>,
    /// How often each call has met each fault. A call's luck depends on nothing else, so a send
    /// that only one side makes, and another fault refuses, does not change it.
    meetings: HashMap<(usize, usize), u32>,
    pub(crate) sends: Vec<Exchange>,
}

impl Server {
    pub(crate) fn new(world: &World) -> Self {
        Self {
            world: world.clone(),
            meters: HashMap::new(),
            meetings: HashMap::new(),
            sends: Vec::new(),
        }
    }

    pub(crate) fn receive(&mut self, call: &Call, lane: Lane, now: u64) -> Exchange {
        let mut send = Exchange {
            call: call.id,
            lane,
            at: now,
            answered_at: now + call.latency,
            failure: None,
            hint: None,
            quota: None,
        };
        self.meter(call, &mut send);
        if send.failure.is_none() {
            send.failure = self.strike(call, lane, now);
            send.hint = send.failure.and_then(|(failure, _)| failure.hint());
        }
        match send.failure {
            None => self.charge(call, &mut send),
            Some((Failure::GatewayTimeout, _)) => send.quota = None,
            Some(_) => send.answered_at = now + call.latency.min(FAILURE_LATENCY),
        }
        self.sends.push(send);
        send
    }

    fn limits(&self, call: &Call, lane: Lane) -> Vec<(usize, Allowance, Disclosure)> {
        let limit = |(index, fault): (usize, &Fault)| match *fault {
            Fault::Limit(scope, allowance, disclosure) if self.world.covers(scope, call, lane) => {
                Some((index, allowance, disclosure))
            }
            _ => None,
        };
        self.world
            .faults
            .iter()
            .enumerate()
            .filter_map(limit)
            .collect()
    }

    /// Refuses the send if a limit has no room for it.
    fn meter(&mut self, call: &Call, send: &mut Exchange) {
        for (index, allowance, disclosure) in self.limits(call, send.lane) {
            let meter = self.meters.entry((index, send.lane.account)).or_default();
            let Some(wait) = meter.wait(allowance, send.at) else {
                continue;
            };
            let failure = match allowance {
                Allowance::InFlight(_) => Failure::TooManyAtOnce,
                _ => Failure::Throttled,
            };
            send.failure = Some((failure, index));
            send.hint = (disclosure >= Disclosure::Hints).then_some(wait.next_multiple_of(1_000));
            send.quota = meter.quota(index, allowance, disclosure);
            return;
        }
    }

    /// Counts a success against its limits. The headers show the one with the least left.
    fn charge(&mut self, call: &Call, send: &mut Exchange) {
        for (index, allowance, disclosure) in self.limits(call, send.lane) {
            let meter = self.meters.entry((index, send.lane.account)).or_default();
            meter.used += 1.0;
            meter.ends.push(send.answered_at);
            let quotas = send.quota.into_iter();
            let quotas = quotas.chain(meter.quota(index, allowance, disclosure));
            send.quota = quotas.min_by_key(|quota| quota.remaining);
        }
    }

    fn strike(&mut self, call: &Call, lane: Lane, now: u64) -> Option<(Failure, usize)> {
        let world = &self.world;
        world.faults.iter().enumerate().find_map(|(index, fault)| {
            let mut meet = || {
                let meetings = self.meetings.entry((call.id, index)).or_default();
                *meetings += 1;
                *meetings
            };
            let (failure, strikes) = match *fault {
                Fault::Always(scope, failure) => (failure, world.covers(scope, call, lane)),
                Fault::Once { call: id, failure } => (failure, id == call.id && meet() == 1),
                Fault::Outage {
                    scope,
                    failure,
                    percent,
                    start,
                    length,
                } => {
                    let strikes = (start..start + length).contains(&now)
                        && world.covers(scope, call, lane)
                        && world.chance((call.id, meet(), percent)) * 100.0 < percent as f64;
                    (failure, strikes)
                }
                Fault::Limit(..) => return None,
            };
            strikes.then_some((failure, index))
        })
    }
}

#[derive(Default)]
struct Meter {
    now: u64,
    used: f64,
    /// When each call in flight ends.
    ends: Vec<u64>,
}

impl Meter {
    /// Moves on to `now`, and says how long a send would have to wait, if there is no room.
    fn wait(&mut self, allowance: Allowance, now: u64) -> Option<u64> {
        let before = std::mem::replace(&mut self.now, now);
        self.ends.retain(|&end| end > now);
        match allowance {
            Allowance::Bucket { size, period } => {
                let refill = size as f64 / period as f64;
                self.used = (self.used - refill * (now - before) as f64).max(0.0);
                let lack = self.used + 1.0 - size as f64;
                (lack > 1e-9).then(|| (lack / refill).ceil() as u64)
            }
            Allowance::Window { size, period } => {
                if now / period != before / period {
                    self.used = 0.0;
                }
                (self.used >= size as f64).then_some(period - now % period)
            }
            Allowance::InFlight(most) => (self.ends.len() >= most).then_some(0),
        }
    }

    fn quota(&self, fault: usize, allowance: Allowance, disclosure: Disclosure) -> Option<Quota> {
        let (size, reset) = match allowance {
            _ if disclosure < Disclosure::Headers => return None,
            Allowance::Bucket { size, period } => (
                size,
                (self.used * period as f64 / size as f64).ceil() as u64,
            ),
            Allowance::Window { size, period } => (size, period - self.now % period),
            Allowance::InFlight(_) => return None,
        };
        Some(Quota {
            fault,
            is_named: disclosure == Disclosure::NamedHeaders,
            size,
            remaining: (size as f64 - self.used + 1e-9) as u64,
            reset,
        })
    }
}

impl Exchange {
    pub(crate) fn response(&self) -> io::Result<Response<String>> {
        let mut response = match self.failure {
            Some((failure, _)) => failure.response()?,
            None => Response::builder()
                .header("content-type", "application/json")
                .body(r#"{"choices":[{"message":{"content":"ok"}}]}"#.to_owned())
                .unwrap(),
        };
        let mut set = |name, value: String| {
            let name = HeaderName::from_static(name);
            response.headers_mut().insert(name, value.parse().unwrap());
        };
        if let Some(hint) = self.hint {
            set("retry-after", (hint / 1_000).to_string());
        }
        match self.quota {
            Some(quota) if quota.is_named => {
                set("x-ratelimit-resource", format!("resource-{}", quota.fault));
                set("x-ratelimit-limit", quota.size.to_string());
                set("x-ratelimit-remaining", quota.remaining.to_string());
                set(
                    "x-ratelimit-reset-after",
                    (quota.reset as f64 / 1e3).to_string(),
                );
            }
            Some(quota) => {
                set("x-ratelimit-limit-requests", quota.size.to_string());
                set(
                    "x-ratelimit-remaining-requests",
                    quota.remaining.to_string(),
                );
                set("x-ratelimit-reset-requests", format!("{}ms", quota.reset));
            }
            None => {}
        }
        Ok(response)
    }
}
