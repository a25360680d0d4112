//! What a caller can say about one request, in its extensions.

use std::time::Duration;

use tower_headroom_core::{Backoff, Usage};

/// Whether a person is waiting for a request. Set it on a layer or in a request's extensions.
///
/// | | Attempts | Backoff | Deadline | In the queue |
/// |---|---|---|---|---|
/// | `Background` | 8 | 1 s doubling to 60 s | 10 min from the first send | stays until its lane has had no answer for 10 min |
/// | `Interactive` | 2 | 0.25 s doubling to 2 s | 10 s from the call | goes first; refused at once if it cannot make it |
///
/// ```
/// use tower_headroom::Workload;
///
/// let mut request = http::Request::new(String::new());
/// request.extensions_mut().insert(Workload::Interactive);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Workload {
    /// A quick refusal is better than a late answer.
    Interactive,
    /// A late answer is better than none.
    #[default]
    Background,
}

impl Workload {
    /// The name used in logs and metrics: `interactive` or `background`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Interactive => "interactive",
            Self::Background => "background",
        }
    }

    pub(crate) fn attempts(self) -> u32 {
        match self {
            Self::Interactive => 2,
            Self::Background => 8,
        }
    }

    pub(crate) fn backoff(self) -> Backoff {
        let (first, longest) = match self {
            Self::Interactive => (250, 2_000),
            Self::Background => (1_000, 60_000),
        };
        Backoff::doubling(Duration::from_millis(first), Duration::from_millis(longest))
    }

    pub(crate) fn deadline(self) -> Duration {
        match self {
            Self::Interactive => Duration::from_secs(10),
            Self::Background => Duration::from_secs(600),
        }
    }
}

/// How long a request may wait, from the call, across all queues, retries and fallbacks.
///
/// It replaces the [`Workload`]'s own. It never cuts a call in flight: that is the job of
/// [`first_output_timeout`](crate::HeadroomLayer::first_output_timeout) and
/// [`stall_timeout`](crate::HeadroomLayer::stall_timeout).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(pub Duration);

/// The tokens that a request will use, for callers who know better than the estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Prompt tokens.
    pub input_tokens: u64,
    /// Tokens to set aside for the answer.
    pub output_tokens: u64,
}

impl From<Cost> for Usage {
    fn from(cost: Cost) -> Self {
        Self {
            input: cost.input_tokens,
            output: cost.output_tokens,
        }
    }
}

/// Marks a request as harmless to repeat, here or on a fallback, even if it may have been
/// processed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SafeToResend;

/// A layer's settings for requests that bring none. The outermost layer to set one wins.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) workload: Option<Workload>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) first_output_timeout: Option<Duration>,
    pub(crate) stall_timeout: Option<Duration>,
    pub(crate) replay_limit: Option<usize>,
    pub(crate) read_timeout: Option<Duration>,
    pub(crate) max_reading_bytes: Option<usize>,
}

impl Options {
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            workload: self.workload.or(other.workload),
            deadline: self.deadline.or(other.deadline),
            first_output_timeout: self.first_output_timeout.or(other.first_output_timeout),
            stall_timeout: self.stall_timeout.or(other.stall_timeout),
            replay_limit: self.replay_limit.or(other.replay_limit),
            read_timeout: self.read_timeout.or(other.read_timeout),
            max_reading_bytes: self.max_reading_bytes.or(other.max_reading_bytes),
        }
    }
}

/// The setters of a layer with an `options` field.
macro_rules! option_setters {
    () => {
        /// Sets the [`Workload`](crate::Workload) of requests that name none, for this layer and
        /// those below it. The default is background.
        #[must_use]
        pub fn workload(mut self, workload: $crate::Workload) -> Self {
            self.options.workload = Some(workload);
            self
        }

        /// Sets the [`Deadline`](crate::Deadline) of requests that name none, for this layer and
        /// those below it. The default is the workload's.
        #[must_use]
        pub fn deadline(mut self, deadline: std::time::Duration) -> Self {
            self.options.deadline = Some(deadline);
            self
        }

        /// Sets how long an attempt may take until its first output. It then counts as unanswered,
        /// and is resent or moved if that is safe. If not, the caller gets a local 504.
        ///
        /// The default is 10 minutes for inference calls, and no limit for others.
        #[must_use]
        pub fn first_output_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.first_output_timeout = Some(timeout);
            self
        }

        /// Sets how long an answer may pause between outputs. Its body then ends with an error.
        /// Pings do not count as output.
        ///
        /// The default is 10 minutes for inference calls, and no limit for others.
        #[must_use]
        pub fn stall_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.stall_timeout = Some(timeout);
            self
        }

        /// Sets the largest request body that is held in memory, for this layer and those below
        /// it. A larger one is sent once, whole and unread. The default is 64 MiB.
        #[must_use]
        pub fn replay_limit(mut self, bytes: usize) -> Self {
            self.options.replay_limit = Some(bytes);
            self
        }

        /// Sets how long a request's body is read. One that has been silent for all that time is
        /// refused. One that is still coming is sent once, as it comes. The default is 30 s.
        #[must_use]
        pub fn read_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.read_timeout = Some(timeout);
            self
        }

        /// Sets how many bytes of unfinished request bodies the process may hold. Beyond that, a
        /// body of over 1 MiB is sent once, as it comes. The default is 256 MiB.
        #[must_use]
        pub fn max_reading_bytes(mut self, bytes: usize) -> Self {
            self.options.max_reading_bytes = Some(bytes);
            self
        }
    };
}

pub(crate) use option_setters;
