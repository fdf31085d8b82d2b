//! Reads the parts of a request head that matchers and key extractors use.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::OnceLock;

use http::header::{COOKIE, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::client_ip::{Networks, resolve_client_ip};
use super::path::NormalizedPath;

/// A borrowed view of a request head. The path and the query are parsed once, on first use.
#[derive(Debug)]
pub struct RequestView<'a> {
    head: &'a Parts,
    peer_ip: IpAddr,
    path: OnceLock<NormalizedPath<'a>>,
    query_pairs: OnceLock<Vec<(Cow<'a, str>, Cow<'a, str>)>>,
}

impl<'a> RequestView<'a> {
    /// Creates a view of `head`, which arrived on a connection from `peer_ip`.
    #[inline]
    pub fn new(head: &'a Parts, peer_ip: IpAddr) -> Self {
        Self { head, peer_ip, path: OnceLock::new(), query_pairs: OnceLock::new() }
    }

    /// Returns the headers as they were received.
    #[inline]
    pub fn headers(&self) -> &'a HeaderMap {
        &self.head.headers
    }

    /// Returns the client's IP address, following `X-Forwarded-For` through `trusted_proxies`.
    pub fn get_client_ip(&self, trusted_proxies: &Networks) -> IpAddr {
        let (client_ip, _) = resolve_client_ip(self.peer_ip, self.headers(), trusted_proxies);
        client_ip
    }

    /// If the client appears to be a proxy, returns its IP address and the one that it forwards for.
    pub fn find_untrusted_proxy(&self, trusted_proxies: &Networks) -> Option<(IpAddr, IpAddr)> {
        let (client_ip, mut remaining_hops) =
            resolve_client_ip(self.peer_ip, self.headers(), trusted_proxies);
        Some((client_ip, remaining_hops.next()?))
    }

    pub(super) fn method(&self) -> &Method {
        &self.head.method
    }

    pub(super) fn get_path(&self) -> &NormalizedPath<'a> {
        self.path.get_or_init(|| NormalizedPath::new(self.head.uri.path()))
    }

    /// Returns every host that the request names, because servers differ on which one they use.
    pub(super) fn get_hosts(&self) -> impl Iterator<Item = &str> {
        let header_values = self.head.headers.get_all(HOST).into_iter();
        let header_hosts = header_values.filter_map(|value| value.to_str().ok()).map(strip_port);
        let hosts = self.head.uri.host().into_iter().chain(header_hosts);
        hosts.map(|host| host.trim_end_matches('.'))
    }

    pub(super) fn get_header_values(&self, name: &HeaderName) -> impl Iterator<Item = &[u8]> {
        self.head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    pub(super) fn get_query_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let query = self.head.uri.query().unwrap_or_default();
        let pairs =
            self.query_pairs.get_or_init(|| form_urlencoded::parse(query.as_bytes()).collect());
        pairs.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_bytes())
    }

    /// Returns the values of the cookie `name`, unquoted and percent-decoded as frameworks do.
    pub(crate) fn get_cookie_values(&self, name: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
        let header_values = self.head.headers.get_all(COOKIE).into_iter();
        let pairs = header_values.flat_map(|value| value.as_bytes().split(|&byte| byte == b';'));
        pairs.filter_map(move |pair| {
            let separator_index = pair.iter().position(|&byte| byte == b'=')?;
            if pair[..separator_index].trim_ascii() != name.as_bytes() {
                return None;
            }
            let value = match pair[separator_index + 1..].trim_ascii() {
                [b'"', quoted @ .., b'"'] => quoted,
                unquoted => unquoted,
            };
            Some(percent_encoding::percent_decode(value).into())
        })
    }
}

fn strip_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => host,
        _ => authority,
    }
}
