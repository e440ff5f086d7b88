//! The memory store and a remote one are given the same seeded histories, and must give the same answers.

use std::sync::Arc;

use cupo::clock::ManualClock;
use cupo::decision::{Call, Descriptor, Engine, Options};
use cupo::descriptor::Entry;
use cupo::rules::RuleSet;
use cupo::server::StoreChoice;
use cupo::store::memory::TableOptions;
use cupo::store::valkey::ValkeyStore;
use cupo::store::{MemoryStore, Store};
use fastrand::Rng;
use futures_util::future::join_all;

use crate::harness::{Cluster, NOON, Valkey, private_store};

const LIMITS: [&str; 8] = [
    "rate_limit: {window: 2s, requests_per_unit: 3}",
    "rate_limits: [{window: 1s, requests_per_unit: 4}, {window: 7s, requests_per_unit: 7, idempotent: true}]",
    "rate_limit: {window: 3s, requests_per_unit: 3}, shadow_mode: true",
    "rate_limit: {algorithm: sliding_window, window: 3s, requests_per_unit: 4}",
    "rate_limit: {algorithm: token_bucket, window: 1s, requests_per_unit: 1, burst: 4}",
    "rate_limit: {algorithm: concurrency, max_in_flight: 3, lease: 4s}",
    "rate_limit: {algorithm: balance, window: 5s, requests_per_unit: 12, idempotent: true}",
    "rate_limit: {window: 4s, requests_per_unit: 18446744073709551615}",
];
const KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const VALUES: [&str; 6] = ["0", "1", "2", "3", "4", "5"];

#[derive(Debug)]
enum Action {
    Decide,
    Reserve(&'static str),
    Settle(&'static str, Option<u64>),
}

#[derive(Debug)]
struct Step {
    action: Action,
    /// Each with its cost, and whether it is a refund.
    descriptors: Vec<([Entry<'static>; 1], Option<u64>, bool)>,
}

fn step(random: &mut Rng, settles: bool) -> Step {
    let entry = |key: &'static str, value: &'static str| [Entry { key: key.as_bytes(), value: value.as_bytes() }];
    let cost = |random: &mut Rng| match random.u8(..60) {
        0 => Some([u64::MAX, 1 << 53, (1 << 52) - 1][random.usize(..3)]),
        1..20 => Some(random.u64(..6)),
        _ => None,
    };
    let mut descriptors = Vec::new();
    for _ in 0..random.u8(1..=3) {
        let (key, cost) = (KEYS[random.usize(..KEYS.len())], cost(random));
        descriptors.push((entry(key, VALUES[random.usize(..2)]), cost, cost.is_some() && random.u8(..4) == 0));
    }
    for carrier in ["cupo.request_id", "cupo.idempotency_key", "cupo.hold"] {
        if random.u8(..3) == 0 {
            descriptors.push((entry(carrier, VALUES[random.usize(..6)]), None, false));
        }
    }
    let action = match (random.u8(..10), VALUES[random.usize(..6)]) {
        (0, id) => Action::Reserve(id),
        (1, id) if settles => Action::Settle(id, cost(random)),
        _ => Action::Decide,
    };
    Step { action, descriptors }
}

/// Everything that the caller could learn.
async fn answer(engine: &Engine, step: &Step) -> String {
    let descriptors = step.descriptors.iter();
    let descriptors: Vec<_> = descriptors
        .map(|(entries, cost, refund)| Descriptor { cost: *cost, refund: *refund, ..Descriptor::new(entries) })
        .collect();
    let (rules, call) = (engine.rules(), Call::new(b"d", &descriptors));
    let (decision, expires) = match step.action {
        Action::Settle(id, cost) => return format!("{:?}", engine.settle(b"d", id.as_bytes(), cost, &[]).await),
        Action::Decide => (*engine.decide(&rules, call).await.unwrap(), None),
        Action::Reserve(id) => match engine.reserve(&rules, call, id.as_bytes(), Some(3000)).await {
            Ok(reservation) => (reservation.decision, reservation.expires),
            Err(error) => return error.to_string(),
        },
    };
    let verdicts: Vec<_> = decision.outcomes().map(|outcome| outcome.check.verdict.clone()).collect();
    format!("admitted: {} {expires:?} {verdicts:?}", decision.admitted())
}

async fn gives_the_same_answers(url: &str) {
    let mut admitted = 0;
    for seed in 0..8 {
        let (mut random, clock) = (Rng::with_seed(seed), ManualClock::at(NOON));
        let mode = ["auto", "admitted", "in_order", "always"][seed as usize % 4];
        let nodes = KEYS.iter().zip(LIMITS).map(|(key, limit)| format!("  - {{key: {key}, {limit}}}\n"));
        let rules = format!("domain: d\ncharge: {mode}\ndescriptors:\n{}", nodes.collect::<String>());
        let engine =
            |store: Arc<dyn Store>| Engine::new(RuleSet::parse("d", &rules).unwrap(), store, Options::default());
        let table = || TableOptions { clock: clock.clone().into(), max_counters: 1000 };
        let StoreChoice::Valkey(options) = private_store(url) else { unreachable!() };
        let memory = engine(Arc::new(MemoryStore::unswept(table())));
        // Each replica's mirror is soon out of date, so batches conflict and run again.
        let replicas = [(); 3].map(|()| engine(Arc::new(ValkeyStore::open((*options).clone(), table()).unwrap())));

        for turn in 0..120 {
            // Longer than a replica answers refusals from its mirror.
            clock.advance(random.u64(250..500));
            // Steps that are begun together form one batch, and keep their order. A settlement is two transactions.
            let together = random.usize(1..=6);
            let steps: Vec<_> = (0..together).map(|_| step(&mut random, together == 1)).collect();
            let replica = &replicas[random.usize(..3)];
            let answers = join_all(steps.iter().map(|step| answer(replica, step))).await;
            for (step, remote) in steps.iter().zip(answers) {
                assert_eq!(remote, answer(&memory, step).await, "seed {seed}, turn {turn}: {step:?}");
                admitted += u32::from(remote.starts_with("admitted: true"));
            }
        }
    }
    assert!((700..2700).contains(&admitted), "{admitted} admitted calls would test too little");
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn one_server_answers_as_memory_does() {
    let server = Valkey::start().await;
    gives_the_same_answers(&server.url()).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_cluster_answers_as_memory_does() {
    gives_the_same_answers(&Cluster::shared().await).await;
}
