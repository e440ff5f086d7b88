//! Where counts are kept.

use std::path::Path;

use rustix::fs::{Access, access};

use super::variables::refused;
use super::{EnvError, Translation};
use crate::server::StoreChoice;
use crate::store::valkey::{BadStoreUrl, Credentials, Endpoint, Password, Topology, ValkeyOptions, ValkeyTls};

/// The reference's default `REDIS_URL`. Its folder exists only where a deployment shares it with a proxy.
const DEFAULT_SOCKET: &str = "/var/run/nutcracker/ratelimit.sock";

#[derive(Clone, Copy)]
enum RedisType {
    Single,
    Cluster,
    Sentinel,
}

impl Translation<'_> {
    /// The `--store-*` flags are applied over the result.
    pub(super) fn store(&mut self, store: &mut StoreChoice) -> Result<(), EnvError> {
        if self.stated.has("store") {
            return Ok(());
        }
        if self.variables.choice("BACKEND_TYPE", &[("redis", false), ("memcache", true)])? == Some(true) {
            let cause = "cupo cannot keep counts in memcached; set REDIS_URL in its place, or CUPO_STORE=local";
            return Err(refused("BACKEND_TYPE", cause));
        }
        if self.variables.is_on("REDIS_PERSECOND")? {
            self.variables.warn("REDIS_PERSECOND is not honoured: one store keeps the counters of every unit");
        }
        let mounted = || Path::new(DEFAULT_SOCKET).parent().is_some_and(Path::is_dir).then(|| DEFAULT_SOCKET.into());
        match self.variables.text("REDIS_URL").or_else(mounted) {
            Some(url) => *store = StoreChoice::Valkey(Box::new(self.redis(url.trim())?)),
            None => self.without_redis(store),
        }
        Ok(())
    }

    /// The reference's containers have a read-only root and no volume. A data folder that was asked for must work.
    fn without_redis(&mut self, store: &mut StoreChoice) {
        let StoreChoice::Local { folder } = store else { return };
        let nearest = if folder.exists() { Some(folder.as_path()) } else { folder.parent() };
        if self.stated.has("data") || nearest.is_some_and(|folder| access(folder, Access::WRITE_OK).is_ok()) {
            self.variables.warn("REDIS_URL is not set, so this process counts alone: replicas share no limits");
        } else {
            self.variables.warn(format!(
                "REDIS_URL is not set and {} cannot be written, so this process counts alone and a restart forgets \
                 the counts; point CUPO_DATA at a volume to keep them",
                folder.display()
            ));
            *store = StoreChoice::Memory;
        }
    }

    fn redis(&mut self, url: &str) -> Result<ValkeyOptions, EnvError> {
        let variables = &mut self.variables;
        let types = [("SINGLE", RedisType::Single), ("CLUSTER", RedisType::Cluster), ("SENTINEL", RedisType::Sentinel)];
        let sockets = [("unix", true), ("tcp", false), ("tcp4", false), ("tcp6", false)];
        let is_unix = variables.choice("REDIS_SOCKET_TYPE", &sockets)?.unwrap_or(url.starts_with('/'));
        // Taken as a path, the URL would be logged with its password.
        if is_unix && url.contains("://") {
            return Err(refused("REDIS_URL", "a URL needs REDIS_SOCKET_TYPE=tcp"));
        }
        let mut options = match variables.choice("REDIS_TYPE", &types)?.unwrap_or(RedisType::Single) {
            RedisType::Single if is_unix => Ok(ValkeyOptions::new(Topology::Unix(url.into()))),
            RedisType::Single => server(url),
            RedisType::Cluster => servers(url, Topology::Cluster),
            RedisType::Sentinel => {
                let shape = "for Sentinel it is MASTER,HOST:PORT,HOST:PORT";
                let (master, sentinels) = url.split_once(',').ok_or_else(|| refused("REDIS_URL", shape))?;
                let credentials = variables.text("REDIS_SENTINEL_AUTH").as_deref().map(login).unwrap_or_default();
                servers(sentinels, |sentinels| Topology::Sentinel { sentinels, master: master.into(), credentials })
            }
        }
        .map_err(|fault| match fault {
            BadStoreUrl::SeveralAddresses => refused("REDIS_URL", "several addresses need REDIS_TYPE"),
            fault => refused("REDIS_URL", fault),
        })?;
        if let Some(auth) = variables.text("REDIS_AUTH") {
            options.credentials = login(&auth);
        }
        if variables.is_on("REDIS_TLS")? || options.tls.is_some() {
            if matches!(options.topology, Topology::Unix(_)) {
                return Err(refused("REDIS_TLS", "TLS needs REDIS_SOCKET_TYPE=tcp"));
            }
            options.tls = Some(ValkeyTls {
                ca: variables.path("REDIS_TLS_CACERT"),
                identity: variables.identity("REDIS_TLS_CLIENT_CERT", "REDIS_TLS_CLIENT_KEY")?,
                skip_hostname_verification: variables.is_on("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION")?,
            });
        }
        // With cupo's own prefix after it, no key is one of the reference's, so both can run during a migration.
        options.prefix.insert_str(0, &variables.text("CACHE_KEY_PREFIX").unwrap_or_default());
        Ok(options)
    }
}

/// Reads `HOST:PORT` or a URL.
fn server(address: &str) -> Result<ValkeyOptions, BadStoreUrl> {
    if address.contains("://") { address.parse() } else { format!("redis://{}", address.trim()).parse() }
}

/// Reads a list of them. If they are URLs, the first gives the password and whether to use TLS.
fn servers(list: &str, topology: impl FnOnce(Vec<Endpoint>) -> Topology) -> Result<ValkeyOptions, BadStoreUrl> {
    let mut servers = list.split(',').map(server).collect::<Result<Vec<_>, _>>()?;
    let endpoints = servers.iter().map(|server| match &server.topology {
        Topology::Single(endpoint) => Ok(endpoint.clone()),
        _ => Err(BadStoreUrl::Address),
    });
    let topology = topology(endpoints.collect::<Result<_, _>>()?);
    Ok(ValkeyOptions { topology, ..servers.swap_remove(0) })
}

/// Reads `PASSWORD` or `USER:PASSWORD`.
fn login(text: &str) -> Credentials {
    let (user, password) = text.split_once(':').unwrap_or(("", text));
    Credentials { user: (!user.is_empty()).then(|| user.into()), password: Some(Password::Text(password.into())) }
}
