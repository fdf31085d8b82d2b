//! The parts of a status that all kinds share, computed from the cache and the sidecars' reports, and
//! the writer that stores a status.

mod conditions;
mod ledger_checkpoints;
mod preconditions;
mod resource_view;
mod writer;

pub use conditions::{ConditionDetail, compute_common_status};
pub use ledger_checkpoints::compute_ledger_update;
pub use preconditions::{PreconditionFailure, find_precondition_failure};
pub use resource_view::ResourceView;
pub use writer::{write_common_status, write_status_if_changed};

const MAX_MESSAGE_CHARS: usize = 2000;

/// The opt-in label, as messages quote it.
const INJECT_LABEL_TEXT: &str = r#"the label sluice.dev/inject: "true""#;

/// Limits a message to [`MAX_MESSAGE_CHARS`]. Messages quote sidecars, whose input is untrusted.
pub fn truncate_message(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_CHARS).collect()
}
