//! Runs transactions, in order, on what the server is believed to hold. It does no input or output.

use ahash::AHashMap;
use smallvec::SmallVec;

use super::layout::{normalise, same, used, window};
use crate::clock::Millis;
use crate::store::{Cell, Cells, Change, Class, Durability, Key, Leeway, Record, Stored, Table, Transaction};

/// Lua's numbers are exact up to twice this.
const LARGEST_ADDED: u64 = 1 << 52;

/// What to take back if a transaction's caller was told that it failed.
pub(super) type Spend = Vec<Change>;

/// One record that the batch wants.
pub(super) struct Entry {
    pub key: Key,
    /// What the server is believed to hold.
    pub held: Stored,
    /// What the last run would have it hold.
    pub after: Stored,
    /// A privileged transaction changed it.
    pub privileged: bool,
    /// What the transactions start from: `held`, without what the batch has already written.
    base: Stored,
    changed: bool,
    leeway: Leeway,
    /// The server has vouched for `base`.
    confirmed: bool,
    written: bool,
    /// The last run's changes, and those that the server has.
    changes: Vec<Change>,
    applied: Vec<Change>,
}

/// How the script is to bring a record to its new state.
pub(super) enum Step {
    /// Add to a fixed window whose count is anywhere in this range, since no verdict depends on where.
    Add { least: u64, most: u64, added: u64 },
    /// Replace exactly what is believed to be held.
    Swap,
}

