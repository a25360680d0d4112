//! What a pace makes of a refusal: chance, a limit in the headers, or one that it cannot see.

use super::{Pace, blind::Blind, ledger::Entry};
use crate::{LONGEST_SILENCE, Limit, Seconds, Unit, Verdict};

impl Pace {
    pub(super) fn refused(&mut self, now: Seconds, entry: &Entry, verdict: &Verdict) {
        let is_short = |unit: &Unit| {
            let meter = self.meters[*unit as usize].as_ref();
            meter.is_some_and(|meter| meter.was_short(entry, &self.ledger))
        };
        let named = verdict.limit.and_then(Limit::unit);
        // Messages often name the wrong limit, so the figures come first.
        let short = named.into_iter().chain(Unit::ALL).find(is_short);
        let blamed = short.or(named);
        let unit = blamed.unwrap_or(Unit::Requests);

        let hint = self.hint(verdict);
        let has_reading = verdict.quota.get(unit).is_some();
        let shows_shortage = has_reading && short.is_some();
        if !shows_shortage && self.is_noise(entry, hint.is_some() || has_reading) {
            if let Some(blind) = &mut self.blind {
                blind.refund(entry.load, &self.ledger);
            }
            return;
        }

        self.misses.note(entry, &self.ledger);
        if let Some(meter) = &mut self.meters[unit as usize]
            && meter.refused(entry, has_reading, now, hint, &self.ledger)
            && !self.misses.keep_coming()
        {
            return;
        }

        let wait = hint.map_or(0.0, |hint| hint.as_secs_f64().min(LONGEST_SILENCE));
        let blind = self
            .blind
            .get_or_insert_with(|| Box::new(Blind::new(now, entry, wait, blamed, &self.ledger)));
        let measured = blind.refused(now, entry, wait, blamed, &self.ledger);
        if hint.is_some() {
            blind.hold_until(now + wait);
        }
        if measured.is_some_and(|rate| self.noise.finds_slide(rate, self.ledger.count())) {
            blind.search();
        }
    }

    /// The breaker is open. An outage that is back as soon as the queue moves is our own doing,
    /// unless headers say that we are within the limits.
    pub(crate) fn note_breaker(&mut self, now: Seconds, is_relapse: bool) {
        self.overloads_at_limit |= is_relapse && self.meters.iter().all(Option::is_none);
        if let Some(blind) = &mut self.blind
            && self.overloads_at_limit
        {
            blind.interrupt(now);
        }
    }

    /// `is_metered` says that the refusal has figures or a wait, as those of a real limit often do.
    fn is_noise(&mut self, entry: &Entry, is_metered: bool) -> bool {
        let blind = self.blind.as_deref();
        if is_metered || blind.is_some_and(|blind| blind.has_heard_of(entry)) {
            self.noise.end_trial();
        }
        // With no headers to go by, a first refusal is all that can stop the ramp in time.
        let has_brake = blind.is_some() || self.meters().next().is_some();
        has_brake
            && self
                .noise
                .accounts_for(entry.number, blind.map_or(0.0, Blind::probes))
    }
}
