//! cupo, a rate-limit decision service.
//!
//! A call flows one way: `server` → `decision` → `rules` and `store` → `limit`.

pub mod access_log;
pub mod cli;
pub mod clock;
pub mod decision;
pub mod descriptor;
pub mod limit;
mod lines;
pub mod net;
pub mod observe;
pub mod proto;
pub mod proto_json;
pub mod rules;
pub mod server;
pub mod simulate;
pub mod store;
