//! Starts the other programs, on loopback and otherwise on their defaults.

use std::fs;
use std::path::Path;
use std::process::Command;

use cupo::net::Address;
use cupo::proto::ratelimit::RateLimitRequest;
use cupo::proto::ratelimit::rate_limit_response::Code;
use tempfile::TempDir;

use crate::measure::Run;
use crate::rig::Rig;
use crate::rules;
use crate::support::block_on;
use crate::support::driver::Link;
use crate::support::harness::{Client, Program, free_port, request};
use crate::support::server::folder;
use crate::support::workload::DOMAIN;

pub const ADDRESS: &str = r#"["descriptors[0].ip"]"#;
pub const ROUTE: &str = r#"["descriptors[1].tenant", "descriptors[1].route"]"#;

pub fn loopback(port: u16) -> Address {
    Address::Tcp { host: "127.0.0.1".into(), port }
}

pub struct Peer {
    pub program: Program,
    pub port: u16,
    _folder: TempDir,
}

impl Peer {
    fn start(command: &mut Command, folder: TempDir, port: u16) -> Self {
        let mut program = Program::start(command.current_dir(folder.path()));
        block_on(program.wait_for_port(port));
        Self { program, port, _folder: folder }
    }

    /// It keeps nothing on disk.
    pub fn valkey(program: &Path) -> Self {
        let port = free_port();
        let flags = ["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
        Self::start(Command::new(program).args(flags), folder(), port)
    }

    pub fn redis_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Has an hourly limit on each list of `variables`. Returns its HTTP address too.
    pub fn limitador(rig: &Rig, program: &Path, variables: &[&str], store: &[&str]) -> (Self, Address) {
        let (folder, grpc, http) = (folder(), free_port(), free_port());
        let limit = |variables| {
            format!(
                "- {{namespace: {DOMAIN}, max_value: 1000000000, seconds: 3600, conditions: [], variables: {variables}}}\n"
            )
        };
        fs::write(folder.path().join("limits.yaml"), variables.iter().map(limit).collect::<String>()).unwrap();
        let mut command = rig.on_server_cores(1, program);
        command.args(["-b", "127.0.0.1", "-p", &grpc.to_string(), "-B", "127.0.0.1", "-P", &http.to_string()]);
        let mut peer = Self::start(command.arg("limits.yaml").args(store), folder, grpc);
        block_on(peer.program.wait_for_port(http));
        peer.assert_limits();
        (peer, loopback(http))
    }

    pub fn reference(rig: &Rig, program: &Path, valkey: &Self) -> Self {
        let (folder, grpc) = (folder(), free_port());
        fs::create_dir_all(folder.path().join("rules/config")).unwrap();
        fs::write(folder.path().join("rules/config/bench.yaml"), rules::usual()).unwrap();
        let mut command = rig.on_server_cores(1, program);
        command.envs(["HOST", "GRPC_HOST", "DEBUG_HOST"].map(|name| (name, "127.0.0.1")));
        let ports = [("GRPC_PORT", grpc), ("PORT", free_port()), ("DEBUG_PORT", free_port())];
        command.envs(ports.map(|(name, port)| (name, port.to_string())));
        command.env("RUNTIME_ROOT", folder.path()).env("RUNTIME_SUBDIRECTORY", "rules");
        command.envs([("RUNTIME_WATCH_ROOT", "false"), ("USE_STATSD", "false"), ("DISABLE_STATS", "true")]);
        command.env("REDIS_SOCKET_TYPE", "tcp").env("REDIS_URL", loopback(valkey.port).to_string());
        let peer = Self::start(&mut command, folder, grpc);
        peer.assert_limits();
        peer
    }

    pub fn envoy(program: &Path, limiter: &Address) -> Self {
        let Address::Tcp { port: limiter, .. } = limiter else { panic!("{limiter} is not a TCP address") };
        let port = free_port();
        let config = include_str!("envoy.yaml").replace(" 10000}", &format!(" {port}}}"));
        let config = config.replace(" 8081}", &format!(" {limiter}}}"));
        let flags = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn", "--config-yaml", &config];
        Self::start(Command::new(program).args(flags), folder(), port)
    }

    /// A server whose rules matched nothing would admit every call, and quickly.
    fn assert_limits(&self) {
        let call = request(DOMAIN, &["ip=192.0.2.1", "tenant=probe,route=probe"]);
        let call = RateLimitRequest { hits_addend: 2_000_000_000, ..call };
        let reply = block_on(async { Client::connect(&loopback(self.port)).await.send(call).await });
        assert_eq!(reply.unwrap().overall_code(), Code::OverLimit);
    }

    pub fn run<'a>(&'a self, rig: &Rig, store: Option<&'a Self>) -> Run<'a> {
        let programs = [self].into_iter().chain(store).map(|peer| &peer.program).collect();
        Run::new(rig, programs, Link::grpc(&loopback(self.port)))
    }
}
