//! Connections to each topology, and scripts run over them.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ErrorKind, FromRedisValue, IntoConnectionInfo,
    RedisConnectionInfo, RedisError, RedisResult, ServerErrorKind, TlsCertificates,
};

use super::failure::{Failure, within};
use super::options::{Credentials, Endpoint, Password, Topology, ValkeyOptions, ValkeyTls};
use crate::net::read_pem;

/// For resolving, connecting, the TLS handshake and logging in to one server.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Script {
    source: &'static str,
    digest: String,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, digest: redis::Script::new(source).get_hash().to_owned() }
    }
}

pub(super) static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/commit.lua")));
pub(super) static FENCE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/fence.lua")));
pub(super) static POLL: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/poll.lua")));
pub(super) static PRUNE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/prune.lua")));

/// Where connections lead, with the password and certificates as they were when it was made.
#[derive(Clone)]
pub(super) enum Target {
    Server(Box<Client>),
    Cluster(Box<ClusterClient>),
}

/// Its clones share its sockets, which the runtime that connected them drives.
#[derive(Clone)]
pub(super) enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Target {
    /// Reads the password and certificate files, and asks Sentinel for the master.
    pub async fn find(options: &ValkeyOptions) -> Result<(Self, Option<Endpoint>), Failure> {
        let server = |address| Self::server(address, &options.credentials, options.database, options.tls.as_ref());
        Ok(match &options.topology {
            Topology::Single(endpoint) => (server(address_of(endpoint, options))?, None),
            Topology::Unix(path) => (server(ConnectionAddr::Unix(path.clone()))?, None),
            Topology::Cluster(nodes) => (Self::cluster(nodes, options)?, None),
            Topology::Sentinel { .. } => {
                let (_, master) = Sentinel::first_to_answer(options).await?;
                (server(address_of(&master, options))?, Some(master))
            }
        })
    }

    fn server(
        address: ConnectionAddr,
        credentials: &Credentials,
        database: u32,
        tls: Option<&ValkeyTls>,
    ) -> Result<Self, Failure> {
        let info = address.into_connection_info()?.set_tcp_settings(tcp_settings());
        let info = info.set_redis_settings(login(credentials)?.set_db(database.into()));
        let Some(tls) = tls else { return Ok(Self::Server(Client::open(info)?.into())) };
        let info = Client::build_with_tls(info, certificates(tls)?)?.get_connection_info().clone();
        let mut address = info.addr().clone();
        address.set_danger_accept_invalid_hostnames(tls.skip_hostname_verification);
        Ok(Self::Server(Client::open(info.set_addr(address))?.into()))
    }

    fn cluster(nodes: &[Endpoint], options: &ValkeyOptions) -> Result<Self, Failure> {
        let login = login(&options.credentials)?;
        let info = |node| Ok(address_of(node, options).into_connection_info()?.set_redis_settings(login.clone()));
        // Retries carry a script through a slot's migration. Its mark keeps it from being applied twice.
        let mut builder = ClusterClient::builder(nodes.iter().map(info).collect::<RedisResult<Vec<_>>>()?)
            .tcp_settings(tcp_settings())
            .connection_timeout(CONNECT_TIMEOUT / 2)
            .retries(16)
            .min_retry_wait(1)
            .max_retry_wait(50);
        if let Some(tls) = &options.tls {
            builder = builder.certs(certificates(tls)?).danger_accept_invalid_hostnames(tls.skip_hostname_verification);
        }
        Ok(Self::Cluster(Box::new(builder.build()?)))
    }

    pub async fn connect(&self) -> Result<Connection, Failure> {
        let connect = async {
            Ok(match self {
                Self::Server(client) => {
                    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
                    Connection::Server(client.get_multiplexed_async_connection_with_config(&config).await?)
                }
                Self::Cluster(client) => {
                    let mut connection = Connection::Cluster(client.get_async_connection().await?);
                    // This goes to every master, any of which a batch may need.
                    connection.query::<()>(&redis::cmd("PING")).await?;
                    connection
                }
            })
        };
        within(CONNECT_TIMEOUT, connect).await
    }
}

