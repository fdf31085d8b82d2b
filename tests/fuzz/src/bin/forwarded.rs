//! Fuzzes `X-Forwarded-For`. No value that a client sends changes its resolved IP address.

#![no_main]

use std::net::{IpAddr, Ipv4Addr};

use http::HeaderValue;
use sluice_policy::request::{Networks, RequestView};

const PROXY_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const CLIENT_IP: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// Resolves the client of a request that has one header for each line of `header_lines`. Returns
/// `None` if a line is not a valid header value.
fn resolve_client_ip(header_lines: &[u8], peer_ip: IpAddr) -> Option<IpAddr> {
    let cidrs = ["10.0.0.0/8".to_owned(), "fd00::/8".to_owned()];
    let trusted_proxies = Networks::compile("", &cidrs).expect("the CIDRs are valid");
    let mut head = http::Request::new(()).into_parts().0;
    for line in header_lines.split(|&byte| byte == b'\n') {
        head.headers.append("x-forwarded-for", HeaderValue::from_bytes(line).ok()?);
    }
    let request = RequestView::new(&head, peer_ip);
    let client_ip = request.get_client_ip(&trusted_proxies);
    if let Some((proxy_ip, _)) = request.find_untrusted_proxy(&trusted_proxies) {
        assert_eq!(proxy_ip, client_ip);
    }
    Some(client_ip)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(direct_client_ip) = resolve_client_ip(bytes, CLIENT_IP) else { return };
    assert_eq!(direct_client_ip, CLIENT_IP);
    for appended_hops in [&b", 192.0.2.1"[..], b"\n192.0.2.1:80, fd00::1"] {
        assert_eq!(resolve_client_ip(&[bytes, appended_hops].concat(), PROXY_IP), Some(CLIENT_IP));
    }
    let proxied_client_ip = resolve_client_ip(bytes, PROXY_IP);
    assert!(proxied_client_ip.is_some_and(|address| address == address.to_canonical()));
});
