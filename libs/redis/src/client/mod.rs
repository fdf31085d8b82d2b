//! The parts of the crate that connect to Redis.

mod batch_loop;
mod connection;
mod error;
mod read_client;
mod script;
mod sentinel;
mod server;
mod server_check;
mod supervisor;

pub use batch_loop::{BatchOutcome, BatchProcessor, CheckSchedule, run_batch_loop};
pub use connection::{FailoverFuture, RedisConnection};
pub use error::{ConnectionError, SentinelError, get_server_error_kind};
pub use read_client::{ReadError, RedisReadClient};
pub use script::{Script, load_scripts, run_script_pipeline};
pub use server::connect_to_server;
pub use server_check::{ServerConfigError, get_run_id};
pub use supervisor::{ConnectionHandler, ConnectionHealth, Recovery, supervise_connection};
