//! The promises of docs/storage.md, kept by the real binary through crashes, damage and a full disk.

use std::time::{Duration, Instant};
use std::{env, fs};

use cupo::proto::ratelimit::rate_limit_response::Code;
use futures_util::future::{join, join_all};
use rustix::process::Signal;

use crate::harness::{Client, Cupo, Program, Ran, request};

const LIMIT: u32 = 4_000_000_000;

/// Windows so long that no test meets their end. Spending a balance's allowance is durable.
const RULES: &str = "
domain: d
descriptors:
  - {key: hit, rate_limit: {window: 36500d, requests_per_unit: 4000000000}}
  - {key: spend, rate_limit: {algorithm: balance, window: 36500d, requests_per_unit: 4000000000}}
";

const CALLERS: usize = 4;
const MOST_LOST: Duration = Duration::from_millis(250);

async fn used(client: &Client, descriptor: &str) -> usize {
    (LIMIT - client.remaining("d", descriptor).await) as usize
}

/// Calls until the server is gone, and returns when each call was answered.
async fn call_until_gone(client: &Client, descriptor: &str) -> Vec<Instant> {
    let caller = async |_| {
        let mut answered = Vec::new();
        while let Ok(response) = client.send(request("d", &[descriptor])).await {
            assert_eq!(response.overall_code(), Code::Ok);
            answered.push(Instant::now());
        }
        answered
    };
    join_all((0..CALLERS).map(caller)).await.concat()
}

/// Makes 1,000 counters.
async fn hit_many(client: &Client) {
    let descriptors: Vec<_> = (0..1000).map(|number| format!("hit={number}")).collect();
    let descriptors: Vec<_> = descriptors.iter().map(String::as_str).collect();
    assert_eq!(client.repeat(1, "d", &descriptors).await, "OK");
}

/// `KILL_ROUNDS=200` makes it a long test.
#[tokio::test]
async fn kill_9_at_any_moment_loses_no_spend_and_at_most_250_ms_of_hits() {
    let rounds = env::var("KILL_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(9);
    let mut cupo = Cupo::start(RULES).await;
    let (mut hits, mut spends) = (0, 0);
    for round in 0..rounds {
        let client = cupo.client().await;
        let load = join(call_until_gone(&client, "hit=a"), call_until_gone(&client, "spend=a"));
        let kill = async {
            tokio::time::sleep(Duration::from_millis(random.u64(..900))).await;
            let killed = Instant::now();
            cupo.stop(Signal::KILL).await;
            killed
        };
        let ((new_hits, new_spends), killed) = join(load, kill).await;

        let interrupted_start = Program::start(&mut Cupo::command(cupo.folder.path()));
        tokio::time::sleep(Duration::from_millis(random.u64(..100))).await;
        drop(interrupted_start);

        cupo.resume().await;
        let client = cupo.client().await;
        let old_enough = new_hits.iter().filter(|answered| **answered + MOST_LOST < killed).count();
        let possible_hits = hits + old_enough..=hits + new_hits.len() + CALLERS;
        let possible_spends = spends + new_spends.len()..=spends + new_spends.len() + CALLERS;
        (hits, spends) = (used(&client, "hit=a").await, used(&client, "spend=a").await);
        assert!(possible_hits.contains(&hits), "round {round}: {hits} hits, not {possible_hits:?}");
        assert!(possible_spends.contains(&spends), "round {round}: {spends} spends, not {possible_spends:?}");
    }
    assert!(hits > 0 && spends > 0);
}

#[tokio::test]
async fn kill_9_during_the_first_start_leaves_a_folder_that_opens() {
    for wait in (0..12).map(|step| Duration::from_millis(3 * step)) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("rules.yaml"), RULES).unwrap();
        let first_start = Program::start(&mut Cupo::command(folder.path()));
        tokio::time::sleep(wait).await;
        drop(first_start);
        let cupo = Cupo::start_in(folder, &[]).await;
        assert_eq!(cupo.client().await.repeat(1, "d", &["spend=a"]).await, "OK");
    }
}

