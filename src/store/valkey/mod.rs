//! Records in Valkey or Redis, shared by any number of replicas.
//!
//! All logic stays here. A `lane` gathers waiting transactions into a `batch`, which runs them on the records as last
//! seen. `commit` sends the outcome to a script that applies it only if the records were as believed, and otherwise
//! returns them, so that the batch can run again. The `keeper` owns connecting, and whatever is not part of a call.

mod assignments;
mod batch;
mod commit;
mod connection;
mod exchange;
mod failure;
mod keeper;
mod lane;
mod layout;
mod link;
mod listing;
mod options;
mod refusals;
mod reversal;
mod settings;

use std::future::ready;
use std::sync::Arc;

use arc_swap::ArcSwap;
pub use failure::Failure as ValkeyError;
use futures_util::future::BoxFuture;
pub use options::{BadStoreUrl, Credentials, Endpoint, Password, Topology, ValkeyOptions, ValkeyTls};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use self::keeper::KeeperThread;
use self::lane::Lane;
use self::link::Link;
use super::memory::{Sweeper, TableOptions};
use super::{Class, Health, Page, Progress, Secret, Store, StoreError, Table, Transaction};

/// Its transactions must be submitted from a Tokio runtime that has timers and sockets.
pub struct ValkeyStore {
    link: Arc<Link>,
    lanes: ArcSwap<Vec<Lane>>,
    /// Held while a lane is added.
    adding_lane: Mutex<()>,
    keeper: Mutex<Option<KeeperThread>>,
    _sweeper: Sweeper,
}

impl ValkeyStore {
    /// Blocks for the first attempt to connect. Only faulty options are an error: a server that is down is awaited.
    pub fn open(options: ValkeyOptions, table: TableOptions) -> Result<Self, ValkeyError> {
        if matches!(options.topology, Topology::Cluster(_)) && options.prefix.contains(['{', '}']) {
            return Err(ValkeyError::BracesInPrefix);
        }
        connection::check_files(&options)?;
        let link = Arc::new(Link::new(options, table));
        Ok(Self {
            keeper: Mutex::new(Some(KeeperThread::start(&link)?)),
            _sweeper: Sweeper::start(&link.table),
            lanes: ArcSwap::default(),
            adding_lane: Mutex::default(),
            link,
        })
    }

    fn with_lane<T>(&self, work: impl FnOnce(&Lane) -> T) -> T {
        let runtime = Handle::current();
        let serves = |lane: &&Lane| lane.runtime == runtime.id() && !lane.has_ended();
        if let Some(lane) = self.lanes.load().iter().find(serves) {
            return work(lane);
        }
        let _adding = self.adding_lane.lock();
        let mut lanes: Vec<_> = self.lanes.load().iter().filter(|lane| !lane.has_ended()).cloned().collect();
        let lane = lanes.iter().find(serves).cloned().unwrap_or_else(|| {
            let lane = Lane::start(Arc::clone(&self.link), &runtime);
            lanes.push(lane.clone());
            lane
        });
        self.lanes.store(Arc::new(lanes));
        work(&lane)
    }
}

impl Store for ValkeyStore {
    fn submit(&self, transaction: &mut dyn Transaction) -> Progress {
        let link = &self.link;
        let queued = if link.session.load().is_none() {
            Err(link.unreachable())
        } else if link.refusals.answer(transaction, &link.table) {
            return Progress::Done;
        } else {
            self.with_lane(|lane| lane.submit(link, transaction))
        };
        Progress::Remote(match queued {
            Ok(outcome) => Box::pin(outcome),
            Err(error) => Box::pin(ready(Err(error))),
        })
    }

    fn table(&self) -> &Table {
        &self.link.table
    }

    fn secret(&self) -> Secret {
        **self.link.secret.load()
    }

    fn list<'a>(&'a self, class: Class, cursor: &'a str, most: usize) -> BoxFuture<'a, Result<Page, StoreError>> {
        Box::pin(async move {
            let after = Page::start(cursor)?;
            let mut connection =
                self.link.session.load_full().ok_or_else(|| self.link.unreachable())?.connection.clone();
            let page = listing::page(&self.link, &mut connection, class, after, most).await;
            let page = page.map_err(|failure| StoreError::from(&failure))?;
            let records = page.records.into_iter().map(|(key, stored)| (key, stored.record)).collect();
            Ok(Page { records, next: page.last.map(Page::cursor_after).unwrap_or_default() })
        })
    }

    fn health(&self) -> Health {
        self.link.health()
    }

    fn close(&self) -> Result<(), StoreError> {
        if let Some(keeper) = self.keeper.lock().take() {
            _ = keeper.stop().join();
        }
        match self.link.reversals.waiting() {
            0 => Ok(()),
            spends => Err(StoreError::Unreachable(format!("up to {spends} spends that timed out stay charged"))),
        }
    }
}

impl Drop for ValkeyStore {
    fn drop(&mut self) {
        self.keeper.get_mut().take().map(KeeperThread::stop);
    }
}
