//! Sends one call for a batch, and decides what its outcome means for each member.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::{Response, header};
use tokio::time::{Instant, sleep_until};
use tower_headroom_core::Kind;

use super::{BatchKind, Piece, member::Member, parts};
use crate::{
    engine::{Call, Next, Outcome},
    message::{Body, Cost, Progress, Refusal, Report, Stop},
    telemetry::savings::{self, Merge},
    util::clock,
};

/// After a server error, up to this many members are tried alone. If all fail, it is an outage.
const PROBES: usize = 3;

/// Members have no body of their own to put a timeout on, so a merged call always has one.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Sends the batches of one kind.
pub(super) struct Merger<N> {
    pub(super) kind: Arc<dyn BatchKind>,
    pub(super) next: Arc<N>,
}

type Members<N> = Vec<Member<<N as Next>::Error>>;

/// Why some members are sent together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Round {
    First,
    /// They are half of a batch that seems to hold a bad input.
    Half,
    /// Their server error seems to be an outage, so it is now retried as usual.
    Outage,
}

/// What probes have shown of a server error.
#[derive(PartialEq)]
enum Finding {
    BadInput,
    Outage,
    OutOfTime,
}

impl<N: Next> Merger<N> {
    /// Replies to each member. `next_batch` is told when the call has left.
    pub(super) fn send(
        &self,
        mut members: Members<N>,
        next_batch: Option<Progress>,
        round: Round,
    ) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            members.retain(Member::is_wanted);
            if members.len() > 1 {
                let (call, outcome) = self.call(&mut members, next_batch, round).await;
                self.distribute(members, call, outcome, round).await;
            } else if let Some(only) = members.pop() {
                only.send_alone(next_batch);
            }
        })
    }

    /// Makes one call for one or more members, and records it in each.
    async fn call(
        &self,
        members: &mut [Member<N::Error>],
        next_batch: Option<Progress>,
        round: Round,
    ) -> (Call, Outcome<N::Error>) {
        members.iter_mut().for_each(Member::stop_waiting);
        let body = match &*members {
            [only] => only.body.clone(),
            _ => self.kind.merge(&pieces(members)),
        };
        let mut call = merged_call(members, body, next_batch);
        call.history.returns_server_error = round != Round::Outage;
        let before = call.history.clone();
        let outcome = self.next.send(&mut call).await;
        members
            .iter_mut()
            .for_each(|it| it.record(&before, &call.history));
        (call, outcome)
    }

    async fn distribute(
        &self,
        mut members: Members<N>,
        call: Call,
        outcome: Outcome<N::Error>,
        round: Round,
    ) {
        let size = members.len();
        let ended = |merge| savings::merged(&call.trace, size, merge);
        let mut response = match outcome {
            Ok(response) => response,
            Err(error) => {
                ended(Merge::Failed);
                return fail(members, &call, error);
            }
        };
        if kind(&response) == Kind::Ok {
            let Some(parts) = parts::split(response, &*self.kind, &pieces(&members)).await else {
                // The call was probably billed. Halving could bill each input again and again.
                ended(Merge::Unsplittable);
                return members.into_iter().for_each(|it| it.send_alone(None));
            };
            ended(Merge::Split);
            let answered = members.into_iter().zip(parts);
            return answered.for_each(|(member, part)| member.finish(&call, Ok(part)));
        }

        parts::read_failure(&mut response).await;
        let is_small_half = round == Round::Half && size <= 2 * PROBES;
        if is_small_half && call.may_blame_input(&response) && stated_wait(&response).is_zero() {
            // So few may well be mostly bad, which probes would take for an outage.
            ended(Merge::Halved);
            return members.into_iter().for_each(|it| it.send_alone(None));
        }
        let finding = match call.may_blame_input(&response) {
            true => Some(
                self.probe(&mut members, &response, call.deadline(), round)
                    .await,
            ),
            false => rejects_an_input(&response).then_some(Finding::BadInput),
        };
        if finding == Some(Finding::BadInput) {
            ended(Merge::Halved);
            let second = members.split_off(members.len() / 2);
            // Every waiting caller polls this, so a half is polled only when it has been woken.
            let halves = [members, second].map(|half| self.send(half, None, Round::Half));
            return FuturesUnordered::from_iter(halves).collect().await;
        }

        ended(Merge::Failed);
        if round != Round::Outage && !call.history.returns_server_error {
            // The retry layer has not spent the call's attempts.
            match finding {
                Some(Finding::OutOfTime) => Stop::Deadline.mark(&mut response),
                _ => return self.send(members, None, Round::Outage).await,
            }
        }
        let patient = members
            .extract_if(.., |it| can_outwait(it, &call))
            .collect();
        let (head, body) = response.into_parts();
        for member in members {
            let mut copy = parts::respond(&head, body.buffered().clone(), size);
            // Only its broken end shows that such a 200 has failed.
            if head.status.is_success() && body.has_failed() {
                copy.headers_mut().remove(http::header::CONTENT_LENGTH);
                copy.body_mut().cut_off();
            }
            member.finish(&call, Ok(copy));
        }
        self.send(patient, None, round).await;
    }

    /// Tells a bad input from an outage, by sending a few members alone, one after another. Those
    /// that meet a server error too stay among the `members`.
    async fn probe(
        &self,
        members: &mut Members<N>,
        failure: &Response<Body>,
        deadline: Option<Instant>,
        round: Round,
    ) -> Finding {
        // Spread out, since bad inputs often stand side by side, and others in the last round.
        let (size, offset) = (members.len(), usize::from(round != Round::Outage));
        let count = PROBES.min(size);
        let mut picks = (0..count).map(|nth| (2 * nth + offset) * size / (2 * count));
        let mut hint = stated_wait(failure);
        loop {
            // Once the provider has been seen to work, only a wait is held to the deadline.
            let at = clock::after(Instant::now(), hint);
            if deadline.is_some_and(|it| at > it) && !(round == Round::Half && hint.is_zero()) {
                return Finding::OutOfTime;
            }
            sleep_until(at).await;
            let Some(index) = picks.next() else {
                return Finding::Outage;
            };
            match self
                .call(&mut members[index..=index], None, Round::First)
                .await
            {
                (call, Ok(response)) if call.may_blame_input(&response) => {
                    hint = stated_wait(&response)
                }
                (call, outcome) => {
                    let kind = outcome.as_ref().map(kind);
                    let provider_works = matches!(kind, Ok(Kind::Ok | Kind::Rejected));
                    members.remove(index).finish(&call, outcome);
                    return if provider_works {
                        Finding::BadInput
                    } else {
                        Finding::Outage
                    };
                }
            }
        }
    }
}

