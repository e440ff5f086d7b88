//! A server under load, and what it uses.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use cupo::proto::ratelimit::RateLimitResponse;
use cupo::server::Addresses;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::block_on;
use super::driver::Link;
use super::harness::{Client, Cupo, Program};
use super::workload::DOMAIN;

/// Under `target`, because the system's temporary folder may be in memory, where saving costs nothing.
pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// User and system time of all the threads that a process has had.
pub fn cpu_time(pid: Pid) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap();
    let after_name: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    let hundredths: u64 = after_name[11..13].iter().map(|ticks| ticks.parse::<u64>().unwrap()).sum();
    Duration::from_millis(10 * hundredths)
}

pub struct Server {
    pub program: Program,
    pub addresses: Addresses,
    command: Command,
    folder: TempDir,
}

impl Server {
    /// `command` runs a cupo binary, and has no arguments for it yet.
    pub fn start(mut command: Command, rules: &str, flags: &[&str]) -> Self {
        let folder = folder();
        fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        let usual = Cupo::command(folder.path());
        command.args(usual.get_args()).args(flags).current_dir(folder.path());
        command.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let (program, addresses) = block_on(Cupo::spawn(&mut command));
        Self { program, addresses, command, folder }
    }

    pub fn link(&self) -> Link {
        Link::grpc(&self.addresses.grpc)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn ask(&self, descriptors: &[&str]) -> RateLimitResponse {
        block_on(async { Client::connect(&self.addresses.grpc).await.ask(DOMAIN, descriptors).await })
    }

    /// What each descriptor has used of its limit.
    pub fn used(&self, descriptors: impl IntoIterator<Item = String>) -> Vec<u32> {
        let free: Vec<_> = descriptors.into_iter().map(|descriptor| descriptor + ";cost=0").collect();
        let statuses = self.ask(&free.iter().map(String::as_str).collect::<Vec<_>>()).statuses;
        statuses
            .into_iter()
            .map(|status| status.current_limit.unwrap().requests_per_unit - status.limit_remaining)
            .collect()
    }

    /// How often rules were put in force since the last start.
    pub fn rule_loads(&self) -> usize {
        self.program.output().matches("\"rules loaded\"").count()
    }

    pub fn disk_bytes(&self) -> u64 {
        size_of_tree(&self.path("cupo-data"))
    }

    /// Starts again after `signal` was sent, and returns how long the new process took to be ready.
    pub fn resume_after(&mut self, signal: Signal) -> Duration {
        let status = block_on(self.program.wait_for_exit());
        assert!(signal == Signal::KILL || status.success(), "the server ended with {status}");
        let started = Instant::now();
        (self.program, self.addresses) = block_on(Cupo::spawn(&mut self.command));
        started.elapsed()
    }

    pub fn restart(&mut self, signal: Signal) -> Duration {
        self.program.signal(signal);
        self.resume_after(signal)
    }
}

/// Compaction may delete files meanwhile, and those count as empty.
fn size_of_tree(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of_tree(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}
