//! Real servers on loopback. The variable `VALKEY_SERVER` names another program, such as `redis-server`.

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use cupo::server::StoreChoice;
use cupo::store::valkey::ValkeyOptions;
use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Program, eventually, free_port};

/// Long enough that no call is answered by the fallback, however busy the machine.
pub const LONG_TIMEOUT: [&str; 2] = ["--store-timeout", "30s"];

/// The store at `url`, under a prefix of its own and with a long timeout.
pub fn private_store(url: &str) -> StoreChoice {
    let (prefix, timeout) = (format!("test-{}:", fastrand::u64(..)), Duration::from_secs(30));
    StoreChoice::Valkey(Box::new(ValkeyOptions { prefix, timeout, ..url.parse().unwrap() }))
}

pub struct Valkey {
    pub program: Program,
    pub port: u16,
    folder: TempDir,
    flags: &'static [&'static str],
}

impl Valkey {
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// `config` is lines of its configuration file.
    pub async fn start_with(config: &str) -> Self {
        Self::launch(&format!("save \"\"\nrepl-diskless-sync-delay 0\n{config}"), &[]).await
    }

    /// A Sentinel that alone decides when `master` has failed. It calls it `main`.
    pub async fn sentinel(master: &Self, config: &str) -> Self {
        let watch = format!("sentinel monitor main 127.0.0.1 {} 1", master.port);
        let pace = "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000";
        Self::launch(&format!("{watch}\n{pace}\n{config}"), &["--sentinel"]).await
    }

    async fn launch(config: &str, flags: &'static [&'static str]) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        fs::write(folder.path().join("server.conf"), format!("bind 127.0.0.1\nport {port}\n{config}\n")).unwrap();
        Self { program: Self::spawn(&folder, port, flags).await, port, folder, flags }
    }

    async fn spawn(folder: &TempDir, port: u16, flags: &[&str]) -> Program {
        let mut command = Command::new(env::var("VALKEY_SERVER").unwrap_or_else(|_| "valkey-server".into()));
        let mut program =
            Program::start(command.arg(folder.path().join("server.conf")).args(flags).current_dir(folder));
        program.wait_for_port(port).await;
        program
    }

    pub async fn kill(&mut self) {
        self.program.signal(rustix::process::Signal::KILL);
        self.program.wait_for_exit().await;
    }

    /// Starts again after [`kill`](Self::kill), on the same port and folder.
    pub async fn resume(&mut self) {
        self.program = Self::spawn(&self.folder, self.port, self.flags).await;
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The words of `command` are split at spaces.
    pub fn try_query<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        let mut words = command.split(' ');
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::cmd(words.next().unwrap()).arg(words.collect::<Vec<_>>()).query(&mut connection)
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_query(command).unwrap()
    }

    #[track_caller]
    pub fn order(&self, command: &str) {
        self.query::<redis::Value>(command);
    }

    /// Waits until the answer to `command` holds `text`.
    pub async fn until(&self, command: &str, text: &str) {
        let holds = async || format!("{:?}", self.try_query::<redis::Value>(command)).contains(text).then_some(());
        eventually(&format!("{command} showed {text}"), holds).await;
    }
}

/// Three masters, each with a third of the slots.
pub struct Cluster {
    pub nodes: Vec<Valkey>,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with(String::new).await
    }

    /// `config` gives more lines for each node.
    pub async fn start_with(config: impl Fn() -> String) -> Self {
        let (mut nodes, mut first_bus) = (Vec::<Valkey>::new(), None);
        for slots in ["0 5460", "5461 10922", "10923 16383"] {
            let bus = free_port();
            let node = Valkey::start_with(&format!("cluster-enabled yes\ncluster-port {bus}\n{}", config())).await;
            node.order(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            node.order(&format!("CLUSTER SET-CONFIG-EPOCH {}", nodes.len() + 1));
            match first_bus {
                Some(bus) => node.order(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", nodes[0].port)),
                None => first_bus = Some(bus),
            }
            nodes.push(node);
        }
        for node in &nodes {
            node.until("CLUSTER INFO", "cluster_state:ok").await;
        }
        Self { nodes }
    }

    /// The URL of one that all tests may use, since a Cluster takes seconds to form.
    pub async fn shared() -> String {
        static SHARED: OnceCell<(Cluster, Child)> = OnceCell::const_new();
        let start = async || {
            let cluster = Self::start().await;
            // A static is never dropped, so a shell clears up when this process ends and closes its input.
            let mut shell = Command::new("sh");
            shell.args(["-c", r#"read -r _; while [ $# -gt 0 ]; do kill -9 "$1"; rm -r "$2"; shift 2; done"#, "sh"]);
            for node in &cluster.nodes {
                shell.arg(node.program.pid().as_raw_nonzero().to_string()).arg(node.folder.path());
            }
            (cluster, shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        };
        SHARED.get_or_init(start).await.0.url()
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://127.0.0.1:{},127.0.0.1:{}", self.nodes[0].port, self.nodes[1].port)
    }

    /// Moves the slot of `key` to the next node, a key at a time.
    pub async fn move_slot_of(&self, key: &str) {
        let slot: u16 = self.nodes[0].query(&format!("CLUSTER KEYSLOT {key}"));
        let keys = |node: &Valkey| node.query::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"));
        let from = self.nodes.iter().position(|node| !keys(node).is_empty()).unwrap();
        let (from, to) = (&self.nodes[from], &self.nodes[(from + 1) % self.nodes.len()]);
        let id = |node: &Valkey| node.query::<String>("CLUSTER MYID");
        to.order(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
        from.order(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
        while let Some(key) = keys(from).pop() {
            from.order(&format!("MIGRATE 127.0.0.1 {} {key} 0 30000", to.port));
            // Lets calls meet the slot half moved.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        [to, from].iter().for_each(|node| node.order(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to))));
    }
}
