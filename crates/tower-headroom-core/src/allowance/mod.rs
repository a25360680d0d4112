//! Keeps spending within a limit that the user states, in every span of its period.
//!
//! It is a sliding log: what is spent counts for one whole period, and then comes back.

mod sharing;

use std::collections::VecDeque;

use jiff::{SignedDuration, civil::date};

use self::sharing::Sharing;
use crate::{INSTANT, Seconds, Unit, pace::Level};

/// Spending within this share of a period is one entry, which bounds the log. It counts from the
/// entry's end, so up to this share of the limit goes unused.
const SLICE: f64 = 0.005;

/// The share of a limit that background work always leaves to people, and the most that it does.
const RESERVE: (f64, f64) = (0.01, 0.5);

/// Until a person has been seen, the reserve is at most what the limit allows in this long.
const STANDING_RESERVE: Seconds = 0.5;

const DAY: Seconds = 86_400.0;

/// When what is spent comes back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Period {
    /// This long afterwards.
    Sliding(Seconds),
    /// At the next midnight, UTC.
    Day,
    /// When the next month begins, UTC.
    Month,
}

impl Period {
    /// The time from the Unix time `at` until what is spent then comes back.
    fn left(self, at: Seconds) -> Seconds {
        let until_midnight = DAY - at.rem_euclid(DAY);
        match self {
            Self::Sliding(period) => period,
            Self::Day => until_midnight,
            Self::Month => {
                let epoch = date(1970, 1, 1);
                let today = epoch
                    .checked_add(SignedDuration::from_secs(at as i64))
                    .unwrap_or(epoch);
                until_midnight + f64::from(today.days_in_month() - today.day()) * DAY
            }
        }
    }

    /// Its length, or the longest that it gets.
    pub fn length(self) -> Seconds {
        match self {
            Self::Sliding(period) => period,
            Self::Day => DAY,
            Self::Month => 31.0 * DAY,
        }
    }
}

/// What is left of one stated limit.
#[derive(Clone, Debug)]
pub struct Allowance {
    amount: f64,
    period: Period,
    /// The Unix time at which the caller's clock shows zero.
    epoch: Seconds,
    log: VecDeque<Entry>,
    /// The entries that have left the log, which numbers those in it.
    expired: u64,
    spent: f64,
    /// The cost of the latest interactive request, and until when another is expected.
    interactive: (f64, Seconds),
    sharing: Option<Box<Sharing>>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    opened: Seconds,
    expires: Seconds,
    cost: f64,
}

/// When an allowance can pay for a request.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// When enough will have come back.
    pub at: Seconds,
    /// A shared store has yet to grant it, which takes moments if there is room.
    pub awaits_grant: bool,
}

/// What one call was charged, to be corrected by what it used.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    entry: u64,
    cost: f64,
}

impl Allowance {
    /// `amount` in each `period`. `epoch` is the Unix time at which the caller's clock shows zero.
    pub fn new(amount: u64, period: Period, epoch: Seconds) -> Self {
        Self {
            amount: amount as f64,
            period,
            epoch,
            log: VecDeque::new(),
            expired: 0,
            spent: 0.0,
            interactive: (0.0, 0.0),
            sharing: None,
        }
    }

    fn advance(&mut self, now: Seconds) {
        while let Some(entry) = self.log.pop_front_if(|it| it.expires <= now + INSTANT) {
            self.spent = if self.log.is_empty() {
                0.0
            } else {
                self.spent - entry.cost
            };
            self.expired += 1;
        }
    }

    /// Whole units only: a fraction of a request would serve nobody.
    fn reserve(&self, now: Seconds) -> f64 {
        let (cost, until) = self.interactive;
        let expected = if now < until { 2.0 * cost } else { 0.0 };
        match self.period {
            Period::Sliding(period) => {
                let least = self.amount * RESERVE.0.min(STANDING_RESERVE / period);
                expected.clamp(least, self.amount * RESERVE.1)
            }
            _ => 0.0,
        }
        .floor()
    }

    /// When `cost` fits, after `ahead`. What exceeds the whole limit fits when nothing is spent.
    pub fn room(&mut self, now: Seconds, cost: f64, ahead: f64, interactive: bool) -> Room {
        self.advance(now);
        if interactive {
            self.interactive = (cost, now + 2.0 * self.period.length());
        }
        let reserve = if interactive { 0.0 } else { self.reserve(now) };
        let own = self.own_part(now);
        let wanted = (cost + reserve * own / self.amount).min(own) + ahead;

        let mut at = now;
        let excess = self.spent + wanted - own;
        if excess > INSTANT && cost > 0.0 {
            let periods = ((wanted - INSTANT) / own.max(1.0)).floor();
            let mut missing = excess - periods * own;
            let mut entries = self.log.iter();
            let enough = entries.find(|entry| {
                missing -= entry.cost;
                missing <= INSTANT
            });
            at = enough.map_or(now + self.period.left(self.epoch + now), |it| it.expires);
            at += periods * self.period.length();
        }
        self.shared_room(now, at, (cost, reserve), ahead)
    }

