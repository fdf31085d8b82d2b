//! Tests the panic hook in a child process.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use futures_util::FutureExt;
use sluice_runtime::{abort_on_panic, catch_panic};

const SIGABRT: i32 = 6;

#[test]
fn a_caught_panic_is_an_error_and_a_panic_in_any_other_thread_aborts() {
    if std::env::var_os("SLUICE_PANIC_TEST_CHILD").is_some() {
        abort_on_panic();
        let result = catch_panic(async { panic!("first") }).now_or_never().unwrap();
        println!("caught {}", result.unwrap_err());
        let _ = std::thread::spawn(|| panic!("second")).join();
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("--nocapture").env("SLUICE_PANIC_TEST_CHILD", "1").current_dir(std::env::temp_dir());
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("caught panic: first"), "{output:?}");
    assert_eq!(output.status.signal(), Some(SIGABRT));
}
