//! Gathers requests into batches.
//!
//! A batch stays open until the one before it has been sent. So while a lane is saturated, one
//! batch waits in its queue and the next takes in all that arrives meanwhile.

use std::{
    pin::pin,
    sync::{Arc, Weak},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, WeakShared, select},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    Limits, Piece,
    seat::{Seat, Work},
};
use crate::{
    message::{Progress, Status},
    util::clock,
};

/// A bound for inputs whose tokens cannot be estimated, under the body limits of common proxies.
const MOST_BYTES: usize = 1 << 20;

/// The latest batch of one class of requests. It keeps nothing alive.
pub(super) struct Line<E> {
    room: Weak<Room<E>>,
    work: Option<WeakShared<BoxFuture<'static, ()>>>,
    in_flight: Option<watch::Receiver<Status>>,
}

/// A batch that has not left yet.
struct Room<E> {
    gathered: Mutex<Gathered<E>>,
    full: Notify,
}

struct Gathered<E> {
    /// A cancelled request leaves a gap.
    seats: Vec<Option<Seat<E>>>,
    size: Size,
    is_closed: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    items: usize,
    tokens: u64,
    bytes: usize,
}

impl Size {
    pub(super) fn plus(self, piece: &Piece) -> Self {
        Self {
            items: self.items.saturating_add(piece.items()),
            tokens: self.tokens.saturating_add(piece.tokens()),
            bytes: self.bytes + piece.own().len(),
        }
    }

    fn fits(self, limits: &Limits) -> bool {
        self.items <= limits.items && self.tokens <= limits.tokens && self.bytes <= MOST_BYTES
    }

    pub(super) fn is_full(self, limits: &Limits) -> bool {
        self.items >= limits.items || self.tokens >= limits.tokens || self.bytes >= MOST_BYTES
    }
}

/// Takes a request out of a batch that has not left yet, when it is dropped.
pub(super) struct Ticket<E> {
    room: Weak<Room<E>>,
    index: usize,
}

impl<E> Drop for Ticket<E> {
    fn drop(&mut self) {
        if let Some(room) = self.room.upgrade()
            && let Some(seat) = room.gathered.lock().seats.get_mut(self.index)
        {
            *seat = None;
        }
    }
}

impl<E: Send + 'static> Line<E> {
    pub(super) fn new() -> Self {
        Self {
            room: Weak::new(),
            work: None,
            in_flight: None,
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        (self.in_flight.as_ref()).is_some_and(|signal| signal.has_changed().is_ok())
    }

    /// Puts `seat` in the open batch, or opens one that `send` will be given.
    pub(super) fn join<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        seat: Seat<E>,
        limits: &Limits,
        send: impl FnOnce(Vec<Seat<E>>, Progress) -> F + Send + 'static,
    ) -> (Work, Ticket<E>) {
        if let Some(room) = self.room.upgrade()
            && let Some(work) = self.work.as_ref().and_then(WeakShared::upgrade)
        {
            let mut gathered = room.gathered.lock();
            let size = gathered.size.plus(&seat.piece);
            let has_place = !gathered.is_closed && size.fits(limits);
            if !has_place || size.is_full(limits) {
                gathered.is_closed = true;
                room.full.notify_one();
            }
            if has_place {
                let ticket = self.ticket(gathered.seats.len());
                gathered.seats.push(Some(seat));
                gathered.size = size;
                return (work, ticket);
            }
        }
        (self.open(seat, limits, send), self.ticket(0))
    }

    fn ticket(&self, index: usize) -> Ticket<E> {
        let room = self.room.clone();
        Ticket { room, index }
    }

    fn open<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        first: Seat<E>,
        limits: &Limits,
        send: impl FnOnce(Vec<Seat<E>>, Progress) -> F + Send + 'static,
    ) -> Work {
        let progress = Progress::on_behalf_of(None);
        let previous = self.in_flight.replace(progress.listen());
        let ripe = ripen(&first, limits, previous);
        let room = Arc::new(Room {
            gathered: Mutex::new(Gathered {
                size: Size::default().plus(&first.piece),
                seats: vec![Some(first)],
                is_closed: false,
            }),
            full: Notify::new(),
        });
        self.room = Arc::downgrade(&room);
        let work = async move {
            select(pin!(room.full.notified()), pin!(ripe)).await;
            let seats = {
                let mut gathered = room.gathered.lock();
                gathered.is_closed = true;
                gathered.seats.drain(..).flatten().collect()
            };
            drop(room);
            send(seats, progress).await;
        };
        let work = work.boxed().shared();
        self.work = work.downgrade();
        work
    }
}

/// Ends when a batch that is not full should leave.
fn ripen<E>(
    first: &Seat<E>,
    limits: &Limits,
    previous: Option<watch::Receiver<Status>>,
) -> impl Future<Output = ()> + use<E> {
    let now = Instant::now();
    let lingered = clock::after(now, limits.linger);
    // The other half of the time is for the lane's queue.
    let latest = (first.deadline).map(|deadline| now + deadline.saturating_duration_since(now) / 2);
    async move {
        let ripe = async {
            sleep_until(lingered).await;
            if let Some(mut previous) = previous {
                // An error means that it has ended.
                previous.wait_for(|it| *it == Status::Sent).await.ok();
            }
        };
        match latest {
            Some(latest) => drop(timeout_at(latest, ripe).await),
            None => ripe.await,
        }
    }
}
