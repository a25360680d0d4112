//! Compares the preset with the plain loop.
//!
//! **Who is compared.** The sound calls, in three groups, so that a large flow cannot hide harm to
//! a small one: interactive, background, and those under a provider's limit. The last group mixes
//! the workloads, since giving scarce quota to people first is the preset's job.
//!
//! **Served.** The preset serves at least 99% as many. Where a limit, an outage or a bad member
//! makes a call's fate depend on the millisecond at which it leaves, one call is spared too. A call is
//! left out if it slipped past the start of an outage on one side only, by a wait that is allowed.
//!
//! **Wait.** A wait lasts from the call until the send that succeeds. The plain loop's median has
//! some rank among its waits, and the preset's wait of the same rank may be a second longer. Unlike
//! two medians, this does not punish a client for serving late what the other dropped.
//!
//! **Jitter.** Both sides meet the same arrivals and luck, but back off at random. So a world is
//! played in rounds, and passes as soon as the means so far meet the bar. It fails if they still
//! miss it after the last round, by more than jitter can explain.

use std::fmt;

use tower_headroom::Workload;

use crate::{
    exceptions::{Evidence, Exception, Excuse},
    plain,
    preset::{self, Budget},
    run::Run,
    world::{Account, Call, Fault, Scope, World},
};

const SERVED_SHARE: f64 = 0.99;
const EXTRA_WAIT: f64 = 1_000.0;

const ROUNDS: usize = 24;

/// With equal clients, chance gives a miss of this many standard errors in one world of 40,000.
const STANDARD_ERRORS: f64 = 5.0;

#[derive(Debug)]
pub(crate) enum Verdict {
    /// It met the bar, given these exceptions.
    Passed(Vec<Exception>),
    /// It missed the bar by no more than jitter explains.
    WithinJitter,
    Failed(Harm),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Group {
    Interactive,
    Background,
    Limited,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Measure {
    Served,
    Wait,
}

/// One measure of one group, on both sides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Harm {
    pub(crate) group: Group,
    pub(crate) measure: Measure,
    ours: f64,
    plain: f64,
    /// How far the preset is from the bar. Zero or less meets it.
    miss: f64,
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            group,
            measure,
            ours,
            plain,
            ..
        } = self;
        write!(
            f,
            "{group:?} {measure:?}: {ours:.1} against the plain loop's {plain:.1}"
        )
    }
}

pub(crate) fn judge(world: &World) -> Verdict {
    let usual = judge_with(world, Budget::Usual);
    if let Verdict::Passed(_) = usual {
        return usual;
    }
    match (usual, judge_with(world, Budget::Endless)) {
        (Verdict::WithinJitter, _) => Verdict::WithinJitter,
        (_, Verdict::Failed(harm)) => Verdict::Failed(harm),
        (_, Verdict::Passed(mut exceptions)) => {
            exceptions.push(Exception::Budget);
            Verdict::Passed(exceptions)
        }
        (_, Verdict::WithinJitter) => Verdict::WithinJitter,
    }
}

fn judge_with(world: &World, budget: Budget) -> Verdict {
    use Exception::*;
    // Fewest first, so that only the exceptions that a world needs are counted.
    const GRANTS: [&[Exception]; 9] = [
        &[],
        &[OwnLimit],
        &[Hint],
        &[Overload],
        &[ProbeGap],
        &[SlowDown],
        &[Backlog],
        &[Hint, Overload],
        &[OwnLimit, Hint, SlowDown, Overload, Backlog, ProbeGap],
    ];
    let calls = &world.calls();
    let mut rounds: [Vec<Vec<Harm>>; GRANTS.len()] = Default::default();
    for round in 0..ROUNDS {
        let (ours, plain) = (&preset::run(world, budget), &plain::run(world, round));
        let evidence = Evidence {
            world,
            calls,
            ours,
            plain,
        };
        for (exceptions, rounds) in GRANTS.iter().zip(&mut rounds) {
            rounds.push(compare(&evidence, &evidence.excuses(exceptions)));
            if means(rounds).all(|(mean, _)| mean.miss <= 0.0) {
                return Verdict::Passed(exceptions.to_vec());
            }
        }
    }
    let mut means = means(rounds.last().unwrap());
    let harm = means.find(|(mean, error)| mean.miss > STANDARD_ERRORS * error);
    harm.map_or(Verdict::WithinJitter, |(harm, _)| Verdict::Failed(harm))
}

