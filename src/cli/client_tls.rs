//! The flags with which a client command reaches a listener that serves TLS.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::net::{self, Address, ClientIdentity, ClientTls};

/// For the first reply on a TLS connection.
const PATIENCE: Duration = Duration::from_secs(10);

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
    /// In TLS 1.3 a server judges the client's certificate after the client has finished its handshake. A health
    /// check brings that verdict out before a call that may change something.
    pub async fn connect(&self, address: &Address) -> Result<Channel, Box<dyn Error>> {
        let Some(tls) = self.tls() else { return Ok(net::connect(address, None).await?) };
        let channel = net::connect(address, Some(&tls)).await?;
        let mut health = HealthClient::new(channel.clone());
        let reply = tokio::time::timeout(PATIENCE, health.check(HealthCheckRequest::default())).await;
        let reply = reply.map_err(|_| format!("{address} gave no answer within {} s", PATIENCE.as_secs()))?;
        // Any status that the server itself sent means that it took the connection.
        let Some(cause) = reply.err().and_then(|status| status.source().map(net::root_cause)) else {
            return Ok(channel);
        };
        let reason = match tls.identity {
            None => "needs a client certificate; give one with --tls-cert and --tls-key".to_owned(),
            Some(ClientIdentity { cert, .. }) => format!(
                "refuses the client certificate {}; check its CA, its dates and the name that the server requires",
                cert.display()
            ),
        };
        Err(format!("{address} hung up after the TLS handshake ({cause}), as it does when it {reason}").into())
    }

    /// `None` for a plain connection.
    fn tls(&self) -> Option<ClientTls> {
        let identity = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(cert, key)| ClientIdentity { cert, key });
        let tls = ClientTls { ca: self.tls_ca.clone(), identity, server_name: self.tls_server_name.clone() };
        (self.tls || tls != ClientTls::default()).then_some(tls)
    }
}
