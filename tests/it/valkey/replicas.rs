//! Several replicas on one server or Cluster keep one exact limit.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use cupo::clock::{Clock, DAY, SECOND};
use cupo::proto::ratelimit::rate_limit_response::Code;
use cupo::server::StoreChoice;
use cupo::store::memory::TableOptions;
use cupo::store::valkey::{ValkeyOptions, ValkeyStore};
use cupo::store::{Assignment, Class, Name, Record, Store};
use futures_util::future::join_all;

use crate::harness::{Cluster, Cupo, InProcess, LONG_TIMEOUT, Valkey, eventually};

pub const RULES: &str = "
domain: d
descriptors:
  - {key: fixed, rate_limit: {name: fixed, window: 36500d, requests_per_unit: 1000}}
  - {key: sliding, rate_limit: {algorithm: sliding_window, window: 36500d, requests_per_unit: 1000}}
  - {key: bucket, rate_limit: {algorithm: token_bucket, unit: day, requests_per_unit: 1, burst: 1000}}
  - {key: slots, rate_limit: {algorithm: concurrency, max_in_flight: 1000, lease: 1h}}
  - {key: credit, rate_limit: {algorithm: balance}}
  - {key: few, rate_limit: {name: few, window: 36500d, requests_per_unit: 3, plans: {pro: 50}}}
  - {key: wide, rate_limit: {window: 36500d, requests_per_unit: 1000000}}
";

pub async fn replica(url: &str) -> Cupo {
    Cupo::start_with(RULES, &[&["--store", url, "--threads", "2"][..], &LONG_TIMEOUT].concat()).await
}

/// Makes 1,440 calls, 48 at a time. Returns what the first limit had left after each admitted one, in order.
pub async fn admitted_under_load(replicas: &[Cupo], descriptors: &[&str]) -> Vec<u32> {
    let caller = async |replica: &Cupo| {
        let (client, mut left) = (replica.client().await, Vec::new());
        for _ in 0..30 {
            let reply = client.ask("d", descriptors).await;
            left.extend((reply.overall_code() == Code::Ok).then(|| reply.statuses[0].limit_remaining));
        }
        left
    };
    let mut left = join_all(replicas.iter().cycle().take(48).map(caller)).await.concat();
    left.sort_unstable();
    left
}

