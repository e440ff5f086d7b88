//! What happened to connections and calls, for metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    ConnectionOpened,
    ConnectionClosed,
    /// Closed at once, because the listener had all the connections it may have.
    ConnectionRefused,
    /// Closed because the client was silent or too slow.
    ConnectionTimedOut,
    /// Accepting failed, usually for lack of file descriptors.
    AcceptFailed,
    /// The TLS handshake or the HTTP/2 preface was wrong or late.
    HandshakeFailed,
    /// A call was never started, because its deadline had passed or the client had cancelled it.
    CallShed,
    /// A call was refused, because unfinished calls held too much memory.
    CallRefused,
    /// An illegal `:authority` was replaced. Clients send it once for many calls.
    AuthorityRepaired,
}

const EVENTS: usize = Event::AuthorityRepaired as usize + 1;

/// Totals over all threads. Clones share them.
#[derive(Clone, Debug)]
pub struct Counters(Arc<[Arc<ThreadCounters>]>);

impl Counters {
    pub(super) fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Arc::default()).collect())
    }

    pub(super) fn of_thread(&self, index: usize) -> Arc<ThreadCounters> {
        Arc::clone(&self.0[index])
    }

    /// How often `event` has happened since the start.
    pub fn total(&self, event: Event) -> u64 {
        self.0.iter().map(|thread| thread.0[event as usize].load(Relaxed)).sum()
    }

    pub fn open_connections(&self) -> u64 {
        let closed = self.total(Event::ConnectionClosed);
        self.total(Event::ConnectionOpened).saturating_sub(closed)
    }
}

/// Aligned so that no two threads write to one cache line.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(super) struct ThreadCounters([AtomicU64; EVENTS]);

impl ThreadCounters {
    pub fn count(&self, event: Event) {
        self.0[event as usize].fetch_add(1, Relaxed);
    }
}