    /// Spends `cost`.
    pub fn spend(&mut self, now: Seconds, cost: f64) -> Charge {
        self.advance(now);
        let expires = now + self.period.left(self.epoch + now);
        let joins = |last: &Entry| match self.period {
            Period::Sliding(period) => now - last.opened < period * SLICE,
            _ => true,
        };
        match self.log.back_mut() {
            Some(last) if joins(last) => (last.expires, last.cost) = (expires, last.cost + cost),
            _ => self.log.push_back(Entry {
                opened: now,
                expires,
                cost,
            }),
        }
        self.spent += cost;
        self.spend_grant(cost);
        Charge {
            entry: self.expired + self.log.len() as u64 - 1,
            cost,
        }
    }

    /// Puts what a call really cost in the place of its `charge`.
    pub fn correct(&mut self, now: Seconds, charge: Charge, cost: f64) {
        self.advance(now);
        let change = cost - charge.cost;
        let index = charge.entry.checked_sub(self.expired);
        match index.and_then(|index| self.log.get_mut(index as usize)) {
            Some(entry) => {
                entry.cost += change;
                self.spent += change;
                self.spend_grant(change);
            }
            // A call that outlasts the period must not make its excess free.
            None if change > 0.0 => drop(self.spend(now, change)),
            None => {}
        }
    }

    /// What is left now.
    pub fn remaining(&self, now: Seconds) -> u64 {
        let expired = self.log.iter().take_while(|it| it.expires <= now + INSTANT);
        let spent = self.spent - expired.map(|it| it.cost).sum::<f64>();
        (self.amount - spent - self.spent_elsewhere(now)).max(0.0) as u64
    }

    /// How `amount` of `unit` in each `period` is shown, while `remaining` is left.
    pub fn level(unit: Unit, amount: u64, period: Period, remaining: u64) -> Level {
        Level {
            unit,
            limit: Some(amount),
            remaining,
            per_second: Some(amount as f64 / period.length()),
        }
    }

    /// Whether it is now no different from a new one.
    pub fn is_unused(&self, now: Seconds) -> bool {
        self.log.back().is_none_or(|last| last.expires <= now) && !self.is_sharing()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send_times(allowance: &mut Allowance, cost: f64, count: usize) -> Vec<Seconds> {
        let mut now = 0.0;
        let mut send = || {
            now = allowance.room(now, cost, 0.0, true).at;
            allowance.spend(now, cost);
            now
        };
        (0..count).map(|_| send()).collect()
    }

    #[test]
    fn no_span_of_the_period_has_more_than_the_limit() {
        let mut allowance = Allowance::new(10, Period::Sliding(60.0), 0.0);
        let times = send_times(&mut allowance, 4.0, 6);
        assert_eq!(times, [0.0, 0.0, 60.0, 60.0, 120.0, 120.0]);
    }

    #[test]
    fn a_request_over_the_whole_limit_goes_when_nothing_is_spent() {
        let mut allowance = Allowance::new(10, Period::Sliding(60.0), 0.0);
        assert_eq!(send_times(&mut allowance, 15.0, 1), [0.0]);
        assert_eq!(allowance.room(1.0, 1.0, 0.0, true).at, 60.0);
    }

    #[test]
    fn a_calendar_limit_comes_back_when_its_day_or_month_ends() {
        let noon_on_27_february_2027 = 1_803_729_600.0;
        for (period, hours) in [(Period::Day, 12.0), (Period::Month, 36.0)] {
            let mut allowance = Allowance::new(1, period, noon_on_27_february_2027);
            assert_eq!(send_times(&mut allowance, 1.0, 2), [0.0, hours * 3_600.0]);
        }
    }

    #[test]
    fn what_a_call_did_not_use_comes_back_at_once() {
        let mut allowance = Allowance::new(10, Period::Sliding(60.0), 0.0);
        let charge = allowance.spend(0.0, 8.0);
        allowance.correct(1.0, charge, 3.0);
        assert_eq!(allowance.remaining(1.0), 7);
    }
}
