//! A layer's logic, apart from Tower's plumbing.
//!
//! Each layer is a [`Stage`]. On its own it sits on the inner service; the preset stacks its
//! stages directly, so that a call through all of them is one future.

use super::{Call, Outcome};

/// Whatever lies below a stage.
pub(crate) trait Next: Send + Sync + 'static {
    type Error: Send + 'static;

    fn send(&self, call: &mut Call) -> impl Future<Output = Outcome<Self::Error>> + Send;

    /// Puts `stage` on top.
    fn under<T: Stage>(self, stage: T) -> Stacked<T, Self>
    where
        Self: Sized,
    {
        Stacked { stage, next: self }
    }
}

/// What one layer does with a call.
pub(crate) trait Stage: Send + Sync + 'static {
    fn run<N: Next>(
        &self,
        call: &mut Call,
        next: &N,
    ) -> impl Future<Output = Outcome<N::Error>> + Send;
}

pub(crate) struct Stacked<T, N> {
    stage: T,
    next: N,
}

impl<T: Stage, N: Next> Next for Stacked<T, N> {
    type Error = N::Error;

    fn send(&self, call: &mut Call) -> impl Future<Output = Outcome<N::Error>> + Send {
        self.stage.run(call, &self.next)
    }
}
