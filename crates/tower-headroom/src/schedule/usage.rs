//! Tells the user what each call really used.

use std::sync::Arc;

use tower_headroom_core::Usage;

use super::{Lanes, Settings};
use crate::{message::Tenant, telemetry::TokenCounter};

pub(super) type UsageHook = Arc<dyn Fn(&CallUsage) + Send + Sync>;

/// The tokens that the provider reported for one call. See [`Lanes::on_usage`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallUsage {
    /// The host that answered.
    pub host: String,
    /// The model or deployment that it was sent to.
    pub model: Option<String>,
    /// Whom it was made for.
    pub tenant: Option<Tenant>,
    /// Prompt tokens, as the provider's rate limit counts them.
    pub input_tokens: u64,
    /// Generated tokens, reasoning included.
    pub output_tokens: u64,
}

/// Where one call's usage goes, once it is known.
pub(crate) struct UsageSink {
    counter: TokenCounter,
    hooks: Option<Box<(Arc<Settings>, CallUsage)>>,
}

impl UsageSink {
    pub(crate) fn new(
        lanes: &Lanes,
        counter: TokenCounter,
        (host, model): (&str, Option<&str>),
        tenant: Option<&Tenant>,
    ) -> Self {
        let hooks = (!lanes.settings.on_usage.is_empty()).then(|| {
            let call = CallUsage {
                host: host.into(),
                model: model.map(Into::into),
                tenant: tenant.cloned(),
                input_tokens: 0,
                output_tokens: 0,
            };
            Box::new((Arc::clone(&lanes.settings), call))
        });
        Self { counter, hooks }
    }

    pub(crate) fn report(&mut self, usage: Usage) {
        self.counter.count(usage);
        if let Some((settings, call)) = self.hooks.as_deref_mut() {
            (call.input_tokens, call.output_tokens) = (usage.input, usage.output);
            settings.on_usage.iter().for_each(|hook| hook(call));
        }
    }
}
