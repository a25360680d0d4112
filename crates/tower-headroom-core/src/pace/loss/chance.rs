//! Tells a limit from refusals that come by chance.
//!
//! A provider that is short of capacity refuses a share of calls at any rate, and so does an input
//! that is always refused. A spent limit differs in that it goes on refusing. This is a CUSUM test
//! between the two. It runs in the order of sending, and takes a call for accepted until it is
//! refused, since successes come back late.

use crate::{
    Unit,
    pace::{Receipt, log::Log, ramp::OPENING},
};

/// The log of the odds at which refusals are put down to a limit, if none ever come by chance.
const THRESHOLD: f64 = 4.5;

/// About how many calls the share of chance refusals is measured over.
const MEMORY: f64 = 200.0;

/// With this share of calls refused, in runs or not, it is worth finding out whether pacing helps.
const SHARE_WORTH_PACING: f64 = 0.38;

/// The share of refusals by chance that are late. At a limit that refills, hardly any are.
const LATE_BY_CHANCE: f64 = 0.37;

/// A measured share of refusals may be too low by this factor.
const SHARE_MARGIN: f64 = 1.25;

/// A higher share of refusals than this is never put down to chance.
const MOST_BY_CHANCE: f64 = 0.6;

/// How much a refusal would surprise the controller, and so how many it takes to convince it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Prior {
    /// The lane is looking for the limit.
    Expected,
    /// The lane is keeping under a known limit.
    Unexpected,
    /// No limit is known, but traffic is growing quickly.
    Unknown,
    /// No limit is known, and traffic is steady or the provider speaks of an overload.
    Unlikely,
}

impl Prior {
    /// The least share of calls that is presumed to be refused by chance.
    fn share(self) -> f64 {
        match self {
            Self::Expected => 0.004,
            Self::Unexpected => 0.04,
            Self::Unknown => 0.2,
            Self::Unlikely => 0.3,
        }
    }
}

/// A count of refusals, and of the calls that they were among, in which old ones fade.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    refusals: f64,
    calls: f64,
}

impl Tally {
    fn add_calls(&mut self, calls: f64, memory: f64) {
        let kept = (-calls / memory).exp();
        self.refusals *= kept;
        self.calls = self.calls * kept + memory * (1.0 - kept);
    }

    fn share(self) -> f64 {
        self.refusals / self.calls.max(1.0)
    }

    /// Whether more than `share` of the calls were refused, and a few besides.
    fn exceeds(self, share: f64) -> bool {
        self.refusals > THRESHOLD + self.calls * share
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Chance {
    /// The latest call that did not get through.
    latest: u64,
    /// A bit for that call and each one before it, set if it was refused.
    refused: u128,
    /// The same for calls that were neither accepted nor refused.
    skipped: u128,
    /// Refusals that came straight after an accepted call. By chance these are as likely as any,
    /// while a limit refuses in clusters, so it does not pass for a high share.
    onsets: Tally,
    /// All refusals since the lane was last paced or opened.
    recent: Tally,
    /// Those of them that were not a request's first, and so may be its own fault.
    repeats: Tally,
    /// The recent share of refusals that came after a longer gap than accepted calls usually keep.
    late: f64,
    /// The share that was still refused when the lane was last paced in vain.
    unavoidable: f64,
}

/// The recent calls that look most like a limit's doing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Run {
    pub(super) is_limit: bool,
    pub(super) refusals: u32,
    onsets: u32,
    score: f64,
}

impl Chance {
    /// Moves on to call `number` and returns its bit, which is none if it is too old.
    fn bit(&mut self, number: u64, is_fair: bool) -> u128 {
        let newer = u32::try_from(number.saturating_sub(self.latest)).unwrap_or(u32::MAX);
        self.recent.add_calls(newer.into(), MEMORY / 4.0);
        self.repeats.add_calls(newer.into(), MEMORY / 4.0);
        self.unavoidable *= (-f64::from(newer) / (5.0 * MEMORY)).exp();
        // A long clean run lowers the share at whatever pace it came.
        if is_fair || f64::from(newer) * self.share() > THRESHOLD {
            self.onsets.add_calls(newer.into(), MEMORY);
        }
        self.refused = self.refused.unbounded_shl(newer);
        self.skipped = self.skipped.unbounded_shl(newer);
        self.latest = self.latest.max(number);
        1_u128.unbounded_shl(u32::try_from(self.latest - number).unwrap_or(u32::MAX))
    }

