//! The `sluice-sidecar` executable.

use std::process::ExitCode;

use clap::Parser;
use sluice_sidecar::{Arguments, run_sidecar};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    run_sidecar(Arguments::parse())
}
