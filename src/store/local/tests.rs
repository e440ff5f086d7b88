//! The saver is driven by hand, so dropping it is a crash and no test waits for a tick.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tempfile::TempDir;

use super::*;
use crate::clock::{HOUR, ManualClock, Millis, NEVER};
use crate::limit::{Balance, Count, Usage};
use crate::store::transaction::Update;
use crate::store::{Cells, Class, Durability, Key, Name, Record, Stored, Wanted};

const START: Millis = 1_800_000_000_000;

struct Site {
    parent: TempDir,
    clock: ManualClock,
}

impl Site {
    fn new() -> Self {
        Self { parent: TempDir::new().unwrap(), clock: ManualClock::at(START) }
    }

    fn path(&self) -> PathBuf {
        self.parent.path().join("data")
    }

    fn options(&self) -> TableOptions {
        TableOptions { clock: self.clock.clone().into(), max_counters: 400_000 }
    }

    fn load(&self) -> (LocalStore, Saver) {
        LocalStore::load(&self.path(), self.options()).unwrap()
    }

    /// Also checks that the folder is left as it was.
    fn try_load(&self) -> Result<LocalStore, OpenError> {
        let before = files(&self.path());
        let loaded = LocalStore::load(&self.path(), self.options());
        assert!(loaded.is_ok() || files(&self.path()) == before, "a refused folder was changed");
        loaded.map(|(store, _)| store)
    }

    fn refusal(&self) -> String {
        self.try_load().err().expect("the folder is refused").to_string()
    }

    /// No volume can be made until the folder is back.
    fn break_disk(&self) {
        fs::rename(self.path(), self.parent.path().join("away")).unwrap();
    }

    fn mend_disk(&self) {
        fs::rename(self.parent.path().join("away"), self.path()).unwrap();
    }
}

fn files(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let below =
        |path: PathBuf| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() };
    fs::read_dir(path).unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}

fn key(class: Class, number: u64) -> Key {
    Name::new(Secret([7; 16])).key(class, number)
}

type Answer = BoxFuture<'static, Result<(), StoreError>>;

fn submit(store: &LocalStore, keys: &[Key], function: impl Fn(&mut Cells) + Clone + Send + 'static) -> Option<Answer> {
    let wanted = keys.iter().map(|key| Wanted { key: *key, privileged: true }).collect();
    match store.submit(&mut Update { wanted, function, result: None }) {
        Progress::Saving(answer) => Some(answer),
        _ => None,
    }
}

fn add(cells: &mut Cells, position: usize, amount: u64) {
    let used = cells[position].count().map_or(0, |count| count.used) + amount;
    cells[position].set_count(Count { used, end: START + HOUR }, 5);
}

fn hit(store: &LocalStore, number: u64) {
    assert!(submit(store, &[key(Class::Window, number)], |cells| add(cells, 0, 1)).is_none());
}

/// Adds to a payment and a window together.
fn pay(store: &LocalStore, number: u64, amount: u64, durability: Durability) -> Option<Answer> {
    submit(store, &[key(Class::Payment, number), key(Class::Window, number)], move |cells| {
        (0..2).for_each(|position| add(cells, position, amount));
        cells.durability = durability;
    })
}

fn used(store: &LocalStore, class: Class, number: u64) -> u64 {
    let used = |record: &Record| if let Record::Usage(Usage::Count(count)) = record { count.used } else { 0 };
    store.table.view(key(class, number), store.now(), used).unwrap_or(0)
}

fn contents(store: &LocalStore) -> BTreeMap<Key, Stored> {
    let mut all = BTreeMap::new();
    for shard in 0..store.table.shard_count() {
        store.table.show_live(shard, &Class::ALL, |key, record: &Record, expires, heat| {
            all.insert(key, Stored { record: record.clone(), expires, heat });
        });
    }
    all
}

fn tick(saver: &mut Saver, times: usize) {
    (0..times).for_each(|_| saver.tick());
}

