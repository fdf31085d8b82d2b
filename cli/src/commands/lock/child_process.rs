//! Runs a command, and tracks the processes that it starts.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpgid};
use tokio::process::{Child, Command};

const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A running command and, unless standard input is a terminal, its process group.
pub(super) struct ChildProcess {
    child: Child,
    pid: Pid,
    /// Whether the command leads a new process group. Such a group includes the command's
    /// descendants, but cannot read from the terminal.
    has_process_group: bool,
}

impl ChildProcess {
    /// Starts the program `command_line[0]` with the remaining elements as its arguments.
    pub(super) fn spawn(
        command_line: &[OsString],
        environment: Vec<(&str, String)>,
    ) -> io::Result<Self> {
        // Descendants that outlive the command are reparented to this process, which can wait for them.
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut command = Command::new(&command_line[0]);
        let has_process_group = !io::stdin().is_terminal();
        if has_process_group {
            command.process_group(0);
        }
        let child = command.args(&command_line[1..]).envs(environment).spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let pid = pid.expect("a child that has not been awaited has a process id");
        Ok(Self { child, pid, has_process_group })
    }

    pub(super) fn send_signal(&self, signal: Signal) {
        let _ = if self.has_process_group {
            kill_process_group(self.pid, signal)
        } else {
            kill_process(self.pid, signal)
        };
    }

    /// Returns the command's exit status, once every process in its group has exited.
    pub(super) async fn wait_for_exit(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        while self.has_process_group
            && let Ok(reaped_process) = waitpgid(self.pid, WaitOptions::NOHANG)
        {
            if reaped_process.is_none() {
                tokio::time::sleep(GROUP_POLL_INTERVAL).await;
            }
        }
        Ok(status)
    }
}
