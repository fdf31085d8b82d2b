//! The state of one attempt to release one pod template. It outlives changes of the resource and of the
//! weight.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sluice_analysis::OutcomeRecorder;
use sluice_policy::request::KeyDigest;

use super::connectivity_probe::ConnectivityProbe;

pub(super) struct ActiveRelease {
    pub(super) id: String,
    /// The salt of the user hashes. Every sidecar derives the same value from `id`.
    pub(super) salt: u64,
    pub(super) recorder: Mutex<OutcomeRecorder>,
    pub(super) connectivity_probe: ConnectivityProbe,
}

impl ActiveRelease {
    /// Returns `previous` if it has this `id`, and otherwise a new release.
    pub(super) fn get_or_create(id: &str, previous: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(previous) = previous
            && previous.id == id
        {
            return previous.clone();
        }
        Arc::new(Self {
            id: id.to_owned(),
            salt: KeyDigest::from_parts([id]).to_u64(),
            recorder: Mutex::new(OutcomeRecorder::new(id.to_owned(), Instant::now())),
            connectivity_probe: ConnectivityProbe::spawn(),
        })
    }
}
