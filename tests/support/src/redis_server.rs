//! Runs a real Redis server, which a test can kill, suspend and restart.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Process, allocate_address, run_command, wait_until};

const CONFIG_FILE: &str = "redis.conf";

/// One `redis-server` process and its data directory.
pub struct RedisServer {
    /// The listen address, which stays the same across restarts.
    pub address: SocketAddr,
    process: Option<Process>,
    directory: TempDir,
    flags: &'static [&'static str],
}

impl RedisServer {
    /// Starts a server, and waits until it listens.
    pub fn start() -> Self {
        Self::start_with_config("")
    }

    /// Starts a server with the lines of `config` in its configuration file. `@HOST@` and `@PORT@`
    /// in `config` are replaced with the server's address.
    pub fn start_with_config(config: &str) -> Self {
        Self::start_at(allocate_address(), config)
    }

    /// Starts a server that listens on `address`, with `config` in its configuration file.
    pub fn start_at(address: SocketAddr, config: &str) -> Self {
        Self::start_with_flags(address, config, &[])
    }

    /// Starts a server of the oldest supported version, with `config` in its configuration file.
    pub fn start_oldest_version(config: &str) -> Self {
        let mut server = Self::start();
        // That version has no `bind-source-addr`.
        let config =
            format!("bind {}\nport {}\n{config}", server.address.ip(), server.address.port());
        std::fs::write(server.directory().join(CONFIG_FILE), config).unwrap();
        server.restart_with_command(Command::new("redis-server-6.2"));
        server
    }

    /// Starts a Redis Cluster of one primary, which owns every hash slot.
    pub fn start_single_shard() -> Self {
        let node = Self::start_with_config("cluster-enabled yes\ncluster-announce-ip @HOST@");
        node.run_command::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
        node.wait_until_cluster_is_up();
        node
    }

    /// Starts a server that syncs every write to its append-only file, as a ledger requires.
    pub fn start_durable() -> Self {
        Self::start_with_config("appendonly yes\nappendfsync always")
    }

    /// Starts a Sentinel that monitors `primary` under the name `main`, with a quorum of 1.
    pub fn start_sentinel(primary: &Self, config: &str) -> Self {
        let host = primary.address.ip();
        let port = primary.address.port();
        let config = format!(
            "sentinel monitor main {host} {port} 1\nsentinel down-after-milliseconds main 1000\n\
             sentinel failover-timeout main 3000\n{config}"
        );
        Self::start_with_flags(allocate_address(), &config, &["--sentinel"])
    }

    /// Starts a Redis Cluster of three primaries.
    pub fn start_cluster() -> [Self; 3] {
        let nodes = [(); 3].map(|()| Self::start_with_config("cluster-enabled yes"));
        let addresses = nodes.each_ref().map(|node| node.address.to_string());
        let mut command = Command::new("redis-cli");
        command.args(["--cluster-yes", "--cluster", "create"]).args(addresses);
        run_command(&mut command, "").expect_success();
        nodes.iter().for_each(Self::wait_until_cluster_is_up);
        nodes
    }

    fn start_with_flags(address: SocketAddr, config: &str, flags: &'static [&'static str]) -> Self {
        let directory = TempDir::new().unwrap();
        let host = address.ip();
        let port = address.port();
        // Other servers take this one's address from the source address of its connections.
        let config = format!(
            "bind {host}\nbind-source-addr {host}\nprotected-mode no\nport {port}\n{config}"
        );
        let config =
            config.replace("@HOST@", &host.to_string()).replace("@PORT@", &port.to_string());
        std::fs::write(directory.path().join(CONFIG_FILE), config).unwrap();
        let mut server = Self { address, process: None, directory, flags };
        server.restart();
        server
    }

    /// Waits until this node of a Redis Cluster accepts commands.
    pub fn wait_until_cluster_is_up(&self) {
        wait_until(|| self.run_command::<String>("CLUSTER INFO"), |info| info.contains("state:ok"));
    }

    /// Returns the server's `redis://` URL.
    pub fn get_url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// The running process. Panics after [`Self::kill`].
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the Redis server was killed")
    }

    /// The directory of the server's configuration and data files.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Opens a new connection.
    pub fn connect(&self) -> redis::Connection {
        redis::Client::open(self.get_url()).unwrap().get_connection().unwrap()
    }

    /// Runs one command on a new connection. `command_line` is split into arguments at spaces.
    pub fn run_command<T: redis::FromRedisValue>(&self, command_line: &str) -> T {
        let arguments: Vec<_> = command_line.split(' ').collect();
        redis::Cmd::new().arg(arguments).query(&mut self.connect()).unwrap()
    }

    /// Kills the server with `SIGKILL`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills the server if it is running, and starts it again with only the data on its disk.
    pub fn restart(&mut self) {
        self.restart_with_command(Command::new("redis-server"));
    }

    /// Restarts the server from `command`, which sets the executable and its environment.
    pub fn restart_with_command(&mut self, mut command: Command) {
        self.kill();
        command.args([CONFIG_FILE, "--save", ""]).args(self.flags).current_dir(&self.directory);
        self.process.insert(Process::spawn(&mut command)).wait_until_listening(self.address);
    }

    /// Suspends the server with `SIGSTOP`. Its connections stay open.
    pub fn suspend(&self) {
        self.process().send_signal(Signal::STOP);
    }

    /// Resumes the server with `SIGCONT`.
    pub fn resume(&self) {
        self.process().send_signal(Signal::CONT);
    }
}
