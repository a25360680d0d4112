//! Runs the real gate on shuttle's threads, which may switch wherever a lane is locked.
//!
//! No timer ever fires here, so a lost wake-up shows as a deadlock.

use std::{
    convert::Infallible,
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::FutureExt;
use http::{Request, Response};
use shuttle::{
    future::{block_on, yield_now},
    thread,
};
use tower::{Layer, ServiceExt, service_fn};
use tower_headroom_test::chat;

use crate::{Body, ConcurrencyGateLayer, Lanes, Workload};

const SCHEDULES: usize = 1_000;
const SEED: u64 = 0;

/// Stands in for the lock of a lane, in this crate's unit tests.
pub(super) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(super) fn lock(&self) -> shuttle::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

#[derive(Clone, Copy)]
enum Caller {
    Waits(&'static str),
    Hurries(&'static str),
    /// Drops its call after one poll, whether it is queued, woken or in flight by then.
    Leaves(&'static str),
}

use Caller::*;

impl Caller {
    fn request(self) -> Request<String> {
        let (Waits(model) | Hurries(model) | Leaves(model)) = self;
        let mut request = chat(model, "Hello");
        if let Hurries(_) = self {
            request.extensions_mut().insert(Workload::Interactive);
        }
        request
    }
}

fn one_slot_a_lane() -> ConcurrencyGateLayer {
    ConcurrencyGateLayer::new().max(NonZero::<usize>::MIN)
}

fn one_slot_in_all() -> ConcurrencyGateLayer {
    ConcurrencyGateLayer::new().max_total(NonZero::<usize>::MIN)
}

#[test]
fn a_freed_slot_reaches_the_next_in_the_queue() {
    check(
        one_slot_a_lane,
        &[Waits("a"), Waits("a"), Waits("a"), Hurries("a")],
    );
}

#[test]
fn one_who_leaves_passes_its_wake_up_on() {
    check(
        one_slot_a_lane,
        &[Waits("a"), Leaves("a"), Leaves("a"), Waits("a")],
    );
}

#[test]
fn a_slot_over_all_lanes_is_never_lost() {
    check(
        one_slot_in_all,
        &[
            Waits("a"),
            Leaves("b"),
            Waits("b"),
            Hurries("b"),
            Leaves("a"),
        ],
    );
}

fn check(gate: fn() -> ConcurrencyGateLayer, callers: &'static [Caller]) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    // Shuttle runs all its threads on this one.
    let _clock = runtime.enter();
    shuttle::check_random_with_seed(move || race(gate(), callers), SEED, SCHEDULES);
}

/// Everyone who stays is served, one at a time, and nothing is held afterwards.
fn race(gate: ConcurrencyGateLayer, callers: &[Caller]) {
    let (lanes, in_flight) = (Lanes::new(), Arc::new(AtomicUsize::new(0)));
    let client = gate.lanes(lanes.clone()).layer(service_fn(move |_| {
        let only_call = OnlyCall::begin(&in_flight);
        async move {
            yield_now().await;
            drop(only_call);
            Ok::<_, Infallible>(Response::new(Body::empty()))
        }
    }));
    let start = |&caller: &Caller| {
        let mut call = client.clone().oneshot(caller.request());
        thread::spawn(move || match caller {
            Leaves(_) => {
                (&mut call).now_or_never();
                thread::yield_now();
            }
            _ => assert_eq!(block_on(call).unwrap().status(), 200),
        })
    };
    for thread in Vec::from_iter(callers.iter().map(start)) {
        thread.join().unwrap();
    }
    for lane in lanes.snapshot() {
        assert_eq!(
            lane.in_flight + lane.queued_interactive + lane.queued_background,
            0
        );
    }
}

struct OnlyCall(Arc<AtomicUsize>);

impl OnlyCall {
    fn begin(in_flight: &Arc<AtomicUsize>) -> Self {
        assert_eq!(in_flight.fetch_add(1, Relaxed), 0, "two calls share a slot");
        Self(Arc::clone(in_flight))
    }
}

impl Drop for OnlyCall {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
