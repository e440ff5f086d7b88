use std::sync::Arc;

use futures_util::FutureExt;

use super::*;
use crate::clock::{MINUTE, ManualClock, NEVER};
use crate::descriptor::Subject;
use crate::limit::{Algorithm, Counting, Meter, Window};
use crate::store::transaction::Update;
use crate::store::{Assignment, Cells, Class, Key, Name, Record, Wanted};

fn store(max_counters: usize) -> (Arc<dyn Store>, ManualClock) {
    let clock = ManualClock::at(1_800_000_000_000);
    (Arc::new(MemoryStore::unswept(TableOptions { clock: clock.clone().into(), max_counters })), clock)
}

fn key(class: Class, number: u64) -> Key {
    Name::new(Secret([7; 16])).key(class, number)
}

/// Charges a window of 10 a minute. Returns what it then holds, or `None` if there was no room.
fn charge(table: &Table, number: u64, cost: u64) -> Option<u64> {
    let meter = Meter { algorithm: Algorithm::FixedWindow(Window::of_length(MINUTE)), amount: 10 };
    let function = move |cells: &mut Cells| {
        let now = cells.now;
        cells[0].usage(&meter, now);
        (!cells[0].no_room()).then(|| {
            cells[0].change_usage(&meter, |usage| usage.charge(&meter, now, cost, None));
            cells[0].usage(&meter, now).used(&meter)
        })
    };
    let wanted = vec![Wanted { key: key(Class::Window, number), privileged: false }];
    let mut update = Update { wanted, function, result: None };
    table.run(&mut update, true, |_| ());
    update.result.unwrap()
}

#[test]
fn a_flood_of_new_keys_evicts_the_least_used_and_never_a_blocked_client() {
    let (store, _) = store(10_000);
    let table = store.table();
    charge(table, 0, 10);
    charge(table, 1, 6);
    (2..100_000).for_each(|number| assert_eq!(charge(table, number, 1), Some(1)));
    assert!(table.census().counters() <= 10_000);
    assert!(table.census().evictions >= 90_000);
    assert_eq!((charge(table, 0, 0), charge(table, 1, 0)), (Some(10), Some(6)));
}

#[test]
fn a_table_of_blocked_clients_has_no_room_until_they_expire() {
    let (store, clock) = store(100);
    let table = store.table();
    (0..100).for_each(|number| assert_eq!(charge(table, number, 10), Some(10)));
    assert_eq!(charge(table, 100, 1), None);
    clock.advance(MINUTE);
    assert_eq!(charge(table, 100, 1), Some(1));
    assert_eq!((table.census().counters(), table.census().evictions), (1, 0));
}

#[test]
fn each_changed_counter_is_drained_once() {
    let table = Table::listing_unsaved(TableOptions { clock: ManualClock::at(MINUTE).into(), max_counters: 100 });
    let drain = || {
        let mut keys = Vec::new();
        table.drain_unsaved(0, |key, _: &Record, _, _| keys.push(key));
        keys
    };
    [1, 2, 1].into_iter().for_each(|number| _ = charge(&table, number, 1));
    assert_eq!(drain(), [key(Class::Window, 1), key(Class::Window, 2)]);
    assert_eq!(drain(), []);
}

#[test]
fn assignments_are_paged_and_their_shapes_come_and_go() {
    let (store, clock) = store(100_000);
    for number in 0..250 {
        let subject = Subject { domain: "d".into(), entries: format!("k{}={number}", number % 2).parse().unwrap() };
        let record = Record::Assignment(Box::new(Assignment { subject, plan: None, overrides: Vec::new() }));
        let expires = if number % 2 == 0 { NEVER } else { clock.now() + MINUTE };
        let set = move |cells: &mut Cells| cells[0].set(record.clone(), expires);
        store.update([key(Class::Assignment, number)], set).now_or_never().unwrap().unwrap();
    }
    let (mut keys, mut cursor) = (Vec::new(), String::new());
    for _ in 0..3 {
        let page = store.table().list(Class::Assignment, &cursor, 100).unwrap();
        keys.extend(page.records.iter().map(|(key, _)| *key));
        cursor = page.next;
    }
    assert!(cursor.is_empty() && keys.len() == 250 && keys.is_sorted_by(|one, next| one < next));
    assert_eq!(store.table().shapes().len(), 2);
    clock.advance(MINUTE);
    (0..store.table().shard_count()).for_each(|shard| store.table().sweep(shard));
    assert_eq!(store.table().shapes()[..], [Shape { domain: "d".into(), keys: vec![b"k0".to_vec()] }]);
}
