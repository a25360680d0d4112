//! Each shape's forecast for a limit of 10, of which 4 were spent at second 1 and 6 at second 5.

use super::{assert_near, one_call};
use crate::{
    Seconds, Unit,
    pace::{
        log::Log,
        shape::{Anchor, Bucket, Edge, Fixed, Shape, Sliding, View, Weighted},
    },
};

const WINDOW: Fixed = Fixed {
    length: 10.0,
    edge: Edge::Stated,
};

/// The level at each moment, and when 3 are left. The anchor is the last call at second 1.
fn forecast<const N: usize>(shape: &dyn Shape, moments: [Seconds; N]) -> ([f64; N], Seconds) {
    let mut log = Log::default();
    let marks = [1, 1, 1, 1, 5, 5, 5, 5, 5, 5].map(|at| log.record(at.into(), one_call(), true));
    let anchor = Anchor {
        mark: marks[3],
        remaining: 6.0,
        reset_at: Some(10.0),
        opened: None,
    };
    let view = View {
        log: &log,
        unit: Unit::Requests,
        capacity: 10.0,
        anchor: &anchor,
        until: log.last(),
    };
    let levels = moments.map(|at| shape.forecast(&view, at).level(1.0));
    (levels, shape.reaches(&view, 5.0, 3.0, 1.0))
}

#[test]
fn a_bucket_refills_all_the_time() {
    assert_eq!(
        forecast(&Bucket::guessed(0.5), [5.0, 9.0]),
        ([2.0, 4.0], 7.0)
    );
}

#[test]
fn a_fixed_window_comes_back_at_its_end() {
    assert_eq!(
        forecast(&WINDOW, [5.0, 9.9, 10.1]),
        ([0.0, 0.0, 10.0], 10.0)
    );
}

#[test]
fn a_rounded_reset_is_read_by_the_windows_edge() {
    let anchor = Anchor {
        reset_at: Some(11.0),
        opened: Some(Log::default().record(0.25, one_call(), true)),
        ..Anchor::default()
    };
    let edges = [Edge::Opened, Edge::Stated, Edge::Truncated];
    assert_eq!(
        edges.map(|edge| Fixed { edge, ..WINDOW }.end(&anchor)),
        [10.25, 11.0, 12.0]
    );
}

#[test]
fn a_sliding_log_gives_each_call_back_one_length_later() {
    let (levels, room_at) = forecast(&Sliding { length: 10.0 }, [10.9, 11.1, 14.9, 15.1]);
    assert_eq!(levels, [0.0, 4.0, 4.0, 10.0]);
    assert_near(room_at, 11.0, 0.01);
}

#[test]
fn a_weighted_window_fades_over_the_next() {
    let (levels, room_at) = forecast(&Weighted(WINDOW), [9.9, 15.0, 20.0]);
    assert_eq!(levels, [0.0, 5.0, 10.0]);
    assert_near(room_at, 13.0, 0.01);
}