#[tokio::test]
async fn closing_saves_everything_and_refuses_what_comes_after() {
    let site = Site::new();
    let store = LocalStore::open(&site.path(), site.options()).unwrap();
    pay(&store, 1, u64::MAX / 2, Durability::Records).unwrap().await.unwrap();
    (0..1000).for_each(|number| hit(&store, number));
    assert!(pay(&store, 2, 5, Durability::Later).is_none());
    store.close().unwrap();
    assert!(pay(&store, 3, 5, Durability::Records).unwrap().await.is_err());

    let reopened = LocalStore::open(&site.path(), site.options()).unwrap();
    assert_eq!(contents(&reopened).len(), 1002);
    assert_eq!((contents(&reopened), reopened.secret()), (contents(&store), store.secret()));
}

#[test]
fn a_transaction_is_answered_only_once_a_crash_cannot_lose_it() {
    let site = Site::new();
    let (store, mut saver) = site.load();
    let mut answer = pay(&store, 1, 7, Durability::Everything).unwrap();
    let mut reader = submit(&store, &[key(Class::Payment, 1)], |cells| cells.durability = Durability::Records).unwrap();
    assert_eq!(((&mut answer).now_or_never(), (&mut reader).now_or_never()), (None, None));
    saver.tick();
    assert_eq!((answer.now_or_never(), reader.now_or_never()), (Some(Ok(())), Some(Ok(()))));
    let unanswered = pay(&store, 1, 100, Durability::Records);
    drop((saver, unanswered));
    let (store, _) = site.load();
    assert_eq!((used(&store, Class::Payment, 1), used(&store, Class::Window, 1)), (7, 7));
}

#[test]
fn cleared_and_expired_records_do_not_come_back() {
    let site = Site::new();
    let (store, mut saver) = site.load();
    (1..=2).for_each(|number| _ = pay(&store, number, 1, Durability::Later));
    saver.tick();
    submit(&store, &[key(Class::Payment, 1), key(Class::Window, 1)], |cells| (0..2).for_each(|at| cells[at].clear()));
    saver.finish().unwrap();
    assert_eq!(contents(&site.load().0).len(), 2);
    site.clock.advance(HOUR);
    assert_eq!(contents(&site.load().0).len(), 0);
}

#[test]
fn a_record_longer_than_many_values_is_kept() {
    let site = Site::new();
    let (store, saver) = site.load();
    let owner = crate::descriptor::Subject { domain: "d".repeat(3 << 20), entries: "k=v".parse().unwrap() };
    let record = Record::Usage(Usage::Balance(Box::new(Balance { owner: Some(owner), ..Balance::default() })));
    submit(&store, &[key(Class::Balance, 1)], move |cells| cells[0].set(record.clone(), NEVER));
    saver.finish().unwrap();
    assert!(contents(&site.load().0) == contents(&store));
    assert!(!files(&site.path()).keys().any(|path| path.parent().unwrap().ends_with("blobs")));
}

#[test]
fn the_folder_follows_live_records_and_a_crash_during_compaction_loses_nothing() {
    let site = Site::new();
    let mut random = fastrand::Rng::with_seed(1);
    let (mut store, mut saver) = site.load();
    let folder_bytes = || files(&site.path()).values().map(Vec::len).sum::<usize>();
    // Long records fill the journals quickly: 2 MB of each kind is live, and 40 MB of each is written.
    let pad = |store: &LocalStore, class, number, round: u64| {
        let owner = crate::descriptor::Subject { domain: "d".repeat(10_000), entries: "k=v".parse().unwrap() };
        let balance = Balance { credit: round, owner: Some(owner), ..Balance::default() };
        let record = Record::Usage(Usage::Balance(Box::new(balance)));
        submit(store, &[key(class, number)], move |cells| cells[0].set(record.clone(), START + HOUR));
    };
    let mut largest = 0;
    for round in 0..200 {
        for _ in 0..20 {
            hit(&store, random.u64(..500));
            pad(&store, Class::Counter, random.u64(..200), round);
            pad(&store, Class::Balance, random.u64(..200), round);
        }
        saver.tick();
        largest = largest.max(store.health().disk_bytes);
        // Snapshots begin on a tick that is a multiple of five, and take several.
        if round % 47 == 46 {
            let expected = contents(&store);
            drop(saver);
            (store, saver) = site.load();
            assert!(contents(&store) == expected, "round {round}");
        }
    }
    assert!(largest < 40 << 20, "{largest}");
    assert_eq!(store.health().failures, 0);

    site.clock.advance(HOUR);
    (0..store.table.shard_count()).for_each(|shard| store.table.sweep(shard));
    tick(&mut saver, 20);
    assert!(folder_bytes() < 17 << 20, "{}", folder_bytes());
}

