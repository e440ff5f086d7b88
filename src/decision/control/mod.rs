//! What the admin service does. Everything goes through the store's transactions, so it works on every store.

mod credit;
mod error;
mod listing;
mod outbox;
mod settings;
mod subject;
mod usage;

use std::sync::Arc;

pub use credit::TopUp;
pub use error::ControlError;
pub use listing::{Filter, Kind, Listed};
pub use outbox::Claim;
pub use settings::{Setting, Written};
pub use usage::{Funds, Origin, Report, Standing};

use super::Engine;
use crate::rules::RuleSet;
use crate::store::{Cells, Durability, StoreError};

/// The engine, with the rules that were in force when a request began.
pub struct Control<'e> {
    engine: &'e Engine,
    rules: Arc<RuleSet>,
}

impl Engine {
    pub fn control(&self) -> Control<'_> {
        Control { engine: self, rules: Arc::clone(&self.rules()) }
    }
}

/// To be called before a transaction changes anything.
fn make_durable(cells: &mut Cells, durability: Durability) -> Result<(), StoreError> {
    if !cells.can_save {
        return Err(StoreError::NotSaved("the store is failing; the server's log has the cause".into()));
    }
    cells.durability = durability;
    Ok(())
}
