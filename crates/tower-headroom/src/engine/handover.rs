//! How a call crosses from one of our services to the next, when layers are used apart.
//!
//! Any middleware may lie between them, so the call travels in a request extension.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::request::Parts;
use parking_lot::Mutex;
use tower_headroom_core::request::{self, Facts};

use super::{
    call::{Call, Context, Prepared},
    history::{Attempt, History},
};
use crate::{message::Body, telemetry::Trace, util::digest};

#[derive(Clone)]
pub(super) struct Link(Arc<Carried>);

struct Carried {
    down: (Context, History, Trace),
    read: Option<(Source, Facts)>,
    /// See [`Call::take_routes`].
    routes_below: Arc<AtomicBool>,
    is_taken: AtomicBool,
    back: Mutex<Option<(History, Attempt, Trace)>>,
}

/// Tells one request's path and body from another's, as a service in between may change them.
///
/// A body is known by its address, which no other can take while the call further out holds it.
#[derive(Clone, Copy, PartialEq)]
struct Source {
    path: u64,
    body: (usize, usize),
}

impl Source {
    fn of(head: &Parts, body: &Body) -> Option<Self> {
        let bytes = body.buffered();
        body.is_whole().then(|| Self {
            path: digest((&head.method, head.uri.path())),
            body: (bytes.as_ptr().addr(), bytes.len()),
        })
    }
}

impl Link {
    /// The link for one send of `call`, which has `context` below.
    pub(super) fn new(call: &Call, context: Context, routes_below: &Arc<AtomicBool>) -> Self {
        let Prepared {
            head, body, facts, ..
        } = &call.request;
        Self(Arc::new(Carried {
            down: (context, call.history.clone(), call.trace.clone()),
            read: Source::of(head, body).zip(facts.clone()),
            routes_below: Arc::clone(routes_below),
            is_taken: AtomicBool::new(false),
            back: Mutex::new(None),
        }))
    }

    /// What a service further in starts from. Middleware in between may call it more than once.
    pub(super) fn take_over(&self, request: &mut Prepared) -> (Context, History, Trace) {
        self.0.is_taken.store(true, Relaxed);
        let source = Source::of(&request.head, &request.body);
        let read = self.0.read.as_ref().filter(|(it, _)| Some(*it) == source);
        request.facts = read.map(|(_, facts)| facts.clone());
        let (context, mut history, trace) = self.0.down.clone();
        if let Some((earlier, ..)) = &*self.0.back.lock() {
            (history.sends, history.unanswered) = (earlier.sends, earlier.unanswered);
            history.maybe_processed = earlier.maybe_processed;
        }
        (context, history, trace)
    }

    /// Whether one of our services further in has got the call.
    pub(super) fn is_taken(&self) -> bool {
        self.0.is_taken.load(Relaxed)
    }

    pub(super) fn hand_back(&self, call: &mut Call) {
        let (history, attempt) = (mem::take(&mut call.history), mem::take(&mut call.attempt));
        *self.0.back.lock() = Some((history, attempt, mem::take(&mut call.trace)));
    }

    /// Brings `call` up to date. Returns whether one of our services further in has had it.
    pub(super) fn take_back(&self, call: &mut Call) -> bool {
        let Some((history, mut attempt, trace)) = self.0.back.lock().take() else {
            return false;
        };
        attempt.route = attempt.route.or(call.attempt.route);
        attempt.lane = attempt.lane.or(call.attempt.lane);
        (call.history, call.attempt, call.trace) = (history, attempt, trace);
        true
    }
}

impl Call {
    /// Tells the service further out that this one can choose among the routes, so that it leaves
    /// the choice open from now on. A request that has been signed in between cannot be changed.
    pub(super) fn take_routes(&mut self) {
        if let (Some(link), Some(_)) = (&self.link, &self.context.routes) {
            let is_signed = request::is_signed(&self.request.head);
            link.0.routes_below.store(!is_signed, Relaxed);
            if is_signed {
                (self.context.routes, self.context.settled) = (None, Some((0, false)));
            }
        }
    }
}
