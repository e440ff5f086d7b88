//! Records in Valkey or Redis, shared by any number of replicas.

mod options;

pub use options::{BadStoreUrl, Credentials, Endpoint, Password, Topology, ValkeyOptions, ValkeyTls};
