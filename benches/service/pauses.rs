//! The longest that a call waits while background work runs on the same core.

use std::ffi::OsString;
use std::time::{Duration, Instant};
use std::{fs, thread};

use cupo::clock::Clock;
use rustix::process::Signal;

use crate::measure::{Figures, Run};
use crate::report::Report;
use crate::rig::Rig;
use crate::rules::{self, KEYS, LASTING};
use crate::scale::across_rules;
use crate::support::driver::{Calls, Length, Pace};
use crate::support::server::Server;
use crate::support::workload::{Keys, WIDTH, Workload};

pub const RATE: u32 = 5000;
const MILLION: u64 = 1_000_000;

pub fn tables(report: &mut Report, rig: &Rig) {
    report.table(
        "Pauses",
        "At a fixed 5,000 calls a second, so that Max is the longest pause. The first row shows what the machine adds by \
         itself. The driver spins.",
    );
    let lasting = rules::layered(LASTING, LASTING);
    report.row("Nothing to do: 100 keys, `--store memory`", || {
        let server = rig.cupo_with(&lasting, &["--store", "memory"]);
        watch(rig, &server, &mut Workload::layered(Keys::Uniform(100)), after(3 * rig.run_time()))
    });
    report.row("Saving the default workload", || {
        watch(rig, &rig.cupo(&lasting), &mut Workload::layered(KEYS), after(3 * rig.run_time()))
    });
    report.row("Growth to a million counters, 16 to a call", || {
        let server = rig.cupo(&lasting);
        Run::on(rig, &server).at_rate(RATE).calls(MILLION / WIDTH).measure(&mut Workload::wide(Keys::New(0)))
    });
    report.row("Expiry of a million counters at once", || expiry(rig));
    report.row("Compaction of a million counters, 16 descriptors to a call", || {
        let server = rig.cupo(&lasting);
        fill(&server);
        let before = oldest_volume(&server);
        watch(rig, &server, &mut Workload::wide(Keys::Uniform(MILLION)), || oldest_volume(&server) != before)
    });
    report.row("Reloading 100,000 rules, three times", || reloads(rig));
}

/// Keeps the load on until `done`, which is asked several times a second.
fn watch(rig: &Rig, server: &Server, calls: &mut dyn Calls, done: impl FnMut() -> bool) -> Figures {
    let length = Length::Time(Duration::from_millis(250));
    Run { length, ..Run::on(rig, server) }.at_rate(RATE).measure_until(calls, done)
}

fn after(time: Duration) -> impl Fn() -> bool {
    let started = Instant::now();
    move || started.elapsed() > time
}

fn fill(server: &Server) {
    server.link().open().fill(&mut Workload::wide(Keys::New(0)), Pace::Flat, MILLION / WIDTH);
}

fn expiry(rig: &Rig) -> Figures {
    const WINDOW: Duration = Duration::from_secs(4);
    /// The sweeper visits every shard in 5 s.
    const SWEEP: Duration = Duration::from_secs(7);
    let limit = format!("window: {}s, requests_per_unit: 1000000000", WINDOW.as_secs());
    let server = rig.cupo(&rules::layered(&limit, LASTING));
    thread::sleep(WINDOW - Duration::from_millis(Clock::System.now() % WINDOW.as_millis() as u64));
    let (in_next_window, swept) = (after(WINDOW), after(WINDOW + SWEEP));
    fill(&server);
    assert!(!in_next_window(), "the counters were not made within one window");
    watch(rig, &server, &mut Workload::layered(Keys::Uniform(100)), swept)
}

/// A finished compaction deletes it.
fn oldest_volume(server: &Server) -> Option<OsString> {
    let names = fs::read_dir(server.path("cupo-data")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("counters-")).min()
}

fn reloads(rig: &Rig) -> Figures {
    const RULES: u64 = 100_000;
    let server = rig.cupo(&rules::exact_values(RULES));
    // The old rules are freed after the new ones are announced, so each load is followed by a quiet turn.
    let (mut asked, mut settled) = (0, true);
    watch(rig, &server, &mut across_rules(RULES), || {
        if !settled {
            settled = server.rule_loads() > asked;
        } else if asked < 3 {
            server.program.signal(Signal::HUP);
            (asked, settled) = (asked + 1, false);
        } else {
            return true;
        }
        false
    })
}
