//! Allocates loopback addresses and file descriptors for test servers.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Allocates a loopback address that nothing else binds, even while its server is down. The IP
/// address is derived from the process id, and the port is below the kernel's ephemeral range.
pub fn allocate_address() -> SocketAddr {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(21_000);
    let host = Ipv4Addr::from_bits(0x7f80_0000 | std::process::id());
    (host, NEXT_PORT.fetch_add(1, Ordering::Relaxed)).into()
}

/// Raises the soft `RLIMIT_NOFILE` of this process and its future children to the hard limit.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}
