//! What a lane learns from an answer, and which scope a failure is charged to.

use std::time::Duration;

use super::{Lane, SMOOTHING, Ticket};
use crate::{
    Kind, Limit, Quota, Seconds, Verdict,
    health::{Block, Failure, Health, Proof, Run},
};

/// Headers show room for other requests while every limit has this share left.
const ROOM: f64 = 0.1;

/// The outcome of a call, and what is known of its request.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'a> {
    /// What the provider said.
    pub verdict: &'a Verdict,
    /// Tells the request from others. It is the same in each attempt.
    pub request: u64,
    /// The [`Advice::passed`] of the request's last failure on this lane.
    pub failed_before: Option<u64>,
    /// A rejection shows that the lane is unusable, and the request has others to go to.
    pub is_gone: bool,
    /// Tells this lane from the account's others.
    pub lane: u64,
}

/// What a lane tells the retry layer about a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// The wait that the failure calls for.
    pub hint: Option<Duration>,
    /// A resend goes through a pacer.
    pub paced: bool,
    /// A barrier stands, so a resend will wait in the queue.
    pub blocked: bool,
    /// A count of the calls that had got through when the request was first sent. If it has grown
    /// by a later failure, the fault is the request's own.
    pub passed: u64,
}

impl Lane {
    /// Learns from a call's outcome. `account` is the health of the lane's account, which the
    /// caller has to keep from the first billing failure on.
    pub fn observe(
        &mut self,
        now: Seconds,
        ticket: &Ticket,
        answer: &Answer<'_>,
        account: Option<&mut Health>,
    ) -> Advice {
        let verdict = answer.verdict;
        self.unanswered_since = None;
        let hint = match self.bucket(ticket.bucket()) {
            Some(bucket) if verdict.kind != Kind::Ok => bucket.pace.hint(verdict),
            _ => verdict.hint(),
        };
        let failing_since = self.failing.map_or(now, |(since, _)| since);
        self.failing = (verdict.kind != Kind::Ok).then_some((failing_since, now));
        let Some(block) = block_for(answer) else {
            if answer.failed_before.is_some() {
                self.refusals.iter_mut().for_each(|it| it.note_cure(now));
            }
            self.pass(now, ticket, verdict, account);
            return Advice::default();
        };

        self.totals.1 += 1;
        let class = self.class_mut(now, ticket.class);
        class.unanswered = class.unanswered.saturating_sub(1);
        let passed = class.health.not_failed().saturating_sub(1);
        let is_own_fault =
            answer.failed_before.is_some_and(|before| passed > before) && !is_empty(&verdict.quota);
        let evidence = evidence(block, verdict, hint);
        let from = |source: u64, proof| Failure {
            source: (!is_own_fault).then_some(source),
            proof,
            ..evidence
        };

        let in_class =
            (class.health).fail(now, ticket.in_class, &from(answer.request, evidence.proof));
        let in_lane = (self.health).fail(now, ticket.in_lane, &from(ticket.class, Proof::Run));
        if let Some(account) = account {
            let sent = ticket
                .in_account
                .unwrap_or_else(|| account.send(ticket.sent_at()));
            let proof = match verdict.names_account {
                true => Proof::OneProbe,
                false => Proof::Run,
            };
            // The wait is the class's. Whether it holds for other lanes is for their probe to show.
            let failure = Failure {
                wait: None,
                ..from(answer.lane, proof)
            };
            match block == Block::Billing || verdict.names_account {
                true => drop(account.fail(now, sent, &failure)),
                false => account.forget(sent),
            }
        }

        let barrier = self.classes[&ticket.class].health.barriers(now).next();
        let barrier = barrier
            .or(self.health.barriers(now).next())
            .map(|it| it.block);
        // At a limit, sound requests too are refused again while others pass.
        let is_low = verdict.quota.iter().next().is_some() && !has_room(&verdict.quota);
        let is_heard = !is_own_fault
            || is_low
            || (self.bucket_mut(ticket.bucket())).is_some_and(|it| it.pace.hears_repeat());
        let is_telling = self.is_telling(now, verdict, [in_class, in_lane]) && is_heard;
        if !is_heard {
            self.refusals.iter_mut().for_each(|it| it.note_repeat());
        }
        let runs = is_telling.then_some((in_class, in_lane));
        self.teach_pace(now, ticket, verdict, runs, barrier == Some(Block::Outage));
        let others = self.in_flight_everywhere().saturating_sub(1);
        if let Some(ceiling) = &mut self.ceiling
            && verdict.limit == Some(Limit::Concurrency)
            && is_telling
        {
            let (number, sent) = (ticket.in_lane.number, self.totals.0);
            ceiling.cut(now, number, sent, (ticket.beside, others));
        }
        Advice {
            hint,
            paced: self.buckets.is_some(),
            blocked: barrier.is_some(),
            passed: answer.failed_before.unwrap_or(ticket.in_class.passed),
        }
    }

