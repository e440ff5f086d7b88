//! A listener's side of TLS.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;

use super::pem::PemFile;
use super::{TlsError, crypto_provider};
use crate::net::Stream;

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// The server's certificate, then any intermediates.
    pub cert: PathBuf,
    pub key: PathBuf,
    /// When set, every client must show a certificate that one of these CAs signed.
    pub client_ca: Option<PathBuf>,
    /// A DNS name, IP address or URI that a client's certificate must also carry.
    pub client_san: Option<String>,
}

/// Follows its files as they change: new connections get the new certificate, and open ones carry on.
#[derive(Clone)]
pub struct ServerTls(Arc<Shared>);

struct Shared {
    files: TlsFiles,
    config: ArcSwap<ServerConfig>,
}

impl ServerTls {
    pub fn load(files: TlsFiles) -> Result<Self, TlsError> {
        if files.client_san.is_some() && files.client_ca.is_none() {
            return Err(TlsError::NameWithoutCa);
        }
        let contents = Contents::read(&files)?;
        let shared = Arc::new(Shared { config: ArcSwap::from_pointee(contents.config(&files)?), files });
        let watched = Arc::downgrade(&shared);
        thread::Builder::new()
            .name("cupo-tls".into())
            .spawn(move || follow_files(&watched, contents))
            .map_err(TlsError::Watch)?;
        Ok(Self(shared))
    }

    pub fn verifies_clients(&self) -> bool {
        self.0.files.client_ca.is_some()
    }

    /// Returns the decrypted stream, and whether the client's certificate was verified.
    pub(in crate::net) async fn accept(&self, stream: Box<dyn Stream>) -> io::Result<(Box<dyn Stream>, bool)> {
        let stream = TlsAcceptor::from(self.0.config.load_full()).accept(stream).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        if let Some(name) = &self.0.files.client_san
            && !certificate.is_some_and(|certificate| carries_name(certificate, name))
        {
            return Err(io::Error::other(format!("the client's certificate is not for {name}")));
        }
        let verified = certificate.is_some();
        Ok((Box::new(stream), verified))
    }
}

fn carries_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    let Ok(certificate) = webpki::EndEntityCert::try_from(certificate) else { return false };
    match ServerName::try_from(name) {
        Ok(name) => certificate.verify_is_valid_for_subject_name(&name).is_ok(),
        Err(_) => certificate.valid_uri_names().any(|uri| uri == name),
    }
}

/// Compares contents, not times, so that a swapped symlink is noticed like any other change.
fn follow_files(shared: &Weak<Shared>, mut in_use: Contents) {
    let mut last_complaint = None;
    loop {
        thread::sleep(RELOAD_INTERVAL);
        let Some(shared) = shared.upgrade() else { return };
        let outcome = Contents::read(&shared.files).and_then(|contents| {
            if contents != in_use {
                shared.config.store(Arc::new(contents.config(&shared.files)?));
                in_use = contents;
                tracing::info!(certificate = %shared.files.cert.display(), "reloaded the TLS files");
            }
            Ok(())
        });
        let complaint = outcome.err().map(|error| error.to_string());
        if let Some(error) = complaint.as_ref().filter(|_| complaint != last_complaint) {
            tracing::warn!(error, "keeping the last good TLS files");
        }
        last_complaint = complaint;
    }
}

#[derive(PartialEq, Eq)]
struct Contents {
    cert: PemFile,
    key: PemFile,
    client_ca: Option<PemFile>,
}

impl Contents {
    fn read(files: &TlsFiles) -> Result<Self, TlsError> {
        Ok(Self {
            cert: PemFile::read(&files.cert)?,
            key: PemFile::read(&files.key)?,
            client_ca: files.client_ca.as_deref().map(PemFile::read).transpose()?,
        })
    }

    fn config(&self, files: &TlsFiles) -> Result<ServerConfig, TlsError> {
        let provider = crypto_provider();
        let verifier = match &self.client_ca {
            Some(ca) => WebPkiClientVerifier::builder_with_provider(ca.roots()?.into(), Arc::clone(&provider))
                .build()
                .map_err(|cause| ca.malformed("CA certificate", cause))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.cert.certificates()?, self.key.key()?)
            .map_err(|cause| TlsError::BadPair { cert: files.cert.clone(), key: files.key.clone(), cause })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}
