//! Checks whether a Redis server is durable enough to be a ledger, and whether it has free memory.

use redis::{InfoDict, RedisResult};
use sluice_redis::RedisConnection;

use crate::error::DurabilityError;

/// The percentage of `maxmemory` at which no new reservation or record is accepted.
pub(crate) const MAX_MEMORY_PERCENT: u64 = 95;
/// Under `appendfsync everysec` one write can be on disk by chance, but three consecutive writes cannot.
const FSYNC_PROBE_COUNT: usize = 3;

/// The result of one check of a server.
pub(crate) struct ServerHealth {
    pub(crate) run_id: String,
    /// A value that changes with each eviction. It is empty while there has been none.
    pub(crate) eviction_marker: String,
    pub(crate) durability_error: Option<DurabilityError>,
    /// Whether the server rejects `CONFIG GET`, so that [`check_fsync`] must follow each call.
    pub(crate) needs_fsync_check: bool,
    pub(crate) has_free_memory: bool,
}

/// The server's `fsync` settings. Each is `None` if the server does not reveal it.
struct FsyncSettings {
    append_fsync: Option<String>,
    no_fsync_on_rewrite: Option<String>,
}

/// Reads the server's `INFO` and `fsync` settings.
pub(crate) async fn check_server_health(
    connection: &mut RedisConnection,
) -> RedisResult<ServerHealth> {
    let info: InfoDict = connection.query(&redis::cmd("INFO")).await?;
    let settings = FsyncSettings {
        append_fsync: get_setting(connection, "appendfsync").await?,
        no_fsync_on_rewrite: get_setting(connection, "no-appendfsync-on-rewrite").await?,
    };
    let run_id: String = info.get("run_id").unwrap_or_default();
    let used_bytes = get_nonzero_number(&info, "used_memory");
    Ok(ServerHealth {
        eviction_marker: get_nonzero_number(&info, "evicted_keys")
            .map_or_default(|evicted_count| format!("{run_id}:{evicted_count}")),
        run_id,
        durability_error: check_durability(&info, &settings).err(),
        needs_fsync_check: settings.append_fsync.is_none()
            || settings.no_fsync_on_rewrite.is_none(),
        has_free_memory: get_nonzero_number(&info, "maxmemory")
            .is_none_or(|max_bytes| used_bytes < Some(max_bytes / 100 * MAX_MEMORY_PERCENT)),
    })
}

fn check_durability(info: &InfoDict, settings: &FsyncSettings) -> Result<(), DurabilityError> {
    // A server that is loading reports that its append-only file is disabled.
    if get_nonzero_number(info, "loading").is_some() {
        return Err(DurabilityError::Loading);
    }
    sluice_redis::get_run_id(info)?;
    if get_nonzero_number(info, "aof_enabled").is_none()
        || settings.append_fsync.as_ref().is_some_and(|policy| policy != "always")
    {
        return Err(DurabilityError::FsyncDisabled);
    }
    if settings.no_fsync_on_rewrite.as_deref() == Some("yes") {
        return Err(DurabilityError::FsyncSkippedDuringRewrite);
    }
    // `redis-cli --rdb` is also listed as a replica, but never goes online.
    let has_online_replica = (0..get_nonzero_number(info, "connected_slaves").unwrap_or(0))
        .filter_map(|index| info.get::<String>(&format!("slave{index}")))
        .any(|replica| replica.contains("state=online"));
    if has_online_replica {
        return Err(DurabilityError::HasReplica);
    }
    Ok(())
}

fn get_nonzero_number(info: &InfoDict, field: &str) -> Option<u64> {
    info.get::<u64>(field).filter(|number| *number > 0)
}

/// Returns the value of a setting, or `None` if the server rejects `CONFIG GET`, as many hosted ones do.
async fn get_setting(connection: &mut RedisConnection, name: &str) -> RedisResult<Option<String>> {
    match connection.query::<Vec<String>>(redis::cmd("CONFIG").arg("GET").arg(name)).await {
        Ok(name_and_value) => Ok(name_and_value.into_iter().nth(1)),
        Err(error) if error.code().is_some() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns `None` if every write that the server has acknowledged on `connection` is on disk.
pub(crate) async fn check_fsync(
    connection: &mut RedisConnection,
) -> RedisResult<Option<DurabilityError>> {
    // The arguments ask for one local fsync and no replica, with a timeout of 1 ms.
    match connection.query::<(u8, u8)>(redis::cmd("WAITAOF").arg(&[1, 0, 1])).await {
        Ok((local_count, _)) => Ok((local_count == 0).then_some(DurabilityError::FsyncDisabled)),
        Err(error) if error.code().is_some() => Ok(Some(DurabilityError::FsyncUnverifiable)),
        Err(error) => Err(error),
    }
}

/// Runs [`check_fsync`] after test writes to `key`, so that no request is the first to detect the error.
pub(crate) async fn probe_fsync(
    connection: &mut RedisConnection,
    key: &str,
) -> RedisResult<Option<DurabilityError>> {
    // The deletion lets the write succeed on a server that is above `maxmemory`, as in `lua/ledger.lua`.
    let script = "redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '', 'PX', 5000)";
    for _ in 0..FSYNC_PROBE_COUNT {
        connection.query::<()>(redis::cmd("EVAL").arg(script).arg(1).arg(key)).await?;
        if let Some(error) = check_fsync(connection).await? {
            return Ok(Some(error));
        }
    }
    Ok(None)
}