async fn three_replicas_admit_exactly_the_limit(url: &str) -> Vec<Cupo> {
    let replicas = join_all([url; 3].map(replica)).await;
    replicas[0].run(&["balance", "add", "d", "credit=a", "1000"]).ok();
    for descriptor in ["fixed=a", "sliding=a", "bucket=a", "slots=a", "credit=a"] {
        assert_eq!(admitted_under_load(&replicas, &[descriptor]).await, Vec::from_iter(0..1000), "{descriptor}");
    }
    replicas
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn one_server_is_exact() {
    let server = Valkey::start().await;
    let replicas = three_replicas_admit_exactly_the_limit(&server.url()).await;
    replicas[0].run(&["balance", "add", "d", "credit=b", "2000"]).ok();
    assert_eq!(admitted_under_load(&replicas, &["fixed=b", "wide=b", "credit=b"]).await, Vec::from_iter(0..1000));
    let client = replicas[1].client().await;
    assert_eq!([client.remaining("d", "wide=b").await, client.remaining("d", "credit=b").await], [999_000, 1000]);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_cluster_is_exact_on_one_key_and_never_over_admits_on_several() {
    let cluster = Cluster::start().await;
    let replicas = three_replicas_admit_exactly_the_limit(&cluster.url()).await;
    let client = replicas[1].client().await;
    replicas[0].run(&["balance", "add", "d", "credit=b", "700"]).ok();
    for (call, most) in [(["fixed=b", "wide=b", "sliding=b"], 1000), (["credit=b", "wide=c", "bucket=b"], 700)] {
        let admitted = admitted_under_load(&replicas, &call).await.len() as u32;
        assert!((most - 48..=most).contains(&admitted), "{admitted} of {call:?}");
        // What was charged for a call that another slot refused has been put back.
        let left = async || {
            let left = join_all(call.map(|descriptor| client.remaining("d", descriptor))).await;
            (left == [most - admitted, 1_000_000 - admitted, 1000 - admitted]).then_some(())
        };
        eventually("only admitted calls were charged", left).await;
    }

    join_all((0..300).map(async |number| client.ask("d", &[&format!("few={number}")]).await)).await;
    for node in &cluster.nodes {
        assert!(node.query::<Vec<String>>("KEYS *}w:*").len() > 50);
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn plans_overrides_and_resets_reach_every_replica() {
    let server = Valkey::start().await;
    let (one, other) = (replica(&server.url()).await, replica(&server.url()).await);
    let limit = async |replica: &Cupo| replica.client().await.remaining("d", "few=a").await;
    for (command, expected) in [
        (&["plan", "set", "d", "few=a", "pro"][..], 50),
        (&["override", "set", "d", "few", "few=a", "--limit", "7"], 7),
        (&["override", "remove", "d", "few", "few=a"], 50),
    ] {
        one.run(command).ok();
        assert_eq!(limit(&one).await, expected);
        eventually("the other replica knew", async || (limit(&other).await == expected).then_some(())).await;
    }
    assert_eq!(limit(&replica(&server.url()).await).await, 50, "a new replica knows before its first call");
    assert!(other.run(&["plan", "list", "d"]).ok().contains("pro"));

    let client = other.client().await;
    assert_eq!(client.repeat(5, "d", &["few=b"]).await, "OK*3 OVER*2");
    one.run(&["reset", "d", "few=b"]).ok();
    eventually("the reset showed", async || (client.remaining("d", "few=b").await == 3).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_flood_stays_off_the_server_and_a_refund_elsewhere_shows_within_a_second() {
    let server = Valkey::start().await;
    let start = async || {
        let options = ValkeyOptions { timeout: std::time::Duration::from_secs(30), ..server.url().parse().unwrap() };
        InProcess::start_with(RULES, |settings| settings.store = StoreChoice::Valkey(options.into())).await
    };
    let (flooded, other) = (start().await, start().await);
    let client = flooded.client().await;
    assert_eq!(client.repeat(4, "d", &["few=a", "wide=a"]).await, "OK*3 OVER");
    server.order("CONFIG RESETSTAT");
    assert_eq!(client.repeat(200, "d", &["few=a", "wide=a"]).await, "OVER*200");
    assert!(!server.query::<String>("INFO commandstats").contains("cmdstat_mget"));

    other.client().await.ask("d", &["few=a;refund=1"]).await;
    flooded.clock.advance(SECOND / 2);
    assert_eq!(client.repeat(2, "d", &["few=a", "wide=a"]).await, "OK OVER");
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn counters_expire_and_no_value_is_stored_as_text() {
    let server = Valkey::start().await;
    let replica = replica(&server.url()).await;
    let call = ["fixed", "sliding", "bucket", "slots"].map(|key| format!("{key}=sk-live"));
    replica.client().await.ask("d", &call.each_ref().map(String::as_str)).await;
    let keys: Vec<String> = server.query("KEYS *");
    assert_eq!(keys.iter().filter(|key| key.starts_with("cupo:w:") || key.starts_with("cupo:c:")).count(), 4);
    for key in keys.iter().filter(|key| *key != "cupo:meta") {
        assert!(server.query::<i64>(&format!("PTTL {key}")) > 0, "{key}");
        let value: Vec<u8> = server.query(&format!("GET {key}"));
        assert!(!format!("{key}{}", String::from_utf8_lossy(&value)).contains("sk-live"));
    }
}

fn open(server: &Valkey, clock: Clock) -> Arc<dyn Store> {
    let options = ValkeyOptions { timeout: std::time::Duration::from_secs(30), ..server.url().parse().unwrap() };
    Arc::new(ValkeyStore::open(options, TableOptions { clock, max_counters: 1000 }).unwrap())
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_replica_whose_clock_is_wrong_goes_by_the_servers() {
    let server = Valkey::start().await;
    for shift in [DAY.cast_signed(), -DAY.cast_signed()] {
        let store = open(&server, Clock::Shifted(Arc::new(AtomicI64::new(shift))));
        let agrees = async || (store.now().abs_diff(Clock::System.now()) < 20).then_some(());
        eventually("the clocks agreed", agrees).await;
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_replica_that_missed_the_feed_reads_every_assignment_again() {
    let server = Valkey::start().await;
    let (writer, reader) = (open(&server, Clock::System), open(&server, Clock::System));
    let keys =
        |numbers: std::ops::Range<u64>| numbers.map(|number| Name::new(writer.secret()).key(Class::Assignment, number));
    let subject = cupo::descriptor::Subject { domain: "d".into(), entries: Default::default() };
    let record = Record::Assignment(Box::new(Assignment { subject, plan: Some("pro".into()), overrides: Vec::new() }));
    let known = async |count: usize| {
        let mirrored = || reader.table().census().records[Class::Assignment as usize];
        eventually("the reader caught up", async || (mirrored() == count).then_some(())).await;
    };

    // Each write is more changes than the feed holds.
    let set = move |cells: &mut cupo::store::Cells| {
        cells.cells.iter_mut().for_each(|cell| cell.set(record.clone(), cupo::clock::NEVER));
    };
    writer.update(keys(0..11_200), set).await.unwrap();
    known(11_200).await;
    writer.update(keys(1200..11_201), |cells| cells.cells.iter_mut().for_each(|cell| cell.clear())).await.unwrap();
    writer.update(keys(0..100), |cells| cells.cells.iter_mut().for_each(|cell| cell.clear())).await.unwrap();
    known(1100).await;

    let (mut cursor, mut listed) = (String::new(), Vec::new());
    loop {
        let page = reader.list(Class::Assignment, &cursor, 300).await.unwrap();
        listed.extend(page.records.into_iter().map(|(key, _)| key));
        cursor = page.next;
        if cursor.is_empty() {
            break;
        }
    }
    let mut expected: Vec<_> = keys(100..1200).collect();
    expected.sort_unstable();
    assert_eq!(listed, expected);
}
