//! The state that every part of the process shares.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use sluice_ledger::LedgerPartition;
use sluice_limiter::Limiter;
use sluice_proxy::server::Drain;
use tokio::sync::SetOnce;
use tokio_rustls::TlsAcceptor;

use crate::canary::CanaryRouter;
use crate::id_generator::IdGenerator;
use crate::idempotency::IdempotencyResource;
use crate::lock::{LeaseRegistry, LockResource};
use crate::rate_limit::RateLimitState;

/// How often expired leases and idle counters are removed.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(5);

/// The active policy, and the state that outlives every version of it.
pub struct SidecarState {
    /// The policy is swapped whole, so a request sees one version of it from start to end.
    pub policy: ArcSwap<ActivePolicy>,
    /// Set when the first policy has been applied.
    first_policy: SetOnce<()>,
    pub limiter: Arc<Limiter>,
    pub leases: LeaseRegistry,
    /// The shutdown state of proxied traffic. The API and admin ports stay open until the process
    /// exits, because a request that is being drained may still need its locks.
    pub drain: Drain,
}

/// The runtime state of every resource of one applied snapshot.
#[derive(Default)]
pub struct ActivePolicy {
    pub rate_limits: Vec<Arc<RateLimitState>>,
    /// Each `DistributedLock` has one entry here, one in `idempotency` and one in `id_generators`.
    pub locks: Vec<Arc<LockResource>>,
    pub idempotency: Vec<Arc<IdempotencyResource>>,
    pub id_generators: Vec<Arc<IdGenerator>>,
    pub canary: Option<Arc<CanaryRouter>>,
    /// The TLS acceptor of the peer port. It outlives its release, because the release's canary pods
    /// forward requests to peers until they have terminated.
    pub peer_acceptor: Option<TlsAcceptor>,
}

impl ActivePolicy {
    /// Returns the ledger partitions of all `Stock` rules, and then of all idempotent routes.
    pub fn iter_ledger_partitions(&self) -> impl Iterator<Item = &Arc<LedgerPartition>> {
        let stock_partitions =
            self.rate_limits.iter().filter_map(|resource| resource.ledger_partition());
        let idempotency_partitions =
            self.idempotency.iter().flat_map(|resource| resource.iter_partitions());
        stock_partitions.chain(idempotency_partitions)
    }
}

impl SidecarState {
    /// Creates the state, with no policy, and spawns its cleanup task.
    pub fn spawn() -> Arc<Self> {
        let state = Arc::new(Self {
            policy: ArcSwap::default(),
            first_policy: SetOnce::new(),
            limiter: Limiter::new(),
            leases: LeaseRegistry::default(),
            drain: Drain::default(),
        });
        tokio::spawn(state.clone().run_cleanup_loop());
        state
    }

    /// Makes `policy` apply to every request that starts from now on.
    pub fn set_policy(&self, policy: ActivePolicy) {
        self.policy.store(Arc::new(policy));
        let _ = self.first_policy.set(());
    }

    /// Whether any policy has been applied.
    pub fn has_policy(&self) -> bool {
        self.first_policy.initialized()
    }

    /// Resolves once a policy has been applied.
    pub async fn wait_for_policy(&self) {
        self.first_policy.wait().await;
    }

    async fn run_cleanup_loop(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CLEANUP_INTERVAL).await;
            self.leases.remove_expired();
            self.limiter.remove_idle_state().await;
        }
    }
}