impl Entry {
    fn new(key: Key, mut held: Stored, now: Millis) -> Self {
        normalise(key, &mut held, now);
        Self {
            key,
            base: held.clone(),
            held,
            after: Stored::default(),
            privileged: false,
            changed: false,
            leeway: Leeway::ANY,
            confirmed: false,
            written: false,
            changes: Vec::new(),
            applied: Vec::new(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.confirmed && same(&self.held, &self.after)
    }

    pub fn step(&self) -> Step {
        let (before, after) = (used(&self.held), used(&self.after));
        let adds = self.key.class() == Class::Window
            && !self.written
            && self.leeway != Leeway::NONE
            && (before..LARGEST_ADDED).contains(&after)
            && (before == 0 || self.held.expires == self.after.expires);
        if !adds {
            return Step::Swap;
        }
        let most = before.saturating_add(self.leeway.above).min(LARGEST_ADDED);
        Step::Add { least: before.saturating_sub(self.leeway.below), most, added: after - before }
    }

    /// Takes in what the server held when it saw the step. Returns whether that was a surprise.
    pub fn learn(&mut self, prior: Stored, applied: bool, now: Millis) -> bool {
        let (step, surprise) = (self.step(), !same(&prior, &self.held));
        if surprise {
            self.base = prior.clone();
            self.applied.iter().rev().for_each(|change| change.undo(&mut self.base));
            normalise(self.key, &mut self.base, now);
            self.held = prior;
        }
        self.confirmed = applied;
        if applied {
            let new = match step {
                Step::Add { added: 0, .. } => self.held.clone(),
                Step::Add { added, .. } if used(&self.held) > 0 => window(used(&self.held) + added, self.held.expires),
                Step::Add { added, .. } => window(added, self.after.expires),
                Step::Swap => self.after.clone(),
            };
            self.written |= !same(&new, &self.held);
            self.held = new;
            self.applied.clone_from(&self.changes);
        }
        surprise
    }
}

#[derive(Default)]
pub(super) struct Batch {
    pub now: Millis,
    pub entries: Vec<Entry>,
    /// Of the last run, by the position of the transaction.
    pub spends: Vec<(usize, Spend)>,
    /// The positions of the last run's refusals that changed nothing.
    pub idle_refusals: Vec<usize>,
    /// The entry of each cell of each transaction.
    positions: Vec<usize>,
    index: AHashMap<Key, usize>,
    /// It is committed in parts, so any of its changes may have to be taken back.
    in_parts: bool,
}

impl Batch {
    /// Starts anew, from the records as they were last seen.
    pub fn gather(&mut self, transactions: &[Box<dyn Transaction>], mirror: &Table, clustered: bool) {
        let now = mirror.now();
        self.entries.clear();
        self.positions.clear();
        self.index.clear();
        for wanted in transactions.iter().flat_map(|transaction| transaction.wanted()) {
            self.positions.push(*self.index.entry(wanted.key).or_insert_with(|| {
                self.entries.push(Entry::new(wanted.key, mirror.copy(wanted.key, now), now));
                self.entries.len() - 1
            }));
        }
        (self.now, self.in_parts) = (now, clustered && self.entries.len() > 1);
    }

    /// Moves the batch's time on, unless part of it was already judged at the old time.
    pub fn catch_up(&mut self, now: Millis) {
        if self.entries.iter().all(|entry| !entry.confirmed && !entry.written) {
            self.now = now;
            for entry in &mut self.entries {
                normalise(entry.key, &mut entry.held, now);
                normalise(entry.key, &mut entry.base, now);
            }
        }
    }

    pub fn run(&mut self, transactions: &mut [Box<dyn Transaction>]) {
        self.spends.clear();
        self.idle_refusals.clear();
        for entry in &mut self.entries {
            (entry.after, entry.changed, entry.leeway) = (entry.base.clone(), false, Leeway::ANY);
            entry.changes.clear();
        }
        let mut first = 0;
        for (position, transaction) in transactions.iter_mut().enumerate() {
            self.run_one(position, &mut **transaction, first);
            first += transaction.wanted().len();
        }
        // Reading brings a record up to date, which is no reason to write it.
        for entry in self.entries.iter_mut().filter(|entry| !entry.changed) {
            entry.after = Stored { heat: entry.after.heat, ..entry.base.clone() };
        }
    }

    fn run_one(&mut self, position: usize, transaction: &mut dyn Transaction, first: usize) {
        let wanted = transaction.wanted();
        let positions = &self.positions[first..first + wanted.len()];
        let privileged = wanted.iter().any(|wanted| wanted.privileged);
        let may_spend = !privileged && wanted.iter().any(|wanted| !wanted.key.class().is_counter());
        let mut cells = Cells::new(self.now, true);
        for &at in positions {
            let Entry { key, after, .. } = &mut self.entries[at];
            cells.cells.push(Cell::new(*key, std::mem::take(after), may_spend || self.in_parts));
        }
        transaction.run(&mut cells);

        if may_spend && let Some(spend) = spend_in(&cells, self.in_parts) {
            self.spends.push((position, spend));
        }
        if transaction.is_lasting_refusal() && cells.cells.iter().all(|cell| !cell.changed) {
            self.idle_refusals.push(position);
        }
        if self.in_parts {
            cells.changes().for_each(|change| self.entries[self.index[&change.key]].changes.push(change));
        }
        let mut leeways = SmallVec::<[_; 4]>::from_elem(Leeway::ANY, positions.len());
        transaction.narrow(&mut leeways);
        for ((cell, &at), leeway) in cells.cells.iter_mut().zip(positions).zip(leeways) {
            let entry = &mut self.entries[at];
            entry.after = std::mem::take(&mut cell.stored);
            normalise(entry.key, &mut entry.after, self.now);
            entry.changed |= cell.changed;
            entry.privileged |= cell.changed && privileged;
            entry.leeway.narrow(leeway);
        }
    }
}

/// Counters are left out where the call may have gone ahead on a local count, or they lie in other slots.
fn spend_in(cells: &Cells, in_parts: bool) -> Option<Spend> {
    let mut changes: Spend = cells.changes().collect();
    let reserves = changes.iter().any(makes_hold);
    changes.retain(|change| !change.key.class().is_counter() || (reserves && !in_parts));
    (cells.durability > Durability::Later || reserves).then_some(changes)
}

pub(super) fn makes_hold(change: &Change) -> bool {
    change.key.class() == Class::Hold && change.before.record == Record::Empty
}
