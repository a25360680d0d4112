//! Caps retries at a share of real traffic.

use crate::Seconds;

/// What a request earns lasts one to two of these, so that a busy past cannot fund a retry storm.
/// The floor comes back in one.
const EPOCH: Seconds = 10.0;

/// Balances are kept in hundredths of a retry, so that any percentage is exact.
const RETRY: u64 = 100;

/// The terms of a [`Budget`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The retries that a hundred requests earn.
    pub percent: u16,
    /// The retries allowed every ten seconds, whatever the traffic.
    pub floor: u32,
}

/// The retries that one lane has in hand.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    epoch_start: Seconds,
    /// Earned in the last epoch and in this one.
    earned: [u64; 2],
    floor_used: u32,
}

impl Budget {
    fn advance(&mut self, now: Seconds) {
        let age = now - self.epoch_start;
        if age >= EPOCH {
            let carried = if age < 2.0 * EPOCH { self.earned[1] } else { 0 };
            *self = Self {
                epoch_start: now,
                earned: [carried, 0],
                floor_used: 0,
            };
        }
    }

    /// Counts a request.
    pub fn deposit(&mut self, now: Seconds, terms: Terms) {
        self.advance(now);
        self.earned[1] += u64::from(terms.percent);
    }

    /// Pays for a retry, if there is enough.
    pub fn withdraw(&mut self, now: Seconds, terms: Terms) -> bool {
        self.advance(now);
        let [old, new] = self.earned;
        if old + new >= RETRY {
            self.earned = [old.saturating_sub(RETRY), new - RETRY.saturating_sub(old)];
        } else if self.floor_used < terms.floor {
            self.floor_used += 1;
        } else {
            return false;
        }
        true
    }

    /// Gives back what a retry cost, as it has succeeded.
    pub fn refund(&mut self, now: Seconds, _: Terms) {
        self.advance(now);
        match self.floor_used.checked_sub(1) {
            Some(used) => self.floor_used = used,
            None => self.earned[1] += RETRY,
        }
    }

    /// Whether some of the floor is in use.
    pub fn is_drawn_on(&self) -> bool {
        self.floor_used > 0
    }

    /// Whether it is now no different from a new one.
    pub fn is_stale(&self, now: Seconds) -> bool {
        now - self.epoch_start >= 2.0 * EPOCH
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(budget: &mut Budget, now: Seconds, terms: Terms) -> usize {
        std::iter::from_fn(|| budget.withdraw(now, terms).then_some(())).count()
    }

    #[test]
    fn the_ratio_is_exact() {
        for (percent, retries) in [(20, 203), (60, 603), (7, 73), (150, 1_503), (0, 3)] {
            let (mut budget, terms) = (Budget::default(), Terms { percent, floor: 3 });
            (0..1_000).for_each(|_| budget.deposit(0.0, terms));
            assert_eq!(drain(&mut budget, 0.0, terms), retries);
        }
    }

    #[test]
    fn old_traffic_expires_and_the_floor_returns() {
        let (mut budget, terms) = (
            Budget::default(),
            Terms {
                percent: 20,
                floor: 3,
            },
        );
        (0..1_000).for_each(|_| budget.deposit(0.0, terms));
        assert_eq!(drain(&mut budget, 25.0, terms), 3);
        assert_eq!(drain(&mut budget, 30.0, terms), 0);
        assert_eq!(drain(&mut budget, 35.0, terms), 3);
    }
}
