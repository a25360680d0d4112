//! One request's way through the batch layer.

use std::sync::Arc;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tower_headroom_core::request::{self, Facts};

use super::{
    BatchKind, BatchLayer, Limits, Piece,
    collector::{Collector, Size},
    kind::Embeddings,
    member::{Member, Reply},
    merger::{Merger, Round},
};
use crate::{
    engine::{Call, Next, Outcome},
    layer::fingerprint::Fingerprint,
    message::{Cost, IDEMPOTENCY_KEY, Progress, Refusal, SafeToResend, Tenant, Workload},
    schedule::Lanes,
    util::{occupancy::Occupancy, table::Table},
};

/// It owns what lies below, unlike a stage, because a merged call may outlive any one request.
pub(crate) struct Batcher<N: Next> {
    next: Arc<N>,
    mergers: Vec<Arc<Merger<N>>>,
    collectors: Mutex<Table<Class, Collector<N::Error>>>,
    held: Arc<Occupancy>,
    lanes: Option<Lanes>,
    limits: Limits,
}

/// What requests must have in common to be merged.
#[derive(PartialEq, Eq, Hash)]
struct Class {
    request: Fingerprint,
    kind: usize,
    workload: Workload,
    /// The power of two of a stated deadline, so that a batch's earliest is near all the others.
    deadline: Option<u32>,
    safe_to_resend: bool,
    tenant: Option<Tenant>,
}

impl<N: Next> Batcher<N> {
    pub(super) fn new(layer: &BatchLayer, next: N, lanes: Option<Lanes>) -> Self {
        let next = Arc::new(next);
        let built_in: Arc<dyn BatchKind> = Arc::new(Embeddings);
        let merger = |kind| {
            let next = Arc::clone(&next);
            Arc::new(Merger { kind, next })
        };
        let kinds = layer.kinds.iter().cloned().chain([built_in]);
        Self {
            mergers: kinds.map(merger).collect(),
            next,
            collectors: Mutex::new(Table::default()),
            held: Arc::clone(&layer.held),
            lanes,
            limits: layer.limits,
        }
    }

    /// The index of the request's kind, and its piece, if it can share a call.
    fn read(&self, call: &Call) -> Option<(usize, Piece)> {
        let (head, body) = (&call.request.head, call.request.body.buffered());
        // A signature or an idempotency key stands for this one body.
        if !call.request.body.is_whole()
            || head.headers.contains_key(IDEMPOTENCY_KEY)
            || request::is_signed(head)
        {
            return None;
        }
        let mut mergers = self.mergers.iter().enumerate();
        let (kind, mut piece) = mergers.find_map(|(i, it)| Some((i, it.kind.read(head, body)?)))?;
        piece.tokens = cost(call).input_tokens;
        (!Size::default().plus(&piece).is_full(&self.limits)).then_some((kind, piece))
    }

    fn class(&self, call: &Call, kind: usize, piece: &Piece) -> Class {
        Class {
            request: Fingerprint::of(call, piece.shared(), self.lanes.as_ref()),
            kind,
            workload: call.workload(),
            deadline: (call.context.options.deadline).map(|wait| wait.as_millis().max(1).ilog2()),
            safe_to_resend: call.request.head.extensions.get::<SafeToResend>().is_some(),
            tenant: call.request.head.extensions.get().cloned(),
        }
    }

    /// Joins a batch. Without an outcome, the request is to be sent by itself.
    async fn join(&self, call: &mut Call, kind: usize, piece: Piece) -> Option<Outcome<N::Error>> {
        let bytes = call.request.body.buffered().len();
        let Some(_reservation) = self.held.reserve(bytes, self.limits.held) else {
            return Some(Ok(call.refuse((Refusal::QueueFull, None))));
        };
        let class = self.class(call, kind, &piece);
        let (member, reply) = Member::new(call, piece, cost(call));
        let merger = Arc::clone(&self.mergers[kind]);
        let send = move |members, next_batch| async move {
            merger.send(members, Some(next_batch), Round::First).await;
        };
        let (task, _membership) = (self.collectors.lock())
            .entry(class, Collector::new, Collector::is_in_use)
            .join(member, &self.limits, send);
        // The task may go on for other members after this one has its reply.
        let reply = match select(reply, task).await {
            Either::Left((reply, _)) => reply,
            Either::Right(((), reply)) => reply.await,
        };
        match reply.ok()? {
            Reply::Done(history, attempt, outcome) => {
                (call.history, call.attempt) = (history, attempt);
                Some(outcome)
            }
            Reply::SendAlone(history, next_batch) => {
                let watchers = call.context.progress.take().into_iter().chain(next_batch);
                call.context.progress = Some(Progress::on_behalf_of(watchers));
                call.history = history;
                None
            }
        }
    }
}

impl<N: Next> Next for Batcher<N> {
    type Error = N::Error;

    async fn send(&self, call: &mut Call) -> Outcome<N::Error> {
        let outer_progress = call.context.progress.clone();
        // Boxed, so that requests of other kinds are not as large as those that are merged.
        if let Some((kind, piece)) = self.read(call)
            && let Some(outcome) = Box::pin(self.join(call, kind, piece)).await
        {
            return outcome;
        }
        let outcome = self.next.send(call).await;
        call.context.progress = outer_progress;
        outcome
    }
}

fn cost(call: &Call) -> Cost {
    let estimate = call
        .request
        .facts
        .as_ref()
        .map(Facts::estimate)
        .unwrap_or_default();
    call.request.head.extensions.get().copied().unwrap_or(Cost {
        input_tokens: estimate.input,
        output_tokens: estimate.max_output.unwrap_or_default(),
    })
}
