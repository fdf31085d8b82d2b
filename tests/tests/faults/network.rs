//! Proxies the connections from the sidecars to one node. A partition loses no data: bytes that
//! were sent during it are delivered when it ends, long after their sender has timed out.

use std::net::SocketAddr;

use sluice_tests::MockUpstream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;

/// For each sidecar, whether its commands (index 0) and the replies to it (index 1) are blocked.
pub type PartitionMatrix = [[bool; 2]; 3];

/// A TCP proxy in front of one node.
pub struct FaultProxy {
    pub partitions: watch::Sender<PartitionMatrix>,
    server: MockUpstream,
}

impl FaultProxy {
    pub fn start(node: SocketAddr) -> Self {
        let (partitions, receiver) = watch::channel(PartitionMatrix::default());
        let server = MockUpstream::start_tcp(move |stream| {
            let receiver = receiver.clone();
            async move { drop(proxy_connection(stream, node, receiver).await) }
        });
        Self { partitions, server }
    }

    /// Returns the URL for one sidecar. The proxy identifies the sidecar by the user name in it.
    pub fn get_url(&self, sidecar_index: usize) -> String {
        format!("redis://pod{sidecar_index}:any@{}", self.server.address)
    }
}

async fn proxy_connection(
    mut client: TcpStream,
    node: SocketAddr,
    partitions: watch::Receiver<PartitionMatrix>,
) -> anyhow::Result<()> {
    let mut first_command = [0; 256];
    client.peek(&mut first_command).await?;
    let first_command = String::from_utf8_lossy(&first_command);
    let sidecar_index =
        (0..3).find(|index| first_command.contains(&format!("pod{index}"))).unwrap_or(0);
    let mut node = TcpStream::connect(node).await?;
    node.set_nodelay(true)?;
    let copy_bytes =
        async |direction: usize, mut reader: ReadHalf<'_>, mut writer: WriteHalf<'_>| {
            let mut partitions = partitions.clone();
            let mut buffer = vec![0; 1 << 16];
            while let length @ 1.. = reader.read(&mut buffer).await? {
                partitions.wait_for(|partitions| !partitions[sidecar_index][direction]).await?;
                writer.write_all(&buffer[..length]).await?;
            }
            anyhow::Ok(writer.shutdown().await?)
        };
    let (client_reader, client_writer) = client.split();
    let (node_reader, node_writer) = node.split();
    let (result, _) = tokio::join!(
        copy_bytes(0, client_reader, node_writer),
        copy_bytes(1, node_reader, client_writer)
    );
    result
}
