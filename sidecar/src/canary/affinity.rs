//! Connection affinity: keeps the requests of one client connection on one pod, because the application
//! may have bound state, such as an NTLM login, to the connection.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use sluice_analysis::Track;
use sluice_proxy::client::Upstream;

use super::track_selection::RoutingDecision;

/// The routing state of one client connection.
#[derive(Default)]
pub struct ConnectionAffinity {
    /// Set once the client has authenticated the connection itself.
    login: OnceLock<ConnectionLogin>,
    /// The endpoint of the last request on each track, indexed by [`Track`].
    pins: Mutex<[EndpointPin; 2]>,
}

/// The routing of a connection's first authenticated request, which its later requests repeat.
#[derive(Clone, Copy)]
pub(super) struct ConnectionLogin {
    pub(super) user_id: u64,
    pub(super) is_on_stable: bool,
}

#[derive(Clone, Default)]
pub(super) struct EndpointPin {
    upstream: Weak<Upstream>,
    /// The number of endpoints that the track had when the pin was set.
    pub(super) endpoint_count: usize,
}

impl ConnectionAffinity {
    /// Records that the request with this `decision` authenticates the connection. Only the first call has
    /// an effect.
    pub fn record_authentication(&self, decision: &RoutingDecision) {
        self.login.get_or_init(|| ConnectionLogin {
            user_id: decision.user_id.unwrap_or_else(|| fastrand::u64(..)),
            is_on_stable: decision.track != Some(Track::Canary),
        });
    }

    pub(super) fn get_login(&self) -> Option<ConnectionLogin> {
        self.login.get().copied()
    }

    pub(super) fn get_pin(&self, track: Track) -> EndpointPin {
        self.pins.lock()[track as usize].clone()
    }

    pub(super) fn set_pin(&self, track: Track, upstream: &Arc<Upstream>, endpoint_count: usize) {
        self.pins.lock()[track as usize] =
            EndpointPin { upstream: Arc::downgrade(upstream), endpoint_count };
    }
}

impl EndpointPin {
    pub(super) fn is_for(&self, upstream: &Arc<Upstream>) -> bool {
        std::ptr::eq(self.upstream.as_ptr(), Arc::as_ptr(upstream))
    }
}
