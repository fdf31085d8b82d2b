//! The messages that the operator, the sidecar and the CLI exchange.
//!
//! Programs of different versions run together, so the serialised form of every type here is stable.
//! Where a Rust name differs from the serialised name, `#[serde(rename)]` pins the latter.

pub mod api;
pub mod codec;
pub mod condition;
pub mod pod_config;
pub mod stream;
