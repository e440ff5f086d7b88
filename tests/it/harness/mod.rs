//! What the tests share: cupo and other programs to start, and clients to call them with.

mod as_reference;
mod backend;
mod browser;
mod ca;
mod calls;
mod cupo;
mod envoy;
mod in_process;
mod management;
mod program;
mod valkey;
mod web;

pub use self::as_reference::Ratelimit;
pub use self::backend::Backend;
pub use self::browser::Browser;
pub use self::ca::Ca;
pub use self::calls::{Client, header, request, verdicts};
pub use self::cupo::{BINARY, Cupo, Ran, run};
pub use self::envoy::Envoy;
pub use self::in_process::{InProcess, NOON};
pub use self::management::{Management, resource, yearly_rule};
pub use self::program::{Program, eventually, free_port, runs_alone, soon, system_command};
pub use self::valkey::{Cluster, LONG_TIMEOUT, Valkey, private_store};
pub use self::web::{Answer, admin, admin_ok, connect_from, get, http, http_from};

/// The text of a file in the repository.
pub fn repo_file(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// A path as a command's argument.
pub fn text(path: &std::path::Path) -> &str {
    path.to_str().unwrap()
}
