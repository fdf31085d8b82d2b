//! Sends messages through upgraded connections, which a proxy forwards as opaque bytes.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::ensure;
use sluice_tests::RawConnection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::server::BODY;

/// Accepts the upgrade as the upstream, and echoes every byte.
pub async fn echo_messages(mut stream: tokio::net::TcpStream) {
    let _ = stream.read(&mut [0; 4096]).await;
    let _ = stream
        .write_all(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
        .await;
    let (mut reader, mut writer) = stream.split();
    let _ = tokio::io::copy(&mut reader, &mut writer).await;
}

/// Returns the number of round trips that 64 connections complete in `duration`.
pub fn exchange_messages(server: SocketAddr, duration: Duration) -> anyhow::Result<u64> {
    let open_tunnel = |_| {
        let mut connection = RawConnection::connect(server);
        connection
            .send("GET / HTTP/1.1\nHost: a\nX-User: a\nConnection: upgrade\nUpgrade: websocket\n\n")
            .read_until("\n\n");
        connection.stream
    };
    let mut streams: Vec<_> = (0..64).map(open_tunnel).collect();
    let mut echoed = [0; BODY.len()];
    let started_at = Instant::now();
    let mut count = 0;
    while started_at.elapsed() < duration {
        streams.iter_mut().try_for_each(|stream| stream.write_all(BODY.as_bytes()))?;
        for stream in &mut streams {
            stream.read_exact(&mut echoed)?;
            ensure!(echoed == BODY.as_bytes(), "the echoed message differs from the sent message");
            count += 1;
        }
    }
    Ok(count)
}
