//! A request's place in a batch, and the way back to its caller.

use futures_util::future::{BoxFuture, Shared};
use http::request::Parts;
use tokio::{sync::oneshot, time::Instant};

use super::Piece;
use crate::{
    engine::{Attempt, Call, Context, History, Outcome},
    message::{Cost, Progress},
    telemetry::Trace,
};

/// A batch's work. Any member that is polled moves it on, and it stops when the last is dropped.
pub(super) type Work = Shared<BoxFuture<'static, ()>>;

/// What a member does once its batch's work is done.
pub(super) enum Step<E> {
    Finish(History, Attempt, Outcome<E>),
    /// It sends its own request. The next batch may be listening for that.
    Alone(History, Option<Progress>),
    Regroup(Work, oneshot::Receiver<Self>),
}

pub(super) struct Seat<E> {
    pub(super) piece: Piece,
    pub(super) head: Parts,
    pub(super) context: Context,
    pub(super) history: History,
    pub(super) trace: Trace,
    pub(super) cost: Cost,
    pub(super) deadline: Option<Instant>,
    pub(super) joined: Instant,
    reply: oneshot::Sender<Step<E>>,
}

impl<E> Seat<E> {
    pub(super) fn new(call: &Call, piece: Piece, cost: Cost) -> (Self, oneshot::Receiver<Step<E>>) {
        let (reply, step) = oneshot::channel();
        let seat = Self {
            piece,
            head: call.request.head.clone(),
            context: call.context.clone(),
            history: call.history.clone(),
            trace: call.trace.clone(),
            cost,
            deadline: call.deadline(),
            joined: Instant::now(),
            reply,
        };
        (seat, step)
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.reply.is_closed()
    }

    /// Adds what happened to a merged call, from the state `before` it to that `after`.
    pub(super) fn record(&mut self, before: &History, after: &History) {
        let state = &mut self.history;
        state.waited += after.waited.saturating_sub(before.waited);
        state.sends += after.sends.saturating_sub(before.sends);
        state.free_sends += after.free_sends.saturating_sub(before.free_sends);
        state.unanswered += after.unanswered.saturating_sub(before.unanswered);
        state.maybe_processed |= after.maybe_processed;
        state.first_sent = state.first_sent.or(after.first_sent);
        state.has_moved |= after.has_moved;
    }

    /// Ends the request with its part of the outcome of the call that `merged` describes.
    pub(super) fn finish(mut self, merged: &Call, outcome: Outcome<E>) {
        let history = &mut self.history;
        (history.attempt_cap, history.stop) = (merged.history.attempt_cap, merged.history.stop);
        history.tried.clone_from(&merged.history.tried);
        let step = Step::Finish(self.history, merged.attempt.clone(), outcome);
        self.reply.send(step).ok();
    }

    pub(super) fn send_alone(self, listener: Option<Progress>) {
        self.reply.send(Step::Alone(self.history, listener)).ok();
    }

    /// Readies the seat for another batch. The function that comes back leads its caller there.
    pub(super) fn redirect(&mut self) -> impl FnOnce(Work) + use<E> {
        let (reply, step) = oneshot::channel();
        let old = std::mem::replace(&mut self.reply, reply);
        move |work| drop(old.send(Step::Regroup(work, step)))
    }
}
