//! The real binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use cupo::server::Addresses;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{Client, Program};

pub const BINARY: &str = env!("CARGO_BIN_EXE_cupo");

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// What it printed, once it is known to have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }
}

/// Runs a cupo command to its end.
pub fn run(args: &[&str]) -> Ran {
    Ran::of(Command::new(BINARY).args(args))
}

/// `cupo serve` on free ports, in a folder of its own that holds `rules.yaml` and `cupo-data`.
pub struct Cupo {
    pub program: Program,
    pub addresses: Addresses,
    pub folder: TempDir,
    flags: Vec<String>,
}

impl Cupo {
    pub async fn start(rules: &str) -> Self {
        Self::start_with(rules, &[]).await
    }

    pub async fn start_with(rules: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        Self::start_in(folder, flags).await
    }

    pub async fn start_in(folder: TempDir, flags: &[&str]) -> Self {
        let flags: Vec<_> = flags.iter().map(|flag| (*flag).to_owned()).collect();
        let (program, addresses) = Self::spawn(Self::command(folder.path()).args(&flags)).await;
        Self { program, addresses, folder, flags }
    }

    /// The defaults are set through variables, so that flags can replace them.
    pub fn command(folder: &Path) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("serve").current_dir(folder);
        command.envs(["CUPO_GRPC", "CUPO_HTTP", "CUPO_ADMIN"].map(|name| (name, "127.0.0.1:0")));
        command.envs([("CUPO_RULES", "rules.yaml"), ("CUPO_LOG_FORMAT", "json"), ("CUPO_DRAIN", "0s")]);
        command
    }

    /// Waits until a server that logs as JSON is serving.
    pub async fn spawn(command: &mut Command) -> (Program, Addresses) {
        let mut program = Program::start(command);
        let line: serde_json::Value = serde_json::from_str(&program.wait_for_line("\"serving\"").await).unwrap();
        let address = |name: &str| line[name].as_str().unwrap().parse().unwrap();
        (program, Addresses { grpc: address("grpc"), http: address("http"), admin: address("admin") })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.addresses.grpc).await
    }

    /// Runs a client command against this server.
    pub fn run(&self, args: &[&str]) -> Ran {
        let addresses = [("CUPO_GRPC", &self.addresses.grpc), ("CUPO_ADMIN", &self.addresses.admin)];
        let variables = addresses.map(|(name, address)| (name, address.to_string()));
        Ran::of(Command::new(BINARY).args(args).envs(variables).current_dir(self.folder.path()))
    }

    /// A limit on the size of files stands in for a full disk. It leaves room for the server's own log.
    #[cfg(target_os = "linux")]
    pub fn fill_disk(&self, full: bool) {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let usual = getrlimit(Resource::Fsize);
        let limit = if full { Rlimit { current: Some(8192), ..usual } } else { usual };
        prlimit(Some(self.program.pid()), Resource::Fsize, limit).unwrap();
    }

    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.program.signal(signal);
        self.program.wait_for_exit().await
    }

    /// Starts again after [`stop`](Self::stop), on new ports.
    pub async fn resume(&mut self) {
        (self.program, self.addresses) = Self::spawn(Self::command(self.folder.path()).args(&self.flags)).await;
    }

    pub async fn restart(&mut self, signal: Signal) {
        self.stop(signal).await;
        self.resume().await;
    }
}
