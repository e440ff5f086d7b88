//! cupo, a rate-limit decision service.
//!
//! A call flows one way: `server` → `decision` → `rules` and `store` → `limit`.

pub mod access_log;
pub mod clock;
pub mod decision;
pub mod descriptor;
pub mod limit;
pub mod net;
pub mod proto;
pub mod rules;
pub mod store;
