//! Seeded random rules and calls, held against a naive model and against the promise of `Retry-After`.

use std::collections::HashMap;

use cupo::clock::SECOND;
use fastrand::Rng;

use super::{Backend, Stage, on_every_store};

on_every_store!(the_engine_agrees_with_a_naive_model, a_retry_after_the_stated_wait_passes);

const MODES: [&str; 4] = ["auto", "admitted", "in_order", "always"];
const KEYS: usize = 4;

struct Node {
    shadow: bool,
    /// Seconds and amount.
    limits: Vec<(u64, u64)>,
}

struct Sent {
    key: usize,
    value: u8,
    cost: Option<u64>,
    refund: bool,
}

fn nodes(random: &mut Rng) -> Vec<Node> {
    let node = |_| Node {
        shadow: random.u8(..5) == 0,
        limits: [2, 7][..random.usize(1..=2)].iter().map(|seconds| (*seconds, random.u64(..5 * seconds))).collect(),
    };
    (0..KEYS).map(node).collect()
}

fn rules(mode: &str, nodes: &[Node], mut algorithm: impl FnMut() -> &'static str) -> String {
    let mut text = format!("charge: {mode}\ndescriptors:\n");
    for (key, Node { shadow, limits }) in nodes.iter().enumerate() {
        let limit = |(seconds, amount): &(u64, u64)| {
            format!("{{algorithm: {}, window: {seconds}s, requests_per_unit: {amount}}}", algorithm())
        };
        let limits = limits.iter().map(limit).collect::<Vec<_>>().join(", ");
        text += &format!("  - {{key: k{key}, shadow_mode: {shadow}, rate_limits: [{limits}]}}\n");
    }
    text
}

fn call(random: &mut Rng, refunds: bool) -> Vec<Sent> {
    let count = random.usize(1..=3);
    let sent = |_| {
        let cost = (random.u8(..3) == 0).then(|| random.u64(..6));
        let refund = refunds && cost.is_some() && random.u8(..4) == 0;
        Sent { key: random.usize(..KEYS), value: random.u8(..2), cost, refund }
    };
    (0..count).map(sent).collect()
}

async fn send(stage: &Stage, call: &[Sent]) -> super::stage::Reply {
    let text = |Sent { key, value, cost, refund }: &Sent| {
        let cost = cost.map(|cost| format!(";{}={cost}", if *refund { "refund" } else { "cost" }));
        format!("k{key}={value}{}", cost.unwrap_or_default())
    };
    let texts: Vec<_> = call.iter().map(text).collect();
    stage.ask(&texts.iter().map(String::as_str).collect::<Vec<_>>()).await
}

/// Counts by key, value, window length and window number. Nothing is ever dropped.
type Counts = HashMap<(usize, u8, u64, u64), u64>;

/// Gives the verdict, and for each descriptor that shows a limit whether it is over and the least that remains.
fn model(counts: &mut Counts, mode: &str, nodes: &[Node], now: u64, call: &[Sent]) -> (bool, Vec<Option<(bool, u64)>>) {
    let counters = |sent: &Sent| {
        let counter =
            |(seconds, amount): &(u64, u64)| ((sent.key, sent.value, *seconds, now / SECOND / seconds), *amount);
        nodes[sent.key].limits.iter().map(counter).collect::<Vec<_>>()
    };
    let apply = |counts: &mut Counts, sent: &Sent| {
        for (counter, _) in counters(sent) {
            let (count, cost) = (counts.entry(counter).or_default(), sent.cost.unwrap_or(1));
            *count = if sent.refund { count.saturating_sub(cost) } else { *count + cost };
        }
    };
    let left = |counts: &Counts, sent: &Sent| {
        let left = |(counter, amount): (_, u64)| amount.saturating_sub(counts.get(&counter).copied().unwrap_or(0));
        counters(sent).into_iter().map(left).min().unwrap()
    };
    call.iter().filter(|sent| sent.refund).for_each(|sent| apply(counts, sent));

    let mut trial = counts.clone();
    let mut over = vec![false; call.len()];
    for (position, sent) in call.iter().enumerate().filter(|(_, sent)| !sent.refund) {
        over[position] = left(&trial, sent) < sent.cost.unwrap_or(1).max(1);
        apply(&mut trial, sent);
    }
    let refusing = (0..call.len()).find(|position| over[*position] && !nodes[call[*position].key].shadow);
    for (position, sent) in call.iter().enumerate().filter(|(_, sent)| !sent.refund) {
        let in_time = mode == "in_order" && refusing > Some(position);
        if mode == "always"
            || (mode == "auto" && sent.cost.is_some())
            || (!over[position] && (refusing.is_none() || in_time))
        {
            apply(counts, sent);
        }
    }
    let status = |(position, sent): (usize, &Sent)| {
        let skipped = mode == "in_order" && refusing.is_some_and(|refusing| position > refusing);
        (!skipped && !nodes[sent.key].shadow).then(|| (over[position], left(counts, sent)))
    };
    (refusing.is_none(), call.iter().enumerate().map(status).collect())
}

async fn the_engine_agrees_with_a_naive_model(backend: Backend) {
    let mut refusals = 0;
    for seed in 0..8 {
        let (mut random, mode) = (Rng::with_seed(seed), MODES[seed as usize % 4]);
        let nodes = nodes(&mut random);
        let stage = Stage::new(backend, &rules(mode, &nodes, || "fixed_window")).await;
        let mut counts = Counts::new();
        for step in 0..200 {
            stage.wait(random.u64(..250));
            let call = call(&mut random, true);
            let (admitted, statuses) = model(&mut counts, mode, &nodes, stage.server.clock.now(), &call);
            let reply = send(&stage, &call).await;
            assert_eq!(reply.admitted(), admitted, "seed {seed}, step {step}");
            for (status, expected) in reply.0.statuses.iter().zip(statuses) {
                let over = status.current_limit.as_ref().map(|_| status.code == 2);
                assert_eq!(over, expected.map(|(over, _)| over), "seed {seed}, step {step}");
                if let Some((false, least)) = expected {
                    assert_eq!(u64::from(status.limit_remaining), least, "seed {seed}, step {step}");
                }
            }
            refusals += u32::from(!admitted);
        }
    }
    assert!((200..1400).contains(&refusals), "{refusals} refusals would test too little");
}

async fn a_retry_after_the_stated_wait_passes(backend: Backend) {
    let mut retries = 0;
    for seed in 100..108 {
        let mut random = Rng::with_seed(seed);
        let nodes = nodes(&mut random);
        let algorithm = || ["fixed_window", "sliding_window", "token_bucket"][random.usize(..3)];
        let stage = Stage::new(backend, &rules(MODES[seed as usize % 4], &nodes, algorithm)).await;
        for step in 0..150 {
            stage.wait(random.u64(..50));
            let call = call(&mut random, false);
            if let Some(seconds) = send(&stage, &call).await.retry_after() {
                stage.wait(seconds * SECOND);
                assert!(send(&stage, &call).await.admitted(), "seed {seed}, step {step}");
                retries += 1;
            }
        }
    }
    assert!(retries > 50, "{retries} retries would test too little");
}
