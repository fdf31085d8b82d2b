//! Runs a mock upstream whose handlers block until the test completes them, even if the client has
//! disconnected.

use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Channel, channel::Sender};
use tokio::sync::oneshot;

use crate::{MockUpstream, RUNTIME};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A mock upstream that queues each request for the test to complete.
pub struct BlockingUpstream {
    /// The listen address.
    pub address: SocketAddr,
    requests: Receiver<PendingRequest>,
    _server: MockUpstream,
}

/// A request that a [`BlockingUpstream`] has received. Dropping it completes the response.
pub struct PendingRequest {
    /// The request's path and query.
    pub uri: String,
    /// The request's headers.
    pub headers: HeaderMap,
    /// The response head is sent when this sender is dropped.
    head_trigger: Option<oneshot::Sender<()>>,
    body_sender: Sender<Bytes, hyper::Error>,
}

impl BlockingUpstream {
    /// Starts the server.
    pub fn start() -> Self {
        let (request_sender, requests) = channel();
        let server = MockUpstream::start_http(move |request| {
            let (head_trigger, head_triggered) = oneshot::channel();
            let (body_sender, body) = Channel::new(1);
            let _ = request_sender.send(PendingRequest {
                uri: request.uri().to_string(),
                headers: request.headers().clone(),
                head_trigger: Some(head_trigger),
                body_sender,
            });
            async {
                let _ = head_triggered.await;
                Response::new(body.boxed())
            }
        });
        Self { address: server.address, requests, _server: server }
    }

    /// Waits for the next request.
    #[track_caller]
    pub fn wait_for_request(&self) -> PendingRequest {
        let Ok(request) = self.requests.recv_timeout(REQUEST_TIMEOUT) else {
            panic!("the upstream received no request within {REQUEST_TIMEOUT:?}");
        };
        request
    }

    /// Returns whether [`Self::wait_for_request`] has returned every request that has arrived.
    pub fn is_queue_empty(&self) -> bool {
        self.requests.try_recv().is_err()
    }
}

impl PendingRequest {
    /// Sends `chunk` as part of the response body. The first call also sends the response head.
    pub fn write_body(&mut self, chunk: &'static str) {
        self.head_trigger = None;
        RUNTIME.block_on(self.body_sender.send_data(chunk.into())).unwrap();
    }
}