#[test]
fn a_failing_disk_takes_transactions_back_and_saving_resumes_by_itself() {
    let site = Site::new();
    let (store, saver) = site.load();
    drop(pay(&store, 1, 10, Durability::Records));
    saver.finish().unwrap();

    let (store, mut saver) = site.load();
    site.break_disk();
    let answer = pay(&store, 1, 1, Durability::Records).unwrap();
    drop(pay(&store, 1, 2, Durability::Everything));
    drop(pay(&store, 2, 4, Durability::Records));
    hit(&store, 1);
    saver.tick();
    assert!(matches!(answer.now_or_never(), Some(Err(StoreError::NotSaved(_)))));
    assert!(store.health().fault.is_some() && store.health().failures == 1);

    let at_once = pay(&store, 1, 8, Durability::Records).unwrap().now_or_never();
    assert!(matches!(at_once, Some(Err(StoreError::NotSaved(_)))));
    submit(&store, &[key(Class::Window, 1)], |cells| assert!(!cells.can_save));
    assert!(pay(&store, 3, 1, Durability::Later).is_none());
    tick(&mut saver, 10);
    let state = |store: &LocalStore| [1, 2, 3].map(|n| (used(store, Class::Payment, n), used(store, Class::Window, n)));
    assert_eq!(state(&store), [(10, 11), (0, 0), (1, 1)]);

    site.mend_disk();
    tick(&mut saver, 5);
    assert_eq!(store.health().fault, None);
    let answer = pay(&store, 2, 5, Durability::Records).unwrap();
    saver.tick();
    assert_eq!(answer.now_or_never(), Some(Ok(())));
    drop(saver);
    assert_eq!(state(&site.load().0), [(10, 11), (5, 5), (1, 1)]);
}

#[test]
fn a_refused_transaction_that_reached_one_journal_is_not_there_after_a_restart() {
    let site = Site::new();
    let (store, mut saver) = site.load();
    submit(&store, &[key(Class::Payment, 1)], |cells| add(cells, 0, 10));
    saver.tick();
    // The volume of records is open and takes the change. That of counters cannot be made.
    site.break_disk();
    let answer = pay(&store, 1, 1, Durability::Everything).unwrap();
    saver.tick();
    assert!(answer.now_or_never().unwrap().is_err());
    assert!(saver.finish().is_err());
    site.mend_disk();
    for expected in [10, 12] {
        let (store, saver) = site.load();
        assert_eq!(used(&store, Class::Payment, 1), expected);
        pay(&store, 1, 2, Durability::Later);
        saver.finish().unwrap();
    }
}

#[test]
fn a_refused_reset_of_a_counter_is_taken_back() {
    let site = Site::new();
    let (store, mut saver) = site.load();
    site.break_disk();
    hit(&store, 1);
    for _ in 0..2 {
        let answer = submit(&store, &[key(Class::Window, 1)], |cells| {
            cells[0].set_count(Count::default(), 0);
            cells.durability = Durability::Everything;
        });
        saver.tick();
        assert!(answer.unwrap().now_or_never().unwrap().is_err());
        assert_eq!(used(&store, Class::Window, 1), 1);
    }
}

#[test]
fn a_stalled_disk_bounds_the_transactions_that_wait() {
    let site = Site::new();
    let (store, mut saver) = site.load();
    let waits = |_: &u64| pay(&store, 1, 1, Durability::Records).unwrap().now_or_never().is_none();
    assert_eq!((0..200_000).take_while(waits).count(), 100_001);
    tick(&mut saver, 5);
    assert_eq!((used(&store, Class::Payment, 1), store.health().failures, store.health().fault), (0, 1, None));
}

