//! A certificate authority whose files last as long as it does.

use std::fs;
use std::path::PathBuf;

use cupo::net::{ClientIdentity, ClientTls, TlsFiles};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;

pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub folder: TempDir,
}

impl Ca {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        // OpenSSL takes a certificate that is named like its signer for self-signed.
        params.distinguished_name.push(DnType::CommonName, "test CA");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let ca = Self { issuer, folder: tempfile::tempdir().unwrap() };
        // As a Windows editor would save it.
        fs::write(ca.path(), format!("\u{feff}{}", ca.issuer.pem().replace('\n', "\r\n"))).unwrap();
        ca
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn issue(&self, name: &str) -> ClientIdentity {
        let mut params = CertificateParams::default();
        let kind = if name.contains("://") { SanType::URI } else { SanType::DnsName };
        params.subject_alt_names.push(kind(name.try_into().unwrap()));
        // Envoy's default curves do not include rcgen's default, P-384.
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let cert = self.folder.path().join(name.replace('/', "_") + ".crt");
        let key = cert.with_extension("key");
        fs::write(&cert, params.signed_by(&pair, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&key, pair.serialize_pem()).unwrap();
        ClientIdentity { cert, key }
    }

    pub fn server_files(&self) -> TlsFiles {
        let ClientIdentity { cert, key } = self.issue("cupo.test");
        TlsFiles { cert, key, ..Default::default() }
    }

    pub fn client(&self, identity: Option<ClientIdentity>) -> ClientTls {
        ClientTls { ca: Some(self.path()), identity, server_name: Some("cupo.test".into()) }
    }
}
