//! Bounds the memory that unfinished calls hold. A call that is answered at once never comes here.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::Request;

use super::counters::{Event, ThreadCounters};

/// What a connection may hold however much the others do, so that a greedy client cannot shut out the rest.
const GUARANTEED_BYTES: usize = 64 * 1024;

/// An allowance for the stream and future of a waiting call.
const CALL_BYTES: usize = 3072;
/// What a header takes in a header map, beside its text.
const HEADER_BYTES: usize = 128;

/// Estimates the memory that a waiting call holds, apart from its body.
pub(super) fn footprint<B>(request: &Request<B>) -> usize {
    let headers = request.headers().iter().map(|(name, value)| HEADER_BYTES + name.as_str().len() + value.len());
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    CALL_BYTES + target + headers.sum::<usize>()
}

/// Whom a call is waiting for.
#[derive(Clone, Copy)]
pub(super) enum Awaiting {
    /// Such calls may fill only half the pool, so that slow clients leave room for calls that wait for the store.
    Client,
    Handler,
}

/// The memory that a listener's connections share.
pub(super) struct Pool {
    capacity: usize,
    used: AtomicUsize,
}

impl Pool {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, used: AtomicUsize::new(0) })
    }
}

/// One connection's use of the pool.
pub(super) struct Account {
    pool: Arc<Pool>,
    used: AtomicUsize,
    counters: Arc<ThreadCounters>,
}

impl Account {
    pub fn new(pool: Arc<Pool>, counters: Arc<ThreadCounters>) -> Arc<Self> {
        Arc::new(Self { pool, used: AtomicUsize::new(0), counters })
    }

    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { account: Arc::clone(self), bytes: 0 }
    }
}

/// Bytes that one call holds, returned when this is dropped.
pub(super) struct Reservation {
    account: Arc<Account>,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Exhausted;

impl Reservation {
    /// Raises the reservation to `bytes`. On failure the caller must give up the call.
    pub fn grow_to(&mut self, bytes: usize, awaiting: Awaiting) -> Result<(), Exhausted> {
        let more = bytes.saturating_sub(self.bytes);
        if more == 0 {
            return Ok(());
        }
        self.bytes = bytes;
        let Account { pool, used, counters } = &*self.account;
        let by_connection = used.fetch_add(more, Relaxed) + more;
        let by_all = pool.used.fetch_add(more, Relaxed) + more;
        let capacity = match awaiting {
            Awaiting::Client => pool.capacity / 2,
            Awaiting::Handler => pool.capacity,
        };
        if by_all > capacity && by_connection > GUARANTEED_BYTES {
            counters.count(Event::CallRefused);
            return Err(Exhausted);
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.account.used.fetch_sub(self.bytes, Relaxed);
            self.account.pool.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}
