//! The upstream connections that belong to one client connection.
//!
//! No upstream connection ever carries the requests of two clients, and it stays open until the client
//! or the upstream closes. So state that an app ties to a connection, such as an NTLM login, has the
//! same owner and the same lifetime as with no proxy.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Upstream;
use super::http1::Http1Connection;
use super::http2::SharedSender;

/// A connection extension that holds at most one connection to each upstream. Dropping it closes them.
#[derive(Default)]
pub(super) struct PairedConnections(Mutex<Vec<UpstreamEntry>>);

struct UpstreamEntry {
    upstream: Weak<Upstream>,
    /// `None` while a request waits for the head of its response.
    http1_connection: Option<Http1Connection>,
    http2_sender: Option<SharedSender>,
}

impl PairedConnections {
    pub(super) fn take_http1_connection(
        &self,
        upstream: &Arc<Upstream>,
    ) -> Option<Http1Connection> {
        self.0.lock().iter_mut().find(|entry| entry.is_for(upstream))?.http1_connection.take()
    }

    pub(super) fn store_http1_connection(
        &self,
        upstream: &Arc<Upstream>,
        connection: Option<Http1Connection>,
    ) {
        self.update_entry(upstream, |entry| entry.http1_connection = connection);
    }

    pub(super) fn get_http2_sender(&self, upstream: &Arc<Upstream>) -> SharedSender {
        self.update_entry(upstream, |entry| entry.http2_sender.get_or_insert_default().clone())
    }

    fn update_entry<T>(
        &self,
        upstream: &Arc<Upstream>,
        update: impl FnOnce(&mut UpstreamEntry) -> T,
    ) -> T {
        let mut entries = self.0.lock();
        if let Some(entry) = entries.iter_mut().find(|entry| entry.is_for(upstream)) {
            return update(entry);
        }
        entries.retain(|entry| entry.upstream.strong_count() > 0);
        update(entries.push_mut(UpstreamEntry {
            upstream: Arc::downgrade(upstream),
            http1_connection: None,
            http2_sender: None,
        }))
    }
}

impl UpstreamEntry {
    fn is_for(&self, upstream: &Arc<Upstream>) -> bool {
        std::ptr::eq(self.upstream.as_ptr(), &raw const **upstream)
    }
}
