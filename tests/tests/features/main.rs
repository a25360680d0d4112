//! Pools, tenants and what goes with them, used as a program would use them, on the paused clock.

mod affinity;
mod caps;
mod credentials;
mod fleet;
mod pools;
mod progress;
mod reshaping;
mod shutdown;
#[path = "../faults/support.rs"]
mod support;
mod tenants;
mod usage;
