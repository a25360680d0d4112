//! Whom a request is made for.

use std::{hash::BuildHasher, num::NonZeroU32};

use compact_str::{CompactString, format_compact};
use foldhash::quality::FixedState;

/// A longer name is cut to this many bytes, and ends in a digest of the whole.
const LONGEST_NAME: usize = 128;

/// The customer, team or job that a request is made for. Put it in the request's extensions.
///
/// While requests have to wait, tenants get equal shares of the tokens, or shares in proportion to
/// their weights. What one leaves unused goes to the others. Requests without a tenant count as
/// one. The name is sent nowhere, and is in no metric.
///
/// ```
/// use std::num::NonZero;
/// use tower_headroom::Tenant;
///
/// let mut request = http::Request::new(String::new());
/// request.extensions_mut().insert(Tenant::new("acme").weight(NonZero::new(3).unwrap()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tenant {
    name: CompactString,
    pub(crate) weight: NonZeroU32,
}

impl Tenant {
    /// A tenant with a weight of 1. A name of over 128 bytes is shortened, and stays distinct.
    pub fn new(name: &str) -> Self {
        let name = match name.len() > LONGEST_NAME {
            true => format_compact!(
                "{}#{:016x}",
                &name[..name.floor_char_boundary(LONGEST_NAME)],
                FixedState::default().hash_one(name)
            ),
            false => name.into(),
        };
        let weight = NonZeroU32::MIN;
        Self { name, weight }
    }

    /// Gives it `weight` times the share of an ordinary tenant.
    #[must_use]
    pub fn weight(self, weight: NonZeroU32) -> Self {
        Self { weight, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}
