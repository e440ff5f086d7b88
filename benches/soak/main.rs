//! Proofs that take too long for a test: `cargo bench --bench soak -- --help`. A broken promise panics.

mod model;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::{Parser, ValueEnum};
use cupo::proto::ratelimit::rate_limit_response::Code;
use rustix::process::Signal;

use self::model::Model;
use self::support::driver::{Length, Pace, Tally};
use self::support::server::Server;
use self::support::workload::{DOMAIN, Keys, WIDTH, Workload};
use self::support::{harness, megabytes, program_path};

const MOST_LOST: Duration = Duration::from_millis(250);
const SECOND: Duration = Duration::from_secs(1);
const RELOAD_EVERY_SECONDS: usize = 5;
const RESTARTS: u32 = 20;

#[derive(Clone, Copy, ValueEnum)]
enum Proof {
    /// Short windows, churning keys and reloads, then restarts: counts match a model, and memory and disk level off
    Churn,
    /// kill -9 under load: it always restarts, and loses no spend and at most 250 ms of hits
    Kill,
    /// Ten times --max-counters of new keys: memory holds, and a blocked client stays blocked
    Flood,
}

/// Runs cupo under faults for a long time, and exits non-zero if a promise is broken
#[derive(Parser)]
struct Args {
    /// The proofs to run
    #[arg(default_values = ["flood", "kill", "churn"])]
    proofs: Vec<Proof>,
    /// The binary to run, in place of the one just built
    #[arg(long, value_name = "PATH", default_value = harness::BINARY, value_parser = program_path)]
    cupo: PathBuf,
    /// How long churn runs; it takes about 5 to level off
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    /// How often kill kills
    #[arg(long, default_value_t = 200)]
    rounds: u32,
    /// The server's --max-counters in flood
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    max_counters: u64,
    /// Calls a second
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(100..))]
    rate: u32,
    /// `cargo bench` passes this, and `cargo test` does not
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    for proof in args.proofs.iter().filter(|_| args.bench) {
        match proof {
            Proof::Churn => churn(&args),
            Proof::Kill => kill(&args),
            Proof::Flood => flood(&args),
        }
    }
}

/// A server held against the model.
struct Trial {
    server: Server,
    model: Model,
    pace: Pace,
    slowest_start: Duration,
    /// For each kill, the age of the oldest hit that it lost.
    losses: Vec<Duration>,
}

impl Trial {
    fn start(args: &Args) -> Self {
        let server = Server::start(Command::new(&args.cupo), &model::rules(0), &[]);
        Self {
            server,
            model: Model::new(),
            pace: Pace::Gentle(args.rate),
            slowest_start: Duration::ZERO,
            losses: vec![],
        }
    }

    /// Keeps the load on for `seconds`, with reloads. Returns the memory and the folder's size after each second.
    fn load(&mut self, seconds: usize) -> Vec<[u64; 2]> {
        let mut driver = self.server.link().open();
        let loads = self.server.rule_loads();
        let mut sizes = Vec::new();
        for second in 0..seconds {
            if second % RELOAD_EVERY_SECONDS == 0 {
                fs::write(self.server.path("next"), model::rules(self.model.sent + 1)).unwrap();
                fs::rename(self.server.path("next"), self.server.path("rules.yaml")).unwrap();
            }
            let mut tally = Tally::default();
            driver.run(&mut self.model, self.pace, Length::Time(SECOND), &mut tally).unwrap();
            assert_eq!(tally.failed, 0, "calls failed");
            self.check();
            sizes.push([self.server.program.resident_memory(), self.server.disk_bytes()]);
        }
        assert!(self.server.rule_loads() - loads >= seconds / RELOAD_EVERY_SECONDS, "a reload was missed");
        sizes
    }

    /// Sends `signal` in the middle of the load, and checks what the next process knows.
    fn interrupt(&mut self, after: Duration, signal: Signal) {
        let (mut driver, program) = (self.server.link().open(), &self.server.program);
        let stopped = thread::scope(|scope| {
            let stopper = scope.spawn(|| {
                thread::sleep(after);
                program.signal(signal);
                Instant::now()
            });
            let ran = driver.run(&mut self.model, self.pace, Length::Time(after + 60 * SECOND), &mut Tally::default());
            ran.expect_err("the server outlived its signal");
            stopper.join().unwrap()
        });
        drop(driver);
        self.check();
        self.slowest_start = self.slowest_start.max(self.server.resume_after(signal));
        let lost = self.model.recover(&self.server, stopped);
        if signal == Signal::KILL {
            self.losses.push(lost.unwrap_or_default());
        } else {
            assert_eq!(lost, None, "SIGTERM lost hits");
        }
    }