/// Each measure's mean over the rounds, and the standard error of its miss.
fn means(rounds: &[Vec<Harm>]) -> impl Iterator<Item = (Harm, f64)> {
    let count = rounds.len() as f64;
    (0..rounds[0].len()).map(move |index| {
        let mean_of = |value: &dyn Fn(&Harm) -> f64| {
            rounds.iter().map(|round| value(&round[index])).sum::<f64>() / count
        };
        let mean = Harm {
            ours: mean_of(&|harm| harm.ours),
            plain: mean_of(&|harm| harm.plain),
            miss: mean_of(&|harm| harm.miss),
            ..rounds[0][index]
        };
        let variance = mean_of(&|harm| (harm.miss - mean.miss).powi(2));
        (mean, (variance / (count - 1.0).max(1.0)).sqrt())
    })
}

fn compare(evidence: &Evidence<'_>, excuses: &[Excuse]) -> Vec<Harm> {
    let Evidence { world, calls, .. } = *evidence;
    let is_timed = |fault: &_| {
        let is_members = matches!(
            fault,
            Fault::Always(Scope::OnAccount(Account::Member(_)), _)
        );
        is_members || matches!(fault, Fault::Limit(..) | Fault::Outage { .. })
    };
    let spared = f64::from(u8::from(world.faults.iter().any(is_timed)));
    let mut harms = Vec::new();
    for group in [Group::Interactive, Group::Background, Group::Limited] {
        let is_compared = |call: &&Call| {
            group_of(world, call) == group
                && world.is_sound(call)
                && !excuses[call.id].loss
                && !straddles_an_outage(evidence, call)
        };
        let compared: Vec<_> = calls.iter().filter(is_compared).collect();
        let ours = waits(evidence.ours, &compared, |id| excuses[id].wait);
        let plain = waits(evidence.plain, &compared, |_| 0);
        let harm = |measure, ours, plain, miss| Harm {
            group,
            measure,
            ours,
            plain,
            miss,
        };

        let (served, due) = (ours.len() as f64, plain.len() as f64);
        let least = (due * SERVED_SHARE).min(due - spared);
        harms.push(harm(Measure::Served, served, due, least - served));

        let rank = plain.len().saturating_sub(1) / 2;
        let (ours, plain) = ours.get(rank).zip(plain.get(rank)).unwrap_or((&0.0, &0.0));
        harms.push(harm(
            Measure::Wait,
            *ours,
            *plain,
            ours - plain - EXTRA_WAIT,
        ));
    }
    harms
}

/// Whether an outage began between the call's first sends on the two sides, and the preset had
/// not kept it waiting too long by then.
fn straddles_an_outage(evidence: &Evidence<'_>, call: &Call) -> bool {
    let (ours, plain) = (
        evidence.ours.outcomes[call.id],
        evidence.plain.outcomes[call.id],
    );
    evidence.world.faults.iter().any(|fault| match *fault {
        Fault::Outage { start, .. } => {
            ours.first_sent_at.is_some_and(|at| at < start) != (plain.start < start)
                && start as f64 <= ours.start as f64 + EXTRA_WAIT
        }
        _ => false,
    })
}

fn group_of(world: &World, call: &Call) -> Group {
    let limits = |fault: &Fault| match *fault {
        Fault::Limit(scope, ..) => {
            (world.lanes(call).iter()).any(|lane| world.covers(scope, call, *lane))
        }
        _ => false,
    };
    match call.flow.workload {
        _ if world.faults.iter().any(limits) => Group::Limited,
        Workload::Interactive => Group::Interactive,
        Workload::Background => Group::Background,
    }
}

/// The waits of the calls that were served, shortest first.
fn waits(run: &Run, calls: &[&Call], excused: impl Fn(usize) -> u64) -> Vec<f64> {
    let wait = |call: &&Call| {
        let outcome = run.outcomes[call.id];
        Some((outcome.served_at? - outcome.start).saturating_sub(excused(call.id)) as f64)
    };
    let mut waits: Vec<_> = calls.iter().filter_map(wait).collect();
    waits.sort_unstable_by(f64::total_cmp);
    waits
}
