//! Distributed locks.
//!
//! The app acquires a lock through the API, which records it in the [`LeaseRegistry`], or a route
//! acquires one around a request in [`forward_with_locks`]. In both cases the result is a
//! [`HeldLock`], which renews and releases the lease.

mod error;
mod held_lock;
mod lease_registry;
mod manager;
mod metrics;
mod resource;
mod route_guard;

pub use error::LockError;
pub use held_lock::HeldLock;
pub use lease_registry::{LeaseHandle, LeaseRegistry};
pub use manager::LockManager;
pub use metrics::encode_metrics;
pub use resource::{LockRequest, LockResource};
pub use route_guard::forward_with_locks;