    /// Whether a failure says enough to slow the lane down. A real limit soon refuses again, so
    /// the weaker signs of one can wait for that.
    fn is_telling(&mut self, now: Seconds, verdict: &Verdict, runs: [Run; 2]) -> bool {
        let [for_concurrency, for_overload] = &mut self.refusals;
        match verdict.kind {
            _ if verdict.limit == Some(Limit::Concurrency) => for_concurrency.note(now, runs),
            Kind::Overloaded if verdict.wait.is_some() => for_overload.note(now, runs),
            _ => true,
        }
    }

    /// Any answer that is no failure of the provider's, a 404 too, is a sign of life.
    fn pass(
        &mut self,
        now: Seconds,
        ticket: &Ticket,
        verdict: &Verdict,
        account: Option<&mut Health>,
    ) {
        self.alive_at = now;
        let class = self.class_mut(now, ticket.class);
        class.unanswered = class.unanswered.saturating_sub(1);
        class.health.pass(ticket.in_class);
        self.health.pass(ticket.in_lane);
        if let Some((account, sent)) = account.zip(ticket.in_account) {
            account.pass(sent);
        }
        self.teach_pace(now, ticket, verdict, Some(Default::default()), false);
        if verdict.kind != Kind::Ok {
            return;
        }
        let took = now - ticket.sent_at();
        let usual = self.latency(now).unwrap_or(took);
        self.latency = Some((usual + (took - usual) * SMOOTHING, now));
        if let Some(ceiling) = &mut self.ceiling {
            let filled_slots = self.last_full >= Some(ticket.sent_at());
            ceiling.succeed(now, ticket.in_lane.number, self.totals.0, filled_slots);
            ceiling.note_accepted(ticket.beside);
        }
    }

    /// Ends a call that was dropped or never sent, and so shows nothing.
    pub fn forget(&mut self, now: Seconds, ticket: &Ticket, account: Option<&mut Health>) {
        self.unanswered_since = None;
        let class = self.class_mut(now, ticket.class);
        class.unanswered = class.unanswered.saturating_sub(1);
        class.health.forget(ticket.in_class);
        self.health.forget(ticket.in_lane);
        if let Some((account, sent)) = account.zip(ticket.in_account) {
            account.forget(sent);
        }
        self.dismiss(now, ticket, false);
    }

    fn dismiss(&mut self, now: Seconds, ticket: &Ticket, was_refused: bool) {
        if let (Some(bucket), Some((_, receipt))) =
            (self.bucket_mut(ticket.bucket()), &ticket.paced)
        {
            bucket.pace.dismiss(now, receipt, was_refused);
        }
    }

