//! Which lane a request belongs to.

use std::{collections::HashMap, num::NonZeroU64, sync::Arc};

use http::request::Parts;
use tower_headroom_core::request;

use crate::{
    telemetry::Label,
    util::{SEED, digest},
};

/// A digest of an account.
pub(crate) type AccountKey = [u64; 2];

/// Digests of a lane's account and model. They hold no credential, and mean nothing outside this
/// process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    pub(super) account: AccountKey,
    /// Never zero, which keeps an `Option` of the key small.
    pub(super) model: NonZeroU64,
}

impl LaneKey {
    pub(crate) fn new(account: AccountKey, model: impl std::hash::Hash) -> Self {
        let model = NonZeroU64::MIN | digest(model);
        Self { account, model }
    }

    /// The digest of the account that a request's own credentials name.
    pub(crate) fn account_of(head: &Parts) -> AccountKey {
        let account = request::account_id(head, *SEED);
        [account as u64, (account >> 64) as u64]
    }

    /// The digest of an account that has `name`.
    pub(crate) fn account_named(name: &[u8]) -> AccountKey {
        [digest((0, name)), digest((1, name))]
    }
}

/// All that is needed to open a lane.
pub(crate) struct LaneName {
    pub(crate) label: Label,
    /// The account and the rest of the name in full, which are the same in any process.
    pub(crate) in_store: Option<(Vec<u8>, String)>,
}

pub(super) type NameFn = Arc<dyn Fn(&Parts, Option<&str>) -> String + Send + Sync>;
pub(super) type SplitFn = Arc<dyn Fn(&Parts) -> String + Send + Sync>;

/// How the user groups requests into lanes.
#[derive(Clone, Default)]
pub(super) struct Grouping {
    pub(super) name: Option<NameFn>,
    pub(super) split: Option<SplitFn>,
    /// For each model that shares a quota with others, the first of them.
    pub(super) aliases: HashMap<String, String>,
}

/// An account other than the request's own: its digest and its name.
pub(crate) type Account<'a> = Option<(AccountKey, &'a [u8])>;

impl Grouping {
    /// The model that stands for `model`'s lane.
    pub(super) fn model<'a>(&'a self, model: Option<&'a str>) -> Option<&'a str> {
        model.map(|model| self.aliases.get(model).map_or(model, String::as_str))
    }

    pub(super) fn key(&self, head: &Parts, account: Account<'_>, model: Option<&str>) -> LaneKey {
        let (model, part) = (
            self.model(model),
            self.split.as_ref().map(|split| split(head)),
        );
        match (account, &self.name) {
            (Some((account, _)), _) => LaneKey::new(account, (model, part)),
            // We cannot tell which of the user's lanes share an account, so each is its own.
            (None, Some(name)) => {
                LaneKey::new(LaneKey::account_named(name(head, model).as_bytes()), part)
            }
            (None, None) => LaneKey::new(LaneKey::account_of(head), (model, part)),
        }
    }

    pub(super) fn in_store(
        &self,
        head: &Parts,
        account: Account<'_>,
        model: Option<&str>,
    ) -> (Vec<u8>, String) {
        let (mut model, mut bytes) = (self.model(model), Vec::new());
        match (account, &self.name) {
            (Some((_, name)), _) => bytes.extend(name),
            (None, Some(name)) => bytes.extend(name(head, model.take()).bytes()),
            (None, None) => request::account(head, |part| bytes.extend(part)),
        }
        let part = self.split.as_ref().map(|split| split(head));
        (bytes, format!("{model:?}{part:?}"))
    }
}
