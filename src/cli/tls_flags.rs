//! The flags that put TLS on the listeners.

use std::path::PathBuf;

use crate::net::TlsFiles;

/// The same four flags for each listener, under its name.
macro_rules! listener_tls_flags {
    ($name:ident, $flag:literal, $variable:literal, $listener:literal) => {
        #[derive(clap::Args)]
        pub(super) struct $name {
            #[arg(id = concat!($flag, "-cert"), long, env = concat!($variable, "_CERT"), value_name = "FILE")]
            #[arg(help = concat!("Serve TLS on the ", $listener, " listener with this PEM certificate chain"))]
            #[arg(requires = concat!($flag, "-key"))]
            cert: Option<PathBuf>,

            /// Its private key
            #[arg(id = concat!($flag, "-key"), long, env = concat!($variable, "_KEY"), value_name = "FILE")]
            #[arg(requires = concat!($flag, "-cert"))]
            key: Option<PathBuf>,

            /// Admit only clients whose certificate one of these CAs signed
            #[arg(id = concat!($flag, "-client-ca"), long, env = concat!($variable, "_CLIENT_CA"), value_name = "FILE")]
            #[arg(requires = concat!($flag, "-cert"))]
            client_ca: Option<PathBuf>,

            /// Of those, admit only clients whose certificate carries this DNS name, IP address or URI
            #[arg(id = concat!($flag, "-client-name"), long, env = concat!($variable, "_CLIENT_NAME"))]
            #[arg(value_name = "NAME", requires = concat!($flag, "-client-ca"))]
            client_name: Option<String>,
        }

        impl $name {
            pub fn files(&self) -> Option<TlsFiles> {
                let (cert, key) = self.cert.clone().zip(self.key.clone())?;
                Some(TlsFiles { cert, key, client_ca: self.client_ca.clone(), client_san: self.client_name.clone() })
            }
        }
    };
}

listener_tls_flags!(GrpcTlsFlags, "grpc-tls", "CUPO_GRPC_TLS", "gRPC");
listener_tls_flags!(HttpTlsFlags, "http-tls", "CUPO_HTTP_TLS", "HTTP");
listener_tls_flags!(AdminTlsFlags, "admin-tls", "CUPO_ADMIN_TLS", "admin");

#[derive(clap::Args)]
#[command(next_help_heading = "TLS (the files are read again when they change)")]
pub(super) struct TlsFlags {
    #[command(flatten)]
    pub grpc: GrpcTlsFlags,

    #[command(flatten)]
    pub http: HttpTlsFlags,

    #[command(flatten)]
    pub admin: AdminTlsFlags,
}
