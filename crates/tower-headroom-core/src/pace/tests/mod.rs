//! The pacer's parts, each by itself. The whole stack is tested in the other crates.

mod loss;
mod meter;
mod shape;

use super::{Demand, Load, Pace, log::Log, ramp::Ramp};
use crate::{Estimate, Kind, Seconds, Unit, Verdict};

/// How long a refusal takes to come back.
const ROUND_TRIP: Seconds = 0.04;

fn one_call() -> Load {
    Estimate::default().into()
}

fn room_at(pace: &Pace, now: Seconds) -> Seconds {
    let demand = Demand {
        load: one_call(),
        ahead: Load::default(),
        may_use_reserve: false,
        attempts: None,
    };
    pace.room_at(now, demand)
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value - expected).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}

/// Keeps a backlog in front of `limiter`, which is given the time and the calls that it is serving.
/// Returns when each call left, and whether it was accepted.
fn drive(
    pace: &mut Pace,
    (start, end): (Seconds, Seconds),
    latency: Seconds,
    mut limiter: impl FnMut(Seconds, usize) -> Verdict,
) -> Vec<(Seconds, bool)> {
    const TICK: Seconds = 0.002;
    const WORKERS: usize = 300;
    let (mut calls, mut in_flight) = (Vec::new(), Vec::<(Seconds, _, Verdict)>::new());
    for tick in (start / TICK) as u32..(end / TICK) as u32 {
        let now = f64::from(tick) * TICK;
        for (_, receipt, verdict) in in_flight.extract_if(.., |(at, ..)| *at <= now) {
            pace.observe(now, &receipt, &verdict);
            pace.release();
        }
        pace.advance(now);
        while room_at(pace, now).max(pace.turn_at(false)) <= now
            && in_flight.len() < pace.slots(now).unwrap_or(WORKERS)
        {
            let serving = in_flight.iter().filter(|it| it.2.kind == Kind::Ok).count();
            let verdict = limiter(now, serving);
            let accepted = verdict.kind == Kind::Ok;
            let receipt = pace.send(now, one_call(), in_flight.len(), false);
            in_flight.push((
                now + if accepted { latency } else { ROUND_TRIP },
                receipt,
                verdict,
            ));
            calls.push((now, accepted));
        }
    }
    calls
}

/// The calls that were accepted, and those that were refused.
fn counts(calls: &[(Seconds, bool)]) -> (f64, f64) {
    let accepted = calls.iter().filter(|(_, accepted)| *accepted).count();
    (accepted as f64, (calls.len() - accepted) as f64)
}

fn verdict(accepted: bool) -> Verdict {
    Verdict::new(if accepted {
        Kind::Ok
    } else {
        Kind::RateLimited
    })
}

#[test]
fn a_refusal_counts_only_for_the_calls_after_it_whenever_it_comes_back() {
    let mut log = Log::default();
    let marks = [0.0, 1.0, 2.0, 3.0, 4.0].map(|at| log.record(at, one_call(), true));
    log.refund(marks[3], one_call());
    log.refund(marks[1], one_call());
    let totals = marks.map(|mark| log.spent(Unit::Requests, log.at(-1.0), mark));
    assert_eq!(totals, [1.0, 1.0, 2.0, 2.0, 3.0]);
}

#[test]
fn a_long_log_errs_by_little_and_never_dates_a_send_too_early() {
    let mut log = Log::default();
    for call in 1..=100_000 {
        log.record(f64::from(call) / 100.0, one_call(), true);
    }
    for age in [0.5, 10.0, 600.0] {
        let since = log.spent(Unit::Requests, log.at(1_000.0 - age), log.last());
        assert!(
            (age * 100.0..=age * 102.0 + 1.0).contains(&since),
            "{since} in {age} s"
        );
    }
}

#[test]
fn a_receipt_from_another_pace_teaches_nothing() {
    let (mut ours, mut other) = (Pace::default(), Pace::default());
    ours.send(0.0, one_call(), 0, false);
    for _ in 0..20 {
        let receipt = other.send(1.0, one_call(), 0, false);
        ours.observe(1.0, &receipt, &verdict(false));
    }
    assert!(!ours.is_probing());
}

#[test]
fn processes_that_opened_unaware_of_each_other_wait_as_one_would_have() {
    let after = |calls, ramp: &mut Ramp| {
        for _ in 0..calls {
            let now = ramp.turn_at(false, 1);
            ramp.advance(now, now);
            ramp.send(0.0);
        }
        ramp.turn_at(false, 1)
    };
    let mut one_of_four = Ramp::default();
    after(8, &mut one_of_four);
    one_of_four.share_with(4.0, 8.0);
    assert_near(
        one_of_four.turn_at(false, 1),
        after(32, &mut Ramp::default()),
        0.1,
    );
}

#[test]
fn a_lane_with_no_limit_has_no_top_speed_and_never_delays_a_lone_call() {
    let calls = drive(&mut Pace::default(), (0.0, 3.0), 0.001, |_, _| {
        verdict(true)
    });
    assert!(calls.iter().filter(|(at, _)| *at >= 2.9).count() > 10_000);

    let mut pace = Pace::default();
    for _ in 0..100 {
        assert!(pace.turn_at(false) <= 0.0);
        let receipt = pace.send(0.0, one_call(), 0, false);
        pace.observe(0.0, &receipt, &verdict(true));
        pace.release();
    }
}

#[test]
fn a_slowdown_halves_the_rate_once_for_each_flight_and_lapses() {
    let mut pace = Pace::default();
    let send = |n| pace.send(f64::from(n) / 20.0, one_call(), 0, false);
    let receipts: Vec<_> = (0..20).map(send).collect();
    for receipt in &receipts[18..] {
        pace.observe(0.99, receipt, &Verdict::new(Kind::SlowDown));
    }
    assert_near(pace.refused_rate().unwrap(), 10.0, 0.1);
    pace.send(3.0, one_call(), 0, false);
    assert_eq!(pace.refused_rate(), None);
}
