//! One request of a batch, and the way back to its caller.

use bytes::Bytes;
use http::request::Parts;
use tokio::{sync::oneshot, time::Instant};

use super::Piece;
use crate::{
    engine::{Attempt, Call, Context, History, Outcome},
    message::{Cost, Progress},
    telemetry::Trace,
};

/// What a batch tells the caller of one member.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Reply<E> {
    Done(History, Attempt, Outcome<E>),
    /// The caller sends its own request, and tells the next batch when that has left.
    SendAlone(History, Option<Progress>),
}

/// A copy of a waiting call, which the batch owns.
pub(super) struct Member<E> {
    pub(super) piece: Piece,
    pub(super) head: Parts,
    pub(super) body: Bytes,
    pub(super) context: Context,
    pub(super) history: History,
    pub(super) trace: Trace,
    pub(super) cost: Cost,
    pub(super) deadline: Option<Instant>,
    waiting_since: Instant,
    /// The attempts of the latest call that it was part of.
    last_attempts: u32,
    reply: oneshot::Sender<Reply<E>>,
}

impl<E> Member<E> {
    pub(super) fn new(
        call: &Call,
        piece: Piece,
        cost: Cost,
    ) -> (Self, oneshot::Receiver<Reply<E>>) {
        let (reply, receiver) = oneshot::channel();
        let member = Self {
            piece,
            head: call.request.head.clone(),
            body: call.request.body.buffered().clone(),
            context: call.context.clone(),
            history: call.history.clone(),
            trace: call.trace.clone(),
            cost,
            deadline: call.deadline(),
            waiting_since: Instant::now(),
            last_attempts: 0,
            reply,
        };
        (member, receiver)
    }

    /// Whether its caller still waits.
    pub(super) fn is_wanted(&self) -> bool {
        !self.reply.is_closed()
    }

    pub(super) fn stop_waiting(&mut self) {
        self.history.waited += self.waiting_since.elapsed();
    }

    /// Adds the sends of a call that it was part of, whose history grew from `before` to `after`.
    /// They spend none of its attempts, unless it [finishes](Self::finish) with that call.
    pub(super) fn record(&mut self, before: &History, after: &History) {
        let (history, sends) = (&mut self.history, after.sends.saturating_sub(before.sends));
        history.waited += after.waited.saturating_sub(before.waited);
        history.sends += sends;
        history.free_sends += sends;
        history.unanswered += after.unanswered.saturating_sub(before.unanswered);
        history.first_sent = history.first_sent.or(after.first_sent);
        history.has_moved |= after.has_moved;
        self.last_attempts = after.attempts().saturating_sub(before.attempts());
        self.waiting_since = Instant::now();
    }

    /// Ends the request with its part of the outcome of `call`.
    pub(super) fn finish(mut self, call: &Call, outcome: Outcome<E>) {
        let history = &mut self.history;
        history.free_sends = history.free_sends.saturating_sub(self.last_attempts);
        history.maybe_processed |= call.history.maybe_processed;
        (history.attempt_cap, history.stop) = (call.history.attempt_cap, call.history.stop);
        history.tried.clone_from(&call.history.tried);
        let reply = Reply::Done(self.history, call.attempt.clone(), outcome);
        self.reply.send(reply).ok();
    }

    pub(super) fn send_alone(mut self, next_batch: Option<Progress>) {
        self.stop_waiting();
        self.reply
            .send(Reply::SendAlone(self.history, next_batch))
            .ok();
    }
}
