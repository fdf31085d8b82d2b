//! Drives the cluster that `scripts/with-cluster` started. Requests are sent from a pod, so the
//! suite is the same on any kind of cluster.

mod load_generator;
mod namespace;
mod policy_stream;
mod resource_usage;

pub use load_generator::{ClusterLoadGenerator, ResponseCounts};
pub use namespace::{Namespace, OPERATOR_PODS, read_example};
pub use policy_stream::PolicyStream;
pub use resource_usage::ResourceUsage;
