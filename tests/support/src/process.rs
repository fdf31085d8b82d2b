//! Runs child processes that do not outlive the test.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::wait_until;

/// How many lines from the end of a process's log a failing test prints.
const LOG_TAIL_LINE_COUNT: usize = 12;

/// The exit status and output of a finished command.
#[derive(Debug)]
pub struct CommandOutput {
    /// Whether the exit code was 0.
    pub is_success: bool,
    /// The standard output.
    pub stdout: String,
    /// The standard error.
    pub stderr: String,
}

impl CommandOutput {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert!(self.is_success, "the command failed: {}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts that the command failed, and returns its standard error.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert!(!self.is_success, "the command succeeded: {}", self.stdout);
        self.stderr
    }
}

/// Runs `command` to completion, with `stdin` as its standard input.
pub fn run_command(command: &mut Command, stdin: impl AsRef<[u8]>) -> CommandOutput {
    let mut stdin_file = NamedTempFile::new().unwrap();
    stdin_file.write_all(stdin.as_ref()).unwrap();
    let output = command.stdin(stdin_file.reopen().unwrap()).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    CommandOutput {
        is_success: output.status.success(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// A running child process. Dropping it kills the process, and prints the end of its log if the
/// test is panicking.
pub struct Process {
    child: Child,
    log_file: NamedTempFile,
}

impl Process {
    /// Starts `command`, with its standard output and standard error redirected to one log file.
    pub fn spawn(command: &mut Command) -> Self {
        let log_file = NamedTempFile::new().unwrap();
        let clone_log_file = || log_file.as_file().try_clone().unwrap();
        command.stdin(Stdio::null()).stdout(clone_log_file()).stderr(clone_log_file());
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, log_file }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Reads all the output of the process so far.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log_file).unwrap()).into_owned()
    }

    /// Waits until `address` accepts connections. Panics if the process exits first.
    pub fn wait_until_listening(&mut self, address: SocketAddr) {
        let connect = || {
            let exit_status = self.child.try_wait().unwrap();
            assert!(exit_status.is_none(), "the process exited before it listened on {address}");
            TcpStream::connect(address)
        };
        drop(wait_until(connect, Result::is_ok));
    }

    /// Reads `field` of `/proc/PID/status` in KiB: `VmRSS` for resident memory, `VmHWM` for its peak.
    pub fn read_memory_kib(&self, field: &str) -> u32 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Sends `signal` to the process.
    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until the process has exited.
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until(|| self.child.try_wait().unwrap(), Option::is_some).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.read_log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINE_COUNT)..].join("\n");
            eprintln!("--- process {}:\n{tail}", self.id());
        }
    }
}
