//! One call on its way through the stages.

use std::{mem, sync::Arc, time::Duration};

use http::{Request, Response, request::Parts};
use tokio::time::Instant;
use tower_headroom_core::request::Facts;

use super::{
    Inspector,
    budget::Budgets,
    handover::Link,
    history::{Attempt, History},
    route::Routes,
};
use crate::{
    message::{Body, Deadline, Options, Progress, Refused, Status, Workload},
    schedule::LanesId,
    telemetry::Trace,
    util::clock,
};

/// The largest request body that is held in memory by default.
const REPLAY_LIMIT: usize = 64 << 20;

/// What a call comes back with. A response always carries a [`Report`](crate::Report).
pub(crate) type Outcome<E> = Result<Response<Body>, E>;

pub(crate) struct Call {
    pub(crate) request: Prepared,
    pub(crate) context: Context,
    pub(crate) history: History,
    pub(crate) attempt: Attempt,
    pub(crate) trace: Trace,
    /// The way back to our services further out, if there are any.
    pub(super) link: Option<Link>,
    /// The caller's own handle, which is told when the call is over.
    watched: Option<Progress>,
}

/// The request as it came. It stays the same from one attempt to the next.
pub(crate) struct Prepared {
    pub(crate) head: Parts,
    pub(crate) body: Body,
    /// None until it has been read.
    pub(crate) facts: Option<Facts>,
    /// A stage may want the request again, so sends take a copy.
    pub(crate) is_kept: bool,
}

/// What stages have set up for those below them.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) started: Instant,
    pub(crate) progress: Option<Progress>,
    pub(crate) inspector: Option<Arc<Inspector>>,
    pub(crate) budgets: Option<Arc<Budgets>>,
    /// Where the request can go, until that is settled for this attempt.
    pub(crate) routes: Option<Arc<Routes>>,
    /// The route that a service further out has settled on, and whether it is a fallback.
    pub(super) settled: Option<(usize, bool)>,
    /// The lanes whose permit the call holds just now.
    pub(super) admitted_by: Option<LanesId>,
    pub(super) read_ahead: Option<usize>,
}

impl Call {
    pub(crate) fn new(request: Request<Body>) -> Self {
        let (mut head, body) = request.into_parts();
        let link = head.extensions.remove::<Link>();
        let mut request = Prepared {
            head,
            body,
            facts: None,
            is_kept: false,
        };
        let handed_down = link.as_ref().map(|link| link.take_over(&mut request));
        let extensions = &request.head.extensions;
        let watched = extensions.get::<Progress>().filter(|_| link.is_none());
        let (mut context, history, trace) = handed_down.unwrap_or_else(|| {
            let context = Context {
                options: Options::default(),
                started: Instant::now(),
                progress: watched.cloned(),
                inspector: None,
                budgets: None,
                routes: None,
                settled: None,
                admitted_by: None,
                read_ahead: None,
            };
            (context, History::default(), Trace::begin(&request.head))
        });
        let options = &mut context.options;
        options.workload = extensions.get().copied().or(options.workload);
        options.deadline = extensions
            .get()
            .map(|it: &Deadline| it.0)
            .or(options.deadline);
        Self {
            watched: watched.cloned(),
            request,
            context,
            history,
            attempt: Attempt::default(),
            trace,
            link,
        }
    }

    /// A call that a layer makes for others.
    #[cfg(feature = "batch")]
    pub(crate) fn on_behalf(
        (head, body): (Parts, bytes::Bytes),
        context: Context,
        history: History,
        trace: Trace,
    ) -> Self {
        let request = Prepared {
            facts: Some(Facts::read(&head, &body)),
            head,
            body: body.into(),
            is_kept: false,
        };
        Self {
            request,
            context,
            history,
            attempt: Attempt::default(),
            trace,
            link: None,
            watched: None,
        }
    }

    /// The model that the request names.
    pub(crate) fn model(&self) -> Option<&str> {
        self.request.facts.as_ref()?.model()
    }

    /// Whether the request has been read, and `holds` of it.
    pub(crate) fn is(&self, holds: fn(&Facts) -> bool) -> bool {
        self.request.facts.as_ref().is_some_and(holds)
    }

    pub(super) fn replay_limit(&self) -> usize {
        self.context.options.replay_limit.unwrap_or(REPLAY_LIMIT)
    }

    /// Keeps the request for later stages and resends. Returns whether its body can be replayed.
    pub(crate) fn keep(&mut self) -> bool {
        self.request.is_kept = true;
        self.request.body.is_whole() && self.request.body.buffered().len() <= self.replay_limit()
    }

    pub(crate) fn workload(&self) -> Workload {
        self.context.options.workload.unwrap_or_default()
    }

    pub(crate) fn is_interactive(&self) -> bool {
        self.workload() == Workload::Interactive
    }

    /// When waiting must end. Background work has no deadline until it is first sent.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let started = self.context.started;
        let (from, wait) = match (self.context.options.deadline, self.workload()) {
            (Some(wait), _) => (started, wait),
            (None, workload @ Workload::Interactive) => (started, workload.deadline()),
            (None, workload) => (self.history.first_sent?, workload.deadline()),
        };
        Some(clock::after(from, wait))
    }

    /// Whether a wait of `wait` from now ends by the deadline.
    pub(super) fn can_wait(&self, wait: Duration) -> bool {
        (self.deadline()).is_none_or(|deadline| clock::after(Instant::now(), wait) <= deadline)
    }

    /// The route of the latest attempt, and whether it is a fallback.
    pub(super) fn route(&self) -> (usize, bool) {
        let Some(route) = self.attempt.route else {
            return self.context.settled.unwrap_or_default();
        };
        let is_fallback = match &self.context.routes {
            Some(routes) => routes.get(route).is_fallback(),
            None => self.history.tried(route).is_some_and(|it| it.is_fallback),
        };
        (route, is_fallback)
    }

    /// When the latest attempt ended. The stages share one reading of the clock.
    pub(super) fn answered_at(&mut self) -> Instant {
        *self.attempt.answered_at.get_or_insert_with(Instant::now)
    }

    pub(super) fn set_status(&self, status: Status) {
        if let Some(progress) = &self.context.progress {
            progress.set(status);
        }
    }

    /// Answers the call locally.
    pub(crate) fn refuse(&mut self, refused: Refused) -> Response<Body> {
        self.trace.refused(refused);
        self.attempt = Attempt {
            refused: Some(refused),
            ..Attempt::default()
        };
        refused.0.response(refused.1)
    }
}

impl Prepared {
    /// The request to send: a copy if it is kept, and otherwise the request itself.
    pub(super) fn take(&mut self) -> (Parts, Body) {
        let head = match self.is_kept {
            true => self.head.clone(),
            false => {
                let mut rest = Request::new(()).into_parts().0;
                (rest.method, rest.uri) = (self.head.method.clone(), self.head.uri.clone());
                mem::replace(&mut self.head, rest)
            }
        };
        let copy = self.body.try_clone();
        (
            head,
            copy.unwrap_or_else(|| mem::replace(&mut self.body, Body::spent())),
        )
    }
}

impl Drop for Call {
    /// Also when a timeout drops the call, what it has sent must count further out.
    fn drop(&mut self) {
        if let Some(link) = self.link.take() {
            link.hand_back(self);
        }
        if let Some(progress) = &self.watched {
            progress.set(Status::Done);
        }
    }
}
