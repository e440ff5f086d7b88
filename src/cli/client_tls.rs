//! The flags with which a client command reaches a listener that serves TLS.

use std::path::PathBuf;

use crate::net::{ClientIdentity, ClientTls};

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub(super) struct ClientTlsFlags {
    /// Connect with TLS, trusting the system's CAs; each --tls-* flag implies it
    #[arg(long, env = "CUPO_TLS", global = true)]
    tls: bool,

    /// Trust the CAs in this PEM file in place of the system's
    #[arg(long, env = "CUPO_TLS_CA", value_name = "FILE", global = true)]
    tls_ca: Option<PathBuf>,

    /// The certificate to show a server that verifies its clients
    #[arg(long, env = "CUPO_TLS_CERT", value_name = "FILE", requires = "tls_key", global = true)]
    tls_cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, env = "CUPO_TLS_KEY", value_name = "FILE", requires = "tls_cert", global = true)]
    tls_key: Option<PathBuf>,

    /// The name in the server's certificate, when that is not the host connected to
    #[arg(long, env = "CUPO_TLS_SERVER_NAME", value_name = "NAME", global = true)]
    tls_server_name: Option<String>,
}

impl ClientTlsFlags {
    /// `None` for a plain connection.
    pub fn tls(&self) -> Option<ClientTls> {
        let identity = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(cert, key)| ClientIdentity { cert, key });
        let tls = ClientTls { ca: self.tls_ca.clone(), identity, server_name: self.tls_server_name.clone() };
        (self.tls || tls != ClientTls::default()).then_some(tls)
    }
}
