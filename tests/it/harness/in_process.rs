//! The whole server inside the test, on real sockets but with a clock that the test moves.

use std::fs;

use cupo::clock::{ManualClock, Millis};
use cupo::net::Address;
use cupo::rules::RuleFiles;
use cupo::server::{Addresses, Server, Settings, StoreChoice};
use cupo::store::memory::TableOptions;
use tempfile::TempDir;

use super::Client;

/// 12:00:00 UTC on Friday 15 January 2027.
pub const NOON: Millis = 1_800_014_400_000;

pub struct InProcess {
    pub clock: ManualClock,
    pub addresses: Addresses,
    _server: Server,
    _folder: TempDir,
}

impl InProcess {
    /// The clock stands at [`NOON`].
    pub async fn start(rules: &str) -> Self {
        Self::start_with(rules, |_| ()).await
    }

    pub async fn start_with(rules: &str, adjust: impl FnOnce(&mut Settings)) -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::at(NOON));
        fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        let any_port = || "127.0.0.1:0".parse::<Address>().unwrap().into();
        let mut settings = Settings {
            rules: RuleFiles::at(folder.path()).into(),
            grpc: any_port(),
            http: any_port(),
            admin: any_port(),
            store: StoreChoice::Memory,
            table: TableOptions { clock: clock.clone().into(), max_counters: 100_000 },
            threads: 2,
            ..Settings::default()
        };
        adjust(&mut settings);
        let server = Server::start(settings).await.unwrap();
        Self { clock, addresses: server.addresses().clone(), _server: server, _folder: folder }
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.addresses.grpc).await
    }
}
