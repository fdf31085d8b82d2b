//! Loads the policy, from a file or from the operator, and applies it.
//!
//! [`FileSource`] and [`OperatorClient`] each produce snapshots, and the [`Applier`] turns a snapshot
//! into the active policy.

mod applier;
mod checkpoint_file;
mod file_source;
mod metrics;
mod operator_client;
mod resource_state;

pub use applier::Applier;
pub use file_source::FileSource;
pub use metrics::encode_metrics;
pub use operator_client::OperatorClient;
