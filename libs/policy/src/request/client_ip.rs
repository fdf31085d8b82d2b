//! Resolves the client's IP address. Only the `X-Forwarded-For` entries that trusted proxies
//! appended are used.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::HeaderMap;
use ipnet::IpNet;
use sluice_crds::MAX_MATCHES;

use crate::validation::{ValidationError, compile_list};

/// A set of IP networks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    /// Parses the list of CIDRs or single addresses at `field`.
    pub fn compile(field: &str, cidrs: &[String]) -> Result<Self, ValidationError> {
        compile_list(field, cidrs, 0..=MAX_MATCHES, |cidr| parse_network(cidr)).map(Self)
    }

    /// Parses the `trustedProxies` field of a spec, if it is set.
    pub(crate) fn compile_trusted_proxies(
        cidrs: Option<&[String]>,
    ) -> Result<Option<Self>, ValidationError> {
        cidrs.map(|cidrs| Self::compile("trustedProxies", cidrs)).transpose()
    }

    /// Returns whether any of the networks contains `address`.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }
}

fn parse_network(text: &str) -> Result<IpNet, ValidationError> {
    text.parse().or_else(|_| IpAddr::from_str(text).map(IpNet::from)).map_err(|_| {
        ValidationError::new("", format!("{text:?} is not a CIDR such as 10.8.4.0/28"))
    })
}

/// Returns the first untrusted address, starting at `peer_ip` and continuing through
/// `X-Forwarded-For` from right to left, and the addresses that remain to its left.
pub(super) fn resolve_client_ip(
    peer_ip: IpAddr,
    headers: &HeaderMap,
    trusted_proxies: &Networks,
) -> (IpAddr, impl Iterator<Item = IpAddr>) {
    let header_values = headers.get_all("x-forwarded-for").into_iter().rev();
    let entries = header_values.flat_map(|value| value.as_bytes().rsplit(|&byte| byte == b','));
    // Skipping an invalid entry would reach the entries that the client wrote.
    let mut hops = entries.map_while(parse_hop).fuse();
    let mut client_ip = peer_ip.to_canonical();
    while trusted_proxies.contains(client_ip)
        && let Some(hop) = hops.next()
    {
        client_ip = hop.to_canonical();
    }
    (client_ip, hops)
}

/// Parses one `X-Forwarded-For` entry. Some load balancers append the client's port.
fn parse_hop(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim();
    text.parse().or_else(|_| SocketAddr::from_str(text).map(|address| address.ip())).ok()
}
