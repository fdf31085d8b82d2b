//! Canary routing: selects the track of each request, finds a pod of that track, and records the outcome.
//!
//! [`CanaryRouter`] holds the parts of one `CanaryRelease`. A request passes through `track_selection`,
//! `load_balancer`, `peer_forwarding` if its track runs in another pod, and `outcome_guard`. The
//! `prometheus` and `connectivity_probe` tasks run in the background.

mod active_release;
mod affinity;
mod audience_set;
mod connectivity_probe;
mod load_balancer;
mod metrics;
mod outcome_guard;
mod peer_endpoint;
pub mod peer_forwarding;
mod peer_tls;
mod prometheus;
mod replay_body;
mod router;
mod track_selection;

pub use affinity::ConnectionAffinity;
pub use metrics::count_routed_request;
pub use peer_endpoint::PeerEndpoint;
pub use router::{CanaryRouter, Destination, RouterDefaults};
pub use track_selection::RoutingDecision;
