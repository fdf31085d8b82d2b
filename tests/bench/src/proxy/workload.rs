//! The workloads: the requests that each one sends, and the responses that it expects.

use super::server::{BODY, LARGE_BODY_REPEATS, Origin};

/// The headers that a browser sends with a same-origin request.
const BROWSER_HEADERS: &str = "\tUser-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\
    \tAccept: application/json, text/plain, */*\tAccept-Language: en-GB,en;q=0.5\tAccept-Encoding: gzip, deflate, br, zstd\
    \tReferer: https://shop.example/items/lamp\tOrigin: https://shop.example\tConnection: keep-alive\
    \tCookie: sid=0123456789abcdef0123456789abcdef; theme=dark; basket=lamp%2Cvase\tSec-Fetch-Dest: empty\
    \tSec-Fetch-Mode: cors\tSec-Fetch-Site: same-origin\tPriority: u=0\tX-Forwarded-For: 192.0.2.7\tX-Forwarded-Proto: https";

/// A proxy uses two descriptors for each connection, so this count fits a limit of 20,000.
pub const MANY_CONNECTIONS: u32 = 9000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Workload {
    OneKey,
    MillionKeys,
    Flood,
    ThousandUsers,
    Browser,
    OneConnection,
    ManyConnections,
    NewConnections,
    Http2,
    Grpc,
    Tunnels,
    LargeBodies,
    ApiCalls,
    HotItem,
    SoldOut,
    Payments,
    Retries,
}

/// The response that each request must get.
pub struct ExpectedResponse {
    pub status: u16,
    /// The text that the body repeats. It is `None` if the body depends on the proxy.
    pub body_text: Option<&'static str>,
    pub body_repeats: usize,
}

/// The rate limit of each key.
#[derive(Clone, Copy)]
pub struct Quota {
    pub limit: u32,
    pub window_seconds: u32,
}

/// A gRPC message, which the origin sends back.
pub const MESSAGE: &str = "\0\0\0\0\x04lamp";

impl Workload {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::OneKey | Self::ApiCalls => "One key",
            Self::MillionKeys => "A million cold keys",
            Self::Flood => "Rejected requests",
            Self::ThousandUsers => "1,000 users",
            Self::Browser => "A browser's 16 headers",
            Self::OneConnection => "1 connection",
            Self::ManyConnections => "9,000 connections",
            Self::NewConnections => "New connections",
            Self::Http2 => "HTTP/2",
            Self::Grpc => "gRPC",
            Self::Tunnels => "WebSocket messages",
            Self::LargeBodies => "1 MiB bodies",
            Self::HotItem => "A hot item",
            Self::SoldOut => "Sold out",
            Self::Payments => "New payments",
            Self::Retries => "Retries of one payment",
        }
    }

    pub fn get_quota(self) -> Quota {
        match self {
            // The window is long enough for the keys to accumulate in Redis.
            Self::MillionKeys => Quota { limit: 10, window_seconds: 60 },
            Self::Flood | Self::SoldOut => Quota { limit: 100, window_seconds: 1 },
            // The limit is too high to reject a request, and low enough for nginx, which counts in thousandths.
            _ => Quota { limit: 1_000_000, window_seconds: 1 },
        }
    }

    pub fn is_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Grpc)
    }

    pub fn get_path(self) -> &'static str {
        match self {
            Self::LargeBodies => "/large",
            Self::Grpc => "/shop.Shop/Get",
            Self::ApiCalls => "/v1/limits/bench/r0/acquire",
            _ => "/api/700/items",
        }
    }

    pub fn get_connection_count(self) -> u32 {
        match self {
            Self::OneConnection => 1,
            Self::ManyConnections => MANY_CONNECTIONS,
            Self::Http2 | Self::Grpc => 8,
            _ => 64,
        }
    }

    /// Returns the duration of a timed run. Opening the connections takes under 5% of it.
    pub fn get_run_seconds(self) -> u32 {
        if self == Self::ManyConnections { 8 } else { 2 }
    }

    pub fn get_expected_response(self) -> ExpectedResponse {
        let status = if matches!(self, Self::Flood | Self::SoldOut) { 429 } else { 200 };
        let body_text = match self {
            Self::Flood | Self::SoldOut | Self::ApiCalls => None,
            Self::Grpc => Some(MESSAGE),
            _ => Some(BODY),
        };
        let body_repeats = if self == Self::LargeBodies { LARGE_BODY_REPEATS } else { 1 };
        ExpectedResponse { status, body_text, body_repeats }
    }

    /// Returns one line for each client, with its headers separated by tabs.
    pub fn format_client_headers(self, origin: &Origin) -> String {
        let count = match self {
            Self::MillionKeys | Self::Payments => 1_000_000,
            Self::ThousandUsers => 1000,
            _ => 1,
        };
        let format_line = |index| {
            let user = format!("user-{index}");
            let extra_headers = match self {
                Self::ThousandUsers => {
                    &format!("\tAuthorization: {}", origin.sign_bearer_token(&user))
                }
                Self::Browser => BROWSER_HEADERS,
                Self::NewConnections => "\tConnection: close",
                _ => "",
            };
            format!("X-User: {user}{extra_headers}\n")
        };
        (0..count).map(format_line).collect()
    }
}
