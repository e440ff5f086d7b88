//! Turns load on a server into figures.

use std::time::{Duration, Instant};

use rustix::process::getpid;

use crate::rig::Rig;
use crate::support::driver::{Calls, Length, Link, Pace, Tally};
use crate::support::harness::Program;
use crate::support::server::{Server, cpu_time};

/// Times are in microseconds, and CPU times are for one call.
#[derive(Clone)]
pub struct Figures {
    pub per_second: f64,
    pub server_cpu: f64,
    pub driver_cpu: f64,
    pub p50: u32,
    pub p99: u32,
    pub max: u32,
    pub resident_bytes: u64,
    pub note: String,
}

impl Figures {
    pub fn noting(self, note: impl Into<String>) -> Self {
        Self { note: note.into(), ..self }
    }
}

pub struct Run<'a> {
    /// The server, and its store if that is a process too.
    pub programs: Vec<&'a Program>,
    pub link: Link,
    pub pace: Pace,
    /// A timed run follows a warm-up of a quarter of its length.
    pub length: Length,
    /// Otherwise every call must be admitted.
    pub mostly_refused: bool,
}

impl<'a> Run<'a> {
    pub fn new(rig: &Rig, programs: Vec<&'a Program>, link: Link) -> Self {
        Self { programs, link, pace: Pace::Flat, length: Length::Time(rig.run_time()), mostly_refused: false }
    }

    pub fn on(rig: &Rig, server: &'a Server) -> Self {
        Self::new(rig, vec![&server.program], server.link())
    }

    pub fn over(self, link: Link) -> Self {
        Self { link, ..self }
    }

    pub fn calls(self, count: u64) -> Self {
        Self { length: Length::Calls(count), ..self }
    }

    pub fn at_rate(self, per_second: u32) -> Self {
        Self { pace: Pace::Exact(per_second), ..self }
    }

    pub fn measure(&self, calls: &mut dyn Calls) -> Figures {
        self.measure_until(calls, || true)
    }

    /// Repeats the run until `done`, and sums up all of them.
    pub fn measure_until(&self, calls: &mut dyn Calls, mut done: impl FnMut() -> bool) -> Figures {
        let mut driver = self.link.open();
        if let Length::Time(time) = self.length {
            driver.run(calls, self.pace, Length::Time(time / 4), &mut Tally::default()).unwrap();
        }
        // Room enough that growing it never stalls the driver.
        let mut tally = Tally { latencies: Vec::with_capacity(1 << 23), ..Tally::default() };
        let server_cpu = || self.programs.iter().map(|program| cpu_time(program.pid())).sum::<Duration>();
        let (server_before, driver_before, started) = (server_cpu(), cpu_time(getpid()), Instant::now());
        loop {
            driver.run(calls, self.pace, self.length, &mut tally).unwrap();
            if done() {
                break;
            }
            assert!(started.elapsed() < Duration::from_secs(60), "what the run waits for did not happen");
        }
        let elapsed = started.elapsed();
        let (server_time, driver_time) = (server_cpu() - server_before, cpu_time(getpid()) - driver_before);

        let Tally { admitted, refused, failed, mut latencies } = tally;
        let as_expected = if self.mostly_refused { refused > admitted } else { refused == 0 && admitted > 0 };
        assert!(as_expected && failed == 0, "{admitted} calls were admitted, {refused} refused and {failed} failed");
        latencies.sort_unstable();
        let count = latencies.len() as f64;
        let percentile = |percent: usize| latencies[(latencies.len() - 1) * percent / 100];
        Figures {
            per_second: count / elapsed.as_secs_f64(),
            server_cpu: server_time.as_secs_f64() * 1e6 / count,
            driver_cpu: driver_time.as_secs_f64() * 1e6 / count,
            p50: percentile(50),
            p99: percentile(99),
            max: percentile(100),
            resident_bytes: self.programs.iter().map(|program| program.resident_memory()).sum(),
            note: if refused > 0 { format!("{:.0}% refused", 100.0 * refused as f64 / count) } else { String::new() },
        }
    }
}
