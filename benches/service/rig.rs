//! Which program runs on which core.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Args;
use crate::support::harness::Ran;
use crate::support::server::Server;

pub struct Rig {
    pub args: Args,
    /// Servers take the first, and the driver the last.
    cores: Vec<usize>,
}

impl Rig {
    /// Pins this process, and lets it open as many connections as it may.
    pub fn new(args: Args) -> Self {
        let cores = allowed_cores();
        assert!(cores.len() >= 2, "the benchmark needs two cores");
        let (core, pid) = (cores[cores.len() - 1].to_string(), std::process::id().to_string());
        Ran::of(Command::new("taskset").args(["-cp", &core, &pid])).ok();
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        Self { args, cores }
    }

    pub fn description(&self) -> String {
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        format!(
            "{} cores ({}); runs of {} s. The server has one core. The load driver has another, which Valkey and \
             Envoy share. Times are in µs, and CPU is for each call. Memory is what is resident after the run.",
            self.cores.len(),
            model.map_or(std::env::consts::ARCH, |(_, model)| model),
            self.args.secs
        )
    }

    pub fn run_time(&self) -> Duration {
        Duration::from_secs_f64(self.args.secs)
    }

    /// Programs started in any other way inherit the driver's core.
    pub fn on_server_cores(&self, count: usize, program: &Path) -> Command {
        let cores: Vec<_> = self.cores[..count].iter().map(usize::to_string).collect();
        let mut command = Command::new("taskset");
        command.args(["-c", &cores.join(",")]).arg(program);
        command
    }

    pub fn cupo(&self, rules: &str) -> Server {
        self.cupo_with(rules, &[])
    }

    pub fn cupo_with(&self, rules: &str, flags: &[&str]) -> Server {
        Server::start(self.on_server_cores(1, &self.args.cupo), rules, flags)
    }
}

fn allowed_cores() -> Vec<usize> {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let ranges = list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).collect()
}
