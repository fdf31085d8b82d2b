//! Normalises a request, matches it, and extracts its key and cost.
//!
//! All spellings that a common framework routes to the same handler match the same rule and produce
//! the same key. The request is only read, so the application receives the original bytes.

mod client_context;
mod client_ip;
mod cost;
mod digest;
mod index;
mod key;
mod matcher;
mod path;
mod pattern;
mod value_extractor;
mod view;

pub use client_context::{ClientContext, IdentityRequirements, UnverifiedTokens};
pub use client_ip::Networks;
pub use cost::{Cost, CostError};
pub use digest::KeyDigest;
pub use index::MatcherIndex;
pub use key::KeyExtractor;
pub use matcher::{MatchResult, Matcher};
pub use value_extractor::{KeyError, ValueExtractor};
pub use view::RequestView;
