//! The Sluice command line.
//!
//! `commands` has one module for each subcommand. They reach the Kubernetes API through `cluster`,
//! reach sidecars through `api_client`, and print through `output`.

mod api_client;
mod cluster;
mod commands;
mod output;

use std::process::ExitCode;

pub use commands::Arguments;

/// Runs the command in `arguments`, prints any error, and returns the process's exit code.
pub async fn run_cli(arguments: Arguments) -> ExitCode {
    match commands::run_command(arguments).await {
        Ok(exit_code) => exit_code,
        // The reader closed the pipe, as in `sluice status | head`.
        Err(error) if error.is_broken_pipe() => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
