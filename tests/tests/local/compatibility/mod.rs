//! Tests the sidecar against data that was recorded from a released version.
//! `tests/fixtures/README.md` lists the fixtures.

mod interfaces;
mod storage;
