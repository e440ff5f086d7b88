//! A program started as envoyproxy/ratelimit is: under its name, with variables and no arguments.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use cupo::net::Address;

use super::{Client, Program, free_port};

pub struct Ratelimit {
    pub program: Program,
    pub grpc: Address,
    pub http: Address,
    ports: [u16; 2],
}

impl Ratelimit {
    /// `variables` is `NAME=value` words. Only the three ports are added to them.
    pub fn spawn(binary: impl AsRef<OsStr>, folder: &Path, variables: &str) -> Self {
        let [grpc, http, debug] = [(); 3].map(|()| free_port());
        let mut command = Command::new(binary);
        command.arg0("/bin/ratelimit").current_dir(folder).env_clear();
        command.envs(
            [("GRPC_PORT", grpc), ("PORT", http), ("DEBUG_PORT", debug)].map(|(name, port)| (name, port.to_string())),
        );
        command.envs(variables.split_whitespace().map(|word| word.split_once('=').unwrap()));
        let address = |port| Address::Tcp { host: "127.0.0.1".into(), port };
        Self { program: Program::start(&mut command), grpc: address(grpc), http: address(http), ports: [grpc, http] }
    }

    pub async fn start(binary: impl AsRef<OsStr>, folder: &Path, variables: &str) -> Self {
        let mut this = Self::spawn(binary, folder, variables);
        for port in this.ports {
            this.program.wait_for_port(port).await;
        }
        this
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.grpc).await
    }
}
