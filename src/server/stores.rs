//! Opens the chosen store.

use std::sync::Arc;

use super::{StartError, StoreChoice};
use crate::store::local::LocalStore;
use crate::store::memory::TableOptions;
use crate::store::valkey::ValkeyStore;
use crate::store::{MemoryStore, Store};

pub(super) fn open(choice: StoreChoice, table: TableOptions) -> Result<Arc<dyn Store>, StartError> {
    Ok(match choice {
        StoreChoice::Memory => Arc::new(MemoryStore::new(table)),
        StoreChoice::Local { folder } => Arc::new(LocalStore::open(&folder, table)?),
        StoreChoice::Valkey(options) => Arc::new(ValkeyStore::open(*options, table)?),
    })
}
