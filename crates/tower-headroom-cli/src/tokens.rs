//! Totals of the tokens that providers have reported.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use indicatif::HumanCount;

#[derive(Debug, Default)]
pub(crate) struct Tokens {
    input: AtomicU64,
    output: AtomicU64,
}

impl Tokens {
    pub(crate) fn add(&self, input: u64, output: u64) {
        self.input.fetch_add(input, Relaxed);
        self.output.fetch_add(output, Relaxed);
    }
}

impl fmt::Display for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [input, output] = [&self.input, &self.output].map(|sum| HumanCount(sum.load(Relaxed)));
        write!(f, "{input} in, {output} out")
    }
}
