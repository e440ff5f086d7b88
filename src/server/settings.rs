//! Everything that decides how the service runs, whether it came from flags or from the environment.

use std::path::PathBuf;
use std::time::Duration;

use super::{HealthNeeds, RuleSource};
use crate::net::{Address, TlsFiles};
use crate::rules::RuleFiles;
use crate::store::memory::TableOptions;
use crate::store::valkey::ValkeyOptions;
use crate::{decision, observe};

pub struct Settings {
    pub rules: RuleSource,
    pub grpc: Endpoint,
    pub http: Endpoint,
    pub admin: Endpoint,
    pub admin_token: Option<String>,
    /// Without one, webhooks are signed with a secret that follows from the store's.
    pub webhook_secret: Option<String>,
    pub store: StoreChoice,
    pub table: TableOptions,
    pub decisions: decision::Options,
    pub observe: observe::Settings,
    pub threads: usize,
    /// How long after SIGTERM calls are still taken, while health checks turn gateways away.
    pub drain: Duration,
    /// Of gRPC connections.
    pub max_connection_age: Option<Duration>,
    pub health_needs: HealthNeeds,
}

impl Default for Settings {
    fn default() -> Self {
        let loopback = |port| Address::Tcp { host: "127.0.0.1".into(), port }.into();
        Self {
            rules: RuleFiles::at("rules").into(),
            grpc: loopback(8081),
            http: loopback(8080),
            admin: loopback(6070),
            admin_token: None,
            webhook_secret: None,
            store: StoreChoice::Memory,
            table: TableOptions::default(),
            decisions: decision::Options::default(),
            observe: observe::Settings::default(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            drain: Duration::ZERO,
            max_connection_age: None,
            health_needs: HealthNeeds::default(),
        }
    }
}

pub struct Endpoint {
    pub address: Address,
    pub tls: Option<TlsFiles>,
}

impl From<Address> for Endpoint {
    fn from(address: Address) -> Self {
        Self { address, tls: None }
    }
}

pub enum StoreChoice {
    Memory,
    Local { folder: PathBuf },
    Valkey(Box<ValkeyOptions>),
}
