//! Measures the real binary and prints the tables of docs/performance.md: `cargo bench --bench service -- --help`.

mod interfaces;
mod measure;
mod pauses;
mod peers;
mod report;
mod requests;
mod rig;
mod rules;
mod scale;
#[path = "../support/mod.rs"]
mod support;
mod versus;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use self::report::Report;
use self::rig::Rig;
use self::support::{harness, program_path};

/// Measures cupo on one core, under load from another, and prints Markdown tables
///
/// It needs Linux, `taskset`, two cores that do nothing else, and about 3 GB of memory. Rows that need another program
/// are left out unless it is named. A scenario with a failed call or a wrong verdict gets no figures, and the exit
/// status is then 1.
#[derive(Parser)]
pub struct Args {
    /// Runs only the rows whose name or table holds this text, in any case; may be repeated
    #[arg(long, value_name = "FILTER")]
    only: Vec<String>,
    /// Seconds for each timed run
    #[arg(long, default_value_t = 2.0)]
    secs: f64,
    /// The binary to measure, in place of the one just built
    #[arg(long, value_name = "PATH", default_value = harness::BINARY, value_parser = program_path)]
    cupo: PathBuf,
    /// limitador-server, to compare with
    #[arg(long, value_name = "PATH", value_parser = program_path)]
    limitador: Option<PathBuf>,
    /// envoyproxy/ratelimit's server, to compare with
    #[arg(long, value_name = "PATH", value_parser = program_path, requires = "valkey")]
    reference: Option<PathBuf>,
    /// valkey-server or redis-server, for the remote stores
    #[arg(long, value_name = "PATH", value_parser = program_path)]
    valkey: Option<PathBuf>,
    /// Envoy, for the latency added behind it
    #[arg(long, value_name = "PATH", value_parser = program_path)]
    envoy: Option<PathBuf>,
    /// `cargo bench` passes this, and `cargo test` does not
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if !args.bench {
        return ExitCode::SUCCESS;
    }
    let mut report = Report::new(&args.only);
    let rig = Rig::new(args);
    println!("{}", rig.description());
    for tables in [versus::tables, interfaces::tables, workloads::tables, scale::tables, pauses::tables] {
        tables(&mut report, &rig);
    }
    report.finish()
}
