//! Accepts TCP connections, and limits how many are open at a time.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The usual cause of an accept error is a lack of file descriptors, so an immediate retry would spin.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A TCP listener with a limit on open connections.
pub struct ConnectionListener {
    listener: TcpListener,
    permits: Arc<Semaphore>,
    overflow_policy: OverflowPolicy,
}

/// The handling of a connection that arrives while the limit is reached.
enum OverflowPolicy {
    Backpressure,
    LoadShedding { on_rejected: Box<dyn Fn() + Send + Sync> },
}

/// A connection that [`ConnectionListener::accept`] returned.
pub struct AcceptedConnection {
    /// The socket.
    pub stream: TcpStream,
    /// The address of the client.
    pub peer_address: SocketAddr,
    /// The connection counts towards the limit until this permit is dropped.
    pub permit: OwnedSemaphorePermit,
}

impl ConnectionListener {
    /// Creates a listener that leaves connections beyond `max_connections` in the kernel's backlog.
    pub fn with_backpressure(listener: TcpListener, max_connections: usize) -> Self {
        Self::new(listener, max_connections, OverflowPolicy::Backpressure)
    }

    /// Creates a listener that closes each connection beyond `max_connections` and calls `on_rejected`.
    pub fn with_load_shedding(
        listener: TcpListener,
        max_connections: usize,
        on_rejected: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let overflow_policy = OverflowPolicy::LoadShedding { on_rejected: Box::new(on_rejected) };
        Self::new(listener, max_connections, overflow_policy)
    }

    fn new(listener: TcpListener, max_connections: usize, overflow_policy: OverflowPolicy) -> Self {
        Self { listener, permits: Arc::new(Semaphore::new(max_connections)), overflow_policy }
    }

    /// Waits for the next connection within the limit. Cancelling the future loses no connection.
    pub async fn accept(&self) -> AcceptedConnection {
        match &self.overflow_policy {
            OverflowPolicy::Backpressure => {
                let permit = self.permits.clone().acquire_owned().await;
                let permit = permit.expect("the semaphore is never closed");
                let (stream, peer_address) = self.accept_with_retry().await;
                AcceptedConnection { stream, peer_address, permit }
            }
            OverflowPolicy::LoadShedding { on_rejected } => loop {
                let (stream, peer_address) = self.accept_with_retry().await;
                match self.permits.clone().try_acquire_owned() {
                    Ok(permit) => return AcceptedConnection { stream, peer_address, permit },
                    Err(_) => on_rejected(),
                }
            },
        }
    }

    async fn accept_with_retry(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.listener.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    let port = self.listener.local_addr().ok().map(|address| address.port());
                    tracing::warn!(port, %error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::io::AsyncReadExt;
    use tokio::time::timeout;

    use super::*;

    async fn bind_loopback() -> (TcpListener, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    #[tokio::test]
    async fn backpressure_defers_a_connection_until_a_permit_is_released() {
        let (listener, address) = bind_loopback().await;
        let listener = ConnectionListener::with_backpressure(listener, 1);
        let _first_client = TcpStream::connect(address).await.unwrap();
        let first_connection = listener.accept().await;
        let second_client = TcpStream::connect(address).await.unwrap();
        assert!(timeout(Duration::from_millis(50), listener.accept()).await.is_err());

        drop(first_connection);
        assert_eq!(listener.accept().await.peer_address, second_client.local_addr().unwrap());
    }

    #[tokio::test]
    async fn load_shedding_closes_and_counts_a_connection_beyond_the_limit() {
        static REJECTED_COUNT: AtomicUsize = AtomicUsize::new(0);
        let (listener, address) = bind_loopback().await;
        let listener = ConnectionListener::with_load_shedding(listener, 1, || {
            REJECTED_COUNT.fetch_add(1, Relaxed);
        });
        let _first_client = TcpStream::connect(address).await.unwrap();
        let first_connection = listener.accept().await;
        let mut second_client = TcpStream::connect(address).await.unwrap();
        tokio::select! {
            _ = listener.accept() => panic!("accepted a connection beyond the limit"),
            read_result = second_client.read_u8() => assert!(read_result.is_err()),
        }
        assert_eq!(REJECTED_COUNT.load(Relaxed), 1);

        drop(first_connection);
        let third_client = TcpStream::connect(address).await.unwrap();
        assert_eq!(listener.accept().await.peer_address, third_client.local_addr().unwrap());
    }
}
