//! The decision path in process, beside the `governor` crate's keyed limiter: `cargo bench --bench decision`.
//!
//! The two do different amounts of work. governor updates one bucket under a key. cupo also matches rules, digests
//! the key, and runs a transaction that could span several limits.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use cupo::decision::{Call, Descriptor, Engine, Options};
use cupo::descriptor::Entry;
use cupo::rules::RuleSet;
use cupo::store::MemoryStore;
use cupo::store::memory::TableOptions;
use futures_util::FutureExt;
use governor::{Quota, RateLimiter};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SPREAD_KEYS: u32 = 100_000;
/// Decisions between two looks at the clock.
const BATCH: u32 = 1000;
const ALGORITHMS: [&str; 5] = ["fixed_window", "sliding_window", "token_bucket", "concurrency", "balance"];

/// Times decisions without the network, on the memory store
#[derive(Parser)]
struct Args {
    /// Seconds for each figure
    #[arg(long, default_value_t = 1.0)]
    secs: f64,
    /// `cargo bench` passes this, and `cargo test` does not
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    if !args.bench {
        return;
    }
    let time = Duration::from_secs_f64(args.secs);
    println!(
        "Nanoseconds for a decision on each thread. A concurrency figure is for taking a slot and releasing it.\n"
    );
    println!("| Limiter | 100,000 keys | The same, 2 threads | One key | The same, 2 threads |");
    println!("|---|--:|--:|--:|--:|");
    for algorithm in ALGORITHMS {
        row(&format!("cupo, `{algorithm}`"), time, || cupo(algorithm));
    }
    row("governor, keyed", time, || {
        let quota = Quota::per_second(NonZeroU32::new(1_000_000_000).unwrap());
        let limiter = RateLimiter::keyed(quota);
        move |key: &String, _| limiter.check_key(key).is_ok()
    });
}

/// Decides for a key on a numbered thread, and says whether the call was admitted.
fn cupo(algorithm: &str) -> impl Fn(&String, u8) -> bool + Sync + use<> {
    let takes_slots = algorithm == "concurrency";
    let size = if takes_slots { "max_in_flight: 100" } else { "unit: hour, requests_per_unit: 1000000000" };
    let rules = format!("domain: bench\ndescriptors: [{{key: ip, rate_limit: {{algorithm: {algorithm}, {size}}}}}]");
    let store = Arc::new(MemoryStore::new(TableOptions::default()));
    let engine = Engine::new(RuleSet::parse("bench.yaml", &rules).unwrap(), store, Options::default());
    move |key, thread| {
        let decide = |descriptors: &[Descriptor<'_>]| {
            let rules = engine.rules();
            let decision = engine.decide(&rules, Call::new(b"bench", descriptors)).now_or_never();
            let decision = black_box(decision.expect("the memory store never waits").unwrap());
            decision.admitted() && decision.outcomes().next().is_some()
        };
        let entries = [Entry { key: b"ip", value: key.as_bytes() }];
        let client = Descriptor::new(&entries);
        if !takes_slots {
            return decide(&[client]);
        }
        let id = [Entry { key: b"cupo.request_id", value: &[thread] }];
        let admitted = decide(&[client, Descriptor::new(&id)]);
        // A release that did nothing would soon leave no slot to take.
        decide(&[Descriptor { refund: true, cost: Some(1), ..client }, Descriptor::new(&id)]);
        admitted
    }
}

fn row<F: Fn(&String, u8) -> bool + Sync>(name: &str, time: Duration, limiter: impl Fn() -> F) {
    let cells = [(SPREAD_KEYS, 1), (SPREAD_KEYS, 2), (1, 1), (1, 2)].map(|(keys, threads)| {
        let keys: Vec<_> = (0..keys).map(|key| Ipv4Addr::from_bits(10 << 24 | key).to_string()).collect();
        let decide = limiter();
        assert!(keys.iter().all(|key| decide(key, 0)));
        let (keys, decide) = (&keys, &decide);
        let total: f64 = thread::scope(|scope| {
            let start = |thread| scope.spawn(move || nanoseconds_each(keys, thread, time, decide));
            let running: Vec<_> = (0..threads).map(start).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        format!("{:.0}", total / f64::from(threads))
    });
    println!("| {name} | {} |", cells.join(" | "));
}

fn nanoseconds_each(keys: &[String], thread: u8, time: Duration, decide: impl Fn(&String, u8) -> bool) -> f64 {
    let mut random = fastrand::Rng::with_seed(thread.into());
    let (started, mut decisions) = (Instant::now(), 0.0);
    while started.elapsed() < time {
        assert!((0..BATCH).all(|_| decide(&keys[random.usize(..keys.len())], thread)), "a call was refused");
        decisions += f64::from(BATCH);
    }
    started.elapsed().as_nanos() as f64 / decisions
}