#[tokio::test]
async fn sigterm_under_load_loses_nothing() {
    let mut cupo = Cupo::start(RULES).await;
    let client = cupo.client().await;
    let load = join(call_until_gone(&client, "hit=a"), call_until_gone(&client, "spend=a"));
    let stop = async {
        client.repeat(50, "d", &["spend=b"]).await;
        cupo.stop(Signal::TERM).await
    };
    let ((hits, spends), status) = join(load, stop).await;
    assert!(status.success() && !hits.is_empty() && !spends.is_empty());
    cupo.resume().await;
    let client = cupo.client().await;
    for (descriptor, answered) in [("hit=a", hits.len()), ("spend=a", spends.len())] {
        assert!((answered..=answered + CALLERS).contains(&used(&client, descriptor).await), "{descriptor}");
    }
}

#[tokio::test]
async fn a_locked_or_damaged_folder_stops_the_start_and_stays_as_it_is() {
    let mut cupo = Cupo::start(RULES).await;
    assert_eq!(cupo.client().await.repeat(3, "d", &["spend=a"]).await, "OK*3");
    let refusal = |cupo: &Cupo| {
        let ran = Ran::of(&mut Cupo::command(cupo.folder.path()));
        assert_eq!(ran.code, 1, "{ran:?}");
        ran.err
    };
    assert!(refusal(&cupo).contains("cupo-data is locked by another process"));

    cupo.stop(Signal::KILL).await;
    let log = cupo.path("cupo-data/records-000000000000/db");
    let sound = fs::read(&log).unwrap();
    let cut = &sound[..sound.len() - 1];
    fs::write(&log, cut).unwrap();
    assert!(refusal(&cupo).contains("cupo-data is damaged: records-000000000000/db is cut short"));
    assert_eq!(fs::read(&log).unwrap(), cut);

    fs::write(&log, sound).unwrap();
    cupo.resume().await;
    assert_eq!(used(&cupo.client().await, "spend=a").await, 3);
}

/// Returns how many spends were admitted before the disk failed.
#[cfg(target_os = "linux")]
async fn spend_until_the_disk_is_full(cupo: &mut Cupo, client: &Client) -> usize {
    cupo.fill_disk(true);
    // Their 28 kB keep a fresh copy from fitting.
    hit_many(client).await;
    let mut admitted = 0;
    while client.repeat(1, "d", &["spend=a"]).await == "OK" {
        admitted += 1;
    }
    assert!(cupo.program.wait_for_line("saving failed").await.contains("File too large (os error 27)"));
    admitted
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_full_disk_spends_are_refused_hits_are_counted_and_saving_resumes() {
    let mut cupo = Cupo::start(RULES).await;
    let client = cupo.client().await;
    let spends = spend_until_the_disk_is_full(&mut cupo, &client).await;
    assert_eq!(client.repeat(5, "d", &["hit=a"]).await, "OK*5");
    assert_eq!(client.repeat(5, "d", &["spend=a"]).await, "OVER*5");

    cupo.fill_disk(false);
    cupo.program.wait_for_line("saving works again").await;
    assert_eq!(cupo.program.output().matches("ERROR").count(), 1);
    assert_eq!(client.repeat(1, "d", &["spend=a"]).await, "OK");
    cupo.restart(Signal::KILL).await;
    let client = cupo.client().await;
    let counts = [used(&client, "hit=a").await, used(&client, "hit=999").await, used(&client, "spend=a").await];
    assert_eq!(counts, [5, 1, spends + 1]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn stopping_on_a_full_disk_fails_and_keeps_exactly_the_admitted_spends() {
    let mut cupo = Cupo::start(RULES).await;
    let client = cupo.client().await;
    assert_eq!(client.repeat(3, "d", &["spend=a"]).await, "OK*3");
    let spends = 3 + spend_until_the_disk_is_full(&mut cupo, &client).await;
    assert!(!cupo.stop(Signal::TERM).await.success());
    cupo.resume().await;
    assert_eq!(used(&cupo.client().await, "spend=a").await, spends);
}
