//! Where the server is and how to speak to it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs};

use percent_encoding::percent_decode_str;

use super::failure::Failure;
use crate::net::ClientIdentity;

const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// Parse one from a URL, or start from [`ValkeyOptions::new`], and then set the other fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValkeyOptions {
    pub topology: Topology,
    /// A Cluster has only database 0.
    pub database: u32,
    pub credentials: Credentials,
    /// For the servers, and for their Sentinels.
    pub tls: Option<ValkeyTls>,
    /// Starts every key.
    pub prefix: String,
    /// How long a call waits for the server.
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Single(Endpoint),
    Unix(PathBuf),
    Sentinel {
        sentinels: Vec<Endpoint>,
        master: String,
        /// For the Sentinels themselves.
        credentials: Credentials,
    },
    /// Some of its nodes.
    Cluster(Vec<Endpoint>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    pub user: Option<String>,
    pub password: Option<Password>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Password {
    Text(String),
    /// Read again for each connection.
    File(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValkeyTls {
    /// The CAs to trust in place of the system's.
    pub ca: Option<PathBuf>,
    pub identity: Option<ClientIdentity>,
    /// Accept any name in a certificate that a trusted CA signed.
    pub skip_hostname_verification: bool,
}

/// None of these repeats any part of the URL, where a mistyped password could stand anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadStoreUrl {
    #[error(
        "a store's URL starts with redis://, redis+sentinel://, redis+cluster:// or redis+unix://; \
         for TLS write rediss in place of redis"
    )]
    Scheme,
    #[error("a server's address is HOST, HOST:PORT or [IPV6]:PORT")]
    Address,
    #[error("only redis+sentinel:// and redis+cluster:// take several addresses")]
    SeveralAddresses,
    #[error("the user and password must be UTF-8 once their percent-escapes are read")]
    Credentials,
    #[error("the database is a number, as in redis://HOST:6379/2")]
    Database,
    #[error("a Cluster has only database 0")]
    ClusterDatabase,
    #[error("the master's name follows the Sentinels, as in redis+sentinel://HOST:26379,HOST:26379/NAME")]
    Master,
    #[error("a socket's path is absolute, as in redis+unix:///run/valkey.sock")]
    SocketPath,
    #[error("the only parameter is db=NUMBER; other settings are --store-* flags")]
    Parameter,
}

impl ValkeyOptions {
    pub const DEFAULT_PREFIX: &str = "cupo:";
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_millis(10);

    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            database: 0,
            credentials: Credentials::default(),
            tls: None,
            prefix: Self::DEFAULT_PREFIX.to_owned(),
            timeout: Self::DEFAULT_TIMEOUT,
        }
    }
}

impl FromStr for ValkeyOptions {
    type Err = BadStoreUrl;

    // The `url` crate refuses the list of hosts that Sentinel and Cluster need.
    fn from_str(url: &str) -> Result<Self, BadStoreUrl> {
        let (scheme, rest) = url.trim().split_once("://").ok_or(BadStoreUrl::Scheme)?;
        let scheme = scheme.to_ascii_lowercase();
        let (protocol, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let tls = match protocol {
            "redis" | "valkey" => None,
            "rediss" | "valkeys" if kind != "unix" => Some(ValkeyTls::default()),
            _ => return Err(BadStoreUrl::Scheme),
        };
        // The last `@` ends the password, so that one pasted without escapes works too.
        let (credentials, rest) = match rest.rsplit_once('@').filter(|_| !rest.starts_with('/')) {
            Some((credentials, rest)) => (Credentials::from_url(credentials)?, rest),
            None => (Credentials::default(), rest),
        };
        let (rest, parameter) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let endpoints = |port| hosts.split(',').map(|host| Endpoint::parse(host, port)).collect::<Result<Vec<_>, _>>();
        let (topology, database) = match kind {
            "" if hosts.contains(',') => return Err(BadStoreUrl::SeveralAddresses),
            "" => (Topology::Single(Endpoint::parse(hosts, SERVER_PORT)?), path),
            "cluster" => (Topology::Cluster(endpoints(SERVER_PORT)?), path),
            "unix" if hosts.is_empty() && !path.is_empty() => (Topology::Unix(rest.into()), ""),
            "unix" => return Err(BadStoreUrl::SocketPath),
            "sentinel" => {
                let (master, database) = path.split_once('/').unwrap_or((path, ""));
                let master = decoded(master).filter(|name| !name.is_empty()).ok_or(BadStoreUrl::Master)?;
                let sentinels = endpoints(SENTINEL_PORT)?;
                (Topology::Sentinel { sentinels, master, credentials: Credentials::default() }, database)
            }
            _ => return Err(BadStoreUrl::Scheme),
        };
        let database = match parameter {
            "" => database,
            _ => parameter.strip_prefix("db=").ok_or(BadStoreUrl::Parameter)?,
        };
        let database = if database.is_empty() { 0 } else { database.parse().map_err(|_| BadStoreUrl::Database)? };
        if database != 0 && matches!(topology, Topology::Cluster(_)) {
            return Err(BadStoreUrl::ClusterDatabase);
        }
        Ok(Self { database, credentials, tls, ..Self::new(topology) })
    }
}

fn decoded(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}

impl Credentials {
    fn from_url(text: &str) -> Result<Self, BadStoreUrl> {
        let (user, password) = text.split_once(':').unwrap_or((text, ""));
        let part = |text| decoded(text).map(|text| (!text.is_empty()).then_some(text)).ok_or(BadStoreUrl::Credentials);
        Ok(Self { user: part(user)?, password: part(password)?.map(Password::Text) })
    }
}

impl Password {
    /// A file's line ending, and its byte-order mark if it has one, are no part of the password.
    pub(super) fn read(&self) -> Result<String, Failure> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => match fs::read_to_string(path) {
                Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
                Err(cause) => Err(Failure::PasswordFile { path: path.clone(), cause }),
            },
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Password")
    }
}

