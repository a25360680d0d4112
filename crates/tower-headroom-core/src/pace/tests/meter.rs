//! Limits that headers describe. Each allows 50 calls in 10 s.

use std::{collections::VecDeque, time::Duration};

use super::{assert_near, counts, drive, one_call, room_at, verdict};
use crate::{Reading, ResetForm, Seconds, Unit, Verdict, pace::Pace};

fn reporting(accepted: bool, limit: u64, remaining: f64, reset: Seconds) -> Verdict {
    let reading = Reading {
        limit: Some(limit),
        reset: Some(Duration::from_secs_f64(reset.ceil())),
        reset_form: ResetForm::WholeSeconds,
        ..Reading::new(remaining as u64)
    };
    let mut verdict = verdict(accepted);
    verdict.quota.set(Unit::Requests, reading);
    verdict
}

/// A fixed window that takes `cost` for each call, and states its reset `ahead` seconds too late.
fn window(length: Seconds, cost: f64, ahead: Seconds) -> impl FnMut(Seconds, usize) -> Verdict {
    let (mut end, mut left) = (0.0, 0.0);
    move |now, _| {
        if now >= end {
            (end, left) = (now + length, 50.0);
        }
        let accepted = left >= cost;
        left -= if accepted { cost } else { 0.0 };
        reporting(accepted, 50, left, end - now + ahead)
    }
}

/// What a minute's backlog gets through, and what is refused.
fn in_a_minute(limiter: impl FnMut(Seconds, usize) -> Verdict) -> (f64, f64) {
    counts(&drive(&mut Pace::default(), (0.0, 59.0), 0.3, limiter))
}

#[test]
fn a_fixed_window_is_spent_to_the_last_call() {
    assert_eq!(in_a_minute(window(10.0, 1.0, 0.0)), (300.0, 0.0));
}

#[test]
fn a_sliding_log_is_not_taken_for_a_fixed_window() {
    let mut log = VecDeque::new();
    let (accepted, refused) = in_a_minute(|now, _| {
        log.retain(|at| now - at < 10.0);
        let accepted = log.len() < 50;
        log.extend(accepted.then_some(now));
        reporting(accepted, 50, 50.0 - log.len() as f64, log[0] + 10.0 - now)
    });
    assert_eq!(accepted, 300.0);
    assert!(refused <= 2.0, "{refused}");
}

#[test]
fn a_weighted_window_is_not_met_with_a_burst() {
    let mut counted = [0.0_f64; 7];
    let (accepted, refused) = in_a_minute(|now, _| {
        let (index, rest) = (now as usize / 10 + 1, 10.0 - now % 10.0);
        let left = 50.0 - counted[index] - (counted[index - 1] * rest / 10.0).floor();
        counted[index] += f64::from(left >= 1.0);
        reporting(left >= 1.0, 50, left - 1.0, rest)
    });
    assert!(
        accepted >= 280.0 && refused <= 2.0,
        "{accepted} and {refused}"
    );
}

#[test]
fn a_buckets_rate_follows_from_its_resets() {
    let (mut pace, mut full_at) = (Pace::default(), 0.0_f64);
    let calls = drive(&mut pace, (0.0, 59.0), 0.3, |now, _| {
        let accepted = full_at - now <= 9.8;
        full_at = full_at.max(now) + if accepted { 0.2 } else { 0.0 };
        reporting(accepted, 50, (now + 10.0 - full_at) * 5.0, full_at - now)
    });
    let (accepted, refused) = counts(&calls);
    assert!(
        accepted >= 335.0 && refused <= 5.0,
        "{accepted} and {refused}"
    );
    assert_near(
        pace.levels(59.0).next().unwrap().per_second.unwrap(),
        5.0,
        0.5,
    );
}

#[test]
fn the_gain_covers_calls_that_cost_more_than_we_think() {
    let (accepted, refused) = in_a_minute(window(10.0, 2.0, 0.0));
    assert!(
        accepted >= 145.0 && refused <= 5.0,
        "{accepted} and {refused}"
    );
}

#[test]
fn a_reset_that_is_an_hour_late_is_found_out() {
    let calls = drive(
        &mut Pace::default(),
        (0.0, 299.0),
        0.3,
        window(60.0, 1.0, 3_600.0),
    );
    assert_eq!(counts(&calls).0, 250.0);
}

#[test]
fn a_changed_limit_replaces_the_old_one() {
    let mut pace = Pace::default();
    for (now, verdict) in [
        (0.0, reporting(true, 50, 0.0, 30.0)),
        (1.0, reporting(true, 500, 450.0, 29.0)),
    ] {
        let receipt = pace.send(now, one_call(), 0, false);
        pace.observe(now, &receipt, &verdict);
    }
    assert_eq!((pace.levels(1.0).count(), room_at(&pace, 1.0)), (1, 1.0));
}

/// express-rate-limit rounds its reset up, and writes `Date` as the call arrives.
#[test]
fn a_window_that_seems_a_second_longer_is_measured_without_a_refusal() {
    let (mut end, mut left) = (0.0, 0.0);
    let calls = drive(&mut Pace::default(), (0.1, 59.0), 0.8, |now, _| {
        if now >= end {
            (end, left) = (now + 4.0, 80.0);
        }
        left -= 1.0;
        let mut verdict = verdict(left >= 0.0);
        let reading = Reading {
            limit: Some(80),
            reset: Some(Duration::from_secs_f64(end.ceil() - now.floor())),
            reset_form: ResetForm::Moment,
            ..Reading::new(left as u64)
        };
        verdict.quota.set(Unit::Requests, reading);
        verdict
    });
    // Of 15 windows, the first ends with a call that tests its length.
    assert_eq!(counts(&calls), (15.0 * 80.0 - 1.0, 0.0));
}
