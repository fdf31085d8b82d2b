//! Tests `sluice lock run`, and the lock examples in the documentation.

use std::process::Command;

use rustix::process::Signal;
use sluice_tests::{
    BlockingUpstream, Process, RawConnection, RedisServer, Sidecar, create_command,
    get_repository_path, read_code_blocks, run_command, wait_until,
};

use super::{LockFixture, format_lock_series};

fn create_lock_run_command(
    fixture: &LockFixture,
    sidecar_index: usize,
    flags: &[&str],
    script: &str,
) -> Command {
    let mut command = create_command("sluice");
    command.env("SLUICE_URL", fixture.sidecars[sidecar_index].get_api_url());
    command.args(["lock", "run", "orders", "job"]).args(flags).args(["--", "sh", "-c", script]);
    command
}

/// Runs `script` under the lock, and waits until it prints a process id. Returns the `sluice`
/// process and the path of that id's `cmdline` in `/proc`.
fn spawn_holder(fixture: &LockFixture, script: &str) -> (Process, String) {
    let process = Process::spawn(&mut create_lock_run_command(fixture, 0, &[], script));
    let process_id = wait_until(|| process.read_log(), |log| log.ends_with('\n'));
    (process, format!("/proc/{}/cmdline", process_id.trim()))
}

#[test]
fn lock_run_is_exclusive_passes_the_fencing_token_and_returns_the_exit_code_of_the_command() {
    let fixture = LockFixture::start("ttl: 1s");
    let get_exit_code = |flags, script| {
        Process::spawn(&mut create_lock_run_command(&fixture, 1, flags, script))
            .wait_for_exit()
            .code()
    };
    let (mut holder, _) =
        spawn_holder(&fixture, "trap 'exit 3' TERM; echo $$; while :; do sleep 1; done");
    assert_eq!(get_exit_code(&["--wait", "2s"], "true"), Some(75));

    let mut waiter = Process::spawn(&mut create_lock_run_command(
        &fixture,
        1,
        &["--wait", "1m"],
        "echo $SLUICE_FENCING_TOKEN",
    ));
    fixture.sidecars[1].wait_for_metric(&format_lock_series("waiting"), "1");
    holder.send_signal(Signal::TERM);
    assert_eq!((holder.wait_for_exit().code(), waiter.wait_for_exit().code()), (Some(3), Some(0)));
    assert!(waiter.read_log().trim().parse::<u64>().is_ok());
    assert_eq!(get_exit_code(&[], "kill -9 $$"), Some(137));
    assert!(
        run_command(&mut create_lock_run_command(&fixture, 0, &["--ttl", "1h"], ""), "")
            .expect_failure()
            .contains("above maxTTL")
    );
}

#[test]
fn the_lock_is_held_until_the_child_processes_of_the_command_have_exited() {
    let fixture = LockFixture::start("ttl: 1s");
    let (mut process, child_cmdline_path) = spawn_holder(&fixture, "sleep 2 & echo $!");
    assert_eq!(fixture.acquire_lock(1, r#"{"key": "job", "wait": "1m"}"#).status, 200);
    assert_eq!(std::fs::read_to_string(child_cmdline_path).unwrap_or_default(), "");
    assert!(process.wait_for_exit().success());
}

#[test]
fn the_command_and_its_child_processes_are_killed_when_the_lease_is_lost() {
    let faults: [fn(&mut LockFixture); 3] = [
        |fixture| fixture.nodes[..2].iter_mut().for_each(RedisServer::kill),
        |fixture| fixture.sidecars[0].process.send_signal(Signal::KILL),
        |fixture| fixture.sidecars[0].process.send_signal(Signal::STOP),
    ];
    for inject_fault in faults {
        let mut fixture = LockFixture::start("ttl: 1s");
        let (mut process, child_cmdline_path) =
            spawn_holder(&fixture, "trap '' TERM; sleep 100 & echo $!; wait");
        inject_fault(&mut fixture);
        assert_eq!(process.wait_for_exit().code(), Some(76));
        assert_eq!(std::fs::read_to_string(child_cmdline_path).unwrap_or_default(), "");
    }
}

#[test]
fn the_documented_snippets_acquire_and_release_a_lock() {
    let fixture = LockFixture::start("ttl: 2s");
    let sluice_path = std::path::PathBuf::from(create_command("sluice").get_program());
    let search_path =
        format!("{}:{}", sluice_path.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut snippet_count = 0;
    for (interpreter, language) in [("sh", "sh"), ("sluice-python", "python")] {
        for snippet in read_code_blocks("docs/locks.md", language) {
            let mut command = Command::new(interpreter);
            command
                .env("SLUICE_URL", fixture.sidecars[0].get_api_url())
                .env("no_proxy", "*")
                .env("PATH", &search_path);
            let stdout = run_command(&mut command, &snippet).expect_success();
            assert!(
                stdout.split_whitespace().last().unwrap().parse::<u64>().is_ok(),
                "{snippet}{stdout}"
            );
            snippet_count += 1;
            assert_eq!(
                fixture.sidecars[0].get_metric(&format_lock_series("hold_seconds_count")),
                snippet_count.to_string()
            );
        }
    }
    assert_eq!((snippet_count, &*fixture.sidecars[0].get_metric("sluice_leases")), (3, "0"));
}

#[test]
fn the_documented_route_is_guarded() {
    let node = RedisServer::start();
    let upstream = BlockingUpstream::start();
    let spec_prefix = format!("spec:\n  ttl: 1s\n  redis: {{nodes: ['{}']}}\n", node.get_url());
    let sidecar = Sidecar::start(
        &read_code_blocks("docs/locks.md", "yaml")[0].replace("spec:\n", &spec_prefix),
        upstream.address,
    );
    let mut client = RawConnection::connect(sidecar.address);
    client.send("POST /items/lamp/buy HTTP/1.1\n\n");
    assert!(upstream.wait_for_request().headers.contains_key("sluice-fencing-token"));
}

#[test]
fn a_paused_holder_causes_a_lost_update_unless_the_database_checks_the_fencing_token() {
    let fixture = LockFixture::start("ttl: 1s");
    let mut python = Command::new("sluice-python");
    python.arg(get_repository_path("examples/fencing/paused_holder.py"));
    let stdout = run_command(
        python.env("SLUICE_URL", fixture.sidecars[0].get_api_url()).env("no_proxy", "*"),
        "",
    )
    .expect_success();
    let expected = "without the check: 4 deposits were confirmed, and the balance is 1\n\
                    with the check: 4 deposits were confirmed, and the balance is 4\n";
    assert_eq!(stdout, expected);
}
