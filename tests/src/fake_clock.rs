//! Offsets the wall clock of child processes with libfaketime.

use std::process::Command;

use tempfile::NamedTempFile;

use crate::Process;

/// A wall clock offset, which applies to the processes started with it until it is dropped.
pub struct FakeClock {
    offset_file: NamedTempFile,
}

impl FakeClock {
    /// Creates a clock. `offset` is in seconds with a sign, such as `+3600`.
    pub fn with_offset(offset: &str) -> Self {
        let clock = Self { offset_file: NamedTempFile::new().unwrap() };
        clock.set_offset(offset);
        clock
    }

    /// Steps the clock to `offset`.
    pub fn set_offset(&self, offset: &str) {
        let replacement = NamedTempFile::new().unwrap();
        std::fs::write(&replacement, offset).unwrap();
        replacement.persist(self.offset_file.path()).unwrap();
    }

    /// Preloads libfaketime into `command`. The `faketime` wrapper is not used, because it would
    /// run the program as its own child, which the test could not signal.
    pub fn apply_to_command(&self, mut command: Command) -> Command {
        command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
        command.env("FAKETIME_TIMESTAMP_FILE", self.offset_file.path());
        command.env("FAKETIME_CACHE_DURATION", "1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    }

    /// Asserts that `process`, which must have started, has loaded libfaketime.
    pub fn assert_loaded(process: &Process) {
        assert!(!process.read_log().contains("LD_PRELOAD"), "libfaketime is not installed");
        // libfaketime removes these files only when its process exits normally.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = std::fs::remove_file(format!("/dev/shm/{name}_{}", process.id()));
        }
    }
}
