//! Generates Snowflake ids that are unique across pods, without a round trip for each id.
//!
//! A pod uses only the ranges of a worker id's time that a majority of the lock nodes has reserved
//! for it. The nodes store the upper bound of each worker id's last range, so no clock error, pause
//! or restart can repeat an id. The time is that of the nodes: the pod's wall clock is not used.

mod allocator;

use std::sync::Arc;
use std::time::Duration;

use allocator::{IdAllocator, WORKER_ID_BITS};
use sluice_redlock::{AcquireError, LockKey};
use tokio::sync::Mutex;

use crate::error::{ErrorCode, Problem};
use crate::lock::{LockError, LockManager, LockResource};

/// The maximum number of reservations for one request. Each takes a round trip and a short delay,
/// and together they outlast a range that another pod has reserved.
const MAX_ATTEMPTS: usize = 200;
/// The number of reservations that are attempted without a delay.
const IMMEDIATE_ATTEMPTS: usize = 2;
const RETRY_DELAY: Duration = Duration::from_millis(5);

/// The id generator of one `DistributedLock`.
pub struct IdGenerator {
    pub resource_name: String,
    manager: Arc<LockManager>,
    allocator: Mutex<IdAllocator>,
}

/// The reason that no ids could be generated.
#[derive(Debug, thiserror::Error)]
pub enum IdError {
    #[error(transparent)]
    Lock(LockError),
    #[error(
        "cannot reserve ids after {MAX_ATTEMPTS} attempts: the lock nodes' clocks are behind ids that were already generated, and may have been set back"
    )]
    ClockBehind,
}

impl From<IdError> for Problem {
    fn from(error: IdError) -> Self {
        match error {
            IdError::Lock(error) => error.into(),
            IdError::ClockBehind => ErrorCode::NoQuorum.with_detail(error.to_string()),
        }
    }
}

impl IdGenerator {
    /// Returns `previous` if it uses the manager of `resource`, so that ids keep ascending across
    /// an edit, and otherwise a new generator.
    pub fn get_or_create(resource: &LockResource, previous: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(previous) = previous
            && Arc::ptr_eq(&previous.manager, &resource.manager)
        {
            return previous.clone();
        }
        Arc::new(Self {
            resource_name: resource.name.clone(),
            manager: resource.manager.clone(),
            allocator: Mutex::default(),
        })
    }

    /// Returns `count` ascending ids, each greater than every id that this generator has returned.
    pub async fn generate_ids(
        &self,
        count: u32,
    ) -> Result<impl Iterator<Item = u64> + use<>, IdError> {
        let client = &self.manager.client;
        let mut allocator = self.allocator.lock().await;
        for attempt in 0..MAX_ATTEMPTS {
            if let Some(now_micros) = client.get_node_time_micros()
                && let Some(ids) = allocator.allocate_ids(count.into(), now_micros)
            {
                return Ok(ids);
            }
            // If the first reservation was not enough, another pod is using the same worker id.
            let worker_id = match allocator.worker_id() {
                Some(worker_id) if attempt == 0 => worker_id,
                _ => fastrand::u16(..1 << WORKER_ID_BITS),
            };
            if attempt >= IMMEDIATE_ATTEMPTS {
                tokio::time::sleep(RETRY_DELAY).await;
            }
            match client.reserve_time_range(build_lock_key(worker_id)).await {
                Ok(range_micros) => allocator.set_reserved_range(worker_id, &range_micros),
                Err(AcquireError::NoQuorum) => {
                    return Err(IdError::Lock(self.manager.record_no_quorum()));
                }
                Err(AcquireError::Busy | AcquireError::TooManyWaiters) => {}
            }
        }
        Err(IdError::ClockBehind)
    }
}

/// Returns the key of a worker id. The nodes store one upper bound for each key suffix, so the
/// worker id is the suffix.
fn build_lock_key(worker_id: u16) -> LockKey {
    LockKey((u128::MAX << 16 | u128::from(worker_id)).to_be_bytes())
}
