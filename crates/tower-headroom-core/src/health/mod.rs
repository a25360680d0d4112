//! Whether a class, a lane or an account lets calls through at all.
//!
//! Each of those scopes has a [`Health`], which counts failures by their source: a class counts
//! requests, a lane classes, and an account lanes. So a failure blocks a scope only when several
//! of its parts have met it.

mod barrier;
mod breaker;

pub use self::barrier::{Barrier, Block, Blocked};
use self::breaker::Breaker;
pub(crate) use self::breaker::Run;
use crate::Seconds;

/// The different sources that must fail in a row before a breaker opens. Fewer would trip on a
/// provider that fails one call in three.
const OUTAGE_RUN: usize = 5;

/// The same for a hold or a closure, which must then still be confirmed by probes.
const OTHER_RUN: usize = 3;

/// A request that wants to leave.
#[derive(Clone, Copy, Debug)]
pub struct Applicant {
    /// Whether a person is waiting for it.
    pub interactive: bool,
    /// When it began to wait.
    pub arrived: Seconds,
    /// When it must have left.
    pub deadline: Option<Seconds>,
    /// Whether it and all that wait with it have failed before.
    pub is_among_resends: bool,
    /// Its attempts so far.
    pub failures: u32,
    /// The attempts that it and those behind it can spend on probes, if they have to make them
    /// last.
    pub spare_attempts: Option<u32>,
}

/// A failure, as evidence against one scope.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) block: Block,
    /// The part of the scope that it comes from. `None` if that is known to be at fault itself.
    pub(crate) source: Option<u64>,
    /// The wait that the provider asked for.
    pub(crate) wait: Option<Seconds>,
    /// How long it is known to last.
    pub(crate) lasts: Option<Seconds>,
    pub(crate) proof: Proof,
}

/// What it takes for a failure to be believed of a whole scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Proof {
    /// A run of different sources.
    Run,
    /// One other request, as the provider has named the scope.
    OneProbe,
    /// Nothing, as the provider has stated a wait.
    Stated,
}

/// One call, as a scope knows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    /// Its place in the scope's sending order, from 1.
    pub(crate) number: u64,
    pub(crate) at: Seconds,
    /// The calls before it that had passed, or were still in flight.
    pub(crate) passed: u64,
    /// It passed a barrier to test it.
    pub(crate) is_probe: bool,
}

/// One scope's barriers, and the evidence for them.
#[derive(Clone, Debug, Default)]
pub struct Health {
    breaker: Breaker,
    /// A hold, and an outage or closure. Most scopes never have either.
    barriers: Option<Box<[Option<Barrier>; 2]>>,
    /// When the latest call that passed was sent.
    passed_at: Option<Seconds>,
}

impl Health {
    fn place(&mut self, block: Block) -> &mut Option<Barrier> {
        &mut self.barriers.get_or_insert_default()[usize::from(block == Block::Held)]
    }

    fn places(&mut self) -> impl Iterator<Item = &mut Option<Barrier>> {
        self.barriers.iter_mut().flat_map(|both| both.iter_mut())
    }

    /// The barriers that stand, gravest first.
    pub fn barriers(&self, now: Seconds) -> impl Iterator<Item = &Barrier> {
        let all = self.barriers.iter().flat_map(|both| both.iter().flatten());
        all.filter(move |barrier| barrier.stands(now))
    }

    /// Whether a barrier stands, or has ended since the last call left.
    pub fn is_in_doubt(&self) -> bool {
        self.barriers.is_some()
    }

    /// What keeps `who` waiting longest, if anything does.
    pub(crate) fn blocks(&self, now: Seconds, who: &Applicant) -> Option<Blocked> {
        let blocked = self.barriers(now).filter_map(|it| it.blocks(now, who));
        blocked.reduce(Blocked::worse)
    }

    /// Whether a call has failed since the last that passed.
    pub(crate) fn is_failing(&self) -> bool {
        self.breaker.is_failing()
    }

    /// The calls that have passed or are still in flight. It grows while others get through.
    pub(crate) fn not_failed(&self) -> u64 {
        self.breaker.not_failed()
    }

    /// Records that a call leaves. If a barrier stands, the call is its probe.
    pub(crate) fn send(&mut self, now: Seconds) -> Sent {
        let mut is_probe = false;
        for place in self.places() {
            place.take_if(|barrier| !barrier.stands(now));
            if let Some(barrier) = place {
                barrier.probe(now);
                is_probe = true;
            }
        }
        if !is_probe {
            self.barriers = None;
        }
        Sent {
            passed: self.not_failed(),
            number: self.breaker.send(),
            at: now,
            is_probe,
        }
    }

    /// The call got an answer that is no failure of this scope.
    pub(crate) fn pass(&mut self, sent: Sent) {
        self.breaker.pass(sent.number);
        self.passed_at = Some(self.passed_at.unwrap_or(sent.at).max(sent.at));
        for place in self.places() {
            // A call that was already on its way says nothing against a wait that was asked for.
            place.take_if(|barrier| match barrier.block {
                Block::Held => sent.is_probe && sent.at >= barrier.evidence_at,
                _ => sent.is_probe || sent.at > barrier.evidence_at,
            });
        }
    }

    /// The call ended without showing anything.
    pub(crate) fn forget(&mut self, sent: Sent) {
        if sent.is_probe {
            self.places().flatten().for_each(Barrier::probe_ended);
        }
    }

    /// The call failed. Returns the run that it is part of.
    pub(crate) fn fail(&mut self, now: Seconds, sent: Sent, failure: &Failure) -> Run {
        let run = (self.breaker).fail(sent.number, failure.block, failure.source);
        self.forget(sent);
        if sent.is_probe && failure.block != Block::Outage {
            // Whatever else is wrong, the provider is up and has looked at the call.
            for place in self.places() {
                place.take_if(|it| it.block != failure.block && it.block != Block::Held);
            }
        }
        let least = match failure.block {
            Block::Outage => OUTAGE_RUN,
            _ => OTHER_RUN,
        };
        let is_proven = failure.proof != Proof::Run || run.proves(least);
        let has_nothing_to_hold = failure.block == Block::Held && failure.lasts.is_none();
        if failure.source.is_none() || has_nothing_to_hold || !(is_proven || self.is_in_doubt()) {
            return run;
        }
        match self.place(failure.block) {
            Some(barrier) if barrier.block == failure.block && barrier.stands(now) => {
                barrier.learn(now, sent.at, failure);
                if sent.is_probe {
                    barrier.probe_failed(now, failure.proof);
                }
            }
            place if is_proven => *place = Some(Barrier::new(now, sent.at, failure)),
            _ => {}
        }
        run
    }

    /// Takes another process's word for a barrier, unless a call of ours has passed since.
    pub(crate) fn adopt(&mut self, now: Seconds, heard: Barrier) {
        let is_disproved = heard.block != Block::Held && self.passed_at > Some(heard.evidence_at);
        if is_disproved || !heard.stands(now) {
            return;
        }
        match self.place(heard.block) {
            Some(own) if own.block == heard.block && own.stands(now) => own.merge(&heard),
            place => *place = Some(heard),
        }
    }

    /// Takes another process's word that `block` was over at `at`.
    pub(crate) fn lift(&mut self, block: Block, at: Seconds) {
        for place in self.places() {
            place.take_if(|barrier| barrier.block == block && barrier.evidence_at <= at);
        }
    }
}

impl Blocked {
    /// The one that leaves less hope.
    pub(crate) fn worse(self, other: Self) -> Self {
        if other.hope_at > self.hope_at {
            other
        } else {
            self
        }
    }
}