/// Reads every file that the options name, so that a wrong path is found at the start.
pub(super) fn check_files(options: &ValkeyOptions) -> Result<(), Failure> {
    login(&options.credentials)?;
    if let Topology::Sentinel { credentials, .. } = &options.topology {
        login(credentials)?;
    }
    if let Some(ValkeyTls { ca, identity, .. }) = options.tls.clone() {
        crate::net::ClientTls { ca, identity, server_name: None }.config()?;
    }
    Ok(())
}

fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn address_of(Endpoint { host, port }: &Endpoint, options: &ValkeyOptions) -> ConnectionAddr {
    match options.tls {
        None => ConnectionAddr::Tcp(host.clone(), *port),
        Some(_) => ConnectionAddr::TcpTls { host: host.clone(), port: *port, insecure: false, tls_params: None },
    }
}

fn login(credentials: &Credentials) -> Result<RedisConnectionInfo, Failure> {
    let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(user) = &credentials.user {
        // The client logs in only if it has a password, and a `nopass` user accepts any.
        login = login.set_username(user).set_password("");
    }
    if let Some(password) = credentials.password.as_ref().map(Password::read).transpose()? {
        login = login.set_password(password);
    }
    Ok(login)
}

fn certificates(tls: &ValkeyTls) -> Result<TlsCertificates, Failure> {
    let client_tls = match &tls.identity {
        Some(own) => Some(ClientTlsConfig { client_cert: read_pem(&own.cert)?, client_key: read_pem(&own.key)? }),
        None => None,
    };
    Ok(TlsCertificates { client_tls, root_cert: tls.ca.as_deref().map(read_pem).transpose()? })
}

impl Connection {
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Server(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// Sends a command without keys to the server that holds `key`.
    pub async fn query_holder<T: FromRedisValue>(&mut self, key: &str, command: &Cmd) -> RedisResult<T> {
        let Self::Cluster(connection) = self else { return self.query(command).await };
        let node = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        let reply = connection.route_command(command.clone(), RoutingInfo::SingleNode(node)).await?;
        Ok(T::from_redis_value(reply.extract_error()?)?)
    }

    /// `fill` adds the number of keys, the keys and the arguments. A server that lacks the script is sent its source.
    pub async fn run<T: FromRedisValue>(&mut self, script: &Script, fill: impl Fn(&mut Cmd)) -> RedisResult<T> {
        let command = |name: &str, script: &str| {
            let mut command = redis::cmd(name);
            fill(command.arg(script));
            command
        };
        let is_unknown = |error: &RedisError| error.kind() == ErrorKind::Server(ServerErrorKind::NoScript);
        match self.query(&command("EVALSHA", &script.digest)).await {
            Err(error) if is_unknown(&error) => self.query(&command("EVAL", script.source)).await,
            reply => reply,
        }
    }
}

/// A connection to one Sentinel.
pub(super) struct Sentinel<'a> {
    connection: Connection,
    name: &'a str,
}

impl<'a> Sentinel<'a> {
    /// Asks all at once, so that a dead one delays nothing. Returns it with the master that it names.
    pub async fn first_to_answer(options: &'a ValkeyOptions) -> Result<(Self, Endpoint), Failure> {
        let Topology::Sentinel { sentinels, master, credentials } = &options.topology else {
            unreachable!("only a Sentinel topology has a master to ask for")
        };
        let ask = |endpoint| async move {
            let target = Target::server(address_of(endpoint, options), credentials, 0, options.tls.as_ref())?;
            let mut sentinel = Self { connection: target.connect().await?, name: master };
            sentinel.master().await.map(|master| (sentinel, master))
        };
        select_ok(sentinels.iter().map(|endpoint| Box::pin(ask(endpoint)))).await.map(|(first, _)| first)
    }

    pub async fn master(&mut self) -> Result<Endpoint, Failure> {
        let mut ask = redis::cmd("SENTINEL");
        ask.arg("GET-MASTER-ADDR-BY-NAME").arg(self.name);
        let address: Option<(String, u16)> =
            within(CONNECT_TIMEOUT, async { Ok(self.connection.query(&ask).await?) }).await?;
        address.map(|(host, port)| Endpoint { host, port }).ok_or_else(|| Failure::UnknownMaster(self.name.to_owned()))
    }
}
