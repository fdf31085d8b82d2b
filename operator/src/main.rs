//! The `sluice-operator` program: parses the command line, sets up logging and runs the library.

use std::process::ExitCode;

use clap::Parser;
use sluice_operator::{OperatorArgs, StartupError, run_operator};

// mimalloc is faster than glibc's allocator on JSON, and retains less memory after a large review.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let args = OperatorArgs::parse();
    sluice_runtime::run_with_logging(args.log_level, || run_on_current_thread(args))
}

#[tokio::main(flavor = "current_thread")]
async fn run_on_current_thread(args: OperatorArgs) -> Result<(), StartupError> {
    run_operator(args).await
}
