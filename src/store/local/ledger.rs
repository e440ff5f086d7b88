//! Changes to records that are not counters, in the order they were made, and the transactions that wait for them.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures_util::{FutureExt, future};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::entry;
use crate::store::transaction::Update;
use crate::store::{Cell, Cells, Change, Durability, Progress, Record, StoreError, Table, Wanted};

/// With more than this unsaved, the disk counts as failing.
const MOST_BYTES: usize = 64 << 20;
const MOST_WAITING: usize = 100_000;

pub const TOO_SLOW: &str = "the disk does not keep up";
const CLOSED: &str = "the store is closed";

pub struct Ledger {
    /// Whether `State::refusal` is absent, for calls that need no lock.
    can_save: AtomicBool,
    state: Mutex<State>,
    wakes_saver: Condvar,
}

#[derive(Default)]
struct State {
    batch: Batch,
    /// Why no transaction may wait for the disk.
    refusal: Option<String>,
    /// Changes are being left out, so only a new generation can bring the disk up to date.
    has_gap: bool,
    closed: bool,
}

/// What one commit takes.
#[derive(Default)]
pub struct Batch {
    pub entries: Vec<u8>,
    /// The most that a waiting transaction asked for.
    pub durability: Durability,
    waiting: Vec<Waiting>,
}

struct Waiting {
    changes: Vec<Change>,
    answer: oneshot::Sender<Result<(), StoreError>>,
}

impl Ledger {
    pub fn new() -> Self {
        Self { can_save: AtomicBool::new(true), state: Mutex::default(), wakes_saver: Condvar::new() }
    }

    pub fn can_save(&self) -> bool {
        self.can_save.load(Ordering::Relaxed)
    }

    /// Notes a transaction that has run and still holds its locks.
    #[inline]
    pub fn enter(&self, cells: &mut Cells) -> Progress {
        if cells.durability == Durability::Later && !cells.cells.iter().any(belongs_in_ledger) {
            return Progress::Done;
        }
        self.enter_records(cells)
    }

    fn enter_records(&self, cells: &mut Cells) -> Progress {
        let changes = (cells.durability > Durability::Later).then(|| cells.changes().collect());
        let mut state = self.state.lock();
        if let (Some(_), Some(refusal)) = (&changes, &state.refusal) {
            cells.roll_back();
            return Progress::Saving(future::err(StoreError::NotSaved(refusal.clone())).boxed());
        }
        if state.has_gap {
            return Progress::Done;
        }
        let batch = &mut state.batch;
        for Cell { key, stored, .. } in cells.cells.iter().filter(|cell| belongs_in_ledger(cell)) {
            entry::encode(&mut batch.entries, *key, &stored.record, stored.expires, stored.heat);
        }
        let progress = changes.map_or(Progress::Done, |changes| {
            let (answer, answered) = oneshot::channel();
            batch.waiting.push(Waiting { changes, answer });
            batch.durability = batch.durability.max(cells.durability);
            self.wakes_saver.notify_one();
            let or_closed = |answer: Result<_, _>| answer.unwrap_or_else(|_| Err(StoreError::NotSaved(CLOSED.into())));
            Progress::Saving(answered.map(or_closed).boxed())
        });
        if batch.entries.len() > MOST_BYTES || batch.waiting.len() > MOST_WAITING {
            state.has_gap = true;
            self.set_refusal(&mut state, Some(TOO_SLOW));
        }
        progress
    }

    fn set_refusal(&self, state: &mut State, refusal: Option<&str>) {
        state.refusal = refusal.map(str::to_owned);
        self.can_save.store(refusal.is_none(), Ordering::Relaxed);
    }

    /// Sleeps until a transaction waits or `deadline` comes. Returns false once the ledger is closed.
    pub fn wait(&self, deadline: Instant) -> bool {
        let mut state = self.state.lock();
        self.wakes_saver.wait_while_until(
            &mut state,
            |state| state.batch.waiting.is_empty() && !state.closed,
            deadline,
        );
        !state.closed
    }

    /// `None` if changes were left out.
    pub fn take(&self) -> Option<Batch> {
        let mut state = self.state.lock();
        (!state.has_gap).then(|| mem::take(&mut state.batch))
    }

    /// Stops taking changes, and takes back every transaction that waits, in `failed` or behind it.
    pub fn fail(&self, failed: Batch, cause: &str, table: &Table) {
        let mut state = self.state.lock();
        state.has_gap = true;
        self.set_refusal(&mut state, Some(cause));
        let behind = mem::take(&mut state.batch);
        drop(state);
        let mut waiting: Vec<_> = failed.waiting.into_iter().chain(behind.waiting).collect();
        waiting.iter_mut().rev().for_each(|waiting| take_back(mem::take(&mut waiting.changes), table));
        waiting.into_iter().for_each(|waiting| _ = waiting.answer.send(Err(StoreError::NotSaved(cause.into()))));
    }

    /// Takes changes again, for a generation that is about to begin.
    pub fn resume(&self) {
        self.state.lock().has_gap = false;
    }

    /// Lets transactions wait for the disk again.
    pub fn recover(&self) {
        let mut state = self.state.lock();
        if !state.has_gap && !state.closed {
            self.set_refusal(&mut state, None);
        }
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.set_refusal(&mut state, Some(CLOSED));
        self.wakes_saver.notify_one();
    }
}

impl Batch {
    pub fn acknowledge(self) {
        self.waiting.into_iter().for_each(|waiting| _ = waiting.answer.send(Ok(())));
    }
}

fn belongs_in_ledger(cell: &Cell) -> bool {
    cell.changed && !cell.key.class().is_counter() && !cell.no_room
}

fn take_back(changes: Vec<Change>, table: &Table) {
    let wanted = changes.iter().map(|change| Wanted { key: change.key, privileged: true }).collect();
    let function = move |cells: &mut Cells| {
        for (cell, change) in cells.cells.iter_mut().zip(&changes) {
            let current = cell.edit();
            // A change that made the record expire, as a full refund does, reads as no record at all.
            if current.record == Record::Empty && change.after.expires <= cells.now {
                *current = change.before.clone();
            } else {
                change.undo(current);
            }
        }
    };
    table.run(&mut Update { wanted, function, result: None }, false, |_| ());
}
