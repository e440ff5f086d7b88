//! The unit of atomic work. A store gathers the wanted records into cells, runs the logic on them, and keeps what changed.

use std::any::Any;

use super::{Change, Key, PINNED, Record, Stored};
use crate::clock::Millis;
use crate::limit::{Count, Counting, Meter, Usage};

pub trait Transaction: Any + Send {
    /// No key may be wanted twice.
    fn wanted(&self) -> &[Wanted];

    /// Must depend on the cells alone, and replace the result of any earlier run: a store may run it several times.
    fn run(&mut self, cells: &mut Cells);

    fn boxed_clone(&self) -> Box<dyn Transaction>;

    /// Narrows the leeway of each cell to what the last run allows. It counts only for fixed windows.
    fn narrow(&self, leeways: &mut [Leeway]) {
        leeways.fill(Leeway::NONE);
    }

    /// Whether the last run refused a call, for a reason that is likely to hold a moment from now.
    fn is_lasting_refusal(&self) -> bool {
        false
    }
}

/// How far a fixed window's count could have been from what a run saw, with the run still adding the same to it and
/// doing the same to every other cell. It lets replicas charge one window at once without conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leeway {
    pub below: u64,
    pub above: u64,
}

impl Leeway {
    pub const NONE: Self = Self { below: 0, above: 0 };
    pub const ANY: Self = Self { below: u64::MAX, above: u64::MAX };

    pub fn narrow(&mut self, other: Self) {
        *self = Self { below: self.below.min(other.below), above: self.above.min(other.above) };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub key: Key,
    /// May use the room that a full table keeps for admin writes and overflow counters.
    pub privileged: bool,
}

/// What must be on disk before a transaction is answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    #[default]
    Later,
    /// Its changes to everything but counters.
    Records,
    Everything,
}

/// The wanted records, in the order wanted.
#[derive(Debug)]
pub struct Cells {
    pub now: Millis,
    /// False while the disk or the remote store is failing: nothing that needs durability may be done.
    pub can_save: bool,
    /// Raised by the transaction.
    pub durability: Durability,
    pub cells: Vec<Cell>,
}

impl Cells {
    pub fn new(now: Millis, can_save: bool) -> Self {
        Self { now, can_save, durability: Durability::Later, cells: Vec::new() }
    }

    /// Of cells made with `undoable`.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let change = |cell: &Cell| {
            Some(Change { key: cell.key, before: cell.before.as_deref()?.clone(), after: cell.stored.clone() })
        };
        self.cells.iter().filter_map(change)
    }

    /// Returns cells made with `undoable` to what they held.
    pub(super) fn roll_back(&mut self) {
        for cell in &mut self.cells {
            if let Some(before) = cell.before.take() {
                (cell.stored, cell.changed) = (*before, false);
            }
        }
    }
}

impl std::ops::Index<usize> for Cells {
    type Output = Cell;

    fn index(&self, position: usize) -> &Cell {
        &self.cells[position]
    }
}

impl std::ops::IndexMut<usize> for Cells {
    fn index_mut(&mut self, position: usize) -> &mut Cell {
        &mut self.cells[position]
    }
}

#[derive(Debug)]
pub struct Cell {
    pub(super) key: Key,
    pub(super) stored: Stored,
    pub(super) changed: bool,
    pub(super) no_room: bool,
    /// The table has a slot for it, even if an expired one.
    pub(super) has_slot: bool,
    undoable: bool,
    before: Option<Box<Stored>>,
}

impl Cell {
    /// `stored` must not have expired. An `undoable` cell remembers what it held before its first change.
    pub(super) fn new(key: Key, stored: Stored, undoable: bool) -> Self {
        Self { key, stored, changed: false, no_room: false, has_slot: false, undoable, before: None }
    }

    pub fn key(&self) -> Key {
        self.key
    }

    pub fn record(&self) -> &Record {
        &self.stored.record
    }

    pub fn expires(&self) -> Millis {
        self.stored.expires
    }

    /// The record does not exist and the store is full, so the cell must be left as it is.
    pub fn no_room(&self) -> bool {
        self.no_room
    }

    /// Marks the cell as changed.
    #[inline]
    pub fn edit(&mut self) -> &mut Stored {
        if self.undoable && !self.changed {
            self.before = Some(Box::new(self.stored.clone()));
        }
        self.changed = true;
        &mut self.stored
    }

    /// Stores a record that is never evicted.
    pub fn set(&mut self, record: Record, expires: Millis) {
        *self.edit() = Stored { record, expires, heat: PINNED };
    }

    pub fn clear(&mut self) {
        *self.edit() = Stored::default();
    }

    /// The number in a receipt or payment.
    pub fn count(&self) -> Option<Count> {
        if let Record::Usage(Usage::Count(count)) = self.stored.record { Some(count) } else { None }
    }

    pub fn set_count(&mut self, count: Count, heat: u8) {
        *self.edit() = Stored { record: Record::Usage(Usage::Count(count)), expires: count.end, heat };
    }

    /// The state of a counter or balance, brought up to `now`.
    #[inline]
    pub fn usage(&mut self, meter: &Meter, now: Millis) -> &Usage {
        if self.usage_mut(meter).advance(meter, now) {
            self.change_usage(meter, |_| ());
        }
        self.usage_mut(meter)
    }

    /// To be called after [`usage`](Self::usage).
    pub fn change_usage<T>(&mut self, meter: &Meter, change: impl FnOnce(&mut Usage) -> T) -> T {
        self.edit();
        let usage = self.usage_mut(meter);
        let result = change(usage);
        let heat = if meter.algorithm.is_balance() { PINNED } else { heat(usage.used(meter), meter.capacity()) };
        (self.stored.expires, self.stored.heat) = (usage.expires(meter), heat);
        result
    }

    /// Keeps the counter of a refused client from being evicted, until it next changes.
    pub fn pin(&mut self) {
        self.stored.heat = PINNED;
    }

    #[inline]
    fn usage_mut(&mut self, meter: &Meter) -> &mut Usage {
        if !matches!(self.stored.record, Record::Usage(_)) {
            self.stored.record = Record::Usage(Usage::unused(&meter.algorithm));
        }
        let Record::Usage(usage) = &mut self.stored.record else { unreachable!("set above") };
        usage
    }
}

/// Rises by one each time the used share of the limit doubles.
fn heat(used: u64, capacity: u64) -> u8 {
    if used >= capacity { PINNED } else { (64 + capacity.leading_zeros() - used.leading_zeros()) as u8 }
}

/// A transaction made of a function.
#[derive(Clone)]
pub(super) struct Update<F, T> {
    pub wanted: Vec<Wanted>,
    pub function: F,
    pub result: Option<T>,
}

impl<F: Fn(&mut Cells) -> T + Clone + Send + 'static, T: Clone + Send + 'static> Transaction for Update<F, T> {
    fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    fn run(&mut self, cells: &mut Cells) {
        self.result = Some((self.function)(cells));
    }

    fn boxed_clone(&self) -> Box<dyn Transaction> {
        Box::new(self.clone())
    }
}
