//! Starts the process, and drains it on a signal.

mod collectors;
mod pod;
mod standalone;

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sluice_proxy::server::Server;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Arguments, ClusterCommand};
use crate::capture::install_redirect_rules;
use crate::error::Problem;
use crate::pipeline::access_log;
use crate::response::ResponseProtocol;
use crate::state::SidecarState;

/// The number of tasks that run between two polls for I/O events. Polling less often than tokio's
/// default lets the requests in progress be written out together.
const EVENT_INTERVAL: u32 = 256;

/// Runs the sidecar until SIGTERM or SIGINT, or until it fails to start.
pub fn run_sidecar(arguments: Arguments) -> ExitCode {
    sluice_runtime::run_with_logging(arguments.log_level, || {
        let _access_log_guard = arguments.has_access_log.then(access_log::start_writer);
        build_runtime(arguments.thread_count)?.block_on(serve_until_signal(arguments))
    })
}

fn build_runtime(thread_count: usize) -> std::io::Result<Runtime> {
    // One thread does more for each second of CPU than several that steal each other's work.
    let mut builder =
        if thread_count == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.event_interval(EVENT_INTERVAL).worker_threads(thread_count).enable_all().build()
}

async fn serve_until_signal(arguments: Arguments) -> anyhow::Result<()> {
    let mut terminate_signal = signal(SignalKind::terminate())?;
    let mut interrupt_signal = signal(SignalKind::interrupt())?;
    raise_file_descriptor_limit()?;

    let state = SidecarState::spawn();
    let server = Server::new(|error| Problem::from(error).to_response(ResponseProtocol::Http));
    let run_command = async {
        match (arguments.cluster_command, arguments.standalone) {
            (Some(ClusterCommand::Redirect { pod_config }), _) => {
                return install_redirect_rules(&pod_config.ports);
            }
            (Some(ClusterCommand::Pod(pod_args)), _) => {
                pod::start_listeners(&state, &server, pod_args).await?;
            }
            (None, Some(standalone_args)) => {
                standalone::start_listeners(&state, &server, standalone_args).await?;
            }
            (None, None) => anyhow::bail!("--config, --listen and --upstream are required"),
        }
        std::future::pending().await
    };
    tokio::select! {
        result = run_command => return result,
        _ = terminate_signal.recv() => {}
        _ = interrupt_signal.recv() => {}
    }
    tracing::info!("draining");
    state.drain.stop().await;
    Ok(())
}

/// Raises the soft limit to the hard limit. The usual soft limit is 1024 descriptors, and each request
/// in flight needs two.
fn raise_file_descriptor_limit() -> rustix::io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
}
