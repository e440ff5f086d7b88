//! The running service: its listeners, endpoints, reloading and shutdown. Protobuf types go no further in.

mod app;
mod grpc;
mod http;
mod lifecycle;
mod reload;
mod settings;
mod stores;
mod wire;

pub use lifecycle::{Addresses, Server, StartError};
pub use settings::{Endpoint, Settings, StoreChoice};
