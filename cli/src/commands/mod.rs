//! The subcommands, and the dispatch from parsed arguments to them.

mod canary;
mod check;
mod doctor;
mod error;
mod explain;
mod lock;
mod manifest_file;
mod network_policy;
mod status;
mod stock;
mod uninstall;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
pub use error::CommandError;

use crate::cluster::{ClusterArgs, NamespaceScopeArgs};
use crate::output::{OutputError, OutputFormat, print_text};

/// Rate limits, distributed locks and canary releases for Kubernetes.
#[derive(Parser)]
#[command(name = "sluice", version)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Cluster options")]
    globals: GlobalArgs,
}

/// The flags that every subcommand accepts.
#[derive(clap::Args)]
struct GlobalArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The output format.
    #[arg(short, long, global = true, default_value = "text")]
    output: OutputFormat,
}

#[derive(Subcommand)]
enum Command {
    /// List the Sluice resources and their health.
    Status(NamespaceScopeArgs),
    /// Validate manifest files as the admission webhook does, without a cluster.
    Check {
        /// The files to validate. Use `-` for standard input.
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Show which rules, lock routes and canary routing apply to a request, and why.
    Explain(explain::ExplainArgs),
    /// Diagnose configuration problems and suggest a fix for each. The exit status is 1 if there is a problem.
    Doctor(NamespaceScopeArgs),
    /// Print the NetworkPolicies that sidecars need in addition to the namespace's existing ones.
    #[command(name = "networkpolicy")]
    NetworkPolicy,
    /// Run a command under a DistributedLock, list lock holders, or revoke a lease.
    #[command(subcommand)]
    Lock(lock::LockCommand),
    /// Read or change the counters of a Stock rule.
    #[command(subcommand)]
    Stock(stock::StockCommand),
    /// Recover the ledger of a Stock rule or a once route after data loss.
    #[command(subcommand)]
    Ledger(stock::LedgerCommand),
    /// Watch or control a canary release.
    #[command(subcommand)]
    Canary(canary::CanaryCommand),
    /// Print a shell completion script.
    #[command(alias = "completions")]
    Completion {
        /// The shell to generate the script for.
        shell: Shell,
    },
    /// List the Deployments that an uninstall leaves paused. The chart runs this as a hook.
    #[command(hide = true)]
    BeforeUninstall {
        /// The namespaces to check. The default is all namespaces.
        namespaces: Vec<String>,
    },
}

pub async fn run_command(arguments: Arguments) -> Result<ExitCode, CommandError> {
    let globals = &arguments.globals;
    match arguments.command {
        Command::Check { files } => return Ok(check::validate_files(&files, globals.output)),
        Command::Doctor(scope) => return doctor::run_doctor(globals, &scope).await,
        Command::Lock(command) => return lock::run_lock_command(globals, command).await,
        Command::Status(scope) => status::print_status(globals, &scope).await?,
        Command::Explain(explain_args) => explain::explain_request(globals, &explain_args).await?,
        Command::NetworkPolicy => network_policy::print_network_policies(globals).await?,
        Command::Stock(command) => stock::run_stock_command(globals, command).await?,
        Command::Ledger(command) => stock::run_ledger_command(globals, command).await?,
        Command::Canary(command) => canary::run_canary_command(globals, command).await?,
        Command::Completion { shell } => print_completion_script(shell)?,
        Command::BeforeUninstall { namespaces } => {
            uninstall::print_paused_deployments(&globals.cluster, namespaces).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completion_script(shell: Shell) -> Result<(), OutputError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "sluice", &mut script);
    print_text(&String::from_utf8_lossy(&script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_argument_definitions_are_consistent() {
        Arguments::command().debug_assert();
    }
}
