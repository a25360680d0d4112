//! Decides whether one model accepts a call.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use super::meter::Meter;
use super::quota::{Quota, Unit};
use super::quote::{Charges, Quote};
use crate::traffic::{InFlight, Traffic};

/// A change to the meters that is due at a known time.
#[derive(Clone, Debug)]
pub(super) enum Event {
    Scale(f64),
    Neighbour(f64),
    Settle(Charges),
}

#[derive(Debug)]
pub(super) enum Refusal {
    Billing,
    Overloaded,
    Concurrency,
    Rate {
        shortfall: Shortfall,
        wait: Duration,
    },
    TooLarge(Shortfall),
}

/// The limit that a call did not fit.
#[derive(Debug)]
pub(super) struct Shortfall {
    pub(super) unit: Unit,
    pub(super) limit: u64,
    pub(super) remaining: u64,
    pub(super) requested: u64,
}

#[derive(Debug)]
pub(super) struct Ledger {
    quota: Quota,
    meters: Vec<Meter>,
    due: BTreeMap<Duration, Vec<Event>>,
    traffic: Arc<Traffic>,
    now: Duration,
}

impl Ledger {
    pub(super) fn new(quota: Quota) -> Self {
        let limits = quota.limits.iter();
        let meters = limits
            .map(|&(unit, limit)| Meter::new(unit, limit))
            .collect();
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (at, event) in &quota.changes {
            due.entry(*at).or_default().push(event.clone());
        }
        Self {
            quota,
            meters,
            due,
            traffic: Arc::default(),
            now: Duration::ZERO,
        }
    }

    pub(super) fn meters(&self) -> &[Meter] {
        &self.meters
    }

    pub(super) fn advance(&mut self, now: Duration) {
        while let Some(entry) = self.due.first_entry().filter(|entry| *entry.key() <= now) {
            let (at, events) = entry.remove_entry();
            for meter in &mut self.meters {
                meter.advance(at);
                for event in &events {
                    match *event {
                        Event::Scale(scale) => meter.set_scale(scale),
                        Event::Neighbour(share) => meter.set_neighbour(share),
                        Event::Settle(charges) => meter.charge(charges[meter.unit as usize]),
                    }
                }
            }
        }
        self.meters.iter_mut().for_each(|meter| meter.advance(now));
        self.now = now;
    }

    /// `allows_debt` lets in a call that costs more than a whole period's allowance.
    pub(super) fn admit(&mut self, quote: &Quote, allows_debt: bool) -> Result<InFlight, Refusal> {
        if self
            .quota
            .unpaid
            .iter()
            .any(|span| span.contains(&self.now))
        {
            return Err(Refusal::Billing);
        }
        if self
            .quota
            .outages
            .iter()
            .any(|span| span.contains(&self.now))
        {
            return Err(Refusal::Overloaded);
        }
        if self
            .quota
            .concurrency
            .is_some_and(|cap| self.traffic.current() >= cap)
        {
            return Err(Refusal::Concurrency);
        }
        let too_large =
            |meter: &&Meter| quote.opening_cost(meter.unit) > meter.published().max(1.0);
        if let Some(meter) = self.meters.iter().find(too_large).filter(|_| !allows_debt) {
            return Err(Refusal::TooLarge(shortfall(meter, quote)));
        }
        if let Some(refusal) = self.rate_refusal(quote) {
            return Err(self.penalise(quote).unwrap_or(refusal));
        }
        for meter in &mut self.meters {
            meter.charge(quote.opening_cost(meter.unit));
        }
        if let Some(charges) = quote.settlement() {
            let end = self.now.saturating_add(quote.latency);
            self.due
                .entry(end)
                .or_default()
                .push(Event::Settle(charges));
        }
        Ok(self.traffic.enter())
    }

    /// Names the limit with the longest wait.
    fn rate_refusal(&self, quote: &Quote) -> Option<Refusal> {
        // A meter that is charged only afterwards must still have something left.
        let wait = |meter: &Meter| meter.wait(quote.opening_cost(meter.unit).max(1.0));
        let waits = self
            .meters
            .iter()
            .filter_map(|meter| Some((meter, wait(meter)?)));
        let (meter, wait) = waits.max_by_key(|&(_, wait)| wait)?;
        Some(Refusal::Rate {
            shortfall: shortfall(meter, quote),
            wait,
        })
    }

    /// Bans or charges for a refused call where that is the rule, and states the wait anew.
    fn penalise(&mut self, quote: &Quote) -> Option<Refusal> {
        for meter in &mut self.meters {
            let is_spent = meter
                .wait(quote.opening_cost(meter.unit).max(1.0))
                .is_some();
            if self.quota.refusals_count && meter.unit == Unit::Requests {
                meter.charge_refusal();
            }
            if is_spent {
                meter.ban();
            }
        }
        self.rate_refusal(quote)
    }
}

fn shortfall(meter: &Meter, quote: &Quote) -> Shortfall {
    Shortfall {
        unit: meter.unit,
        limit: meter.published() as u64,
        remaining: meter.reported_remainder(),
        requested: quote.opening_cost(meter.unit) as u64,
    }
}
