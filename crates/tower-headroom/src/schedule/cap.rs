//! Limits of the user's own, and whom they cover.

use std::num::NonZeroU64;

use tower_headroom_core::{Unit, allowance::Period, pace::Rate};

use crate::{message::Tenant, telemetry::Label};

/// A limit of your own on spending, for everything, each account or each tenant.
///
/// It holds in every span of its period, and for all processes together where they share a store.
/// A request waits for it if its deadline allows, and otherwise gets a local
/// [`Cap`](crate::Refusal::Cap) refusal. It never falls back for a cap.
///
/// ```
/// use std::num::NonZero;
/// use tower_headroom::{Cap, QuotaPacerLayer, Rate, Unit};
///
/// let million = NonZero::new(1_000_000).unwrap();
/// let pacer = QuotaPacerLayer::new()
///     .cap(Cap::calendar_month(Unit::Tokens, million).per_tenant())
///     .cap(Cap::new(Rate::per_minute(Unit::Tokens, million)));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Cap {
    pub(super) unit: Unit,
    pub(super) amount: u64,
    pub(super) period: Period,
    pub(super) covers: Covers,
}

/// Who shares one allowance.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Covers {
    Everything,
    EachAccount,
    EachTenant,
    Tenant(Tenant),
    /// This stands for a provider's limit, so reaching it is no cap's refusal.
    EachLane(LaneFilter),
}

/// The lanes that a setting is for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LaneFilter {
    All,
    Model(String),
    Host(String),
}

impl LaneFilter {
    pub(super) fn matches(&self, lane: &Label) -> bool {
        match self {
            Self::All => true,
            Self::Model(model) => {
                let pool = lane.member.as_ref().map(|(pool, _)| &**pool);
                [lane.model.as_deref(), pool].contains(&Some(model))
            }
            Self::Host(host) => lane.host.eq_ignore_ascii_case(host),
        }
    }
}

impl Cap {
    /// Keeps all requests together within `rate`.
    pub fn new(rate: Rate) -> Self {
        let period = Period::Sliding(rate.period().as_secs_f64());
        Self::of(rate.unit(), rate.amount(), period)
    }

    /// Keeps all requests together within `amount` of `unit` from midnight to midnight, UTC.
    pub fn calendar_day(unit: Unit, amount: NonZeroU64) -> Self {
        Self::of(unit, amount.get(), Period::Day)
    }

    /// Keeps all requests together within `amount` of `unit` in each calendar month, UTC.
    pub fn calendar_month(unit: Unit, amount: NonZeroU64) -> Self {
        Self::of(unit, amount.get(), Period::Month)
    }

    fn of(unit: Unit, amount: u64, period: Period) -> Self {
        Self {
            unit,
            amount,
            period,
            covers: Covers::Everything,
        }
    }

    pub(crate) fn for_lanes(rate: Rate, filter: LaneFilter) -> Self {
        Self::new(rate).covering(Covers::EachLane(filter))
    }

    /// Gives each account the whole cap, over all its models.
    #[must_use]
    pub fn per_account(self) -> Self {
        self.covering(Covers::EachAccount)
    }

    /// Gives each [`Tenant`] the whole cap. Requests without a tenant are not counted.
    #[must_use]
    pub fn per_tenant(self) -> Self {
        self.covering(Covers::EachTenant)
    }

    /// Counts only the requests of the [`Tenant`] called `name`.
    #[must_use]
    pub fn for_tenant(self, name: &str) -> Self {
        self.covering(Covers::Tenant(Tenant::new(name)))
    }

    fn covering(self, covers: Covers) -> Self {
        Self { covers, ..self }
    }

    /// Whether it counts the requests of `tenant` apart from others'.
    pub(super) fn singles_out(&self, tenant: &Tenant) -> bool {
        match &self.covers {
            Covers::Tenant(own) => own.name() == tenant.name(),
            covers => *covers == Covers::EachTenant,
        }
    }

    /// What names it in any process, together with whom it covers.
    pub(super) fn name(&self, subject: &[u8]) -> Vec<u8> {
        let covers = match &self.covers {
            Covers::Everything => "all",
            Covers::EachAccount => "account",
            Covers::EachTenant | Covers::Tenant(_) => "tenant",
            Covers::EachLane(_) => "lane",
        };
        let (unit, amount, period) = (self.unit, self.amount, self.period);
        [
            format!("{covers} {unit} {amount} {period:?} ").as_bytes(),
            subject,
        ]
        .concat()
    }
}
