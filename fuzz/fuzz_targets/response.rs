//! Reads a run of responses, and teaches their verdicts to a lane.
//!
//! Responses are parted by `\n--\n`. Each starts with its status, the milliseconds that it took and
//! the tokens that it used.
#![no_main]

use std::num::NonZeroUsize;

use headroom_fuzz::{Message, split_once};
use http::StatusCode;
use tower_headroom_core::{
    Estimate, Seconds, Usage,
    health::{Applicant, Health},
    lane::{Answer, Lane, Path, Route},
    pace::Load,
    response::Peek,
};

/// Calls that leave together, so that some answers are old news when they come.
const TOGETHER: usize = 2;

/// A request that has asked this often without leaving or giving up is spinning.
const MOST_WAITS: usize = 10_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut run = Run::default();
    run.lane.start_pacing();
    run.lane.set_ceiling(NonZeroUsize::MAX);
    let mut rest = input;
    while !rest.is_empty() {
        let response;
        (response, rest) = split_once(rest, b"\n--\n").unwrap_or((rest, b""));
        run.exchange(response);
    }
});

#[derive(Default)]
struct Run {
    lane: Lane,
    account: Health,
    requests: u64,
    now: Seconds,
}

impl Run {
    fn exchange(&mut self, response: &[u8]) -> Option<()> {
        let message = Message::read(response)?;
        let mut words = message.first_line.split(' ');
        let status: StatusCode = words.next()?.parse().ok()?;
        let mut number = || words.next().and_then(|word| word.parse::<u64>().ok());
        let latency = number().unwrap_or(0).min(3_600_000) as f64 / 1000.0;
        let tokens = number().unwrap_or(0);
        let verdict = message.verdict(status, Peek::DEFAULT_LIMIT);

        let (input, max_output) = (tokens % 100_000, Some(tokens));
        let load = Load::from(Estimate { input, max_output });
        let route = Route {
            class: tokens % 3,
            resource: tokens % 5,
        };
        let tickets = [(); TOGETHER].map(|()| {
            let path = self.wait_for_turn(route, load);
            self.lane
                .send(self.now, path, load, false, Some(&mut self.account))
        });
        for ticket in tickets.iter().rev() {
            (self.now, self.requests) = (self.now + latency, self.requests + 1);
            let answer = Answer {
                verdict: &verdict,
                request: self.requests,
                failed_before: None,
                is_gone: verdict.model_gone,
                lane: 0,
            };
            let (lane, now) = (&mut self.lane, self.now);
            lane.observe(now, ticket, &answer, Some(&mut self.account));
            let (input, output) = (tokens, tokens / 2);
            lane.settle(ticket, Usage { input, output });
            lane.release(now, ticket);
        }
        for level in self.lane.levels(self.now) {
            assert!(level.per_second.is_none_or(f64::is_finite), "{level:?}");
        }
        Some(())
    }

    /// Lets time pass until the lane has room. A request that it turns away leaves all the same.
    fn wait_for_turn(&mut self, route: Route, load: Load) -> Path {
        let who = Applicant {
            interactive: false,
            arrived: self.now,
            deadline: None,
            is_among_resends: false,
            failures: 0,
            spare_attempts: None,
        };
        for _ in 0..MOST_WAITS {
            let path = self.lane.path(self.now, route);
            let loads = (load, Load::default());
            let prospect = self
                .lane
                .prospect(self.now, path, &who, loads, Some(&self.account));
            let ask_at = prospect.blocked.map_or(self.now, |it| it.ask_at);
            let waits = [prospect.room_at, prospect.turn_at, ask_at];
            assert!(waits.iter().all(|it| it.is_finite()), "{prospect:?}");
            let until = waits.into_iter().fold(self.now, f64::max);
            if until <= self.now || prospect.blocked.is_some_and(|it| it.hope_at.is_infinite()) {
                return path;
            }
            self.now = until;
        }
        panic!("the lane keeps asking for another wait");
    }
}
