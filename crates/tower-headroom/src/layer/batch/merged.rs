//! Sends one call for a batch, and decides what its outcome means for each member.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Response, StatusCode, header};
use tokio::time::Instant;
use tower_headroom_core::Kind;

use super::{BatchKind, Piece, parts, seat::Seat};
use crate::{
    engine::{Call, History, Next},
    message::{Body, Cost, Progress, Refusal, Report},
    telemetry::savings::{self, Merge},
    util::clock,
};

/// Where the batches of one kind go.
pub(super) struct Route<N> {
    pub(super) kind: Arc<dyn BatchKind>,
    pub(super) next: Arc<N>,
}

type Seats<N> = Vec<Seat<<N as Next>::Error>>;

impl<N: Next> Route<N> {
    /// Gives each seat its next step. `listener` hears when the call is sent.
    pub(super) fn send(
        self: Arc<Self>,
        mut seats: Seats<N>,
        listener: Option<Progress>,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            seats.retain(Seat::is_wanted);
            for seat in &mut seats {
                seat.history.waited += seat.joined.elapsed();
            }
            // The most hurried member lends its head and its settings.
            let by_deadline = |seat: &&Seat<_>| (seat.deadline.is_none(), seat.deadline);
            match seats.iter().min_by_key(by_deadline) {
                Some(first) if seats.len() > 1 => {
                    let pieces: Vec<_> = seats.iter().map(|seat| seat.piece.clone()).collect();
                    let call = merged_call(first, &seats, self.kind.merge(&pieces), listener);
                    self.call(call, seats, &pieces).await;
                }
                _ => {
                    if let Some(seat) = seats.pop() {
                        seat.send_alone(listener);
                    }
                }
            }
        })
    }

    async fn call(self: Arc<Self>, mut call: Call, mut seats: Seats<N>, pieces: &[Piece]) {
        let (before, deadline) = (call.history.clone(), call.deadline());
        let outcome = self.next.send(&mut call).await;
        for seat in &mut seats {
            seat.record(&before, &call.history);
        }
        let size = seats.len();
        let merge = match outcome {
            Err(error) => {
                fail(seats, &call, error);
                Merge::Failed
            }
            Ok(response) if kind(&response) == Kind::Ok => {
                match parts::split(response, &*self.kind, pieces).await {
                    Some(parts) => {
                        let finish = |(seat, part): (Seat<_>, _)| seat.finish(&call, Ok(part));
                        seats.into_iter().zip(parts).for_each(finish);
                        Merge::Split
                    }
                    // The call was probably billed. Halving could bill each input again and again.
                    None => {
                        refund_attempts(&mut seats, &before, &call.history);
                        seats.into_iter().for_each(|seat| seat.send_alone(None));
                        Merge::Unsplittable
                    }
                }
            }
            Ok(response) if may_be_one_inputs_fault(&response) => {
                refund_attempts(&mut seats, &before, &call.history);
                let second = seats.split_off(size / 2);
                self.regroup(seats);
                self.regroup(second);
                Merge::Halved
            }
            Ok(response) => {
                let is_unsent = call.history.sends == before.sends;
                let has_time = |seat: &mut Seat<_>| can_outwait(seat, &call, deadline);
                self.regroup((seats.extract_if(.., |it| is_unsent && has_time(it))).collect());
                let copy = parts::copier(response, size).await;
                (seats.into_iter()).for_each(|seat| seat.finish(&call, Ok(copy())));
                Merge::Failed
            }
        };
        savings::merged(&call.trace, size, merge);
    }

    fn regroup(self: &Arc<Self>, mut seats: Seats<N>) {
        let now = Instant::now();
        seats.iter_mut().for_each(|seat| seat.joined = now);
        let guides: Vec<_> = seats.iter_mut().map(Seat::redirect).collect();
        let work = Arc::clone(self).send(seats, None).shared();
        guides.into_iter().for_each(|guide| guide(work.clone()));
    }
}

fn merged_call<E>(
    first: &Seat<E>,
    seats: &[Seat<E>],
    body: Bytes,
    listener: Option<Progress>,
) -> Call {
    let mut head = first.head.clone();
    // The answer has to be read here, so there is no use in having it compressed.
    head.headers.remove(header::ACCEPT_ENCODING);
    if let Some(length) = head.headers.get_mut(header::CONTENT_LENGTH) {
        *length = body.len().into();
    }
    if (seats.iter()).any(|seat| seat.head.extensions.get::<Cost>().is_some()) {
        let add = |sum: Cost, seat: &Seat<E>| Cost {
            input_tokens: sum.input_tokens.saturating_add(seat.cost.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(seat.cost.output_tokens),
        };
        (head.extensions).insert(seats.iter().fold(Cost::default(), add));
    }

    let (mut context, mut history) = (first.context.clone(), first.history.clone());
    let listeners = seats.iter().filter_map(|it| it.context.progress.clone());
    context.progress = Some(Progress::on_behalf_of(listeners.chain(listener)));
    history.number = None;
    // No member is written off more often for being merged with others.
    history.unanswered = seats
        .iter()
        .fold(0, |most, it| most.max(it.history.unanswered));
    Call::on_behalf((head, body), context, history, first.trace.clone())
}

fn kind(response: &Response<Body>) -> Kind {
    Report::of(response).map_or(Kind::Ok, |report| report.verdict.kind)
}

/// Whether smaller batches may fare better. A wrong key, URL or model fails them all alike.
fn may_be_one_inputs_fault(response: &Response<Body>) -> bool {
    let is_about_the_body = matches!(
        response.status(),
        StatusCode::OK
            | StatusCode::BAD_REQUEST
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY
    );
    kind(response) == Kind::TooLarge || kind(response) == Kind::Rejected && is_about_the_body
}

/// A call that is given up for being merged spends none of its members' attempts.
fn refund_attempts<E>(seats: &mut [Seat<E>], before: &History, after: &History) {
    for seat in seats {
        seat.history.free_sends += after.attempts().saturating_sub(before.attempts());
    }
}

/// Whether a member still has time for the wait that the batch's earliest `deadline` had not.
fn can_outwait<E>(seat: &Seat<E>, merged: &Call, deadline: Option<Instant>) -> bool {
    let Some((Refusal::Held | Refusal::Saturated | Refusal::Outage, wait)) = merged.attempt.refused
    else {
        return false;
    };
    let free_at = clock::after(Instant::now(), wait.unwrap_or(Duration::ZERO));
    (seat.deadline.zip(deadline)).is_some_and(|(own, earliest)| own > earliest && own > free_at)
}

/// An error cannot be cloned, so one member gets it and the others are told of it.
fn fail<E>(seats: Vec<Seat<E>>, merged: &Call, error: E) {
    let (size, mut error) = (seats.len(), Some(error));
    for seat in seats.into_iter().filter(Seat::is_wanted) {
        let outcome = error
            .take()
            .map_or_else(|| Ok(parts::unanswered(merged, size)), Err);
        seat.finish(merged, outcome);
    }
}
