//! Tests whether a limit that refusals have suggested is real.
//!
//! Two other things also refuse calls in a row now and then:
//!
//! - An input that is always refused. Under a limit, a refused request passes later (a *cure*). A
//!   bad one is refused again although other calls have passed (a *repeat*).
//! - A provider that refuses at random. There the call straight after a refusal (a *witness*) passes
//!   as often as any other, where a spent limit would refuse that one too.

use crate::{Seconds, pace::Receipt};

/// The log of the odds at which a limit counts as proven, and at which each trial starts.
const ODDS: (f64, f64) = (9.0, 2.0);

/// The repeated refusals that one cure outweighs, and that any number of cures do.
const REPEATS_PER_CURE: (u32, u32) = (6, 12);

/// This many different requests refused in a row suggest a limit.
const RUN: u32 = 3;

/// The largest share of inputs that can plausibly be bad, and about how many it is measured over.
const BREADTH: (f64, f64) = (0.4, 16.0);

/// The share of calls straight after a refusal that a spent limit refuses.
const REFUSED_WHEN_SPENT: f64 = 0.85;

/// The share of calls that a limit still refuses when they are paced.
const REFUSED_WHEN_PACED: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub(super) struct Trial {
    /// The log of the odds on a limit, against refusals at random.
    odds: f64,
    /// The first attempts in the latest run of refusals.
    requests: u32,
    /// The number of the call that began it.
    began_with: u64,
    /// The share of calls that were refused before the lane was paced.
    pub(super) unpaced: f64,
    /// Whether a resend has ever passed, or headers have shown the limit.
    was_cured: bool,
    /// The resends since the last cure that were refused although other calls had passed.
    repeats: u32,
    /// How many more of them the cures so far outweigh.
    credit: u32,
    /// The recent share of first attempts that were refused.
    first_refused: f64,
    last_refused: Option<Receipt>,
    last_wait: Option<Seconds>,
    /// A call that left too soon after a refusal for the limit to have room.
    witness: Option<Receipt>,
}

impl Trial {
    /// Starts on a new run of refusals, from call `number`. Unless the lane `is_calm`, what the
    /// last run has shown against chance still counts.
    pub(super) fn restart(&mut self, number: u64, is_calm: bool) {
        (self.requests, self.began_with) = (0, number);
        self.odds = if is_calm { ODDS.1 } else { self.odds };
    }

    /// Ends the trial, as headers have shown a spent limit.
    pub(super) fn prove(&mut self) {
        self.odds = ODDS.0;
        self.note_cure();
    }

    /// Whether the limit is proven.
    pub(super) fn is_over(&self) -> bool {
        self.odds >= ODDS.0
    }

    pub(super) fn is_disproved(&self) -> bool {
        self.odds < 0.0
    }

    /// Notes a refusal, where a `share` of all calls is refused.
    pub(super) fn refuse(&mut self, call: &Receipt, follows_refusal: bool, share: f64) {
        self.witness.take_if(|it| it.mark == call.mark);
        self.last_refused = Some(*call);
        if !call.is_resend {
            self.requests += 1;
            self.first_refused += BREADTH.1.recip();
            self.odds += f64::from(follows_refusal) * (REFUSED_WHEN_SPENT / share).ln().max(0.0);
        }
    }

    /// Notes the outcome of a paced call. Pacing helps only against a limit.
    pub(super) fn note_paced(&mut self, was_refused: bool, wait: Option<Seconds>) {
        let ratio = match was_refused {
            true => REFUSED_WHEN_PACED / self.unpaced,
            false => (1.0 - REFUSED_WHEN_PACED) / (1.0 - self.unpaced),
        };
        // Other clients can cause any number of refusals, so only a witness disproves a limit. But
        // none may leave during a stated wait, which a limit would shorten as the pace gets nearer.
        let is_same_wait = wait > Some(1.0) && wait == self.last_wait;
        self.last_wait = wait.or(self.last_wait);
        let least = if is_same_wait {
            -ODDS.1
        } else {
            self.odds.min(ODDS.1 / 2.0)
        };
        if !self.is_over() {
            self.odds = (self.odds + ratio.ln()).max(least);
        }
    }

    pub(super) fn note_send(&mut self, call: &Receipt) {
        if !call.is_resend {
            self.first_refused *= 1.0 - BREADTH.1.recip();
        }
    }

    /// Makes a paced call a witness, if it can be one. `refill` gives the seconds in which the limit
    /// makes room for a call.
    pub(super) fn consider(&mut self, call: &Receipt, refill: impl Fn(&Receipt) -> Seconds) {
        let is_too_soon = |refused: &Receipt| {
            let gap = call.mark.at - refused.mark.at;
            3.0 * gap < refill(refused) && refill(call) >= refill(refused)
        };
        if self.last_refused.take().filter(is_too_soon).is_some() && !self.is_over() {
            self.witness = Some(*call);
        }
    }

    /// Weighs a witness that `has_passed`, and returns whether the limit is disproved.
    pub(super) fn weigh(&mut self, has_passed: impl FnOnce(&Receipt) -> bool, share: f64) -> bool {
        let has_passed = self.witness.take_if(|it| has_passed(it)).is_some();
        if has_passed {
            self.odds -= ((1.0 - share) / (1.0 - REFUSED_WHEN_SPENT)).ln();
        }
        has_passed && self.is_disproved()
    }

    /// Forgets a call whose outcome says nothing.
    pub(super) fn dismiss(&mut self, call: &Receipt) {
        self.witness.take_if(|it| it.mark == call.mark);
    }

    /// Notes a success. While the lane `is_open`, it ends any run that began before it.
    pub(super) fn succeed(&mut self, call: &Receipt, is_open: bool) {
        if call.is_resend {
            self.note_cure();
        }
        if is_open && call.mark.number() > self.began_with {
            self.requests = 0;
        }
    }

    fn note_cure(&mut self) {
        (self.was_cured, self.repeats) = (true, 0);
        self.credit = (self.credit + REPEATS_PER_CURE.0).min(REPEATS_PER_CURE.1);
    }

    /// Whether refused resends are evidence. However often one request is refused, that is none.
    pub(super) fn hears_resends(&self) -> bool {
        self.requests > 1 || self.trusts_requests()
    }

    /// Notes a request that was refused again while others passed.
    pub(super) fn note_repeat(&mut self) {
        self.repeats = self.repeats.saturating_add(1);
        self.credit = self.credit.saturating_sub(1);
    }

    /// Whether refused requests tend to get through in the end, or are too many to be bad.
    pub(super) fn trusts_requests(&self) -> bool {
        self.credit > 0 || self.first_refused > BREADTH.0
    }

    /// Whether the refusals so far are more than a few bad inputs could account for.
    pub(super) fn rules_out_inputs(&self) -> bool {
        self.trusts_requests() || self.requests >= RUN && self.repeats <= 1
    }

    /// Whether the limit stands although resends are refused: some input may simply be bad.
    pub(super) fn outweighs_repeats(&self) -> bool {
        self.is_over() && self.was_cured
    }

    /// Whether the refused requests have all been refused again, with none cured.
    pub(super) fn blames_inputs(&self) -> bool {
        !self.trusts_requests() && self.repeats >= self.requests.max(2)
    }
}
