//! The inputs that every stage of one request shares.

use std::sync::Arc;

use sluice_proxy::server::Connection;

use super::LocalUpstream;
use crate::canary::ConnectionAffinity;
use crate::response::ResponseProtocol;
use crate::state::ActivePolicy;

/// The context of one inbound request. It only borrows, so creating it costs nothing.
pub(super) struct RequestContext<'a> {
    /// The version of the policy that applies to the request from start to end.
    pub(super) policy: &'a Arc<ActivePolicy>,
    /// The port of the local app to which the request was addressed.
    pub(super) local_upstream: &'a LocalUpstream,
    pub(super) connection: &'a Arc<Connection>,
    /// The protocol in which errors are rendered.
    pub(super) protocol: ResponseProtocol,
}

/// A copy of a [`RequestContext`], for a task that outlives its client.
pub(super) struct OwnedRequestContext {
    policy: Arc<ActivePolicy>,
    local_upstream: LocalUpstream,
    connection: Arc<Connection>,
    protocol: ResponseProtocol,
}

impl<'a> RequestContext<'a> {
    /// Returns the canary affinity of the client's connection.
    pub(super) fn get_affinity(&self) -> &'a ConnectionAffinity {
        self.connection.extensions.get_or_default()
    }

    pub(super) fn to_owned_context(&self) -> OwnedRequestContext {
        OwnedRequestContext {
            policy: self.policy.clone(),
            local_upstream: self.local_upstream.clone(),
            connection: self.connection.clone(),
            protocol: self.protocol,
        }
    }
}

impl OwnedRequestContext {
    pub(super) fn as_context(&self) -> RequestContext<'_> {
        RequestContext {
            policy: &self.policy,
            local_upstream: &self.local_upstream,
            connection: &self.connection,
            protocol: self.protocol,
        }
    }
}
