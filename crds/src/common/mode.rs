//! The enforcement mode of a rate limit or a canary analysis.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

string_enums! {
    /// Whether decisions are enforced, only reported, or not made.
    Mode { Enforce, DryRun, Disabled }
}