    /// Hands an answer to the bucket that it is about. `runs` are a failure's runs in its class and
    /// its lane, or `None` if the request itself is at fault.
    fn teach_pace(
        &mut self,
        now: Seconds,
        ticket: &Ticket,
        verdict: &Verdict,
        runs: Option<(Run, Run)>,
        is_down: bool,
    ) {
        let (Some(buckets), Some((left_by, receipt))) = (&mut self.buckets, &ticket.paced) else {
            return;
        };
        buckets.are_per_resource |= verdict.quota.bucket().is_some_and(|it| it.per_resource);
        let class = self.class_of(ticket.route);
        let known = self.class_mut(now, class).membership;
        let Some(buckets) = &mut self.buckets else {
            return;
        };

        let current = buckets.of(class, known);
        let accepted_at = (verdict.kind == Kind::Ok).then_some(ticket.sent_at());
        let subject = (class, ticket.route.resource);
        let mut membership = buckets.place(current, subject, known, &verdict.quota, accepted_at);
        let mut taught = runs.map(|_| buckets.of(class, membership));
        let is_refusal = verdict.kind.is_throttle() || verdict.kind == Kind::Overloaded;
        if let Some((id, runs)) = taught.zip(runs)
            && is_refusal
            && !is_empty(&verdict.quota)
        {
            let blamed = buckets.blame(now, id, class, runs);
            taught = blamed.map(|it| it.bucket());
            membership = blamed
                .filter(|it| it.bucket() != id || known.is_none())
                .or(membership);
        }

        if let Some(pace) = taught.and_then(|id| Some(&mut buckets.get_mut(id)?.pace)) {
            if taught == Some(*left_by) {
                pace.observe(now, receipt, verdict);
            } else {
                pace.advance(now);
                let receipt = pace.send(now, ticket.load, 0, receipt.is_resend);
                pace.observe(now, &receipt, verdict);
                pace.release();
            }
            if is_down {
                pace.note_outage(now);
            }
        }
        if taught != Some(*left_by) {
            self.dismiss(now, ticket, is_refusal || taught.is_some());
            // The assumption was wrong, so the next class deserves a trial soon.
            self.trial = taught.map_or(self.trial, |_| Default::default());
        }
        self.class_mut(now, class).membership = membership;
    }
}

/// The barrier that a failure is evidence for, or `None` if the provider has done its part.
fn block_for(answer: &Answer<'_>) -> Option<Block> {
    match answer.verdict.kind {
        Kind::RateLimited | Kind::SlowDown => Some(Block::Held),
        Kind::Overloaded | Kind::ServerError => Some(Block::Outage),
        Kind::QuotaExhausted => Some(Block::QuotaExhausted),
        Kind::Billing => Some(Block::Billing),
        Kind::Ok | Kind::TooLarge | Kind::Rejected => answer.is_gone.then_some(Block::Gone),
    }
}

/// A failure as evidence against its class. A wait that the provider states holds the class at
/// once, unless the headers show that other requests would pass.
fn evidence(block: Block, verdict: &Verdict, hint: Option<Duration>) -> Failure {
    let seconds = |wait: Duration| (!wait.is_zero()).then_some(wait.as_secs_f64());
    let (hint, wait) = (hint.and_then(seconds), verdict.wait.and_then(seconds));
    let (wait, lasts, is_stated) = match block {
        Block::Held => (hint, hint, hint.is_some()),
        Block::QuotaExhausted => (wait, hint, wait.is_some() || is_empty(&verdict.quota)),
        _ => (wait, None, false),
    };
    Failure {
        block,
        source: None,
        wait,
        lasts,
        proof: match is_stated && !has_room(&verdict.quota) {
            true => Proof::Stated,
            false => Proof::Run,
        },
    }
}

fn is_empty(quota: &Quota) -> bool {
    quota.iter().any(|(_, reading)| reading.remaining == 0)
}

fn has_room(quota: &Quota) -> bool {
    let mut readings = quota.iter().peekable();
    readings.peek().is_some()
        && readings.all(|(_, it)| it.remaining as f64 > it.limit.unwrap_or(0) as f64 * ROOM)
}
