//! Turns a stack of stages into a Tower service.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tracing::Instrument;

use super::{Call, Next, Outcome};
use crate::message::{Body, Report};

/// A stack of stages with its type erased.
///
/// Its bounds are checked once, when it is built. On a `Service` impl, `'static` bounds trip the
/// compiler's higher-ranked lifetime check wherever a `BoxError` crosses an `await`.
pub(crate) struct Engine<E>(Arc<dyn Start<E>>);

trait Start<E>: Send + Sync {
    fn start(self: Arc<Self>, request: Request<Body>) -> ResponseFuture<E>;
}

impl<N: Next> Start<N::Error> for N {
    fn start(self: Arc<Self>, request: Request<Body>) -> ResponseFuture<N::Error> {
        let mut call = Call::new(request);
        // Of several of our services in one stack, the outermost speaks for the call.
        let is_outermost = call.link.is_none();
        let span = call.trace.span().filter(|_| is_outermost);
        let calling = async move {
            let mut outcome = self.send(&mut call).await;
            let totals = (call.history.sends, call.history.waited);
            if let Some(report) = outcome.as_mut().ok().and_then(Report::of_mut) {
                (report.attempts, report.waited) = totals;
            }
            if is_outermost {
                let subject = (call.workload(), call.context.started);
                call.trace.end(subject, totals, outcome.as_ref().ok());
            }
            outcome
        };
        ResponseFuture(match span {
            Some(span) => Box::pin(calling.instrument(span)),
            None => Box::pin(calling),
        })
    }
}

impl<E> Engine<E> {
    pub(crate) fn new(stages: impl Next<Error = E>) -> Self {
        Self(Arc::new(stages))
    }

    pub(crate) fn call(&self, request: Request<Body>) -> ResponseFuture<E> {
        Arc::clone(&self.0).start(request)
    }
}

impl<E> Clone for Engine<E> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// The response future of every service in this crate. Dropping it frees all that the call held.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<E>(pub(crate) BoxFuture<'static, Outcome<E>>);

impl<E> Future for ResponseFuture<E> {
    type Output = Result<Response<Body>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<E> fmt::Debug for ResponseFuture<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// Defines a layer's service: a named handle on an [`Engine`].
macro_rules! service {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It is always ready, takes a request with any body, and passes the inner service's
        /// error through. Its clones share their state.
        pub struct $name<S: tower_service::Service<http::Request<$crate::Body>>> {
            engine: $crate::engine::Engine<S::Error>,
        }

        impl<S: tower_service::Service<http::Request<$crate::Body>>> $name<S> {
            /// Returns at once. It stands in for `ServiceExt::ready`, which cannot tell which
            /// request body is meant.
            pub fn ready(&mut self) -> std::future::Ready<Result<&mut Self, S::Error>> {
                std::future::ready(Ok(self))
            }
        }

        impl<S, B> tower_service::Service<http::Request<B>> for $name<S>
        where
            S: tower_service::Service<http::Request<$crate::Body>>,
            B: http_body::Body + Send + 'static,
            B::Error: Into<tower::BoxError>,
        {
            type Response = http::Response<$crate::Body>;
            type Error = S::Error;
            type Future = $crate::ResponseFuture<S::Error>;

            fn poll_ready(
                &mut self,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Result<(), S::Error>> {
                std::task::Poll::Ready(Ok(()))
            }

            fn call(&mut self, request: http::Request<B>) -> Self::Future {
                self.engine.call(request.map($crate::Body::new))
            }
        }

        impl<S: tower_service::Service<http::Request<$crate::Body>>> Clone for $name<S> {
            fn clone(&self) -> Self {
                Self { engine: self.engine.clone() }
            }
        }

        impl<S: tower_service::Service<http::Request<$crate::Body>>> std::fmt::Debug for $name<S> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use service;
