//! `make bench`: compares the sidecar with other systems in one run. `docs/performance.md` has the method.

mod accuracy;
mod cli;
mod control;
mod ids;
mod json_client;
mod latency;
mod locks;
mod memory;
mod peer_forwarding;
mod programs;
mod proxy;
mod publish;
mod report;
mod soak;
mod statistics;

use std::process::Command;

use report::{Row, SectionReport};
use sluice_tests::get_repository_path;

type RunSection = fn() -> anyhow::Result<Vec<Row>>;

struct Section {
    /// The command-line argument that selects the section.
    name: &'static str,
    title: &'static str,
    run: RunSection,
}

impl Section {
    const fn new(name: &'static str, title: &'static str, run: RunSection) -> Self {
        Self { name, title, run }
    }
}

const SECTIONS: [Section; 11] = [
    Section::new("proxy", "Rate limiting: CPU per request", proxy::measure_rate_limits),
    Section::new("latency", "Added latency", latency::measure_added_latency),
    Section::new("wide", "Other workloads: CPU per request", proxy::measure_other_workloads),
    Section::new(
        "hop",
        "Forwarding to the other version: CPU of both sidecars",
        peer_forwarding::measure_forwarding,
    ),
    Section::new("memory", "Memory", memory::measure_memory),
    Section::new("locks", "Locks", locks::measure_locks),
    Section::new("sale", "Stock and idempotency keys", proxy::measure_ledger),
    Section::new("ids", "Ids", ids::measure_id_rates),
    Section::new("tools", "The CLI", cli::measure_commands),
    Section::new("control", "The control plane", || {
        run_in_cluster("control", control::measure_control_plane)
    }),
    Section::new("accuracy", "Accuracy", || accuracy::print_accuracy().map(|()| Vec::new())),
];

fn main() -> anyhow::Result<()> {
    sluice_tests::raise_open_file_limit();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if arguments == ["soak"] {
        run_in_cluster("soak", || soak::run_soak_test().map(|()| Vec::new())).map(drop)
    } else if arguments == ["publish"] {
        publish_saved_results()
    } else {
        run_sections(&arguments)
    }
}

/// Runs the sections in `selected_names`, or every section if the list is empty.
fn run_sections(selected_names: &[String]) -> anyhow::Result<()> {
    let names = SECTIONS.map(|section| section.name);
    for name in selected_names {
        anyhow::ensure!(
            names.contains(&name.as_str()),
            "unknown section {name:?}; the sections are {}",
            names.join(", ")
        );
    }
    let mut reports = Vec::new();
    for section in SECTIONS {
        if selected_names.is_empty() || selected_names.iter().any(|name| name == section.name) {
            let rows = (section.run)()?;
            report::save_rows(section.name, &rows)?;
            reports.push(SectionReport { title: section.title, rows });
        }
    }
    if !is_in_cluster() {
        println!("\n{}", report::format_table(&reports));
    }
    Ok(())
}

fn publish_saved_results() -> anyhow::Result<()> {
    let mut reports = Vec::new();
    // The accuracy section prints its own table.
    for section in SECTIONS.iter().filter(|section| section.name != "accuracy") {
        reports
            .push(SectionReport { title: section.title, rows: report::load_rows(section.name)? });
    }
    publish::update_manual(&reports)
}

fn is_in_cluster() -> bool {
    std::env::var_os("SLUICE_THROWAWAY_CLUSTER").is_some()
}

/// Runs `run_section` in a temporary cluster, by starting this program again inside one.
fn run_in_cluster(name: &str, run_section: RunSection) -> anyhow::Result<Vec<Row>> {
    if is_in_cluster() {
        return run_section();
    }
    let status = Command::new(get_repository_path("scripts/with-cluster"))
        .arg(std::env::current_exe()?)
        .arg(name)
        .status()?;
    anyhow::ensure!(status.success(), "the section {name} failed: {status}");
    Ok(report::load_rows(name).unwrap_or_default())
}
