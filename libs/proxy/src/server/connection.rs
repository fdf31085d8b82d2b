//! The state that the requests of one client connection share.

use std::any::Any;
use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;

use http::HeaderValue;

use super::Drain;

/// One accepted client connection.
pub struct Connection {
    /// The address of the TCP peer.
    pub peer_ip: IpAddr,
    /// `peer_ip` as text, for `X-Forwarded-For`.
    pub peer_ip_header: HeaderValue,
    /// State that other modules keep for this connection.
    pub extensions: ConnectionExtensions,
    /// The shutdown state of the server that accepted this connection.
    pub drain: Drain,
}

impl Connection {
    /// Creates the state of a connection from `peer_address`.
    pub fn new(peer_address: SocketAddr, drain: Drain) -> Self {
        let peer_ip = peer_address.ip().to_canonical();
        let peer_ip_header =
            peer_ip.to_string().try_into().expect("an IP address is a valid header value");
        Self { peer_ip, peer_ip_header, extensions: ConnectionExtensions::default(), drain }
    }
}

/// At most one value of each type, dropped with the connection.
///
/// It is an append-only linked list, so a lookup takes no lock and returns a plain reference.
#[derive(Default)]
pub struct ConnectionExtensions {
    head: OnceLock<Box<Node<dyn Any + Send + Sync>>>,
}

struct Node<T: ?Sized> {
    tail: ConnectionExtensions,
    value: T,
}

impl ConnectionExtensions {
    /// Returns the connection's value of type `T`, which is created on first use.
    #[inline]
    pub fn get_or_default<T: Default + Send + Sync + 'static>(&self) -> &T {
        let mut list = self;
        loop {
            let node = list
                .head
                .get_or_init(|| Box::new(Node { tail: Self::default(), value: T::default() }));
            if let Some(value) = node.value.downcast_ref() {
                return value;
            }
            list = &node.tail;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_has_one_value() {
        let extensions = ConnectionExtensions::default();
        extensions.get_or_default::<OnceLock<u8>>().set(1).unwrap();
        extensions.get_or_default::<OnceLock<u16>>().set(2).unwrap();
        assert_eq!(extensions.get_or_default::<OnceLock<u8>>().get(), Some(&1));
        assert_eq!(extensions.get_or_default::<OnceLock<u16>>().get(), Some(&2));
        assert_eq!(extensions.get_or_default::<OnceLock<u32>>().get(), None);
    }
}
