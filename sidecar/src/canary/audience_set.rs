//! Looks up audience membership in a set in the application's Redis.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use sluice_policy::request::KeyDigest;
use sluice_policy::{RedisSetPolicy, Secrets};
use sluice_protocol::condition::ConditionReason;
use sluice_protocol::stream::DegradedCondition;
use sluice_redis::RedisReadClient;
use sluice_runtime::TtlCache;

/// How long a result is cached while Redis is available.
const MEMBERSHIP_TTL: Duration = Duration::from_secs(1);
const CACHE_CAPACITY: usize = 20_000;

pub(super) struct AudienceSet {
    pub(super) policy: RedisSetPolicy,
    client: RedisReadClient,
    memberships: TtlCache<KeyDigest, bool>,
}

impl AudienceSet {
    /// Returns the set in `previous` that has the same configuration, and otherwise a new one.
    pub(super) fn get_or_create(
        policy: &RedisSetPolicy,
        secrets: &Secrets,
        previous: &[Arc<Self>],
    ) -> Arc<Self> {
        let config = policy.redis.resolve(secrets);
        let unchanged_set =
            previous.iter().find(|set| set.policy == *policy && *set.client.config() == config);
        unchanged_set.cloned().unwrap_or_else(|| {
            Arc::new(Self {
                policy: policy.clone(),
                client: RedisReadClient::spawn(config),
                memberships: TtlCache::new(CACHE_CAPACITY, MEMBERSHIP_TTL),
            })
        })
    }

    /// Returns whether any of `values` is in the set, or `None` if that is unknown. While Redis is
    /// unavailable, this is the last result regardless of its age, so that no user changes track.
    pub(super) async fn contains_any(&self, values: &[Cow<'_, [u8]>]) -> Option<bool> {
        let key = KeyDigest::from_parts(values);
        self.memberships.get_or_refresh(key, || self.query_membership(values)).await
    }

    pub(super) fn get_degraded_condition(&self) -> Option<DegradedCondition> {
        let message = self.client.get_last_error()?;
        Some(DegradedCondition::new(ConditionReason::RedisUnavailable, message))
    }

    async fn query_membership(&self, values: &[Cow<'_, [u8]>]) -> Option<bool> {
        let mut command = redis::cmd("SMISMEMBER");
        command.arg(&self.policy.name);
        for value in values {
            command.arg(&**value);
        }
        let memberships: Vec<bool> = self.client.read(&command).await.ok()?;
        Some(memberships.contains(&true))
    }
}
