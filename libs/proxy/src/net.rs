//! TCP sockets: binding listeners, connecting, and coalescing small vectored writes.

use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::AsyncWrite;
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};

/// The idle time after which TCP keepalive probes start. They detect a half-open connection during
/// an idle stream or tunnel.
const TCP_KEEPALIVE_TIME: Duration = Duration::from_secs(60);
const LISTEN_BACKLOG: i32 = 4096;
/// Up to this size, a copy and `send` are cheaper than `writev`, which goes through the file layer.
const MAX_COALESCED_BYTES: usize = 2048;

/// Binds a listener to `address`. An IPv6 listener accepts IPv4 connections too.
pub fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit these two options.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE_TIME))?;
    socket.bind(&address.into())?;
    socket.listen(LISTEN_BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// Binds a listener to `port` on every IPv6 and IPv4 address, or only on IPv4 if the kernel has no
/// IPv6.
pub fn bind_wildcard_listener(port: u16) -> io::Result<TcpListener> {
    bind_listener((Ipv6Addr::UNSPECIFIED, port).into())
        .or_else(|_| bind_listener((Ipv4Addr::UNSPECIFIED, port).into()))
}

/// Opens a TCP connection with `TCP_NODELAY` set.
pub(crate) async fn connect_tcp(address: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Writes `slices` to `stream`, as one buffer if their total size is at most
/// [`MAX_COALESCED_BYTES`].
pub(crate) fn poll_write_coalesced(
    stream: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    slices: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    let stream = Pin::new(stream);
    if let [slice] = slices {
        return stream.poll_write(cx, slice);
    }
    if slices.iter().map(|slice| slice.len()).sum::<usize>() > MAX_COALESCED_BYTES {
        return stream.poll_write_vectored(cx, slices);
    }
    let mut buffer = [0; MAX_COALESCED_BYTES];
    let length = io::Write::write_vectored(&mut buffer.as_mut_slice(), slices)?;
    stream.poll_write(cx, &buffer[..length])
}