    fn check(&self) {
        let mismatches = &self.model.mismatches;
        assert!(mismatches.is_empty(), "{} answers differ from the model; first, {}", mismatches.len(), mismatches[0]);
    }

    fn finish(mut self, name: &str) {
        let Model { sent, short_checks, .. } = self.model;
        println!("{name}: {sent} calls; every answered total matched the model, as did {short_checks} short windows");
        self.losses.sort();
        let (Some(median), Some(worst)) = (self.losses.get(self.losses.len() / 2), self.losses.last()) else { return };
        let (kills, start) = (self.losses.len(), self.slowest_start);
        println!(
            "{name}: {kills} kills lost no spend, and {median:.0?} of hits at the median and {worst:.0?} at worst"
        );
        println!("{name}: the slowest restart took {start:.1?}");
        let late = self.losses.iter().filter(|lost| **lost > MOST_LOST).count();
        assert_eq!(late, 0, "kills that lost more than {MOST_LOST:?} of hits");
    }
}

/// Allows for a peak that a sample missed, and for the steps in which memory and files are taken.
fn assert_level(what: &str, earlier: u64, later: u64) {
    assert!(later <= earlier + earlier / 5 + (4 << 20), "{what} grew from {earlier} to {later} bytes");
}

/// One process runs for the first half, since restarts would hide a leak.
fn churn(args: &Args) {
    let mut trial = Trial::start(args);
    let sixth = args.minutes as usize * 10;
    let mut sizes = trial.load(3 * sixth);
    for restart in 0..RESTARTS {
        trial.interrupt(SECOND / 2, if restart % 2 == 0 { Signal::TERM } else { Signal::KILL });
        sizes.extend(trial.load((3 * sixth).div_ceil(RESTARTS as usize)));
    }
    let peaks =
        |of: usize| sizes.chunks(sixth).take(6).map(|part| part.iter().map(|it| it[of]).max().unwrap()).collect();
    let series: [(_, Vec<u64>); 2] = [("memory", peaks(0)), ("the data folder", peaks(1))];
    for (what, peaks) in &series {
        let shown: Vec<_> = peaks.iter().map(|peak| megabytes(*peak)).collect();
        println!("churn: {what} peaked at {shown:.1?} MB in each sixth of the run");
    }
    trial.finish("churn");
    for (what, peaks) in series {
        peaks[2..].iter().for_each(|later| assert_level(what, peaks[0].max(peaks[1]), *later));
    }
}

fn kill(args: &Args) {
    let mut trial = Trial::start(args);
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..args.rounds {
        trial.interrupt(Duration::from_millis(random.u64(20..1500)), Signal::KILL);
    }
    trial.finish("kill");
}

fn flood(args: &Args) {
    let limit = "rate_limit: {window: 36500d, requests_per_unit: 5}";
    let rules = format!("domain: {DOMAIN}\ndescriptors: [{{key: ip, {limit}}}]");
    let flags = ["--max-counters", &args.max_counters.to_string()];
    let mut server = Server::start(Command::new(&args.cupo), &rules, &flags);
    let admitted = |server: &Server, client| server.ask(&[client]).overall_code() == Code::Ok;
    let use_up = |server: &Server, client| harness::verdicts((0..6).map(|_| admitted(server, client)));
    assert_eq!(use_up(&server, "ip=blocked"), "OK*5 OVER");

    let (mut driver, mut new_keys) = (server.link().open(), Workload::wide(Keys::New(0)));
    let mut peaks = Vec::new();
    for _ in 0..10 {
        driver.fill(&mut new_keys, Pace::Gentle(args.rate), args.max_counters.div_ceil(WIDTH));
        peaks.push(server.program.peak_memory());
    }
    let shown: Vec<_> = peaks.iter().map(|peak| megabytes(*peak)).collect();
    println!("flood: memory had peaked at {shown:.0?} MB after each {} new keys", args.max_counters);
    assert!(!admitted(&server, "ip=blocked"), "the flood freed a blocked client");
    assert_eq!(use_up(&server, "ip=newcomer"), "OK*5 OVER");
    let disk = megabytes(server.disk_bytes());
    server.restart(Signal::KILL);
    let reloaded = server.program.peak_memory();
    println!("flood: the data folder had {disk:.0} MB, and loading it took {:.0} MB of memory", megabytes(reloaded));
    assert!(!admitted(&server, "ip=blocked"), "the flood and a restart freed a blocked client");
    println!("flood: the blocked client stayed blocked, also after kill -9");
    assert_level("memory", peaks[2], peaks[9].max(reloaded));
}
