//! Locates the workspace's programs. Cargo reports their paths, so nothing here depends on the layout
//! of its build directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::{get_repository_path, run_command};

/// The paths of the debug builds, by program name.
static DEBUG_PROGRAMS: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    // `--examples` enables the features of dev-dependencies, so the build that the tests made is reused.
    cargo.args(["build", "--frozen", "--workspace", "--bins", "--examples"]);
    cargo.arg("--message-format=json-render-diagnostics").current_dir(get_repository_path(""));
    let parse_artifact = |line| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some((message["target"]["name"].as_str()?.into(), message["executable"].as_str()?.into()))
    };
    run_command(&mut cargo, "").expect_success().lines().filter_map(parse_artifact).collect()
});

/// Creates a command for the program `name` in `SLUICE_PROGRAM_DIRECTORY`, or for its debug build if that
/// variable is unset.
pub fn create_command(name: &str) -> Command {
    match std::env::var_os("SLUICE_PROGRAM_DIRECTORY") {
        Some(directory) => Command::new(Path::new(&directory).join(name)),
        None => create_debug_command(name),
    }
}

/// Creates a command for the debug build of the program `name`. That build is dynamically linked, so
/// `LD_PRELOAD` applies to it, unlike the static build that ships.
pub fn create_debug_command(name: &str) -> Command {
    Command::new(
        DEBUG_PROGRAMS.get(name).unwrap_or_else(|| panic!("Cargo built no program {name}")),
    )
}
