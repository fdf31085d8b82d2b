//! The handlers of proxied requests. `process_request` in [`inbound_handler`] is the life of a
//! request, and calls these stages in order:
//!
//! | Stage | Module | What it does |
//! |---|---|---|
//! | Sanitize | `sluice_proxy::headers` | Validates the head; removes hop-by-hop and reserved headers |
//! | Admit | [`stages`] | Applies rate and concurrency limits; matches an idempotent route |
//! | Select a track | [`stages`] | Chooses the stable or the canary version |
//! | Transact | [`transaction`] | Reserves stock and records the idempotency key, if needed |
//! | Forward | [`forwarding`] | Sends the request to a peer, or to the app under its route's locks |
//!
//! A request from a peer sidecar, in [`peer_handler`], passes only through the last stage.

pub mod access_log;
mod context;
mod error_response;
mod forwarding;
mod inbound_handler;
mod local_upstream;
mod metrics;
mod peer_handler;
mod stages;
mod transaction;

pub use inbound_handler::InboundHandler;
pub use local_upstream::LocalUpstream;
pub use metrics::encode_metrics;
pub use peer_handler::PeerHandler;
