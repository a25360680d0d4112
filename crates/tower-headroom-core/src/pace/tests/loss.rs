//! Limits that show only in refusals.

use super::{assert_near, counts, drive, verdict};
use crate::{Seconds, Verdict, pace::Pace};

/// A bucket of `depth` calls that refills at `rate(now)` a second.
fn bucket(depth: f64, rate: fn(Seconds) -> f64) -> impl FnMut(Seconds, usize) -> Verdict {
    let (mut level, mut at) = (depth, 0.0_f64);
    move |now, _| {
        (level, at) = ((level + (now - at) * rate(now)).min(depth), now);
        let accepted = level >= 1.0;
        level -= f64::from(accepted);
        verdict(accepted)
    }
}

#[test]
fn a_buckets_rate_is_found_with_few_refusals() {
    let mut pace = Pace::default();
    let (accepted, refused) = counts(&drive(&mut pace, (0.0, 60.0), 0.5, bucket(30.0, |_| 15.0)));
    assert!(
        accepted >= 915.0 && refused <= 25.0,
        "{accepted} and {refused}"
    );
    assert_near(pace.refused_rate().unwrap(), 15.0, 1.0);
    assert!(pace.is_confirmed(60.0));
}

#[test]
fn a_bucket_that_stores_nothing_is_still_used_well() {
    let calls = drive(
        &mut Pace::default(),
        (0.0, 120.0),
        0.5,
        bucket(1.0, |_| 10.0),
    );
    let (accepted, refused) = counts(&calls);
    assert!(
        accepted >= 1_020.0 && refused <= 80.0,
        "{accepted} and {refused}"
    );
}

#[test]
fn a_limit_that_falls_and_rises_is_followed() {
    let limiter = bucket(30.0, |now| {
        if (30.0..60.0).contains(&now) {
            5.0
        } else {
            20.0
        }
    });
    let calls = drive(&mut Pace::default(), (0.0, 240.0), 0.5, limiter);
    let last_minute = &calls[calls.partition_point(|(at, _)| *at < 180.0)..];
    assert!(
        counts(last_minute).0 >= 1_150.0,
        "{:?}",
        counts(last_minute)
    );
    assert!(counts(&calls).1 <= 80.0, "{:?}", counts(&calls));
}

#[test]
fn a_windows_length_is_found_by_probes_on_whole_seconds() {
    let (mut end, mut left) = (0.0, 0);
    let calls = drive(&mut Pace::default(), (0.0, 119.0), 0.5, |now, _| {
        if now >= end {
            (end, left) = (now + 8.0, 80);
        }
        left -= 1;
        verdict(left >= 0)
    });
    assert_near(calls.iter().filter(|it| it.1).nth(80).unwrap().0, 8.0, 0.15);
    let (accepted, refused) = counts(&calls);
    assert!(
        accepted >= 1_120.0 && refused <= 45.0,
        "{accepted} and {refused}"
    );
}

#[test]
fn a_cap_on_calls_in_flight_is_told_from_a_rate_and_lapses() {
    let mut pace = Pace::default();
    let calls = drive(&mut pace, (0.0, 60.0), 1.0, |_, serving| {
        verdict(serving < 12)
    });
    assert!((12..=13).contains(&pace.slots(60.0).unwrap()));
    let (accepted, refused) = counts(&calls);
    assert!(
        accepted >= 690.0 && refused <= 20.0,
        "{accepted} and {refused}"
    );

    pace.advance(3_600.0);
    assert_eq!(pace.slots(3_600.0), None);
}

#[test]
fn refusals_by_chance_teach_no_limit() {
    let (mut pace, mut calls) = (Pace::default(), 0_u32);
    let sent = drive(&mut pace, (0.0, 20.0), 1.0, |_, _| {
        calls += 1;
        verdict(![2, 3, 7].contains(&(calls % 11)))
    });
    assert_eq!(pace.refused_rate(), None);
    assert!(counts(&sent).0 > 5_000.0);
}

#[test]
fn a_rate_lapses_once_nothing_is_refused() {
    let mut pace = Pace::default();
    drive(&mut pace, (0.0, 30.0), 0.5, bucket(30.0, |_| 15.0));
    assert!(pace.refused_rate().is_some());
    pace.advance(1_800.0);
    pace.advance(3_600.0);
    assert_eq!(pace.refused_rate(), None);
}

#[test]
fn a_window_of_a_few_calls_is_still_used_well() {
    let (mut end, mut left) = (0.0, 0);
    let calls = drive(&mut Pace::default(), (0.0, 400.0), 0.5, |now, _| {
        if now >= end {
            (end, left) = (now + 4.0, 8);
        }
        left -= 1;
        verdict(left >= 0)
    });
    let (accepted, refused) = counts(&calls);
    assert!(
        accepted >= 680.0 && refused <= 40.0,
        "{accepted} and {refused}"
    );
}

#[test]
fn a_run_of_refusals_by_chance_is_found_out_by_the_calls_straight_after_others() {
    let (mut pace, mut calls) = (Pace::default(), 0_u32);
    let sent = drive(&mut pace, (0.0, 60.0), 1.0, |_, _| {
        calls += 1;
        verdict(!(12..17).contains(&calls) && calls % 3 != 0)
    });
    assert_eq!(pace.refused_rate(), None);
    assert!(counts(&sent).0 > 10_000.0, "{:?}", counts(&sent));
}
