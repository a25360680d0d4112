//! What the loss controller learns when a blocked lane lets a call through again.

use std::mem;

use super::{
    Lane, Loss, RELAPSE, State,
    cap::Cap,
    cruise::Cruise,
    stretch::{Reopening, SHUT, Stretch},
};
use crate::pace::Receipt;

impl Loss {
    /// `probe` has passed, which ends a stretch. Returns whether the lane is now open.
    pub(super) fn resume(&mut self, probe: &Receipt, lane: Lane<'_>) -> bool {
        let State::Blocked(blocked) = mem::take(&mut self.state) else {
            return false;
        };
        self.ended = Some((blocked.clone(), self.start));
        let (log, now) = (lane.log, probe.mark.at);
        let end = Reopening {
            mark: probe.mark.before(probe.load),
            spent_at: blocked.spent_at.min(now),
        };
        let stretch = Stretch {
            start: mem::replace(&mut self.start, end),
            refused_at: blocked.since,
            end,
        };
        let is_anew = blocked.cruise.is_none() || stretch.shut() >= 4.0 * SHUT;
        self.chance.resume(end.mark.number(), is_anew);
        self.was_sudden = false;

        let last = blocked.cruise.filter(|it| !it.is_refuted_by(stretch));
        let stretch = last.map_or_else(|| stretch.at_its_busiest(log), |_| stretch);
        // A first estimate needs accepted calls, and refusals that were not the requests' own fault.
        let can_begin = stretch.accepted(log).calls >= 1.0
            && (probe.is_resend || self.trial.rules_out_inputs());
        let is_in_vain = blocked.is_hinted && self.trial.is_disproved();
        if last.is_none() && !can_begin || is_in_vain || !blocked.teaches(stretch, log) {
            self.wary_until = Some(now + RELAPSE.max(2.0 * stretch.blocked()));
            return true;
        }

        let pace = blocked.cruise.map(|it| it.calls_per_second(blocked.since));
        self.state = match self.cap_search.conclude(probe, pace, lane) {
            Some(proven) => State::Capped(Cap::new(now, proven)),
            None => {
                let mut cruise = match last {
                    Some(last) => last.next(stretch, lane.stated, log),
                    None => Cruise::first(stretch, self.unit.get(), lane.stated, log),
                };
                cruise.charge(now, probe.load, log);
                State::Cruising(cruise)
            }
        };
        false
    }
}
