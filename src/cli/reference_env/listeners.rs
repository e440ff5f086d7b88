//! Listeners, their TLS, and health.

use std::net::IpAddr;
use std::time::Duration;

use super::variables::refused;
use super::{EnvError, Translation};
use crate::net::{Address, ClientIdentity, TlsFiles};
use crate::server::{HealthNeeds, Settings};

const CONNECTION_AGE: Duration = Duration::from_hours(24);

/// To Go, `0.0.0.0` is every interface of both address families, as the empty host is to cupo.
pub(super) fn listening_host(host: &str) -> String {
    let host = host.trim_matches(['[', ']']);
    if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) { String::new() } else { host.to_owned() }
}

impl Translation<'_> {
    pub(super) fn listeners(&mut self, settings: &mut Settings) -> Result<(), EnvError> {
        if !self.stated.has("grpc") {
            match self.variables.path("GRPC_UDS") {
                Some(path) => settings.grpc.address = Address::Unix(path),
                None => self.address("GRPC_HOST", "GRPC_PORT", &mut settings.grpc.address)?,
            }
        }
        if !self.stated.has("http") {
            self.address("HOST", "PORT", &mut settings.http.address)?;
        }
        if !self.stated.has("admin") {
            self.admin_address(&mut settings.admin.address)?;
        }
        if settings.grpc.tls.is_none() && self.variables.is_on("GRPC_SERVER_USE_TLS")? {
            settings.grpc.tls = Some(self.grpc_tls()?);
        }
        if settings.max_connection_age.is_none() {
            let age = self.variables.duration("GRPC_MAX_CONNECTION_AGE")?.unwrap_or(CONNECTION_AGE);
            settings.max_connection_age = Some(age).filter(|age| !age.is_zero());
        }
        Ok(())
    }

    /// `address` comes in as cupo's default, which has the reference's port.
    fn address(&mut self, host_name: &str, port_name: &'static str, address: &mut Address) -> Result<(), EnvError> {
        if let Address::Tcp { host, port } = address {
            if let Some(stated) = self.variables.text(host_name) {
                *host = listening_host(&stated);
            } else if self.as_reference {
                host.clear();
            }
            *port = self.variables.port(port_name)?.unwrap_or(*port);
        }
        Ok(())
    }

    /// The reference's debug port only shows things. The admin listener changes them, so it is never opened by accident.
    fn admin_address(&mut self, address: &mut Address) -> Result<(), EnvError> {
        let Address::Tcp { host, port } = address else { return Ok(()) };
        *port = self.variables.port("DEBUG_PORT")?.unwrap_or(*port);
        if let Some(stated) = self.variables.text("DEBUG_HOST").as_deref().map(listening_host) {
            if stated == "localhost" || stated.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
                *host = stated;
            } else {
                self.variables.warn(
                    "DEBUG_HOST is not honoured: the admin listener stays on loopback unless CUPO_ADMIN moves it",
                );
            }
        }
        Ok(())
    }

    fn grpc_tls(&mut self) -> Result<TlsFiles, EnvError> {
        let variables = &mut self.variables;
        let missing = || refused("GRPC_SERVER_USE_TLS", "it needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY");
        let ClientIdentity { cert, key } =
            variables.identity("GRPC_SERVER_TLS_CERT", "GRPC_SERVER_TLS_KEY")?.ok_or_else(missing)?;
        // Envoy Gateway sets the second, which the reference never reads.
        let client_ca = variables.path("GRPC_CLIENT_TLS_CACERT").or_else(|| variables.path("GRPC_SERVER_TLS_CA_CERT"));
        let client_san = variables.text("GRPC_CLIENT_TLS_SAN");
        if client_san.is_some() && client_ca.is_none() {
            return Err(refused(
                "GRPC_CLIENT_TLS_SAN",
                "no client's name can be checked without GRPC_CLIENT_TLS_CACERT",
            ));
        }
        Ok(TlsFiles { cert, key, client_ca, client_san })
    }

    pub(super) fn health(&mut self, needs: &mut HealthNeeds) -> Result<(), EnvError> {
        needs.rules = self.variables.is_on("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")?;
        needs.store = self.variables.is_on("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION")?;
        Ok(())
    }
}
