//! The cases in which the preset may serve less, or later, than a plain loop.
//!
//! Each is granted to single calls, for the time that the record of sends shows it to apply.

use std::ops::Range;

use tower_headroom::{Refusal, Stop, Workload};

use crate::{
    failures::{Failure, Resend},
    run::Run,
    server::Exchange,
    world::{CAPPED, Call, Fault, Lane, Setup, World},
};

/// How long the interactive queue may be under overload.
const SHORT_QUEUE: u64 = 2_000;

/// An interactive call's deadline.
const PATIENCE: u64 = 10_000;

/// The longest gap between the probes of a closed scope.
const PROBE_GAP: u64 = 5_000;

/// How long a rate takes to climb back after `slow_down`.
const CLIMB: u64 = 300_000;

const MINUTE: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exception {
    /// The user's own limit was running out.
    OwnLimit,
    /// The provider had asked for a wait.
    Hint,
    /// The provider had asked for a lower rate.
    SlowDown,
    /// People asked for more than a limit allows, so some were refused early.
    Overload,
    /// The call queued for a limit behind one that the plain loop dropped and the preset served.
    Backlog,
    /// A scope had really been closed, and no probe had yet shown that it was open again.
    ProbeGap,
    /// The harm goes away when the retry budget is endless.
    Budget,
}

/// What is forgiven of one call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Excuse {
    pub(crate) loss: bool,
    pub(crate) wait: u64,
}

pub(crate) struct Evidence<'a> {
    pub(crate) world: &'a World,
    pub(crate) calls: &'a [Call],
    pub(crate) ours: &'a Run,
    pub(crate) plain: &'a Run,
}

