//! The `headroom` binary as its users meet it, over loopback sockets.

#![cfg(unix)]

mod access;
mod forwarding;
mod lifetime;
mod page;
mod pools;
mod run;
mod support;
mod upstreams;
