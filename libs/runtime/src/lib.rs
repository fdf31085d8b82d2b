//! Infrastructure that the operator and the sidecar share. It has no knowledge of any Sluice feature.

mod backoff;
mod error_chain;
mod http_client;
mod listener;
mod logging;
mod panic_handler;
mod registry;
pub mod tls;
mod ttl_cache;

pub use backoff::Backoff;
pub use error_chain::format_error_chain;
pub use http_client::{FetchError, HttpClient};
pub use listener::{AcceptedConnection, ConnectionListener};
pub use logging::run_with_logging;
pub use panic_handler::{PanicError, abort_on_panic, catch_panic};
pub use registry::Registry;
pub use ttl_cache::{TtlCache, WeightLimits};
