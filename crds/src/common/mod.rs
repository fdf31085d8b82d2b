//! The spec and status types that more than one kind uses.

mod identity;
mod mode;
mod redis;
mod request_match;
mod secret_ref;
mod status;
mod status_pattern;

pub use identity::*;
pub use mode::*;
pub use redis::*;
pub use request_match::*;
pub use secret_ref::*;
pub use status::*;
pub use status_pattern::*;
