//! The default store: a table in memory, with journals in sled behind it. docs/storage.md describes the folder.
//!
//! Calls touch only the table and the `ledger`. The `saver` thread encodes what changed (`entry`), appends it to a
//! `journal` of sled databases (`volume`), and commits by updating the `manifest`.

mod entry;
mod error;
mod folder;
mod generation;
mod journal;
mod ledger;
mod manifest;
mod saver;
#[cfg(test)]
mod tests;
mod volume;

use std::path::Path;
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};

pub use error::{OpenError, Problem};
use ledger::Ledger;
use parking_lot::Mutex;
use rustix::process::Signal;
use saver::{Saver, Status};
use tokio::signal::unix::{SignalKind, signal};

use super::memory::{Sweeper, TableOptions};
use super::{Health, Progress, Secret, Store, StoreError, Table, Transaction};

pub struct LocalStore {
    table: Arc<Table>,
    ledger: Arc<Ledger>,
    status: Arc<Mutex<Status>>,
    secret: Secret,
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    saver: JoinHandle<Result<(), StoreError>>,
    _sweeper: Sweeper,
}

impl LocalStore {
    /// Locks the folder, which is made if need be, and loads it. It blocks. After an error the folder is as it was.
    pub fn open(dir: &Path, options: TableOptions) -> Result<Self, OpenError> {
        survive_file_size_limit();
        let (store, saver) = Self::load(dir, options)?;
        let saver = thread::Builder::new().name("cupo-save".into()).spawn(|| saver.run());
        let saver = saver.expect("a thread can be started");
        *store.threads.lock() = Some(Threads { saver, _sweeper: Sweeper::start(&store.table) });
        Ok(store)
    }

    fn load(dir: &Path, options: TableOptions) -> Result<(Self, Saver), OpenError> {
        let (table, ledger) = (Arc::new(Table::listing_unsaved(options)), Arc::new(Ledger::new()));
        let saver = Saver::load(dir, Arc::clone(&table), Arc::clone(&ledger))
            .map_err(|problem| OpenError { folder: dir.to_owned(), problem })?;
        Ok((Self { table, ledger, status: saver.status(), secret: saver.secret(), threads: Mutex::new(None) }, saver))
    }
}

impl Store for LocalStore {
    fn submit(&self, transaction: &mut dyn Transaction) -> Progress {
        self.table.run(transaction, self.ledger.can_save(), |cells| self.ledger.enter(cells))
    }

    fn table(&self) -> &Table {
        &self.table
    }

    fn secret(&self) -> Secret {
        self.secret
    }

    fn health(&self) -> Health {
        self.status.lock().health()
    }

    fn close(&self) -> Result<(), StoreError> {
        // The lock is kept, so that a second caller also waits for the end.
        let mut threads = self.threads.lock();
        let Some(Threads { saver, .. }) = threads.take() else { return Ok(()) };
        self.ledger.close();
        saver.join().unwrap_or_else(|_| Err(StoreError::NotSaved("the saving thread panicked".into())))
    }
}

impl Drop for LocalStore {
    fn drop(&mut self) {
        // The saver has logged any failure.
        _ = self.close();
    }
}

/// A write past `ulimit -f` kills a process that has no handler for SIGXFSZ. With one, the write merely fails.
fn survive_file_size_limit() {
    static HANDLED: Once = Once::new();
    // Tokio's handlers outlive their runtime, which may not be dropped on a thread of another.
    let handle = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        runtime.block_on(async { signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).map(drop) })
    };
    HANDLED.call_once(|| _ = thread::spawn(handle).join());
}