    /// Weighs the refusal of call `number`. `is_fair` says that the pace was one at which only
    /// chance should refuse.
    pub(super) fn refuse(&mut self, number: u64, prior: Prior, is_fair: bool) -> Run {
        let by_chance = (self.share() * SHARE_MARGIN).clamp(prior.share(), MOST_BY_CHANCE);
        let bit = self.bit(number, is_fair);
        let neighbours = (self.refused & (bit << 1 | bit >> 1)).count_ones();
        self.refused |= bit;
        self.recent.refusals += 1.0;

        // A limit refuses nearly all of a ramp that overruns it, but only some of an even pace.
        let is_paced = matches!(prior, Prior::Expected | Prior::Unexpected);
        let by_limit = if is_paced {
            (1.0 + by_chance) / 2.0
        } else {
            0.9
        };
        let per_pass = ((1.0 - by_chance) / (1.0 - by_limit)).ln();
        let per_refusal = (by_limit / by_chance).ln();
        let mut run = self.best_run(bit, per_refusal, per_pass);
        // Where chance refusals are common there are more occasions to be wrong.
        run.is_limit = run.score >= THRESHOLD + 6.0 * by_chance;

        // A few inputs that always fail can make up many of the refusals, but not of the first ones.
        let is_widespread = self.recent.share() - self.repeats.share() > SHARE_WORTH_PACING / 2.5;
        if is_widespread
            && self.late < LATE_BY_CHANCE / 2.0
            && self
                .recent
                .exceeds(SHARE_WORTH_PACING.max(self.unavoidable * SHARE_MARGIN))
        {
            run.is_limit = true;
            self.forget_onsets();
        } else if is_fair && bit != 0 {
            let explained = if run.is_limit {
                run.onsets.saturating_sub(is_paced.into())
            } else {
                0
            };
            let onsets = self.onsets.refusals + 1.0 - f64::from(neighbours + explained);
            self.onsets.refusals = onsets.max(0.0);
        }
        run
    }

    /// The run of calls with the highest score that includes the call at `bit`.
    fn best_run(&self, bit: u128, per_refusal: f64, per_pass: f64) -> Run {
        let (mut best, mut run, mut was_refused) = (Run::default(), Run::default(), false);
        for age in (0..u128::BITS - self.refused.leading_zeros()).rev() {
            let call = 1 << age;
            if self.refused & call != 0 {
                run.score += per_refusal;
                run.refusals += 1;
                run.onsets += u32::from(!was_refused);
            } else if self.skipped & call == 0 {
                // The opening calls leave together, so their order says less.
                let is_opening = self.latest - u64::from(age) <= OPENING as u64;
                run.score -= if is_opening { per_pass / 4.0 } else { per_pass };
            }
            was_refused = self.refused & call != 0;
            match run.score {
                score if score <= 0.0 && call <= bit => break,
                score if score <= 0.0 => run = Run::default(),
                score if score > best.score && call <= bit => best = run,
                _ => {}
            }
        }
        best
    }

    /// Notes whether the refusal about to be weighed is a resend's, and whether it is late.
    pub(super) fn describe(&mut self, call: &Receipt, log: &Log) {
        self.repeats.refusals += f64::from(call.is_resend);
        let since = |calls| call.mark.at - log.reaching_back(call.mark, Unit::Requests, calls).at;
        let is_late = since(1.0) > since(OPENING) / OPENING;
        self.late += (f64::from(is_late) - self.late) / (2.0 * OPENING);
    }

    /// Puts all recent refusals down to a limit.
    pub(super) fn forget_onsets(&mut self) {
        self.onsets = Tally::default();
    }

    /// Whether the call before `number` is known to have been refused.
    pub(super) fn follows_refusal(&self, number: u64) -> bool {
        let age = (self.latest + 1).checked_sub(number);
        age.is_some_and(|age| self.refused.unbounded_shr(age.min(128) as u32) & 1 == 1)
    }

    /// Leaves a call out of the runs, as it was not accepted and yet says nothing of the limit.
    pub(super) fn skip(&mut self, number: u64, was_refused: bool) {
        let bit = self.bit(number, false);
        self.skipped |= bit;
        self.recent.refusals += f64::from(was_refused);
        self.repeats.refusals += f64::from(was_refused);
    }

    /// Leaves out the calls up to `number`, as a limit accounts for their refusals. `is_anew` says
    /// that it is not the limit that the lane was paced for until now.
    pub(super) fn resume(&mut self, number: u64, is_anew: bool) {
        (self.latest, self.refused, self.skipped) = (number, 0, 0);
        if is_anew {
            (self.recent, self.repeats) = Default::default();
        }
    }

    /// Puts the recent refusals down to chance, as pacing has not stopped them.
    pub(super) fn give_up_pacing(&mut self) {
        self.unavoidable = self.recent_share();
        self.onsets.calls = MEMORY / 4.0;
        self.onsets.refusals = self.onsets.calls * self.unavoidable / (1.0 + self.unavoidable);
        self.resume(self.latest, true);
    }

    /// The share of recent calls that were refused, within what chance can plausibly explain.
    pub(super) fn recent_share(&self) -> f64 {
        (self.recent.share()).clamp(Prior::Unknown.share(), MOST_BY_CHANCE)
    }

    /// The share of calls that are refused by chance. It is slow to rise on few calls.
    pub(super) fn share(&self) -> f64 {
        let Tally { refusals, calls } = self.onsets;
        refusals / ((calls - refusals).max(0.0) + MEMORY / 10.0)
    }
}
