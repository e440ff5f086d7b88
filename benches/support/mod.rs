//! What the benchmarks of the real binary share: a load driver, and servers to aim it at. They run on Linux.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod driver;
#[allow(unused_imports)]
#[path = "../../tests/it/harness/mod.rs"]
pub mod harness;
mod http1;
mod http2;
pub mod protobuf;
pub mod server;
mod socket;
pub mod workload;

use std::io;
use std::path::PathBuf;

/// Waits for one of the harness's asynchronous functions.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Reads a flag that names a program. Servers run in folders of their own, so a relative path is made absolute.
pub fn program_path(text: &str) -> io::Result<PathBuf> {
    if text.contains('/') { std::fs::canonicalize(text) } else { Ok(text.into()) }
}

pub fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}
