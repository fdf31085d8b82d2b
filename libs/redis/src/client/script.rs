//! Assembles Lua scripts, and loads them into a server on demand.

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Pipeline, RedisResult, ServerErrorKind, Value};

/// The source of a Lua script, and the SHA-1 hash by which `EVALSHA` calls it.
pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    /// Creates a script from its complete source.
    pub fn new(source: impl Into<String>) -> Self {
        let source = source.into();
        let hash = redis::Script::new(&source).get_hash().to_owned();
        Self { source, hash }
    }

    /// Creates a script from `entry_source` and pairs of a module's name and source. Redis has no
    /// `require`, so each `require("NAME")` is replaced with the source of that module.
    pub fn with_modules(entry_source: &str, modules: &[(&str, &str)]) -> Self {
        let mut source = entry_source.to_owned();
        for (module_name, module_source) in modules {
            let require_call = format!("require(\"{module_name}\")");
            source = source.replace(&require_call, &format!("(function()\n{module_source}end)()"));
        }
        Self::new(source)
    }

    /// Returns the source.
    #[inline]
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns the hash in hexadecimal.
    #[inline]
    pub fn hash(&self) -> &str {
        &self.hash
    }
}

/// Loads `scripts` into the server in one round trip.
pub async fn load_scripts(
    connection: &mut MultiplexedConnection,
    scripts: &[&Script],
) -> RedisResult<()> {
    let mut pipeline = redis::pipe();
    for script in scripts {
        pipeline.cmd("SCRIPT").arg("LOAD").arg(script.source()).ignore();
    }
    pipeline.exec_async(connection).await
}

/// Sends a `pipeline` of `EVALSHA` calls to `scripts`, and returns one reply for each call. A reply may
/// be a server error.
///
/// If every call fails with `NOSCRIPT`, the scripts are loaded and the pipeline is sent again. No call
/// has run in that case, so the retry preserves their order.
pub async fn run_script_pipeline(
    connection: &mut MultiplexedConnection,
    pipeline: &Pipeline,
    scripts: &[&Script],
) -> RedisResult<Vec<Value>> {
    let replies = connection.req_packed_commands(pipeline, 0, pipeline.len()).await?;
    if !replies.iter().all(is_missing_script_error) {
        return Ok(replies);
    }
    load_scripts(connection, scripts).await?;
    connection.req_packed_commands(pipeline, 0, pipeline.len()).await
}

fn is_missing_script_error(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if error.kind() == Some(ServerErrorKind::NoScript))
}

#[cfg(test)]
mod tests {
    use sluice_test_support::RedisServer;

    use super::*;
    use crate::client::server::connect_to_url;
    use crate::{RedisConfig, RedisConnection, RedisUrl};

    #[tokio::test]
    async fn a_script_with_modules_runs_on_a_server_that_lacks_it() {
        let server = RedisServer::start();
        let config = RedisConfig::from(server.get_url().parse::<RedisUrl>().unwrap());
        let mut connection = RedisConnection::open(&config).await.unwrap();
        let modules = [("factor", "return 6\n")];
        let script = Script::with_modules("return require(\"factor\") * ARGV[1]", &modules);
        for _ in 0..2 {
            assert_eq!(connection.run_script::<u32>(&script, &[], &7).await.unwrap(), 42);
        }
    }

    #[tokio::test]
    async fn a_pipeline_runs_exactly_once_on_a_server_that_lacks_its_script() {
        let server = RedisServer::start();
        let config = RedisConfig::from(server.get_url().parse::<RedisUrl>().unwrap());
        let mut connection = connect_to_url(&config.nodes[0], &config).await.unwrap();
        let script = Script::new("return redis.call('INCR', KEYS[1])");
        let mut pipeline = redis::pipe();
        for _ in 0..2 {
            pipeline.cmd("EVALSHA").arg(script.hash()).arg(1).arg("counter");
        }
        for expected in [[1, 2], [3, 4]] {
            let replies = run_script_pipeline(&mut connection, &pipeline, &[&script]).await;
            assert_eq!(replies.unwrap(), expected.map(Value::Int));
        }
    }
}
