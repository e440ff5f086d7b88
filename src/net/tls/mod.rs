//! TLS for listeners and clients, from PEM files that may be replaced while the process runs.

mod client;
mod pem;
mod server;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;

pub use client::{ClientIdentity, ClientTls};
pub use pem::read_pem;
pub use server::{ServerTls, TlsFiles};

/// The cryptography behind every TLS connection.
#[expect(deprecated, reason = "rustls deprecates ring only for its lack of post-quantum key exchange")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} holds no usable PEM {expected}: {cause}", path.display())]
    Malformed { path: PathBuf, expected: &'static str, cause: String },
    #[error("cannot use the key {} with the certificate {}: {cause}", key.display(), cert.display())]
    BadPair { cert: PathBuf, key: PathBuf, cause: rustls::Error },
    #[error("a client's name can be required only together with a client CA")]
    NameWithoutCa,
    #[error("this system has no trusted CA certificates, so name a CA file")]
    NoSystemRoots,
    #[error("{0:?} is neither a DNS name nor an IP address, so no certificate can be checked against it")]
    BadServerName(String),
    #[error("cannot watch the certificate files: {0}")]
    Watch(io::Error),
}
