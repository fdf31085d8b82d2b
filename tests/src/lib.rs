//! The harness of the black-box suites and the benchmarks, which start and stop the real programs.
//!
//! The API is synchronous, so that tests read from top to bottom. Tests wait on conditions with
//! [`wait_until`], and every failure is a panic that prints the logs of the running programs.

mod blocking_upstream;
mod client;
pub mod cluster;
mod fake_clock;
mod load_generator;
mod peer;
mod pod_sidecar;
mod programs;
mod prometheus;
mod secrets;
mod sidecar;

pub use blocking_upstream::{BlockingUpstream, PendingRequest};
pub use client::{RawConnection, TestRequest, TestResponse};
pub use fake_clock::FakeClock;
pub use load_generator::{LoadGenerator, StatusCounts};
pub use peer::{PeerIdentity, RELEASE_IDENTITY, send_peer_request};
pub use pod_sidecar::PodSidecar;
pub use programs::{create_command, create_debug_command};
pub use prometheus::Prometheus;
pub use secrets::{Certificate, JwtSigner, format_secret};
pub use sidecar::{Sidecar, format_manifest};
pub use sluice_test_support::*;
