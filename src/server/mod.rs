//! The running service: its listeners, endpoints, reloading and shutdown. Protobuf types go no further in.

mod admin;
mod app;
mod grpc;
mod http;
mod lifecycle;
mod otlp;
mod readiness;
mod reload;
mod reporters;
mod rule_source;
mod settings;
mod stores;
mod webhooks;
mod wire;
mod xds;

pub use admin::{ACTOR_HEADER, Unguarded};
pub use lifecycle::{Addresses, Server, StartError};
pub use readiness::HealthNeeds;
pub use rule_source::RuleSource;
pub use settings::{Endpoint, Settings, StoreChoice};
pub use xds::{BadHeader, XdsOptions, xds_header};