/// Three volumes of each journal.
fn filled() -> (Site, BTreeMap<Key, Stored>) {
    let site = Site::new();
    for start in 0..3 {
        let (store, mut saver) = site.load();
        for number in 0..12 {
            pay(&store, start * 8 + number, 1, Durability::Later);
            saver.tick();
        }
    }
    let expected = contents(&site.load().0);
    (site, expected)
}

#[test]
fn damage_is_reported_unless_it_loses_nothing() {
    let (site, expected) = filled();
    let (mut random, mut refused) = (fastrand::Rng::with_seed(2), 0);
    for (path, sound) in files(&site.path()).into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let matters = path.ends_with("db") || path.ends_with("manifest");
        for trial in 0..if matters { 16 } else { 1 } {
            let mut bytes = sound.clone();
            match trial {
                0 => fs::remove_file(&path).unwrap(),
                1 => bytes.clear(),
                2 => bytes.truncate(sound.len() - 1),
                3..6 => bytes.truncate(random.usize(..sound.len())),
                _ => bytes[random.usize(..sound.len())] ^= 1 << random.u8(..8),
            }
            if trial > 0 {
                fs::write(&path, bytes).unwrap();
            }
            match site.try_load() {
                Ok(store) => assert_eq!(contents(&store), expected, "{path:?}, trial {trial}"),
                Err(error) => {
                    assert!(matches!(error.problem, Problem::Damaged(_)), "{path:?}, trial {trial}: {error}");
                    refused += 1;
                }
            }
            fs::write(&path, &sound).unwrap();
        }
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn a_missing_volume_is_damage() {
    let (site, _) = filled();
    let mut volumes = folder::names_in(&site.path()).unwrap();
    volumes.retain(|name| name != "manifest");
    assert_eq!(volumes.len(), 6);
    for volume in volumes.iter().map(|name| site.path().join(name)) {
        fs::rename(&volume, site.parent.path().join("aside")).unwrap();
        assert!(site.refusal().contains("is damaged"), "{volume:?}");
        fs::rename(site.parent.path().join("aside"), &volume).unwrap();
    }
}

#[test]
fn a_folder_in_use_is_refused() {
    let site = Site::new();
    let first = site.load();
    assert!(site.refusal().contains("is locked by another process"));
    drop(first);
    assert!(site.try_load().is_ok());
}

#[test]
fn a_newer_format_is_refused() {
    let (site, _) = filled();
    let mut manifest = b"cupo\x02\0\0\0whatever it holds".to_vec();
    manifest.extend(crc32fast::hash(&manifest).to_le_bytes());
    fs::write(site.path().join("manifest"), manifest).unwrap();
    assert!(site.refusal().contains("has format 2, from a newer cupo"));
}

#[test]
fn a_folder_of_other_files_is_refused_but_a_fresh_mount_or_an_interrupted_start_is_not() {
    let site = Site::new();
    fs::create_dir_all(site.path().join("lost+found")).unwrap();
    fs::write(site.path().join("manifest.new"), "cu").unwrap();
    fs::write(site.path().join("notes.txt"), "mine").unwrap();
    assert!(site.refusal().contains("is not cupo's: it holds \"notes.txt\""));
    fs::remove_file(site.path().join("notes.txt")).unwrap();
    assert!(site.try_load().is_ok());
}

#[test]
fn volumes_that_a_crash_left_half_made_are_cleared() {
    let (site, expected) = filled();
    for name in ["records-000000000036", "records-000000000037"] {
        fs::create_dir(site.path().join(name)).unwrap();
        fs::write(site.path().join(name).join("conf"), "half").unwrap();
    }
    let (store, mut saver) = site.load();
    assert_eq!(contents(&store), expected);
    for _ in 0..3 {
        pay(&store, 1, 1, Durability::Later);
        saver.tick();
    }
    drop(saver);
    assert_eq!(contents(&site.load().0), contents(&store));
}

#[test]
fn the_folder_is_private() {
    let (site, _) = filled();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for path in files(&site.path()).keys() {
        assert_eq!((mode(path), mode(path.parent().unwrap())), (0o600, 0o700), "{path:?}");
    }
}
