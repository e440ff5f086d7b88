//! The transport, below the rules and the stores.

mod envoy;
mod limits;
mod serving;
pub mod support;
mod tls;
