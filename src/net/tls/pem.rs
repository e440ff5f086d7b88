//! Certificates and keys from PEM files.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::TlsError;

/// For a library that parses PEM itself.
pub fn read_pem(path: &Path) -> Result<Vec<u8>, TlsError> {
    Ok(PemFile::read(path)?.text)
}

/// A file's contents at one moment.
#[derive(PartialEq, Eq)]
pub(super) struct PemFile {
    path: PathBuf,
    text: Vec<u8>,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self, TlsError> {
        let text = fs::read(path).map_err(|cause| TlsError::Unreadable { path: path.to_owned(), cause })?;
        // Some editors start a file with a byte-order mark, which would hide its first section.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec();
        Ok(Self { path: path.to_owned(), text })
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(&self.text).collect::<Result<Vec<_>, _>>() {
            Ok(chain) if chain.is_empty() => Err(self.malformed("certificate", "it has no BEGIN CERTIFICATE line")),
            Ok(chain) => Ok(chain),
            Err(_) => Err(self.malformed("certificate", "a section is cut short or damaged")),
        }
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        // The parser's errors quote the file, which here is a secret.
        PrivateKeyDer::from_pem_slice(&self.text)
            .map_err(|_| self.malformed("private key", "it is missing, cut short or encrypted"))
    }

    pub fn roots(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|cause| self.malformed("CA certificate", cause))?;
        }
        Ok(roots)
    }

    pub fn malformed(&self, expected: &'static str, cause: impl Display) -> TlsError {
        TlsError::Malformed { path: self.path.clone(), expected, cause: cause.to_string() }
    }
}
