//! Says what a response means.

use std::{error::Error, sync::Arc, time::Duration};

use tower_headroom_core::response::Rule;
use tower_layer::Layer;

use crate::{
    engine::{Call, Engine, Fault, HttpService, Inner, Inspector, Next, Outcome, Stage, service},
    message::Options,
};

/// Reads each response and leaves its [`Verdict`](crate::Verdict) in a [`Report`](crate::Report).
///
/// It looks at the status, the headers and the start of the body, also for errors inside a 200 or
/// before a stream's first content. The caller still gets every byte.
///
/// The other layers classify responses by themselves. Add this one to use it alone, or to give
/// them your own rules.
///
/// ```
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::{Kind, RateLimitClassifyLayer, Report, Rule};
/// use tower_headroom_test::{Mock, Reply, chat};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let acme = Mock::new([Reply::new(403).body(r#"{"error":{"code":"acme_unpaid"}}"#)]);
/// let client = RateLimitClassifyLayer::new()
///     .rule(Rule::new(Kind::Billing).code("acme_unpaid"))
///     .layer(acme);
///
/// let response = client.oneshot(chat("small", "Hello")).await?;
/// let report = response.extensions().get::<Report>().unwrap();
/// assert_eq!(report.verdict().kind, Kind::Billing);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct RateLimitClassifyLayer {
    /// None until something is set, so that the defaults never displace another layer's rules.
    inspector: Option<Arc<Inspector>>,
    options: Options,
}

impl RateLimitClassifyLayer {
    /// A layer with the built-in rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a vendor's rule. Yours are tried in order, before the built-in ones.
    #[must_use]
    pub fn rule(self, rule: Rule) -> Self {
        self.with(|inspector| inspector.add_rule(None, rule))
    }

    /// Adds a rule that applies only to responses from `host`.
    #[must_use]
    pub fn rule_for_host(self, host: impl Into<String>, rule: Rule) -> Self {
        self.with(|inspector| inspector.add_rule(Some(host.into()), rule))
    }

    /// Declares that nothing below the layers follows redirects, as with a bare hyper client. A
    /// connection that fails then proves that the request never left, so any request is resent.
    #[must_use]
    pub fn no_redirects(self) -> Self {
        self.with(|inspector| inspector.no_redirects = true)
    }

    /// See [`HeadroomLayer::first_output_timeout`](crate::HeadroomLayer::first_output_timeout).
    #[must_use]
    pub fn first_output_timeout(mut self, timeout: Duration) -> Self {
        self.options.first_output_timeout = Some(timeout);
        self
    }

    /// See [`HeadroomLayer::stall_timeout`](crate::HeadroomLayer::stall_timeout).
    #[must_use]
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.options.stall_timeout = Some(timeout);
        self
    }

    /// Says how far a request got when the client fails with an `E`, bare or in a `BoxError`.
    ///
    /// Errors that nobody recognises count as [`Fault::Unanswered`].
    #[must_use]
    pub fn fault<E: Error + 'static>(
        self,
        judge: impl Fn(&E) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        self.with(|inspector| inspector.add_judge(judge))
    }

    /// Sets how much of a body is read, before and after decompression. The default is 64 KiB,
    /// and 1 MiB of a model's success.
    #[must_use]
    pub fn peek_limit(self, bytes: usize) -> Self {
        self.with(|inspector| inspector.limit = Some(bytes))
    }

    /// Sets how long to wait for the body of a response whose status is an error. The default
    /// is 2 s.
    #[must_use]
    pub fn peek_timeout(self, timeout: Duration) -> Self {
        self.with(|inspector| inspector.error_patience = timeout)
    }

    /// Sets how long to wait for a successful JSON body to show whether it is an answer or an
    /// error. Some providers send blank lines until they know. The default is two minutes for
    /// inference calls, and 0.25 s for others.
    #[must_use]
    pub fn answer_peek_timeout(self, timeout: Duration) -> Self {
        self.with(|inspector| inspector.answer_patience = Some(timeout))
    }

    /// Sets how long a stream's opening events are held back in case an error follows them.
    /// Content is never held back. The default is 30 s for inference calls, and 0.25 s for others.
    #[must_use]
    pub fn stream_peek_timeout(self, timeout: Duration) -> Self {
        self.with(|inspector| inspector.stream_patience = Some(timeout))
    }

    fn with(mut self, change: impl FnOnce(&mut Inspector)) -> Self {
        let usual = || Arc::new(Inspector::DEFAULT.clone());
        change(Arc::make_mut(self.inspector.get_or_insert_with(usual)));
        self
    }
}

impl<S: HttpService> Layer<S> for RateLimitClassifyLayer {
    type Service = RateLimitClassify<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimitClassify {
            engine: Engine::new(Inner::new(inner).under(self.clone())),
        }
    }
}

service! {
    /// The service of a [`RateLimitClassifyLayer`].
    RateLimitClassify
}

impl Stage for RateLimitClassifyLayer {
    fn run<N: Next>(
        &self,
        call: &mut Call,
        next: &N,
    ) -> impl Future<Output = Outcome<N::Error>> + Send {
        if self.inspector.is_some() {
            call.context.inspector.clone_from(&self.inspector);
        }
        call.context.options = call.context.options.or(self.options);
        // Alone, it waits for no request's body, but reads one that is at hand.
        if call.request.facts.is_none() {
            call.read();
        }
        next.send(call)
    }
}
