//! One ACL user for each namespace on the chart's Redis servers, restricted to that namespace's keys.
//!
//! The leader sets the users on the running servers, and also stores them in the ACL file that the
//! servers read at startup. A server that restarts therefore does not depend on the operator.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{Patch, PatchParams};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisError, RedisResult};
use serde_json::json;
use sluice_redis::{
    ConnectionHandler, ConnectionHealth, Recovery, RedisUrl, connect_to_server,
    supervise_connection,
};
use sluice_runtime::Backoff;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::context::OperatorContext;
use crate::k8s::leader_election::{LeaderState, wait_for_leadership};
use crate::k8s::{API_TIMEOUT, call_with_timeout, create_backoff};
use crate::pki::{
    ACL_FILE_ENTRY, KeyStore, NAMESPACE_USER_PREFIX, format_default_user, hash_password,
};

/// A namespace becomes a tenant with its first pod or resource, longer than this before a sidecar runs.
const SYNC_INTERVAL: Duration = Duration::from_millis(500);
/// The commands that sidecars and their scripts call. None lists keys or accesses an undeclared key.
const ALLOWED_COMMANDS: &str = "+eval +evalsha +script|load +info +ping +time +subscribe +publish +del +mget +set +hdel +hget +hmget +hset +waitaof";

/// Returns the namespaces that need a user.
pub type ListTenants = Arc<dyn Fn() -> BTreeSet<String> + Send + Sync>;

/// Spawns one task for each of the chart's Redis servers, and one for their ACL file.
pub fn spawn_acl_tasks(context: &Arc<OperatorContext>, list_tenants: ListTenants) {
    for server in context.args.iter_redis_servers() {
        let worker = AclWorker {
            server: server.clone(),
            keys: context.keys.clone(),
            leader_state: context.leader_state.clone(),
            list_tenants: list_tenants.clone(),
        };
        tokio::spawn(supervise_connection(worker, Backoff::constant(SYNC_INTERVAL)));
    }
    if context.args.iter_redis_servers().next().is_some() {
        tokio::spawn(maintain_acl_file(context.clone(), list_tenants));
    }
}

/// Returns the name and the rules of a namespace's user. A namespace's name needs no escaping: it has no
/// character that is special in a rule or a pattern.
fn format_user_rules(namespace: &str, keys: &KeyStore) -> String {
    let password_hash = hash_password(&keys.derive_redis_password(namespace));
    let pattern = format!("sluice:v1:{namespace}:*");
    format!(
        "{NAMESPACE_USER_PREFIX}{namespace} reset on #{password_hash} ~{pattern} resetchannels \
         &{pattern} {ALLOWED_COMMANDS}"
    )
}

fn format_acl_file(tenants: &BTreeSet<String>, keys: &KeyStore) -> String {
    let mut file = format_default_user(&keys.redis_admin_password);
    for namespace in tenants {
        writeln!(file, "user {}", format_user_rules(namespace, keys))
            .expect("writing to a String cannot fail");
    }
    file
}

async fn maintain_acl_file(context: Arc<OperatorContext>, list_tenants: ListTenants) {
    let api = Api::<Secret>::namespaced(context.client.clone(), &context.args.namespace);
    let mut leader_state = context.leader_state.clone();
    let mut written_tenants = None;
    let mut backoff = create_backoff();
    loop {
        // Another leader may have overwritten the file.
        if leader_state.has_changed().unwrap_or(false) {
            written_tenants = None;
        }
        wait_for_leadership(&mut leader_state).await;
        let tenants = list_tenants();
        if written_tenants.as_ref() != Some(&tenants) {
            let file = format_acl_file(&tenants, &context.keys);
            let patch = Patch::Merge(json!({ "stringData": { ACL_FILE_ENTRY: file } }));
            let params = PatchParams::default();
            let request = api.patch(&context.args.name, &params, &patch);
            match call_with_timeout(API_TIMEOUT, request).await {
                Ok(_) => {
                    written_tenants = Some(tenants);
                    backoff.reset();
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot store the Redis users");
                    backoff.wait().await;
                }
            }
        }
        sleep(SYNC_INTERVAL).await;
    }
}