impl Evidence<'_> {
    /// An excuse for each call.
    pub(crate) fn excuses(&self, exceptions: &[Exception]) -> Vec<Excuse> {
        let allows = |exception| exceptions.contains(&exception);
        let hints = if allows(Exception::Hint) {
            self.hints()
        } else {
            Vec::new()
        };
        let excuse = |call: &Call| {
            let mut spans: Vec<_> = (hints.iter())
                .filter(|hint| self.is_held_by(hint, call))
                .map(|hint| hint.span.clone())
                .collect();
            if allows(Exception::OwnLimit) {
                spans.extend(self.own_limit_spans(call));
            }
            if allows(Exception::Backlog) {
                spans.extend(self.backlog(call));
            }
            if allows(Exception::SlowDown) {
                spans.extend(self.slowdowns(call));
            }
            if allows(Exception::ProbeGap) {
                spans.extend(self.probe_gaps(call));
            }
            let mut excuse = self.excuse_within(spans, call);
            if allows(Exception::Overload) && self.is_overloaded(call) {
                let stop = self.ours.outcomes[call.id].stop;
                excuse.loss |= stop == Some(Stop::Refused(Refusal::Saturated));
                excuse.wait += SHORT_QUEUE;
            }
            excuse
        };
        self.calls.iter().map(excuse).collect()
    }

    /// Forgives the part of a wait that lies in `spans`, and a call that was turned away in one.
    fn excuse_within(&self, mut spans: Vec<Range<u64>>, call: &Call) -> Excuse {
        let outcome = self.ours.outcomes[call.id];
        let was_turned_away = matches!(outcome.stop, Some(Stop::Refused(_) | Stop::Deadline));
        let mut excuse = Excuse {
            loss: was_turned_away && spans.iter().any(|span| span.contains(&outcome.end)),
            wait: 0,
        };
        spans.sort_unstable_by_key(|span| span.start);
        let (mut from, until) = (outcome.start, outcome.served_at.unwrap_or(outcome.end));
        for span in spans {
            excuse.wait += span.end.min(until).saturating_sub(span.start.max(from));
            from = from.max(span.end);
        }
        excuse
    }

    /// The minutes in which the call's lane used half its limit or more. The rest may be kept
    /// for people.
    fn own_limit_spans(&self, call: &Call) -> Vec<Range<u64>> {
        let limit = self.world.setup.iter().find_map(|setup| match *setup {
            Setup::OwnLimit { per_minute } if call.model() == Some(CAPPED) => Some(per_minute),
            _ => None,
        });
        let Some(limit) = limit else {
            return Vec::new();
        };
        let lane = self.world.lanes(call)[0];
        let sends = self.ours.sends.iter().filter(|send| send.lane == lane);
        let times: Vec<_> = sends.map(|send| send.at).collect();
        let full = times
            .windows(limit as usize / 2)
            .filter(|run| run[run.len() - 1] < run[0] + MINUTE);
        full.map(|run| run[run.len() - 1]..run[0] + MINUTE + 1_000)
            .collect()
    }

    /// A background call's whole wait, if some of it went to a call that only the preset served.
    fn backlog(&self, call: &Call) -> Option<Range<u64>> {
        let own = self.ours.outcomes[call.id];
        let wait = own.start..own.served_at?;
        let was_ahead = |send: &Exchange| {
            let other = self.ours.outcomes[send.call];
            other.served_at.is_some_and(|at| at <= wait.end)
                && other.end > wait.start
                && self.is_lost_to_a_limit_on(call, send)
        };
        let is_background = call.flow.workload == Workload::Background;
        (is_background && self.plain.sends.iter().any(was_ahead)).then_some(wait)
    }

    /// Whether a limit that covers `call` refused this send of the plain loop, which then gave up.
    fn is_lost_to_a_limit_on(&self, call: &Call, send: &Exchange) -> bool {
        let Some((_, fault)) = send.failure else {
            return false;
        };
        self.plain.outcomes[send.call].served_at.is_none()
            && self.world.lanes(call).into_iter().any(|lane| {
                lane.account == send.lane.account && self.is_limited_by(fault, call, lane)
            })
    }

    /// The time after each `slow_down` on one of the call's lanes.
    fn slowdowns(&self, call: &Call) -> Vec<Range<u64>> {
        let lanes = self.world.lanes(call);
        let asks = |send: &&Exchange| {
            matches!(send.failure, Some((Failure::SlowDown, _))) && lanes.contains(&send.lane)
        };
        let sends = self.ours.sends.iter().filter(asks);
        sends
            .map(|it| it.answered_at..it.answered_at + CLIMB)
            .collect()
    }

    /// The time after each total closure of a scope that the call is in.
    fn probe_gaps(&self, call: &Call) -> Vec<Range<u64>> {
        let gap = |fault: &Fault| match *fault {
            Fault::Outage {
                scope,
                failure,
                percent: 100,
                start,
                length,
            } if failure.resend() == Resend::Never => {
                let mut lanes = self.world.lanes(call).into_iter();
                let is_in_scope = lanes.any(|lane| self.world.covers(scope, call, lane));
                is_in_scope.then_some(start + length..start + length + PROBE_GAP)
            }
            _ => None,
        };
        self.world.faults.iter().filter_map(gap).collect()
    }

    fn hints(&self) -> Vec<Hint<'_>> {
        let sends = &self.ours.sends;
        let mut hints: Vec<Hint<'_>> = Vec::new();
        for (index, send) in sends.iter().enumerate() {
            let spent = send.quota.filter(|quota| quota.remaining == 0);
            let Some(wait) = send.hint.or(spent.map(|quota| quota.reset)) else {
                continue;
            };
            let class = self.calls[send.call].class();
            let earlier = || sends[..index].iter().rev();
            let since_success = || earlier().take_while(|it| !is_success_on(it, send.lane));
            let is_repeat = earlier().any(|it| it.call == send.call && it.hint.is_some())
                && since_success().all(|it| it.call != send.call);
            let shows_room = matches!(send.failure, Some((Failure::ThrottledDespiteRoom(_), _)));
            let hinted = || since_success().filter(|it| it.hint.is_some());
            let reach = if shows_room || is_repeat {
                Reach::Request
            } else if hinted()
                .any(|it| it.lane != send.lane && it.lane.account == send.lane.account)
            {
                Reach::Account
            } else if hinted()
                .any(|it| it.lane == send.lane && self.calls[it.call].class() != class)
            {
                Reach::Lane
            } else {
                Reach::Class
            };
            // The jitter that is added to a hint.
            let end = send.answered_at + wait + (wait / 10).min(1_000);
            hints.push(Hint {
                send,
                reach,
                span: send.answered_at..end,
            });
        }
        hints
    }

    /// Whether the hint is about the call: truly, or as far as a client can tell.
    fn is_held_by(&self, hint: &Hint<'_>, call: &Call) -> bool {
        let source = hint.send;
        let fault = source.failure.map(|(_, fault)| fault);
        let fault = fault.or(source.quota.map(|quota| quota.fault)).unwrap();
        self.world.lanes(call).into_iter().any(|lane| {
            let is_same_account = lane.account == source.lane.account;
            let seems_so = match hint.reach {
                _ if source.hint.is_none() => false,
                Reach::Request => source.call == call.id,
                Reach::Class => {
                    lane == source.lane && self.calls[source.call].class() == call.class()
                }
                Reach::Lane => lane == source.lane,
                Reach::Account => is_same_account,
            };
            seems_so || is_same_account && self.is_limited_by(fault, call, lane)
        })
    }

    /// Whether a person called while the plain loop was losing calls to a limit that covers them.
    fn is_overloaded(&self, call: &Call) -> bool {
        let start = self.ours.outcomes[call.id].start;
        let shows_overload = |send: &Exchange| {
            send.at.abs_diff(start) <= PATIENCE && self.is_lost_to_a_limit_on(call, send)
        };
        call.flow.workload == Workload::Interactive && self.plain.sends.iter().any(shows_overload)
    }

    fn is_limited_by(&self, fault: usize, call: &Call, lane: Lane) -> bool {
        matches!(self.world.faults[fault], Fault::Limit(scope, ..) if self.world.covers(scope, call, lane))
    }
}

/// A stated wait, or the reset of a limit that the headers show to be spent.
struct Hint<'a> {
    send: &'a Exchange,
    reach: Reach,
    span: Range<u64>,
}

/// The scope that a hint may hold, given the answers before it.
enum Reach {
    /// The headers show room, or the request was refused before and another has passed since.
    Request,
    Class,
    /// Another class had a hint too, with no success between.
    Lane,
    /// So did another lane.
    Account,
}

fn is_success_on(send: &Exchange, lane: Lane) -> bool {
    send.lane == lane && send.failure.is_none()
}
