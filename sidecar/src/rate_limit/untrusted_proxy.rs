//! Detects a proxy that is missing from `trustedProxies`: one untrusted address that forwards requests
//! for several clients. All those clients share the proxy's `clientIP` key, and nothing else would
//! reveal the misconfiguration.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sluice_policy::request::{Networks, RequestView};
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::stream::DegradedCondition;

/// An address that forwards for this many distinct clients is reported as a proxy.
const MIN_CLIENT_COUNT: usize = 3;
const MAX_CANDIDATE_COUNT: usize = 64;
/// A detection that has not been repeated for this long is no longer reported.
const DETECTION_TTL: Duration = Duration::from_secs(600);

/// The detector of one `RateLimit`.
#[derive(Default)]
pub(super) struct UntrustedProxyDetector(Mutex<DetectorState>);

#[derive(Default)]
struct DetectorState {
    /// The clients that each untrusted address has forwarded for.
    clients_by_candidate: HashMap<IpAddr, HashSet<IpAddr>>,
    detection: Option<Detection>,
}

#[derive(Clone, Copy)]
struct Detection {
    proxy_ip: IpAddr,
    detected_at: Instant,
}

impl DetectorState {
    fn get_detected_proxy(&self) -> Option<IpAddr> {
        let Detection { proxy_ip, detected_at } = self.detection?;
        (detected_at.elapsed() < DETECTION_TTL).then_some(proxy_ip)
    }
}

impl UntrustedProxyDetector {
    pub fn record_request(&self, request: &RequestView<'_>, trusted_proxies: &Networks) {
        let Some((proxy_ip, client_ip)) = request.find_untrusted_proxy(trusted_proxies) else {
            return;
        };
        // Any client can send the header, so a public address must never be recommended as a proxy.
        if !is_internal_address(proxy_ip) {
            return;
        }
        let mut state = self.0.lock();
        if state.clients_by_candidate.len() >= MAX_CANDIDATE_COUNT {
            state.clients_by_candidate.clear();
        }
        let clients = state.clients_by_candidate.entry(proxy_ip).or_default();
        if !clients.insert(client_ip) || clients.len() < MIN_CLIENT_COUNT {
            return;
        }
        clients.clear();
        // The first proxy stays reported, so that the status does not change with every request.
        let reported_proxy = state.get_detected_proxy();
        if reported_proxy.is_none() {
            tracing::warn!("{}", format_warning(proxy_ip));
        }
        if reported_proxy.is_none_or(|reported_ip| reported_ip == proxy_ip) {
            state.detection = Some(Detection { proxy_ip, detected_at: Instant::now() });
        }
    }

    pub fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        let proxy_ip = self.0.lock().get_detected_proxy()?;
        Some(DegradedCondition::new(ConditionReason::UntrustedProxy, format_warning(proxy_ip)))
    }
}

fn format_warning(proxy_ip: IpAddr) -> String {
    format!(
        "all clients behind {proxy_ip} share one clientIP key; if that address is your ingress or \
         load balancer, add its network to trustedProxies"
    )
}

/// Returns whether `address` is in a range that clusters and load balancers use. Those include
/// 100.64.0.0/10 and 198.18.0.0/15.
fn is_internal_address(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            v4.is_private()
                || v4.is_loopback()
                || matches!(v4.octets(), [100, 64..128, ..] | [198, 18 | 19, ..])
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_loopback(),
    }
}
