//! Measures a sidecar's memory when idle, for each connection and for each counter.

use std::io::{BufRead, BufReader, Write};

use anyhow::ensure;
use sluice_tests::{RawConnection, Sidecar, format_manifest};

use crate::programs::start_sidecar;
use crate::proxy::server::Origin;
use crate::proxy::workload::MANY_CONNECTIONS;
use crate::report::{Measurement, Row};

const KEYS: u32 = 1_000_000;

pub fn measure_memory() -> anyhow::Result<Vec<Row>> {
    let origin = Origin::start();
    let rule = "rules: [{name: a, scope: Pod, key: [{query: user}], onMissingKey: Skip, limit: 1, window: 1h}]";
    let manifest = format_manifest("RateLimit", "bench", rule);
    let read_resident_kib = |sidecar: &Sidecar| f64::from(sidecar.process.read_memory_kib("VmRSS"));

    eprintln!("opening {MANY_CONNECTIONS} connections");
    let sidecar = start_sidecar(&manifest, origin.http1.address);
    let idle_kib = read_resident_kib(&sidecar);
    let anonymous_kib = f64::from(sidecar.process.read_memory_kib("RssAnon"));
    let open_connection = |_| {
        let mut connection = RawConnection::connect(sidecar.address);
        connection.send("GET / HTTP/1.1\nHost: a\n\n").read_response();
        connection
    };
    let connections: Vec<_> = (0..MANY_CONNECTIONS).map(open_connection).collect();
    let per_connection = (read_resident_kib(&sidecar) - idle_kib) / f64::from(MANY_CONNECTIONS);
    drop(connections);

    eprintln!("filling {KEYS} buckets");
    let sidecar = start_sidecar(&manifest, origin.http1.address);
    let mut stream = RawConnection::connect(sidecar.address).stream;
    let responses = BufReader::new(stream.try_clone()?);
    let writer = std::thread::spawn(move || {
        (0..KEYS).try_for_each(|user| {
            stream.write_all(format!("HEAD /?user={user} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes())
        })
    });
    let status_lines =
        responses.lines().map_while(Result::ok).filter(|line| line.starts_with("HTTP/"));
    ensure!(
        status_lines.take(KEYS as usize).all(|line| line.contains("200")),
        "a new key was rejected"
    );
    writer.join().expect("the writer thread does not panic")?;
    ensure!(
        sidecar.get_metric("sluice_limit_keys") == KEYS.to_string(),
        "expected {KEYS} counters in the sidecar"
    );
    let per_key = (read_resident_kib(&sidecar) - idle_kib) * 1024.0 / f64::from(KEYS);

    Ok(vec![
        Measurement::new("Idle", idle_kib / 1024.0, "MiB").with_budget(8.0),
        Measurement::new("Idle, anonymous memory only", anonymous_kib / 1024.0, "MiB")
            .with_baseline("resident set", idle_kib / 1024.0),
        Measurement::new("Each of a million buckets", per_key, "bytes").with_budget(100.0),
        Measurement::new("Each of 9,000 idle connections", per_connection, "KiB").with_budget(20.0),
    ])
}
