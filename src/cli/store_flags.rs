//! The flags that choose and size the store.

use std::error::Error;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;

use crate::server::StoreChoice;
use crate::store::memory::TableOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(super) struct StoreFlags {
    /// Where counts are kept: `local` (memory, saved in the data folder) or `memory` (lost at exit)
    #[arg(long, env = "CUPO_STORE", value_name = "URL", default_value = "local", hide_env_values = true)]
    pub store: String,

    /// The local store's folder
    #[arg(long, env = "CUPO_DATA", value_name = "DIR", default_value = "./cupo-data")]
    pub data: PathBuf,

    /// The most counters kept in memory; past it the expired go first, then the least used
    #[arg(long, env = "CUPO_MAX_COUNTERS", value_name = "N", default_value_t = TableOptions::default().max_counters)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000_000))]
    pub max_counters: usize,
}

impl StoreFlags {
    pub fn choice(&self) -> Result<StoreChoice, Box<dyn Error>> {
        match self.store.as_str() {
            "local" => Ok(StoreChoice::Local { folder: self.data.clone() }),
            "memory" => Ok(StoreChoice::Memory),
            _ => Err("--store must be local or memory".into()),
        }
    }

    pub fn table(&self) -> TableOptions {
        TableOptions { max_counters: self.max_counters, ..TableOptions::default() }
    }
}
