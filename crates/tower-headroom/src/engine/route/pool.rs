//! Several deployments or keys behind one model name.

use std::{collections::HashSet, error::Error, fmt, sync::Arc};

use super::Destination;
use crate::message::Origin;

/// Several deployments, regions or keys that serve one model name, so that their quotas add up.
///
/// A request that names the pool's model waits for all members at once. Of those with room it goes
/// to the lowest tier, then not to a much slower one, then to the one with the most headroom.
/// A conversation stays where its prompt is cached, and a request that refers to stored state goes
/// to the member that holds it.
///
/// ```
/// use tower::{Layer, ServiceExt};
/// use tower_headroom::{HeadroomLayer, Member, Origin, Pool, Report};
/// use tower_headroom_test::{Mock, chat};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let east = Origin::new("https://east.example.com")?.bearer("one key")?;
/// let west = Origin::new("https://west.example.com")?.bearer("another key")?;
/// let pool = Pool::new("large", [Member::new(east).name("east"), Member::new(west).tier(1)])?;
/// let client = HeadroomLayer::new().pool(pool).layer(Mock::default());
///
/// let response = client.oneshot(chat("large", "Hello")).await?;
/// assert_eq!(response.extensions().get::<Report>().unwrap().member(), Some("east"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Pool {
    pub(super) model: Arc<str>,
    pub(super) members: Arc<[Arc<Destination>]>,
}

/// One deployment or key in a [`Pool`].
///
/// It gets its own credentials, and of the request's headers only those that describe its content.
#[derive(Clone, Debug)]
pub struct Member {
    origin: Origin,
    model: Option<String>,
    name: Option<String>,
    tier: u32,
}

impl Member {
    /// The pool's model at `origin`, in tier 0.
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            model: None,
            name: None,
            tier: 0,
        }
    }

    /// Sets the model or deployment name that takes the place of the pool's, in the body or the
    /// path.
    #[must_use]
    pub fn model(self, model: impl Into<String>) -> Self {
        let model = Some(model.into());
        Self { model, ..self }
    }

    /// Sets its tier. A higher tier serves only what the lower ones have no room for.
    #[must_use]
    pub fn tier(self, tier: u32) -> Self {
        Self { tier, ..self }
    }

    /// Names it in reports and snapshots. The default is its host and its place, such as
    /// `api.example.com#2`.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        Self { name, ..self }
    }
}

impl Pool {
    /// A pool that serves the requests for `model`.
    ///
    /// # Errors
    ///
    /// If it has no members, a name is empty, or two members have one name or are the same.
    pub fn new(
        model: impl Into<String>,
        members: impl IntoIterator<Item = Member>,
    ) -> Result<Self, InvalidPool> {
        let model: Arc<str> = model.into().into();
        let invalid = |problem: String| Err(InvalidPool(format!("the pool {model:?} {problem}")));
        let (mut all, mut names, mut lanes) = (Vec::new(), HashSet::new(), HashSet::new());
        for (index, member) in members.into_iter().enumerate() {
            let host = member.origin.url().host().unwrap_or_default();
            let name: Arc<str> = (member.name)
                .unwrap_or_else(|| format!("{host}#{}", index + 1))
                .into();
            if name.is_empty() || member.model.as_deref() == Some("") {
                return invalid(format!(
                    "has an empty name or model in member {}",
                    index + 1
                ));
            }
            if !names.insert(Arc::clone(&name)) {
                return invalid(format!("has two members called {name:?}"));
            }
            let mut destination = Destination::new(
                member.model,
                Some(member.origin),
                &format!("{model} {name}"),
            );
            let deployment = destination
                .model
                .clone()
                .unwrap_or_else(|| model.to_string());
            if !lanes.insert((destination.account.as_ref().map(|it| it.0), deployment)) {
                return invalid(format!(
                    "has a duplicate: {name:?} has the URL, key and model of an earlier member"
                ));
            }
            (destination.tier, destination.member) =
                (member.tier, Some((Arc::clone(&model), name)));
            all.push(Arc::new(destination));
        }
        match () {
            () if model.is_empty() => invalid("needs a model name".into()),
            () if all.is_empty() => invalid("is empty: it has no members".into()),
            () => Ok(Self {
                members: all.into(),
                model,
            }),
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self
            .members
            .iter()
            .filter_map(|it| Some(&it.member.as_ref()?.1));
        f.debug_struct("Pool")
            .field("model", &self.model)
            .field("members", &Vec::from_iter(names))
            .finish()
    }
}

/// Why a [`Pool`] could not be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidPool(String);

impl fmt::Display for InvalidPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for InvalidPool {}
