//! Notices when nobody polls a call that others are waiting for.

use std::{future::pending, time::Duration};

use tokio::{sync::watch, time::timeout};

use crate::message::Status;

/// How long a call may overstay the wait that it announced.
const GRACE: Duration = Duration::from_secs(30);

/// Ends when a call that has yet to be sent has stopped reporting its status.
pub(super) async fn until_unattended(mut status: watch::Receiver<Status>) {
    loop {
        let announced = match *status.borrow_and_update() {
            Status::Starting => Duration::ZERO,
            Status::Queued { wait } | Status::Retrying { delay: wait } => wait,
            Status::Sent | Status::Done => Duration::MAX,
        };
        match timeout(announced.saturating_add(GRACE), status.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => pending().await,
            Err(_) => return,
        }
    }
}