/// Keeps the users of one server synchronized with the tenants, while this replica is the leader.
struct AclWorker {
    server: RedisUrl,
    keys: Arc<KeyStore>,
    leader_state: watch::Receiver<LeaderState>,
    list_tenants: ListTenants,
}

/// The tenants whose users a synchronization sets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SyncMode {
    AllUsers,
    MissingUsers,
}

impl ConnectionHandler for AclWorker {
    type Connection = MultiplexedConnection;
    type Error = RedisError;

    async fn connect(&mut self) -> RedisResult<MultiplexedConnection> {
        wait_for_leadership(&mut self.leader_state).await;
        let url = self.server.clone().with_password(&self.keys.redis_admin_password);
        let mut connection =
            connect_to_server(url.expose_secret(), None, AsyncConnectionConfig::new()).await?;
        // The server may have restarted with the rules of an older version of the operator.
        self.sync_users(&mut connection, SyncMode::AllUsers).await?;
        Ok(connection)
    }

    async fn run_connection(&mut self, mut connection: MultiplexedConnection) -> RedisResult<()> {
        loop {
            sleep(SYNC_INTERVAL).await;
            wait_for_leadership(&mut self.leader_state).await;
            self.sync_users(&mut connection, SyncMode::MissingUsers).await?;
        }
    }

    fn handle_error(&mut self, error: RedisError, previous: ConnectionHealth) -> Recovery {
        if previous == ConnectionHealth::Healthy {
            tracing::warn!(server = %self.server, %error, "cannot set the Redis users");
        }
        Recovery::ReconnectAfterBackoff
    }
}

impl AclWorker {
    /// Sets the tenants' users, and deletes those of namespaces that are no longer tenants.
    async fn sync_users(
        &self,
        connection: &mut MultiplexedConnection,
        mode: SyncMode,
    ) -> RedisResult<()> {
        let tenants = (self.list_tenants)();
        let users: Vec<String> = redis::cmd("ACL").arg("USERS").query_async(connection).await?;
        let existing: BTreeSet<_> =
            users.iter().filter_map(|user| user.strip_prefix(NAMESPACE_USER_PREFIX)).collect();
        for namespace in &tenants {
            if mode == SyncMode::AllUsers || !existing.contains(namespace.as_str()) {
                let rules = format_user_rules(namespace, &self.keys);
                let arguments: Vec<_> = rules.split(' ').collect();
                redis::cmd("ACL").arg("SETUSER").arg(arguments).exec_async(connection).await?;
            }
        }
        for namespace in existing {
            if !tenants.contains(namespace) {
                let user = format!("{NAMESPACE_USER_PREFIX}{namespace}");
                redis::cmd("ACL").arg("DELUSER").arg(user).exec_async(connection).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use sluice_test_support::{RUNTIME, RedisServer, wait_until};

    use super::*;

    #[test]
    fn the_users_of_a_server_follow_the_tenants_and_are_restored_after_a_restart() {
        let mut server = RedisServer::start();
        let mut keys = KeyStore::generate_for_test();
        // The test server's default user has no password.
        keys.redis_admin_password.clear();
        let tenants = Arc::new(Mutex::new(BTreeSet::from(["a".to_owned()])));
        let listed_tenants = tenants.clone();
        let worker = AclWorker {
            server: server.get_url().parse().unwrap(),
            keys: keys.into(),
            leader_state: watch::channel(LeaderState::Leader).1,
            list_tenants: Arc::new(move || listed_tenants.lock().clone()),
        };
        let task = RUNTIME.spawn(supervise_connection(worker, Backoff::constant(SYNC_INTERVAL)));
        let wait_for_users = |server: &RedisServer, expected: [&str; 2]| {
            wait_until(
                || server.run_command::<Vec<String>>("ACL USERS"),
                |users| *users == expected,
            );
        };
        wait_for_users(&server, ["default", "ns-a"]);
        *tenants.lock() = BTreeSet::from(["b".to_owned()]);
        wait_for_users(&server, ["default", "ns-b"]);
        server.restart();
        wait_for_users(&server, ["default", "ns-b"]);
        task.abort();
    }
}
