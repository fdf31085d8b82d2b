//! Distributed locks that a majority of independent Redis nodes grants, with fencing tokens.
//!
//! # Guarantees
//!
//! - While a [`Lease`] is valid, no client holds a lease that conflicts with it.
//! - Each grant has a larger token than every conflicting grant before it, so a resource that checks
//!   tokens is safe even from a holder that outlives its lease.
//! - Both guarantees hold while the nodes are being replaced: see [`Client::reconfigure`].
//!
//! # Assumptions
//!
//! - Each address is one Redis process, with no proxy in between.
//! - The nodes' wall clocks, which expire leases, do not jump. Tokens increase even if they do, unless
//!   a majority of the nodes also loses its data, or is unreachable when a node that lost its data is
//!   readmitted.

mod client;
mod codec;
mod config;
mod health;
mod lease;
#[cfg(test)]
mod model;
mod node;
mod node_poller;
mod node_pool;
mod protocol;
mod wait_queue;

pub use client::{AcquireError, AcquireRequest, Client};
pub use config::{Config, MAX_NODE_LISTS, NodeConfig};
pub use health::{Health, NodeHealth};
pub use lease::{Lease, LeaseLostError, RenewError};
pub use protocol::{Access, LockKey};