impl Endpoint {
    /// Reads `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, BadStoreUrl> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| BadStoreUrl::Address)?),
            None => (text, default_port),
        };
        let host = match url::Host::parse(host).map_err(|_| BadStoreUrl::Address)? {
            url::Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        Ok(Self { host, port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

/// For logs.
impl fmt::Display for Topology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |endpoints: &[Endpoint]| endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(",");
        match self {
            Self::Single(endpoint) => write!(out, "{endpoint}"),
            Self::Unix(path) => write!(out, "{}", path.display()),
            Self::Sentinel { sentinels, master, .. } => write!(out, "{master} through Sentinel {}", list(sentinels)),
            Self::Cluster(nodes) => write!(out, "Cluster {}", list(nodes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> ValkeyOptions {
        url.parse().unwrap()
    }

    #[test]
    fn each_topology_has_a_url() {
        for (url, topology, database, tls) in [
            ("redis://cache", "cache:6379", 0, false),
            ("rediss://[::1]:7000/3", "[::1]:7000", 3, true),
            ("redis+unix:///run/a@b.sock?db=2", "/run/a@b.sock", 2, false),
            ("redis+sentinel://a,b:1/main/4", "main through Sentinel a:26379,b:1", 4, false),
            ("rediss+cluster://a:1,b:2/", "Cluster a:1,b:2", 0, true),
        ] {
            let options = parse(url);
            assert_eq!((options.topology.to_string().as_str(), options.database), (topology, database));
            assert_eq!(options.tls.is_some(), tls, "{url}");
        }
    }

    #[test]
    fn passwords_are_read_and_never_shown() {
        for (written, meant) in [("hunter%402", "hunter@2"), ("hunter/@:?2", "hunter/@:?2")] {
            let options = parse(&format!("redis://app:{written}@cache/1"));
            assert_eq!(options.credentials.user.as_deref(), Some("app"));
            assert_eq!(options.credentials.password.as_ref().unwrap().read().unwrap(), meant);
            assert!(!format!("{options:?}").contains("hunter"));
        }
    }

    #[test]
    fn bad_urls_name_their_fault() {
        for (url, fault) in [
            ("cache:6379", BadStoreUrl::Scheme),
            ("http://cache", BadStoreUrl::Scheme),
            ("redis://", BadStoreUrl::Address),
            ("redis://cache:port", BadStoreUrl::Address),
            ("redis://a,b", BadStoreUrl::SeveralAddresses),
            ("redis://cache/first", BadStoreUrl::Database),
            ("redis+cluster://a/1", BadStoreUrl::ClusterDatabase),
            ("redis+sentinel://a", BadStoreUrl::Master),
            ("redis+unix://valkey.sock", BadStoreUrl::SocketPath),
            ("redis://cache?timeout=1", BadStoreUrl::Parameter),
        ] {
            assert_eq!(url.parse::<ValkeyOptions>(), Err(fault), "{url}");
        }
    }
}
