//! Whether a lane or a limit is in touch with its store.

use crate::Seconds;

/// The least time between exchanges, however urgent.
const LEAST_INTERVAL: Seconds = 0.01;

/// The longest that a request waits for a store that neither answers nor fails.
const LONGEST_WAIT: Seconds = 1.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    /// It is idle and has left the store.
    #[default]
    Away,
    /// It has come back, and waits for its first reply.
    Joining,
    Joined,
    /// The store is out of reach.
    Alone,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Link {
    state: State,
    joined_at: Seconds,
    offered_at: Seconds,
    used_at: Seconds,
}

impl Link {
    /// The usual time between exchanges, and how long a link stays up without being used.
    pub(crate) const INTERVAL: Seconds = 0.5;

    /// Returns true if this use brings the link back, so that exchanges have to be started.
    pub(crate) fn note_use(&mut self, now: Seconds) -> bool {
        self.used_at = now;
        let was_away = self.is_away();
        if was_away {
            (self.state, self.joined_at) = (State::Joining, now);
            self.offered_at = Seconds::NEG_INFINITY;
        }
        was_away
    }

    pub(crate) fn is_away(&self) -> bool {
        self.state == State::Away
    }

    pub(crate) fn is_joined(&self) -> bool {
        self.state == State::Joined
    }

    /// The time since it came back.
    pub(crate) fn age(&self, now: Seconds) -> Seconds {
        now - self.joined_at
    }

    /// Until when requests wait for the first reply.
    pub(crate) fn joins_by(&self) -> Option<Seconds> {
        (self.state == State::Joining).then_some(self.joined_at + LONGEST_WAIT)
    }

    /// When the next exchange is due, if one is wanted every `interval`.
    pub(crate) fn exchange_at(&self, interval: Seconds) -> Seconds {
        match self.state {
            State::Joined => self.offered_at + interval.max(LEAST_INTERVAL),
            _ => self.offered_at + Self::INTERVAL,
        }
    }

    /// Notes that an exchange begins. Returns false if it is the last.
    pub(crate) fn offer(&mut self, now: Seconds, is_busy: bool) -> bool {
        self.offered_at = now;
        if !is_busy && now - self.used_at >= Self::INTERVAL {
            self.state = State::Away;
        }
        !self.is_away()
    }

    pub(crate) fn replied(&mut self) {
        self.state = State::Joined;
    }

    /// The store did not answer. With `for_good`, nothing is going to ask it again.
    pub(crate) fn lose(&mut self, for_good: bool) {
        self.state = if for_good { State::Away } else { State::Alone };
    }
}
