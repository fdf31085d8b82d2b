//! An HTTP/1 and HTTP/2 reverse proxy, with no knowledge of policies.
//!
//! [`server`] accepts connections and passes each request to a [`server::Handler`], which forwards
//! it with [`client::Upstream`]. A feature attaches its state at one of three extension points:
//!
//! | Lifetime | Extension point |
//! |---|---|
//! | One body | [`body::BodyHook`] |
//! | One upgraded connection | [`tunnel::CompletionHook`] |
//! | One client connection | [`server::ConnectionExtensions`] |

mod activity;
pub mod body;
pub mod client;
pub mod headers;
mod limits;
pub mod net;
pub mod server;
pub mod tunnel;
