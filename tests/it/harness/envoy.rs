//! Real Envoy, on a configuration written as the shipped ones are.

use std::process::Command;

use cupo::net::Address;
use tempfile::TempDir;

use super::{Program, free_port};

pub struct Envoy {
    /// Where clients call.
    pub address: String,
    _program: Program,
    _folder: TempDir,
}

impl Envoy {
    /// Port 8081 in `config` becomes cupo's, and 10000 (clients) and 10002 (the backend) become free ones. The deadline
    /// is lengthened, so that a busy machine does not let requests through.
    pub async fn start(config: &str, cupo: &Address) -> Self {
        let Address::Tcp { port: cupo, .. } = cupo else { panic!("{cupo} is not a TCP address") };
        let front = free_port();
        let mut config = config.replace("timeout: 0.02s", "timeout: 20s").replace("timeout: 2s", "timeout: 20s");
        for (written, used) in [(10000, front), (10002, free_port()), (8081, *cupo)] {
            config = config.replace(&format!("port_value: {written}}}"), &format!("port_value: {used}}}"));
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("envoy.yaml"), config).unwrap();
        let flags = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "warn", "-c", "envoy.yaml"];
        let mut program = Program::start(Command::new("envoy").args(flags).current_dir(folder.path()));
        program.wait_for_port(front).await;
        Self { address: format!("127.0.0.1:{front}"), _program: program, _folder: folder }
    }
}
