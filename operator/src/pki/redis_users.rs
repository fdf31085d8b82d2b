//! The names and stored forms of the users on the chart's Redis servers.

use sha2::{Digest, Sha256};

/// The entry of the operator's Secret that holds the servers' ACL file.
pub const ACL_FILE_ENTRY: &str = "redis-users";
/// A namespace's user is this prefix followed by the namespace's name.
pub const NAMESPACE_USER_PREFIX: &str = "ns-";

/// Returns `password` as an ACL rule stores it.
pub fn hash_password(password: &str) -> String {
    hex::encode(Sha256::digest(password))
}

/// Returns the first line of the ACL file, which defines the default user.
pub fn format_default_user(password: &str) -> String {
    format!("user default on #{} ~* &* +@all\n", hash_password(password))
}
