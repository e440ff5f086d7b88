//! A folder written by the first version must keep its meaning: the same records, found under the same keys.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use cupo::clock::{DAY, HOUR, MINUTE, ManualClock, Millis, NEVER};
use cupo::decision::{Call, Descriptor, Engine, Options};
use cupo::descriptor::{Entries, Subject};
use cupo::limit::{Algorithm, Count, Meter};
use cupo::rules::RuleFiles;
use cupo::store::local::LocalStore;
use cupo::store::memory::TableOptions;
use cupo::store::{Assignment, Cells, Class, Name, Override, PINNED, Record};
use tempfile::TempDir;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/data-v1");
/// On the hour.
const WRITTEN: Millis = 1_800_000_000_000;

fn open(data: &Path, now: Millis) -> Engine {
    let options = TableOptions { clock: ManualClock::at(now).into(), ..TableOptions::default() };
    let rules = RuleFiles::at(Path::new(FIXTURE).join("rules.yaml")).load().unwrap();
    Engine::new(rules, Arc::new(LocalStore::open(data, options).unwrap()), Options::default())
}

/// Charges the first descriptor, and returns what it has left.
async fn charge(engine: &Engine, descriptors: &[&str], cost: u64, hold: Option<&str>) -> u64 {
    let owned: Vec<Entries> = descriptors.iter().map(|text| text.parse().unwrap()).collect();
    let entries: Vec<Vec<_>> = owned.iter().map(|entries| entries.iter().collect()).collect();
    let descriptors: Vec<_> =
        entries.iter().map(|entries| Descriptor { cost: Some(cost), ..Descriptor::new(entries) }).collect();
    let (rules, call) = (engine.rules(), Call::new(b"kept", &descriptors));
    let decision = match hold {
        Some(id) => engine.reserve(&rules, call, id.as_bytes(), Some(HOUR)).await.unwrap().decision,
        None => *engine.decide(&rules, call).await.unwrap(),
    };
    assert!(decision.admitted());
    decision.headline().unwrap().check.verdict.remaining
}

async fn write_every_kind_of_record(data: &Path) {
    let engine = open(data, WRITTEN);
    let name = |parts: [&str; 2]| {
        let mut name = Name::new(engine.store().secret());
        name.push(b"kept").push(parts[0].as_bytes()).push(parts[1].as_bytes());
        name
    };
    let subject = |text: &str| Subject { domain: "kept".into(), entries: text.parse().unwrap() };

    let (meter, owner) = (Meter { algorithm: Algorithm::Balance { allowance: None }, amount: 0 }, subject("account=a"));
    let mut account = name(["account", "a"]);
    let keys = [account.key(Class::Balance, meter.algorithm.identity()), account.key(Class::Payment, 0)];
    let top_up = move |cells: &mut Cells| {
        cells[0].change_usage(&meter, |usage| usage.balance_mut().unwrap().top_up(&owner, 1000));
        cells[1].set_count(Count { used: 1000, end: WRITTEN + DAY }, PINNED);
    };
    engine.store().update(keys, top_up).await.unwrap();

    let raised = Override { rule: "tenant".into(), limit: Some(900), notify_below: None, expires: WRITTEN + HOUR };
    for (tenant, plan, overrides) in [("a", Some("pro".into()), vec![]), ("b", None, vec![raised])] {
        let assignment = Assignment { subject: subject(&format!("tenant={tenant}")), plan, overrides };
        let set = move |cells: &mut Cells| cells[0].set(Record::Assignment(Box::new(assignment.clone())), NEVER);
        engine.store().update([name(["tenant", tenant]).key(Class::Assignment, 0)], set).await.unwrap();
    }

    for descriptor in ["fixed=a", "sliding=a", "bucket=a", "ip=192.0.2.1"] {
        charge(&engine, &[descriptor], 7, None).await;
    }
    charge(&engine, &["huge=a"], 6_000_000_000, None).await;
    charge(&engine, &["slots=a", "cupo.request_id=r"], 1, None).await;
    charge(&engine, &["account=a", "cupo.idempotency_key=k"], 30, None).await;
    charge(&engine, &["account=a", "sliding=b"], 50, Some("h")).await;
    engine.store().close().unwrap();
}

async fn check_every_kind_of_record(data: &Path) {
    let engine = open(data, WRITTEN + MINUTE);
    assert_eq!(engine.store().table().census().records, [3, 4, 1, 1, 2, 1, 2, 1]);
    for (descriptor, left) in [
        ("fixed=a", 93),
        ("huge=a", 4_000_000_000),
        ("sliding=a", 93),
        ("bucket=a", 93),
        ("slots=a", 99),
        ("ip=192.0.2.1", 93),
        ("account=a", 930),
        ("tenant=a", 500),
        ("tenant=b", 900),
    ] {
        assert_eq!(charge(&engine, &[descriptor], 0, None).await, left, "{descriptor}");
    }
    assert_eq!(charge(&engine, &["account=a", "cupo.idempotency_key=k"], 30, None).await, 930);
    let settled = engine.settle(b"kept", b"h", Some(20), &[]).await.unwrap();
    assert_eq!(settled.parts.iter().map(|part| part.remaining).collect::<Vec<_>>(), [960, 80]);
    let outboxes = engine.store().list(Class::Outbox, "", 10).await.unwrap().records;
    assert!(matches!(&outboxes[..], [(_, Record::Outbox(notices))] if notices[0].remaining == 93));
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

#[tokio::test]
async fn every_kind_of_record_survives_a_restart() {
    let data = TempDir::new().unwrap();
    write_every_kind_of_record(data.path()).await;
    check_every_kind_of_record(data.path()).await;
}

#[tokio::test]
async fn a_folder_of_format_1_opens_with_every_kind_of_record() {
    let (committed, data) = (Path::new(FIXTURE).join("data"), TempDir::new().unwrap());
    if !committed.exists() {
        write_every_kind_of_record(data.path()).await;
        panic!("{} is missing. For a new format only, move {} there", committed.display(), data.keep().display());
    }
    copy_folder(&committed, data.path());
    check_every_kind_of_record(data.path()).await;
}
