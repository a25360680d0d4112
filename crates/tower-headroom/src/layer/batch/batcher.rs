//! One request's way through the batch layer.

use std::sync::Arc;

use parking_lot::Mutex;
use tower_headroom_core::request::{self, Facts};

use super::{
    BatchKind, BatchLayer, Limits, Piece,
    kind::Embeddings,
    line::{Line, Size},
    merged::Route,
    seat::{Seat, Step},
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
    routes: Vec<Arc<Route<N>>>,
    lines: Mutex<Table<Class, Line<N::Error>>>,
    held: Arc<Occupancy>,
    lanes: Option<Lanes>,
    limits: Limits,
}

/// What requests must have in common to be merged.
#[derive(PartialEq, Eq, Hash)]
struct Class {
    request: Fingerprint,
    route: usize,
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
        let route = |kind| {
            let next = Arc::clone(&next);
            Arc::new(Route { kind, next })
        };
        let kinds = layer.kinds.iter().cloned().chain([built_in]);
        Self {
            routes: kinds.map(route).collect(),
            next,
            lines: Mutex::new(Table::default()),
            held: Arc::clone(&layer.held),
            lanes,
            limits: layer.limits,
        }
    }

    /// The request's route and its piece, if it can share a call.
    fn read(&self, call: &Call) -> Option<(usize, Piece)> {
        let (head, body) = (&call.request.head, call.request.body.buffered());
        // A signature or an idempotency key stands for this one body.
        if !call.request.body.is_whole()
            || head.headers.contains_key(IDEMPOTENCY_KEY)
            || request::is_signed(head)
        {
            return None;
        }
        let mut routes = self.routes.iter().enumerate();
        let (route, mut piece) = routes.find_map(|(i, it)| Some((i, it.kind.read(head, body)?)))?;
        piece.tokens = cost(call).input_tokens;
        (!Size::default().plus(&piece).is_full(&self.limits)).then_some((route, piece))
    }

    fn class(&self, call: &Call, route: usize, piece: &Piece) -> Class {
        Class {
            request: Fingerprint::of(call, piece.shared(), self.lanes.as_ref()),
            route,
            workload: call.workload(),
            deadline: (call.context.options.deadline).map(|wait| wait.as_millis().max(1).ilog2()),
            safe_to_resend: call.request.head.extensions.get::<SafeToResend>().is_some(),
            tenant: call.request.head.extensions.get().cloned(),
        }
    }

    /// Joins a batch. Without an outcome, the request is to be sent by itself.
    async fn ride(&self, call: &mut Call, route: usize, piece: Piece) -> Option<Outcome<N::Error>> {
        let Some(_space) = self
            .held
            .reserve(call.request.body.buffered().len(), self.limits.held)
        else {
            return Some(Ok(call.refuse((Refusal::QueueFull, None))));
        };
        let class = self.class(call, route, &piece);
        let (seat, mut step) = Seat::new(call, piece, cost(call));
        let route = Arc::clone(&self.routes[route]);
        let send = move |seats, listener| route.send(seats, Some(listener));
        let (mut work, _ticket) = (self.lines.lock())
            .entry(class, Line::new, Line::is_in_use)
            .join(seat, &self.limits, send);
        loop {
            work.await;
            match step.await.ok()? {
                Step::Regroup(next_work, next_step) => (work, step) = (next_work, next_step),
                Step::Finish(history, attempt, outcome) => {
                    (call.history, call.attempt) = (history, attempt);
                    return Some(outcome);
                }
                Step::Alone(history, listener) => {
                    let listeners = call.context.progress.take().into_iter().chain(listener);
                    call.context.progress = Some(Progress::on_behalf_of(listeners));
                    call.history = history;
                    return None;
                }
            }
        }
    }
}

impl<N: Next> Next for Batcher<N> {
    type Error = N::Error;

    async fn send(&self, call: &mut Call) -> Outcome<N::Error> {
        let outer_progress = call.context.progress.clone();
        // Boxed, so that requests of other kinds are not as large as those that are merged.
        if let Some((route, piece)) = self.read(call)
            && let Some(outcome) = Box::pin(self.ride(call, route, piece)).await
        {
            return outcome;
        }
        let outcome = self.next.send(call).await;
        call.context.progress = outer_progress;
        outcome
    }
}

fn cost(call: &Call) -> Cost {
    call.request
        .head
        .extensions
        .get()
        .copied()
        .unwrap_or_else(|| {
            let estimate = call
                .request
                .facts
                .as_ref()
                .map(Facts::estimate)
                .unwrap_or_default();
            Cost {
                input_tokens: estimate.input,
                output_tokens: estimate.max_output.unwrap_or_default(),
            }
        })
}
