//! Checks from `INFO` that a server loses no data except by a restart, and that a restart is detectable.

use redis::InfoDict;

/// A setting that makes a server unsafe for locks and ledgers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ServerConfigError {
    /// `role` is `slave`.
    #[error("the server is a replica; use a standalone server")]
    Replica,
    /// `cluster_enabled` is 1.
    #[error("the server is part of a Redis Cluster; use a standalone server")]
    ClusterNode,
    /// `maxmemory` is set, and `maxmemory_policy` is not `noeviction`.
    #[error("the server may evict keys; set maxmemory-policy to noeviction")]
    EvictionEnabled,
    /// `run_id` is missing.
    #[error("the server has no run_id in its INFO, so a restart cannot be detected")]
    MissingRunId,
}

/// Checks the reply to `INFO`, and returns the `run_id` that identifies the server process.
pub fn get_run_id(info: &InfoDict) -> Result<String, ServerConfigError> {
    let has_value =
        |field, expected: &str| info.get::<String>(field).is_some_and(|value| value == expected);
    if has_value("role", "slave") {
        Err(ServerConfigError::Replica)
    } else if has_value("cluster_enabled", "1") {
        Err(ServerConfigError::ClusterNode)
    } else if !has_value("maxmemory_policy", "noeviction") && !has_value("maxmemory", "0") {
        Err(ServerConfigError::EvictionEnabled)
    } else {
        info.get("run_id").ok_or(ServerConfigError::MissingRunId)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_standalone_server_that_cannot_evict_passes() {
        for (fields, expected) in [
            ("run_id:a maxmemory:0 maxmemory_policy:allkeys-lru", Ok("a".to_owned())),
            ("run_id:a maxmemory:1 maxmemory_policy:noeviction", Ok("a".to_owned())),
            ("run_id:a maxmemory:1", Err(ServerConfigError::EvictionEnabled)),
            ("run_id:a maxmemory:0 role:slave", Err(ServerConfigError::Replica)),
            ("run_id:a maxmemory:0 cluster_enabled:1", Err(ServerConfigError::ClusterNode)),
            ("maxmemory:0", Err(ServerConfigError::MissingRunId)),
        ] {
            let info = InfoDict::new(&fields.replace(' ', "\r\n"));
            assert_eq!(get_run_id(&info), expected, "{fields}");
        }
    }
}
