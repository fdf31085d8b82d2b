//! Lets the upstream respond to `Expect: 100-continue`.
//!
//! hyper sends 100 Continue to the client as soon as the body is first read, so the body is not read
//! until the upstream has sent 100 Continue itself.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::EXPECT;
use tokio::sync::Notify;

use crate::body::Request;

/// How long to wait for an upstream that ignores `Expect`. curl waits for the same time.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

/// If `request` has `Expect`, delays its body until the upstream sends 100 Continue.
pub(super) fn defer_to_upstream(request: &mut Request) {
    if !request.headers().contains_key(EXPECT) {
        return;
    }
    let continue_received = Arc::new(Notify::new());
    let notifier = continue_received.clone();
    hyper::ext::on_informational(request, move |interim_response| {
        if interim_response.status() == StatusCode::CONTINUE {
            notifier.notify_one();
        }
    });
    request.body_mut().set_read_gate(async move {
        let _ = tokio::time::timeout(CONTINUE_TIMEOUT, continue_received.notified()).await;
    });
}
