//! The `sluice` executable. Installed as `kubectl-sluice`, it also runs as `kubectl sluice`.

use std::process::ExitCode;

use clap::Parser;
use sluice_cli::Arguments;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    sluice_cli::run_cli(Arguments::parse()).await
}
