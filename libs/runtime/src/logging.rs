//! Sets up logging: one JSON object for each line, on standard error.

use std::fmt::Display;
use std::process::ExitCode;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::panic_handler::abort_on_panic;

/// Installs the panic hook and a logger for events at `level` and above, and runs `program`. An error
/// that `program` returns is the last log line.
pub fn run_with_logging<E: Display>(
    level: tracing::Level,
    program: impl FnOnce() -> Result<(), E>,
) -> ExitCode {
    abort_on_panic();
    // Events of dependencies are dropped, because they can quote a header, a Secret or a password.
    let target_filter = Targets::new().with_target("sluice_", level);
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .finish()
        .with(target_filter)
        .init();
    if let Err(error) = program() {
        tracing::error!(error = format!("{error:#}"), "cannot start");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
