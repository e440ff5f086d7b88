//! Records in memory: the whole of `--store memory`, and the front of the other stores.

mod assigned;
mod key_map;
mod shapes;
mod shard;
mod slots;
mod sweeper;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use assigned::Terms;
pub use shapes::{MOST_SHAPES, Shape};
pub use sweeper::Sweeper;
pub use table::{Census, Table, TableOptions};

use super::{Health, Progress, Secret, Store, Transaction};

pub struct MemoryStore {
    table: Arc<Table>,
    secret: Secret,
    _sweeper: Option<Sweeper>,
}

impl MemoryStore {
    pub fn new(options: TableOptions) -> Self {
        let table = Arc::new(Table::new(options));
        Self { _sweeper: Some(Sweeper::start(&table)), table, secret: Secret::generate() }
    }

    /// With no thread of its own, for replays and tests. Expired records go when the owner calls [`Table::sweep`].
    pub fn unswept(options: TableOptions) -> Self {
        Self { table: Arc::new(Table::new(options)), secret: Secret::generate(), _sweeper: None }
    }
}

impl Store for MemoryStore {
    fn submit(&self, transaction: &mut dyn Transaction) -> Progress {
        self.table.run(transaction, true, |_| ());
        Progress::Done
    }

    fn table(&self) -> &Table {
        &self.table
    }

    fn secret(&self) -> Secret {
        self.secret
    }

    fn health(&self) -> Health {
        Health { kind: "memory", ..Health::default() }
    }
}
