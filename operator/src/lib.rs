//! The control plane. Watches fill the `cache`. From it, `snapshot` computes each pod's policy, which
//! the `policy_server` streams to sidecars, and the `controllers` write statuses and run canary
//! releases. `namespace` runs both for each namespace. The `webhook` validates, injects and pauses.
//!
//! Every replica serves policy and webhooks, and only the leader makes decisions. The operator connects
//! only to the API server, the chart's Redis servers and the leader. No request to an app waits for it.
//!
//! Each group of modules below imports only from the groups above it.

mod args;
mod metrics;
mod server;
mod time;

mod k8s;

mod pki;

mod cache;
mod context;

mod status;
mod webhook;

mod controllers;

mod snapshot;

mod namespace;

mod metrics_server;
mod policy_server;

mod bootstrap;

#[cfg(test)]
mod compatibility_tests;
#[cfg(test)]
mod fixtures;

pub use args::OperatorArgs;
pub use bootstrap::{StartupError, run_operator};
