//! Whether a limit that no header describes counts requests or tokens.

use crate::{
    Unit,
    pace::{Load, log::Log, ramp::LONG_PROMPT},
};

/// Bounds the log of the odds, so that they can still turn.
const SUREST: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct UnitGuess {
    /// The kind of tokens that a refusal has named. "Too many requests" is what every limit says.
    named: Option<Unit>,
    /// The log of the odds on tokens.
    odds: f64,
}

impl UnitGuess {
    /// Long prompts meet a limit on tokens before one on requests.
    pub(super) fn new(log: &Log) -> Self {
        let odds = (2.0 * log.typical_cost(Unit::Tokens) / LONG_PROMPT).ln();
        Self { named: None, odds }
    }

    pub(super) fn name(&mut self, unit: Option<Unit>) {
        self.named = unit.filter(|it| *it != Unit::Requests).or(self.named);
    }

    /// A call was the first to be refused. Under a limit on tokens, its size made that likelier.
    pub(super) fn note_first_refused(&mut self, load: Load, log: &Log) {
        let size = log.prices.of(Unit::Tokens, load) / log.typical_cost(Unit::Tokens);
        self.odds = (self.odds + size.ln()).clamp(-SUREST, SUREST);
    }

    pub(super) fn get(&self) -> Unit {
        self.named.unwrap_or(match self.odds > 0.0 {
            true => Unit::Tokens,
            false => Unit::Requests,
        })
    }
}
