//! Stores keep records under keys and run transactions on them atomically. They know nothing of charging policy.

mod hold;
mod key;
pub mod local;
pub mod memory;
mod record;
mod transaction;
pub mod valkey;

use std::any::Any;

use futures_util::future::BoxFuture;
pub use hold::{Hold, HoldPart};
pub use key::{Class, Key, Name, Secret};
pub use memory::{MemoryStore, Table};
pub use record::{Assignment, Change, Notice, Override, PINNED, Record, Stored};
pub use transaction::{Cell, Cells, Durability, Leeway, Transaction, Wanted};

use crate::clock::Millis;

pub trait Store: Send + Sync {
    /// Starts a transaction. Use [`transact`](#method.transact), which sees it through.
    fn submit(&self, transaction: &mut dyn Transaction) -> Progress;

    /// The records in this process: all of them, or for a remote store every assignment and the counts last seen.
    fn table(&self) -> &Table;

    fn secret(&self) -> Secret;

    /// The time by which transactions are judged.
    fn now(&self) -> Millis {
        self.table().now()
    }

    /// About `most` live records of a class that is not a counter, from where the page that gave `cursor` ended.
    /// An empty cursor starts at the beginning. A remote store lists only assignments and records that never expire.
    fn list<'a>(&'a self, class: Class, cursor: &'a str, most: usize) -> BoxFuture<'a, Result<Page, StoreError>> {
        Box::pin(async move { self.table().list(class, cursor, most) })
    }

    fn health(&self) -> Health;

    /// Saves what is unsaved and stops background work. It blocks.
    fn close(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

pub enum Progress {
    /// It ran, and nothing needs waiting for.
    Done,
    /// It ran, and may be answered once it is on disk. After an error its changes have been taken back.
    Saving(BoxFuture<'static, Result<(), StoreError>>),
    /// A copy of it runs elsewhere, and comes back holding the result.
    Remote(BoxFuture<'static, Result<Box<dyn Transaction>, StoreError>>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the change could not be saved: {0}")]
    NotSaved(String),
    #[error("the store is unreachable: {0}")]
    Unreachable(String),
    #[error("the page token is not one that this store gave")]
    BadCursor,
}

#[derive(Debug, Default)]
pub struct Page {
    pub records: Vec<(Key, Record)>,
    /// Empty after the last page.
    pub next: String,
}

impl Page {
    fn cursor_after(last: Key) -> String {
        format!("{:032x}", u128::from_be_bytes(last.to_bytes()))
    }

    /// The key after which the page for `cursor` starts.
    fn start(cursor: &str) -> Result<Option<Key>, StoreError> {
        let number = (!cursor.is_empty()).then(|| u128::from_str_radix(cursor, 16)).transpose();
        Ok(number.map_err(|_| StoreError::BadCursor)?.map(|number| Key::from_bytes(number.to_be_bytes())))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// `memory`, `local` or `valkey`.
    pub kind: &'static str,
    /// Why the store is degraded, if it is.
    pub fault: Option<String>,
    /// How long ago everything was last known to be saved.
    pub save_lag: Millis,
    /// Failed saves or round trips since the start.
    pub failures: u64,
    pub disk_bytes: u64,
}

impl dyn Store {
    /// Runs the transaction, which then holds its result.
    pub async fn transact<T: Transaction>(&self, transaction: &mut T) -> Result<(), StoreError> {
        match self.submit(transaction) {
            Progress::Done => Ok(()),
            Progress::Saving(saved) => saved.await,
            Progress::Remote(finished) => {
                let finished: Box<dyn Any> = finished.await?;
                *transaction = *finished.downcast().expect("a store returns the transaction that it was given");
                Ok(())
            }
        }
    }

    /// Runs `function` as a privileged transaction on distinct keys.
    pub async fn update<T, F>(&self, keys: impl IntoIterator<Item = Key>, function: F) -> Result<T, StoreError>
    where
        F: Fn(&mut Cells) -> T + Clone + Send + 'static,
        T: Clone + Send + 'static,
    {
        let wanted = keys.into_iter().map(|key| Wanted { key, privileged: true }).collect();
        let mut update = transaction::Update { wanted, function, result: None };
        self.transact(&mut update).await?;
        Ok(update.result.expect("a transaction that succeeded has run"))
    }
}
