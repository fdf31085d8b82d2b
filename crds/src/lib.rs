//! The spec and status types of Sluice's three custom resources, and their schemas.
//!
//! The doc comments of these types and their fields become the descriptions that `kubectl explain`
//! and `docs/reference.md` show, so they use the serialised field names. Run `make generate` after
//! editing one.
//!
//! Spec types reject unknown fields, so that a sidecar which is older than a field reports an error
//! instead of enforcing a different policy. All other validation is in `sluice-policy`.

/// Declares enums that are serialised as strings and default to their first variant.
///
/// A doc comment on a variant would turn the schema into a `oneOf`, so the variants are documented
/// on the fields that use them.
macro_rules! string_enums {
    ($(
        $(#[$enum_attribute:meta])*
        $name:ident { $default_variant:ident $(, $(#[$variant_attribute:meta])* $variant:ident)* }
    )*) => {$(
        $(#[$enum_attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[allow(missing_docs)]
        pub enum $name {
            #[default]
            $default_variant,
            $($(#[$variant_attribute])* $variant,)*
        }
    )*};
}

mod canary_release;
mod common;
pub mod constants;
mod distributed_lock;
pub mod docgen;
mod duration;
mod kind;
mod rate_limit;
pub mod schema;

pub use canary_release::*;
pub use common::*;
pub use distributed_lock::*;
pub use duration::{Duration, ParseDurationError};
pub use kind::Kind;
pub use rate_limit::*;
