//! Reads sessions from the application's Redis. Every result is cached briefly, including a missing
//! session, and concurrent requests with the same token share one lookup.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use sluice_policy::request::KeyDigest;
use sluice_policy::{Secrets, SessionPolicy};
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::stream::DegradedCondition;
use sluice_redis::{ReadError, RedisReadClient};
use sluice_runtime::{TtlCache, WeightLimits};

/// The longest time for which a logout or a change to a session goes unnoticed.
const SESSION_TTL: Duration = Duration::from_secs(1);
const MAX_TOKEN_BYTES: usize = 1024;
const CACHE_LIMITS: WeightLimits<CachedSession> = WeightLimits {
    estimated_entry_count: 10_000,
    max_total_weight: 4 << 20,
    get_weight: CachedSession::estimate_memory_bytes,
};

pub(super) struct SessionStore {
    client: RedisReadClient,
    recent_lookups: TtlCache<KeyDigest, CachedSession>,
    /// The sessions that were found, regardless of age. They are used only while the store is unavailable.
    last_known_sessions: TtlCache<KeyDigest, CachedSession>,
    /// Whether the last session was a hash, as opposed to a JSON string. A store uses one format, so the
    /// first command is nearly always the right one.
    is_hash_format: AtomicBool,
}

/// The error of a lookup that Redis did not complete.
#[derive(Clone, Copy)]
pub(super) struct SessionStoreUnavailable;

#[derive(Clone)]
struct CachedSession {
    result: Result<Option<Arc<Value>>, SessionStoreUnavailable>,
    stored_bytes: usize,
}

impl CachedSession {
    /// Creates the entry for a stored `value`, which is a session only if it is an object.
    fn new(value: Value, stored_bytes: usize) -> Self {
        Self { result: Ok(value.is_object().then(|| Arc::new(value))), stored_bytes }
    }

    /// Estimates the size of the entry. Parsed JSON is several times the size of its text.
    fn estimate_memory_bytes(&self) -> u64 {
        128 + 4 * self.stored_bytes as u64
    }
}

impl SessionStore {
    /// Returns `previous` if its Redis configuration is unchanged, and otherwise a new store.
    pub(super) fn get_or_create(
        policy: &SessionPolicy,
        secrets: &Secrets,
        previous: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let config = policy.redis.resolve(secrets);
        if let Some(previous) = previous
            && *previous.client.config() == config
        {
            return previous.clone();
        }
        Arc::new(Self {
            client: RedisReadClient::spawn(config),
            recent_lookups: TtlCache::with_weights(CACHE_LIMITS, Some(SESSION_TTL)),
            last_known_sessions: TtlCache::with_weights(CACHE_LIMITS, None),
            is_hash_format: AtomicBool::new(false),
        })
    }

    /// Returns the session that is stored at `key_prefix` followed by `token`, if there is one.
    pub(super) async fn find_session(
        &self,
        key_prefix: &str,
        token: &[u8],
    ) -> Result<Option<Arc<Value>>, SessionStoreUnavailable> {
        if token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        let key_parts = [key_prefix.as_bytes(), token];
        let digest = KeyDigest::from_parts(key_parts);
        let load = || Box::pin(self.load_session(digest, key_parts.concat()));
        self.recent_lookups.get_or_load(&digest, load).await.result
    }

    /// Returns the session that the last successful lookup of `token` found.
    pub(super) fn get_last_known_session(
        &self,
        key_prefix: &str,
        token: &[u8],
    ) -> Option<Arc<Value>> {
        let digest = KeyDigest::from_parts([key_prefix.as_bytes(), token]);
        self.last_known_sessions.get(&digest)?.result.ok()?
    }

    pub(super) fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        let message = self.client.get_last_error()?;
        Some(DegradedCondition::new(ConditionReason::RedisUnavailable, message))
    }

    /// Reads the session at `key`, and updates the last known session of `digest`.
    async fn load_session(&self, digest: KeyDigest, key: Vec<u8>) -> CachedSession {
        let session = self.read_session(&key).await;
        match session.result {
            Ok(Some(_)) => self.last_known_sessions.insert(digest, session.clone()),
            Ok(None) => self.last_known_sessions.remove(&digest),
            Err(SessionStoreUnavailable) => {}
        }
        session
    }

    /// Reads `key` in the format of the last session and, if its type differs, in the other format.
    async fn read_session(&self, key: &[u8]) -> CachedSession {
        let unavailable = CachedSession { result: Err(SessionStoreUnavailable), stored_bytes: 0 };
        let was_hash = self.is_hash_format.load(Ordering::Relaxed);
        for is_hash in [was_hash, !was_hash] {
            let result =
                if is_hash { self.read_hash(key).await } else { self.read_json(key).await };
            match result {
                Err(ReadError::Unavailable) => return unavailable,
                Err(ReadError::Redis(error)) if error.code() == Some("WRONGTYPE") => {}
                Ok(_) | Err(ReadError::Redis(_)) => {
                    self.is_hash_format.store(is_hash, Ordering::Relaxed);
                    return result.unwrap_or(unavailable);
                }
            }
        }
        CachedSession::new(Value::Null, 0)
    }

    async fn read_hash(&self, key: &[u8]) -> Result<CachedSession, ReadError> {
        let fields: HashMap<Vec<u8>, Vec<u8>> =
            self.client.read(redis::cmd("HGETALL").arg(key)).await?;
        let stored_bytes = fields.iter().map(|(name, value)| name.len() + value.len()).sum();
        let text_fields = fields.into_iter().filter_map(|(name, value)| {
            String::from_utf8(name).ok().zip(String::from_utf8(value).ok())
        });
        let value = if stored_bytes > 0 { text_fields.collect() } else { Value::Null };
        Ok(CachedSession::new(value, stored_bytes))
    }

    async fn read_json(&self, key: &[u8]) -> Result<CachedSession, ReadError> {
        let text: Option<Vec<u8>> = self.client.read(redis::cmd("GET").arg(key)).await?;
        let text = text.unwrap_or_default();
        Ok(CachedSession::new(serde_json::from_slice(&text).unwrap_or_default(), text.len()))
    }
}
