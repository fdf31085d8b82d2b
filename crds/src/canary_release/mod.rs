//! The spec and status of a `CanaryRelease`, and the manual commands that control one.

mod analysis;
mod command;
mod spec;
mod status;

pub use analysis::*;
pub use command::*;
pub use spec::*;
pub use status::*;
