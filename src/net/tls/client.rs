//! A client's side of TLS.

use std::path::PathBuf;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};

use super::pem::PemFile;
use super::{TlsError, crypto_provider};

/// The files are read again for each connection, so renewed certificates need no restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClientTls {
    /// The CAs to trust in place of the system's.
    pub ca: Option<PathBuf>,
    pub identity: Option<ClientIdentity>,
    /// The name that the server's certificate must carry, in place of the host connected to.
    pub server_name: Option<String>,
}

/// The certificate to show a server that asks for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientIdentity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl ClientTls {
    /// Reads the files as they are now.
    pub fn config(&self) -> Result<ClientConfig, TlsError> {
        let roots = match &self.ca {
            Some(path) => PemFile::read(path)?.roots()?,
            None => system_roots()?,
        };
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots);
        let Some(ClientIdentity { cert, key }) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        builder
            .with_client_auth_cert(PemFile::read(cert)?.certificates()?, PemFile::read(key)?.key()?)
            .map_err(|cause| TlsError::BadPair { cert: cert.clone(), key: key.clone(), cause })
    }

    pub(in crate::net) fn name_for(&self, host: &str) -> Result<ServerName<'static>, TlsError> {
        let name = self.server_name.as_deref().unwrap_or(host);
        ServerName::try_from(name.to_owned()).map_err(|_| TlsError::BadServerName(name.to_owned()))
    }
}

fn system_roots() -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() { Err(TlsError::NoSystemRoots) } else { Ok(roots) }
}
