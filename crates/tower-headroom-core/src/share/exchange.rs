//! What a process and the store say to each other.

use serde::{Deserialize, Serialize};

use super::News;
use crate::Seconds;

/// What a process tells the store about one lane.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Offer {
    /// What it is doing. None when it leaves, which gives its slots back.
    pub presence: Option<Presence>,
    /// The slots that it asks for. The store grants what the others leave of `ceiling`.
    pub slots: usize,
    /// The most calls that all processes together may have in flight.
    pub ceiling: usize,
    /// What it has found out since its last offer.
    pub news: Vec<Notice>,
}

/// Whom a piece of news concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// All of the account's lanes.
    Account,
    /// The whole lane.
    Lane,
    /// The lane's requests with one route and variant, by a digest that all processes agree on.
    Class(u64),
}

/// News for the store to keep.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// Whom it concerns.
    pub scope: Scope,
    /// What it says.
    pub news: News,
}

impl Notice {
    /// A later notice on the same topic replaces this one.
    pub fn topic(&self) -> String {
        match self.scope {
            Scope::Class(class) => format!("{class:x}:{}", self.news.topic()),
            _ => self.news.topic(),
        }
    }

    /// How long the store should keep it.
    pub fn lifetime(&self) -> Seconds {
        self.news.lifetime()
    }

    /// Whether all of the account's lanes need it.
    pub fn is_account_wide(&self) -> bool {
        self.scope == Scope::Account
    }

    /// The notice as it is read back after `age`.
    pub fn heard(self, age: Seconds) -> Heard {
        let Self { scope, news } = self;
        Heard { scope, news, age }
    }
}

/// What one process is doing on a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Presence {
    /// Its calls in flight, which hold slots whatever it is granted.
    pub in_flight: u32,
    /// Its waiting requests.
    pub queued: u32,
}

/// What a process asks of a stated limit that it shares.
///
/// The store keeps each process's latest `log` and grant. It grants `wants`, or less but at least
/// `needs`, out of what those leave of `limit`, after the `reserve` and the needs of processes that
/// have waited longer. A grant is never less than `held`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Draw {
    /// False when the process leaves, which gives its grant back.
    pub stays: bool,
    /// The whole allowance.
    pub limit: f64,
    /// How long something that is spent now counts.
    pub lasts: Seconds,
    /// Whether what is spent later counts until later, unlike in a calendar day or month.
    pub is_sliding: bool,
    /// All that the process has spent, as how much longer each amount counts, and the amount.
    pub log: Vec<(Seconds, f64)>,
    /// What it still has of its last grant.
    pub held: f64,
    /// The cost of a request that is waiting, or zero.
    pub needs: f64,
    /// What it would like to hold.
    pub wants: f64,
    /// What has to stay free for interactive work.
    pub reserve: f64,
    /// How long that request has waited.
    pub waited: Seconds,
}

/// What the store answers to a [`Draw`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Grant {
    /// What the process may now spend.
    pub held: f64,
    /// What the others have spent or hold.
    pub used_by_others: f64,
    /// How many others are using the limit.
    pub others: u32,
    /// If its needs were not met, the time until enough comes back. Otherwise zero.
    pub room_in: Seconds,
}

/// What the store answers to an [`Offer`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reply {
    /// The whole seconds on the store's clock, by which processes take turns.
    pub tick: u64,
    /// The slots granted.
    pub slots: usize,
    /// Whether the store still had this process's last presence.
    pub remembers: bool,
    /// The other live processes.
    pub peers: Vec<Peer>,
    /// The latest news on each topic, this process's own included.
    pub news: Vec<Heard>,
}

/// Another process on the lane.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// What it is doing.
    pub presence: Presence,
    /// Whether it comes before this process, in an order that all of them agree on. Peers are
    /// listed in that order.
    pub is_before: bool,
}

/// News as the store holds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Heard {
    /// Whom it concerns.
    pub scope: Scope,
    /// What was said.
    pub news: News,
    /// How long ago, by the store's clock.
    pub age: Seconds,
}
