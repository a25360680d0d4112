//! Shrunk worlds in which the preset once did harm.

use tower_headroom::Workload::*;

#[allow(unused_imports, reason = "a printed world may name any of them")]
use crate::{
    check,
    failures::Failure::*,
    world::{Account::*, Allowance::*, Arrivals::*, Disclosure::*, Fault::*, Flow, Route::*, Scope::*, Setup::*, World},
};

#[test]
fn a_pool_that_is_all_down_backs_off_like_one_target() {
    check(World { luck: 571, setup: vec![Pool { members: 3 }], flows: vec![
        Flow { calls: 12, arrivals: Bursts { size: 3, gap: 404_634 }, ..Flow::USUAL },
    ], faults: vec![
        Outage { scope: All, failure: Unavailable, percent: 100, start: 0, length: 4_890 },
    ] });
}

#[test]
fn a_member_that_rejects_everything_at_once_does_not_attract_traffic() {
    check(World { luck: 2800, setup: vec![Pool { members: 4 }], flows: vec![
        Flow { calls: 12, latency: 2_762, ..Flow::USUAL },
    ], faults: vec![
        Always(OnAccount(Member(1)), NotFound),
    ] });
}

#[test]
fn a_new_route_may_try_a_lane_that_others_found_closed() {
    check(World { luck: 2579, setup: vec![], flows: vec![
        Flow { calls: 12, route: GetMany, ..Flow::USUAL },
        Flow { calls: 12, start: 3_605, workload: Interactive, route: Search, ..Flow::USUAL },
    ], faults: vec![
        Always(OnRoute(GetMany), PaymentRequired),
    ] });
}

#[test]
fn the_end_of_a_short_outage_is_noticed_soon() {
    check(World { luck: 3693, setup: vec![], flows: vec![
        Flow { calls: 48, start: 6_406, arrivals: Poisson { gap: 19 }, ..Flow::USUAL },
    ], faults: vec![
        Outage { scope: All, failure: ConnectionRefused, percent: 100, start: 6_406, length: 2_098 },
    ] });
}

#[test]
fn one_request_that_is_refused_again_and_again_teaches_no_limit() {
    check(World { luck: 149, setup: vec![], flows: vec![
        Flow { calls: 12, arrivals: Loop { workers: 1, pause: 0 }, ..Flow::USUAL },
    ], faults: vec![
        Always(Inputs { percent: 20 }, OverloadedInA200),
    ] });
}

#[test]
fn after_a_hold_a_request_that_has_not_failed_goes_first() {
    check(World { luck: 835, setup: vec![], flows: vec![
        Flow { calls: 21, ..Flow::USUAL },
    ], faults: vec![
        Always(Inputs { percent: 10 }, ThrottledFor(2)),
    ] });
}

#[test]
fn single_refusals_for_concurrency_cut_no_ceiling() {
    check(World { luck: 996, setup: vec![], flows: vec![
        Flow { calls: 100, workload: Interactive, latency: 20_000, ..Flow::USUAL },
    ], faults: vec![
        Always(Inputs { percent: 10 }, TooManyAtOnce),
    ] });
}

#[test]
fn a_few_inputs_that_are_always_refused_teach_no_limit() {
    for (luck, failure) in [(968, Throttled), (1070, Unavailable), (1944, Overloaded)] {
        for arrivals in [Bursts { size: 4, gap: 20_253 }, Bursts { size: 7, gap: 23_197 }, Loop { workers: 1, pause: 0 }] {
            check(World { luck, setup: vec![], flows: vec![
                Flow { calls: 40, arrivals, ..Flow::USUAL },
            ], faults: vec![
                Always(Inputs { percent: 20 }, failure),
            ] });
        }
    }
}

#[test]
fn the_hints_of_a_few_bad_inputs_teach_no_limit() {
    check(World { luck: 1979, setup: vec![], flows: vec![
        Flow { calls: 25, ..Flow::USUAL },
    ], faults: vec![
        Always(Inputs { percent: 20 }, ThrottledFor(2)),
    ] });
}

#[test]
fn an_outage_after_a_few_bad_inputs_is_not_taken_for_a_window() {
    check(World { luck: 1070, setup: vec![], flows: vec![
        Flow { calls: 158, arrivals: Bursts { size: 7, gap: 23_197 }, ..Flow::USUAL },
    ], faults: vec![
        Always(Inputs { percent: 10 }, Unavailable),
        Outage { scope: All, failure: OverloadedInA200, percent: 100, start: 85_055, length: 203_015 },
    ] });
}

#[test]
fn light_traffic_is_not_paced_because_half_of_it_fails() {
    check(World { luck: 450, setup: vec![], flows: vec![
        Flow { calls: 80, arrivals: Poisson { gap: 1_570 }, ..Flow::USUAL },
    ], faults: vec![
        Outage { scope: All, failure: OverloadedInA200, percent: 50, start: 0, length: 443_338 },
    ] });
}

#[test]
fn a_spell_of_refusals_after_a_few_calls_is_not_kept_as_a_tiny_limit() {
    check(World { luck: 2423, setup: vec![], flows: vec![
        Flow { calls: 12, ..Flow::USUAL },
    ], faults: vec![
        Outage { scope: All, failure: LockTimeout, percent: 100, start: 177, length: 19_000 },
    ] });
}