fn pieces<E>(members: &[Member<E>]) -> Vec<Piece> {
    members.iter().map(|it| it.piece.clone()).collect()
}

fn merged_call<E>(members: &[Member<E>], body: Bytes, next_batch: Option<Progress>) -> Call {
    // The member with the earliest deadline lends its head and its settings.
    let by_deadline = |it: &&Member<E>| (it.deadline.is_none(), it.deadline);
    let first = members
        .iter()
        .min_by_key(by_deadline)
        .expect("a call has a member");
    let mut head = first.head.clone();
    // The answer has to be read here, so there is no use in having it compressed.
    head.headers.remove(header::ACCEPT_ENCODING);
    if let Some(length) = head.headers.get_mut(header::CONTENT_LENGTH) {
        *length = body.len().into();
    }
    if members
        .iter()
        .any(|it| it.head.extensions.get::<Cost>().is_some())
    {
        let add = |sum: Cost, member: &Member<E>| Cost {
            input_tokens: sum.input_tokens.saturating_add(member.cost.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(member.cost.output_tokens),
        };
        head.extensions
            .insert(members.iter().fold(Cost::default(), add));
    }

    let (mut context, mut history) = (first.context.clone(), first.history.clone());
    let watchers = members.iter().filter_map(|it| it.context.progress.clone());
    context.progress = Some(Progress::on_behalf_of(watchers.chain(next_batch)));
    context.options.stall_timeout.get_or_insert(STALL_TIMEOUT);
    history.number = None;
    // Merging must not let any member go unanswered more often than it could alone.
    history.unanswered = members
        .iter()
        .fold(0, |most, it| most.max(it.history.unanswered));
    Call::on_behalf((head, body), context, history, first.trace.clone())
}

fn kind(response: &Response<Body>) -> Kind {
    Report::of(response).map_or(Kind::Ok, |report| report.verdict.kind)
}

fn stated_wait(response: &Response<Body>) -> Duration {
    Report::of(response)
        .and_then(|it| it.verdict.hint())
        .unwrap_or_default()
}

/// Whether smaller batches may fare better. A wrong key, URL or model fails them all alike.
fn rejects_an_input(response: &Response<Body>) -> bool {
    let is_about_the_body = matches!(response.status().as_u16(), 200 | 400 | 413 | 422 | 500);
    kind(response) == Kind::TooLarge || kind(response) == Kind::Rejected && is_about_the_body
}

/// Whether a member has time for the wait that made the merged call miss its earlier deadline.
fn can_outwait<E>(member: &Member<E>, merged: &Call) -> bool {
    let Some((Refusal::Held | Refusal::Saturated | Refusal::Outage, wait)) = merged.attempt.refused
    else {
        return false;
    };
    let free_at = clock::after(Instant::now(), wait.unwrap_or_default());
    (member.deadline.zip(merged.deadline()))
        .is_some_and(|(own, earliest)| own > earliest.max(free_at))
}

/// An error cannot be cloned, so one member gets it and the others are told of it.
fn fail<E>(members: Vec<Member<E>>, merged: &Call, error: E) {
    let (size, mut error) = (members.len(), Some(error));
    for member in members.into_iter().filter(Member::is_wanted) {
        let outcome = error
            .take()
            .map_or_else(|| Ok(parts::unanswered(merged, size)), Err);
        member.finish(merged, outcome);
    }
}
