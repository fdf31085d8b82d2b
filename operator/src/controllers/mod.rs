//! The leader's control loops. The [`reconciler`] runs the controller of each resource's kind, and
//! [`redis_acl`] maintains the namespaces' users on the chart's Redis servers.

mod canary;
pub mod distributed_lock;
mod rate_limit;
pub mod reconciler;
pub mod redis_acl;

use std::time::Duration;

/// The result of reconciling a `RateLimit` or a `DistributedLock`.
struct StatusUpdate {
    is_written: bool,
    /// The delay after which there is more to write, even if nothing changes.
    requeue_after: Option<Duration>,
}
