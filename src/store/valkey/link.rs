//! What the lanes and the keeper share: the mirror, the connection in force and the state of the breaker.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ahash::AHashSet;
use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::connection::{Connection, Target};
use super::failure::Failure;
use super::layout::Layout;
use super::options::{Topology, ValkeyOptions};
use super::refusals::Refusals;
use super::reversal::Reversals;
use crate::clock::{Clock, DAY, Millis, SECOND};
use crate::store::memory::TableOptions;
use crate::store::{Class, Health, Key, PINNED, Secret, StoreError, Stored, Table};

/// A connection that is silent for this long, or for the calls' timeout if that is longer, is given up.
const PATIENCE: Duration = Duration::from_secs(1);
/// The store counts as degraded for this long after a call was not answered in time.
const SLOW_FOR: Duration = Duration::from_secs(1);
/// Keys outlive their records by this much, so that a command that is late finds them.
const GRACE: Millis = 2 * SECOND;

/// A server that has been found, reached and checked.
pub(super) struct Session {
    pub target: Target,
    /// The keeper's.
    pub connection: Connection,
}

pub(super) struct Link {
    pub options: ValkeyOptions,
    pub layout: Layout,
    pub clock: Clock,
    pub grace: Millis,
    /// Every assignment, and other records as they were last seen. For those it is only a guess.
    pub table: Arc<Table>,
    pub secret: ArcSwap<Secret>,
    /// `None` while the breaker is open.
    pub session: ArcSwapOption<Session>,
    pub refusals: Refusals,
    pub reversals: Reversals,
    /// Assignments that this replica has put in the mirror since the keeper last began to read.
    pub own_assignments: Mutex<AHashSet<Key>>,
    /// Tells the keeper that there is work.
    pub wake: Notify,
    cause: Mutex<Option<String>>,
    last_slow_call: Mutex<Option<Instant>>,
    failures: AtomicU64,
}

impl Link {
    pub fn new(options: ValkeyOptions, mut table: TableOptions) -> Self {
        if matches!(table.clock, Clock::System) {
            table.clock = Clock::Shifted(Arc::default());
        }
        Self {
            layout: Layout::new(&options.prefix, matches!(options.topology, Topology::Cluster(_))),
            options,
            // The server expires keys by its own clock, which a manual one does not keep up with.
            grace: if matches!(table.clock, Clock::Manual(_)) { DAY } else { GRACE },
            clock: table.clock.clone(),
            table: Arc::new(Table::new(table)),
            secret: ArcSwap::from_pointee(Secret::generate()),
            session: ArcSwapOption::empty(),
            refusals: Refusals::default(),
            reversals: Reversals::default(),
            own_assignments: Mutex::default(),
            wake: Notify::new(),
            cause: Mutex::default(),
            last_slow_call: Mutex::default(),
            failures: AtomicU64::new(0),
        }
    }

    pub fn patience(&self) -> Duration {
        PATIENCE.max(self.options.timeout)
    }

    /// Puts in the mirror what the server was just seen to hold.
    pub fn remember(&self, key: Key, mut stored: Stored, now: Millis) {
        if key.class() == Class::Assignment {
            let mut own = self.own_assignments.lock();
            own.insert(key);
            self.table.restore(key, Stored { heat: PINNED, ..stored }, now);
            return;
        }
        if !key.class().is_counter() {
            stored.heat = 0;
        }
        self.table.cache(key, stored, now);
    }

    pub fn is_current(&self, session: &Arc<Session>) -> bool {
        self.session.load().as_ref().is_some_and(|current| Arc::ptr_eq(current, session))
    }

    /// Closes the breaker.
    pub fn resume(&self, session: Arc<Session>) {
        let mut cause = self.cause.lock();
        let store = &self.options.topology;
        match cause.take() {
            Some(_) => tracing::info!(%store, "the store is reachable again, and counting is exact"),
            None => tracing::info!(%store, "connected to the store"),
        }
        self.session.store(Some(session));
    }

    /// Opens the breaker, unless `session` has already been replaced. `None` stands for a failure to connect.
    pub fn trip(&self, session: Option<&Arc<Session>>, failure: &Failure) {
        self.failures.fetch_add(1, Relaxed);
        let mut cause = self.cause.lock();
        if session.is_some_and(|session| !self.is_current(session)) {
            return;
        }
        self.session.store(None);
        let text = failure.to_string();
        if cause.as_ref() != Some(&text) {
            let store = &self.options.topology;
            tracing::warn!(%store, cause = text, "the store is unreachable, so on_store_failure answers calls");
            *cause = Some(text);
        }
        if session.is_some() {
            self.wake.notify_one();
        }
    }

    pub fn unreachable(&self) -> StoreError {
        StoreError::Unreachable(self.cause.lock().clone().unwrap_or_else(|| "it is not connected yet".into()))
    }

    /// Notes that a call was given up while the connection still stood.
    pub fn too_slow(&self) -> StoreError {
        *self.last_slow_call.lock() = Some(Instant::now());
        StoreError::Unreachable("it did not answer in time".into())
    }

    pub fn is_slow(&self) -> bool {
        self.last_slow_call.lock().is_some_and(|at| at.elapsed() < SLOW_FOR)
    }

    /// Counts a round trip that came too late for some of its calls.
    pub fn count_late_batch(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub fn health(&self) -> Health {
        let fault = if self.session.load().is_none() {
            Some(self.unreachable().to_string())
        } else {
            self.is_slow().then(|| format!("the store takes longer than {:?} to answer", self.options.timeout))
        };
        Health { kind: "valkey", fault, failures: self.failures.load(Relaxed), ..Health::default() }
    }
}
