//! The per-pod proxy. Start reading at `process_request` in `pipeline/inbound_handler.rs`, which is
//! the life of a request.
//!
//! The sidecar has no Kubernetes client: its policy comes from the operator's stream, or from a file.
//!
//! The modules are declared in layers. Each imports only from its own layer and those above it.

// Errors, responses and metrics.
mod delivery;
mod error;
mod metrics;
mod response;

// What several features share.
mod identity;
mod ledger;
mod route_table;

// The features. Each owns its state and its metrics. Only two import another: `id_generator` uses
// `lock`, and `rate_limit` uses `stock`.
mod canary;
mod id_generator;
mod idempotency;
mod lock;
mod rate_limit;
mod stock;

// The active policy, and how it is loaded.
mod config;
mod state;

// The handlers of the ports.
mod admin;
mod api;
mod pipeline;

// Startup.
mod args;
mod bootstrap;
mod capture;

pub use args::Arguments;
pub use bootstrap::run_sidecar;
