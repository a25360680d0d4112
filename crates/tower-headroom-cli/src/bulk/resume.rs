//! Works out which lines are finished, and leaves the output with one record for each of them.

use std::{collections::HashMap, io};

use super::{
    input::Input,
    output::Output,
    record::{Digest, Record, Status},
};
use crate::cli::say;

/// Line numbers, at one bit each.
#[derive(Default)]
pub(crate) struct LineSet(Vec<u8>);

impl LineSet {
    pub(crate) fn contains(&self, line: u64) -> bool {
        self.0
            .get((line / 8) as usize)
            .is_some_and(|byte| byte >> (line % 8) & 1 == 1)
    }

    fn insert(&mut self, line: u64) {
        let index = (line / 8) as usize;
        self.0.resize(self.0.len().max(index + 1), 0);
        self.0[index] |= 1 << (line % 8);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) ok: u64,
    pub(crate) failed: u64,
    pub(crate) retry: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, status: Status) {
        match status {
            Status::Ok => self.ok += 1,
            Status::Failed => self.failed += 1,
            Status::Retry => self.retry += 1,
        }
    }

    pub(crate) fn finished(self) -> u64 {
        self.ok + self.failed
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    /// The lines that are not blank.
    pub(crate) total: u64,
    pub(crate) finished: LineSet,
    pub(crate) earlier: Tally,
}

pub(crate) fn plan(input: &Input, output: &mut Output) -> io::Result<Plan> {
    // Two checksums show that every result still fits its line, with no digest kept in memory.
    let (mut plan, mut in_output, mut in_input) = (Plan::default(), 0, 0);
    let is_unfinished = output.scan(|record, _| {
        plan.earlier.add(record.status);
        if record.status != Status::Retry {
            in_output += record.digest.at(record.line);
            plan.finished.insert(record.line.min(input.size()));
        }
        Ok(())
    })?;
    input.scan(|line| {
        plan.total += 1;
        if plan.finished.contains(line.number) {
            in_input += line.parse().0.digest.at(line.number);
        }
        true
    })?;

    if in_input != in_output {
        follow_edits(input, output, &mut plan)?;
    } else if is_unfinished || plan.earlier.retry > 0 {
        output.rewrite(|record| Ok((record.status != Status::Retry).then_some(record.line)))?;
    }
    Ok(plan)
}

/// Gives each result to the line that now holds its request. A success is never thrown away.
fn follow_edits(input: &Input, output: &mut Output, plan: &mut Plan) -> io::Result<()> {
    let mut index = Index::of(input)?;
    let (mut kept, mut moved, mut dropped) = (Tally::default(), 0_u64, 0_u64);
    output.rewrite(|record| {
        let line = (record.status != Status::Retry)
            .then(|| index.claim(record))
            .flatten();
        match (line, record.status) {
            (None, Status::Ok) => {
                return Err(io::Error::other(format!(
                    "the result for line {} answers a request that is not in this input, or that \
                     went to another path. Restore that line or --url, remove that result, or \
                     name another --output",
                    record.line
                )));
            }
            (None, Status::Failed) => dropped += 1,
            (_, status) => kept.add(status),
        }
        moved += u64::from(line.is_some_and(|line| line != record.line));
        Ok(line)
    })?;
    say(format_args!(
        "The input has changed. Results renumbered: {moved}. Old failures dropped: {dropped}."
    ));
    (plan.finished, plan.earlier) = (index.claimed, kept);
    Ok(())
}

struct Index {
    /// Sorted.
    lines: Vec<(Digest, u64)>,
    claimed: LineSet,
    /// For a request that stands on many lines, where the search for a free one goes on.
    cursors: HashMap<Digest, usize>,
}

impl Index {
    fn of(input: &Input) -> io::Result<Self> {
        let mut lines = Vec::new();
        input.scan(|line| {
            lines.push((line.parse().0.digest, line.number));
            true
        })?;
        lines.sort_unstable();
        Ok(Self {
            lines,
            claimed: LineSet::default(),
            cursors: HashMap::new(),
        })
    }

    /// A free line with this record's request, its own if possible.
    fn claim(&mut self, record: &Record) -> Option<u64> {
        let (digest, mut line) = (record.digest, record.line);
        if self.claimed.contains(line) || self.lines.binary_search(&(digest, line)).is_err() {
            let first = self.lines.partition_point(|(other, _)| *other < digest);
            let start = self.cursors.get(&digest).copied().unwrap_or(first);
            let free = (start..self.lines.len())
                .take_while(|at| self.lines[*at].0 == digest)
                .find(|at| !self.claimed.contains(self.lines[*at].1))?;
            if free > first {
                self.cursors.insert(digest, free);
            }
            line = self.lines[free].1;
        }
        self.claimed.insert(line);
        Some(line)
    }
}
