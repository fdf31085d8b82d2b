//! Verifies that this pod can reach the other track before the release gets any weight. One reachable pod
//! is sufficient, because a NetworkPolicy treats all pods of a track alike.

use std::sync::Arc;
use std::time::Duration;

use sluice_analysis::AnalysisResult;
use sluice_crds::constants::PEER_PORT;
use sluice_runtime::Backoff;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::peer_endpoint::PeerEndpoint;
use super::peer_forwarding::check_peer;

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(super) struct ConnectivityProbe {
    peers: watch::Sender<Vec<Arc<PeerEndpoint>>>,
    result: watch::Receiver<AnalysisResult>,
    _task: AbortOnDropHandle<()>,
}

impl ConnectivityProbe {
    pub(super) fn spawn() -> Self {
        let (peers, peers_receiver) = watch::channel(Vec::new());
        let (result_sender, result) = watch::channel(AnalysisResult::Inconclusive(
            "the sidecar has not probed the other version yet".to_owned(),
        ));
        let task = tokio::spawn(probe_until_reachable(peers_receiver, result_sender));
        Self { peers, result, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn set_peers(&self, peers: Vec<Arc<PeerEndpoint>>) {
        self.peers.send_replace(peers);
    }

    /// Returns the result of the last probe, or `Pass` while there is no peer to reach.
    pub(super) fn get_result(&self) -> AnalysisResult {
        if self.peers.borrow().is_empty() {
            AnalysisResult::Pass
        } else {
            self.result.borrow().clone()
        }
    }
}

async fn probe_until_reachable(
    mut peers: watch::Receiver<Vec<Arc<PeerEndpoint>>>,
    result: watch::Sender<AnalysisResult>,
) {
    let mut backoff = Backoff::constant(RETRY_DELAY);
    while let Some(peer) = select_random_peer(&mut peers).await {
        let Err(error) = check_peer(&peer.upstream, None).await else {
            result.send_replace(AnalysisResult::Pass);
            return;
        };
        // The message omits the peer's address, so that the status does not change with each attempt.
        result.send_replace(AnalysisResult::Inconclusive(format!(
            "the sidecar cannot reach the other version on port {PEER_PORT} ({error}); a NetworkPolicy must allow that port in both directions"
        )));
        backoff.wait().await;
    }
}

/// Waits until there is a peer, and returns a random one. Returns `None` if the probe has been dropped.
async fn select_random_peer(
    peers: &mut watch::Receiver<Vec<Arc<PeerEndpoint>>>,
) -> Option<Arc<PeerEndpoint>> {
    let peers = peers.wait_for(|peers| !peers.is_empty()).await.ok()?;
    fastrand::choice(&*peers).cloned()
}
