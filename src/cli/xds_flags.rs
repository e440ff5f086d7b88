//! The flags that take rules from an xDS management server.

use std::path::PathBuf;

use super::values::pair;
use crate::net::{Address, ClientIdentity, ClientTls};
use crate::server::{BadHeader, XdsOptions, xds_header};

#[derive(clap::Args)]
#[command(next_help_heading = "Rules by xDS")]
pub(super) struct XdsFlags {
    /// Take the rules from this management server in place of files
    #[arg(long, env = "CUPO_XDS", value_name = "ADDR", conflicts_with = "rules")]
    pub xds: Option<Address>,

    /// The id under which the management server keeps these rules [default: default]
    #[arg(long, env = "CUPO_XDS_NODE", value_name = "ID")]
    xds_node: Option<String>,

    /// Node metadata; repeat the flag or separate with commas
    #[arg(long, env = "CUPO_XDS_METADATA", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    xds_metadata: Vec<(String, String)>,

    /// A header to send, such as a token; repeat the flag or separate with commas
    #[arg(long, env = "CUPO_XDS_HEADER", value_name = "NAME:VALUE", value_delimiter = ',', hide_env_values = true)]
    xds_header: Vec<String>,

    /// Open the ports before the first rules arrive; calls are UNAVAILABLE until then
    #[arg(long, env = "CUPO_XDS_START_EMPTY")]
    xds_start_empty: bool,

    /// Connect with TLS, trusting the system's CAs; each --xds-tls-* flag implies it
    #[arg(long, env = "CUPO_XDS_TLS")]
    xds_tls: bool,

    /// Trust the CAs in this PEM file in place of the system's
    #[arg(long, env = "CUPO_XDS_TLS_CA", value_name = "FILE")]
    xds_tls_ca: Option<PathBuf>,

    /// The certificate to show the management server
    #[arg(long, env = "CUPO_XDS_TLS_CERT", value_name = "FILE", requires = "xds_tls_key")]
    xds_tls_cert: Option<PathBuf>,

    /// Its private key
    #[arg(long, env = "CUPO_XDS_TLS_KEY", value_name = "FILE", requires = "xds_tls_cert")]
    xds_tls_key: Option<PathBuf>,

    /// The name in the management server's certificate, when that is not the host connected to
    #[arg(long, env = "CUPO_XDS_TLS_SERVER_NAME", value_name = "NAME")]
    xds_tls_server_name: Option<String>,
}

impl XdsFlags {
    /// Changes only what a flag states.
    pub fn apply(self, options: &mut XdsOptions) -> Result<(), BadHeader> {
        if let Some(id) = self.xds_node {
            options.node_id = id;
        }
        if !self.xds_metadata.is_empty() {
            options.node_metadata = self.xds_metadata;
        }
        if !self.xds_header.is_empty() {
            // Read here because clap's errors would print the token.
            options.headers = self.xds_header.iter().map(|text| xds_header(text)).collect::<Result<_, _>>()?;
        }
        options.wait_for_rules &= !self.xds_start_empty;
        let identity = self.xds_tls_cert.zip(self.xds_tls_key).map(|(cert, key)| ClientIdentity { cert, key });
        let stated = ClientTls { ca: self.xds_tls_ca, identity, server_name: self.xds_tls_server_name };
        if self.xds_tls || stated != ClientTls::default() {
            let before = options.tls.take().unwrap_or_default();
            options.tls = Some(ClientTls {
                ca: stated.ca.or(before.ca),
                identity: stated.identity.or(before.identity),
                server_name: stated.server_name.or(before.server_name),
            });
        }
        Ok(())
    }
}
