//! The table: shards under their own locks, so that threads seldom meet and no pause grows with the whole.

use std::sync::Arc;

use arc_swap::Guard;
use parking_lot::{Mutex, MutexGuard};
use smallvec::{SmallVec, smallvec};

use super::assigned::Terms;
use super::shapes::{Shape, Shapes};
use super::shard::Shard;
use super::slots::Visit;
use crate::clock::{Clock, Millis};
use crate::store::{Cell, Cells, Class, Key, Page, Record, StoreError, Stored, Transaction, Wanted};

const MOST_ASSIGNMENTS: usize = 5_000_000;
/// More would make each pause shorter, but their locks would no longer stay in the processor's cache.
const MOST_SHARDS: usize = 512;
/// A shard fills by chance a little before the table does. At this size the difference is a few percent.
const SMALLEST_SHARD: usize = 4096;
/// More of one transaction's records would push the first out of the cache again.
const MOST_PREFETCHED: usize = 64;

#[derive(Clone, Debug)]
pub struct TableOptions {
    pub clock: Clock,
    pub max_counters: usize,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self { clock: Clock::System, max_counters: 20_000_000 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// By [`Class`]. Expired records count until they are swept, some seconds later.
    pub records: [usize; 8],
    pub evictions: u64,
}

impl Census {
    pub fn counters(&self) -> usize {
        self.records[Class::Window as usize] + self.records[Class::Counter as usize]
    }
}

#[repr(align(64))]
struct Aligned(Mutex<Shard>);

pub struct Table {
    shards: Box<[Aligned]>,
    shapes: Shapes,
    clock: Clock,
    lists_unsaved: bool,
}

/// Maps a key's top 16 bits to a shard, in order. The curve makes the last shard twice as large as the first.
/// Equal shards would all grow at once, and then all stand half empty.
fn shard_index(top: u64, shards: usize) -> usize {
    let bent = top + top * (0x10000 - top) / (3 * 0x10000);
    (bent * shards as u64 / 0x10000) as usize
}

impl Table {
    pub fn new(options: TableOptions) -> Self {
        let count = (options.max_counters / SMALLEST_SHARD).clamp(1, MOST_SHARDS);
        let mut shares = vec![0; count];
        (0..0x10000).for_each(|top| shares[shard_index(top, count)] += 1);
        let most = |class| match class {
            Class::Window | Class::Counter => options.max_counters,
            Class::Assignment => MOST_ASSIGNMENTS,
            _ => (options.max_counters / 10).max(1000),
        };
        let shard = |share: u128| Shard::new(Class::ALL.map(|class| (most(class) as u128 * share / 0x10000) as usize));
        let shards = shares.into_iter().map(|share| Aligned(Mutex::new(shard(share)))).collect();
        Self { shards, shapes: Shapes::default(), clock: options.clock, lists_unsaved: false }
    }

    /// A table that lists changed counters until [`drain_unsaved`](Self::drain_unsaved) takes them.
    pub fn listing_unsaved(options: TableOptions) -> Self {
        Self { lists_unsaved: true, ..Self::new(options) }
    }

    pub fn now(&self) -> Millis {
        self.clock.now()
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    fn index_of(&self, key: Key) -> usize {
        shard_index(key.high >> 48, self.shards.len())
    }

    fn lock(&self, shard: usize) -> MutexGuard<'_, Shard> {
        self.shards[shard].0.lock()
    }

    /// Starts to load what a transaction will need. It pays if the thread has other work to do meanwhile.
    pub fn prefetch(&self, transaction: &impl Transaction) {
        // Taking a lock waits for the prefetches before it, so all the locks come first.
        let mut shards = SmallVec::<[_; 8]>::new();
        for &Wanted { key, .. } in transaction.wanted().iter().take(MOST_PREFETCHED) {
            if let Some(shard) = self.shards[self.index_of(key)].0.try_lock() {
                shards.push((shard, key));
            }
        }
        shards.iter().for_each(|(shard, key)| shard.prefetch(*key));
    }

    /// Runs a transaction atomically. `finish` sees the outcome while the locks are still held, so that it can log
    /// changes in their true order. The cells are undoable if any of them is privileged or not a counter.
    pub fn run<T>(&self, transaction: &mut dyn Transaction, can_save: bool, finish: impl FnOnce(&mut Cells) -> T) -> T {
        let wanted = transaction.wanted();
        let mut places: SmallVec<[(usize, usize); 8]> =
            wanted.iter().enumerate().map(|(cell, wanted)| (self.index_of(wanted.key), cell)).collect();
        // Locks are taken in rising order, which rules out deadlock.
        places.sort_unstable_by_key(|(shard, _)| *shard);
        let mut shards = SmallVec::<[_; 8]>::new();
        let mut shard_of: SmallVec<[usize; 8]> = smallvec![0; wanted.len()];
        let shard_of = &mut shard_of[..];
        for together in places.chunk_by(|one, next| one.0 == next.0) {
            together.iter().for_each(|(_, cell)| shard_of[*cell] = shards.len());
            shards.push(self.lock(together[0].0));
        }
        let (shards, shard_of) = (&mut shards[..], &*shard_of);

        // Read under the locks, so that each record sees time move forward.
        let now = self.now();
        let undoable =
            self.lists_unsaved && wanted.iter().any(|wanted| wanted.privileged || !wanted.key.class().is_counter());
        let mut old_shapes = Vec::new();
        let take = |(&Wanted { key, .. }, &shard): (&Wanted, &usize)| {
            let stored = shards[shard].take(key, now, &self.shapes);
            let has_slot = stored.is_some();
            let mut cell = Cell::new(key, stored.unwrap_or_default(), undoable);
            cell.has_slot = has_slot;
            if key.class() == Class::Assignment {
                old_shapes.push(Shape::of_record(&cell.stored.record));
            }
            cell
        };
        let mut cells = Cells { cells: wanted.iter().zip(shard_of).map(take).collect(), ..Cells::new(now, can_save) };
        for ((cell, wanted), &shard) in cells.cells.iter_mut().zip(wanted).zip(shard_of) {
            cell.no_room =
                !cell.has_slot && !shards[shard].make_room(cell.key.class(), wanted.privileged, now, &self.shapes);
        }

        transaction.run(&mut cells);
        let result = finish(&mut cells);

        let mut old_shapes = old_shapes.into_iter();
        for (cell, &shard) in cells.cells.into_iter().zip(shard_of) {
            let kept = cell.has_slot || (cell.changed && !cell.no_room && cell.stored.expires > now);
            if cell.key.class() == Class::Assignment {
                let new_shape = Shape::of_record(&cell.stored.record).filter(|_| kept);
                self.shapes.replace(old_shapes.next().flatten(), new_shape);
            }
            if kept {
                let unsaved = self.lists_unsaved && cell.changed && cell.key.class().is_counter();
                shards[shard].put(cell.key, cell.stored, unsaved);
            }
        }
        result
    }

    /// Looks at a live record.
    pub fn view<T>(&self, key: Key, now: Millis, look: impl FnOnce(&Record) -> T) -> Option<T> {
        self.lock(self.index_of(key)).view(key, now, look)
    }

    /// Looks at a live assignment, more quickly than [`view`](Self::view).
    pub fn terms(&self, key: Key, now: Millis, look: impl FnOnce(Terms<'_>)) {
        self.lock(self.index_of(key)).terms(key, now, look);
    }

    /// A record that is missing or expired comes out empty.
    pub(in crate::store) fn copy(&self, key: Key, now: Millis) -> Stored {
        self.lock(self.index_of(key)).copy(key, now).unwrap_or_default()
    }

    /// Keeps a copy of a remote record other than an assignment, if there is room. An expired one removes the key.
    pub(in crate::store) fn cache(&self, key: Key, stored: Stored, now: Millis) {
        let mut shard = self.lock(self.index_of(key));
        if stored.expires <= now {
            shard.remove(key);
        } else if shard.view(key, 0, |_| ()).is_some() || shard.make_room(key.class(), false, now, &self.shapes) {
            shard.put(key, stored, false);
        }
    }

    /// Takes in a record that is already saved elsewhere; an expired one removes the key. A counter is dropped if
    /// there is no room for it. Any other record is always kept, so that a lower bound never loses a balance.
    pub fn restore(&self, key: Key, stored: Stored, now: Millis) {
        self.restore_in(&mut self.lock(self.index_of(key)), key, stored, now);
    }

    /// The same for many, in order, which it leaves empty. It is much faster if neighbours share a shard.
    pub fn restore_all(&self, records: &mut [(Key, Stored)], now: Millis) {
        for run in records.chunk_by_mut(|one, next| self.index_of(one.0) == self.index_of(next.0)) {
            let mut shard = self.lock(self.index_of(run[0].0));
            shard.prefetch_all(run.iter().map(|(key, _)| *key));
            run.iter_mut().for_each(|(key, stored)| self.restore_in(&mut shard, *key, std::mem::take(stored), now));
        }
    }

    fn restore_in(&self, shard: &mut Shard, key: Key, stored: Stored, now: Millis) {
        let old = shard.take(key, now, &self.shapes);
        let new = (stored.expires > now).then_some(stored);
        if key.class() == Class::Assignment {
            let shape = |stored: &Option<Stored>| Shape::of_record(&stored.as_ref()?.record);
            self.shapes.replace(shape(&old), shape(&new));
        }
        match new {
            Some(new) if old.is_some() || shard.make_room(key.class(), true, now, &self.shapes) => {
                shard.put(key, new, false);
            }
            Some(new) if !key.class().is_counter() => shard.put(key, new, false),
            _ => shard.remove(key),
        }
    }

    /// Shows each counter of one shard that changed since the last drain. One that is gone is shown as expired.
    pub fn drain_unsaved(&self, shard: usize, mut visit: impl Visit) {
        self.lock(shard).drain_unsaved(&mut visit);
    }

    /// Shows the live records of some classes in one shard.
    pub fn show_live(&self, shard: usize, classes: &[Class], mut visit: impl Visit) {
        let (shard, now) = (self.lock(shard), self.now());
        classes.iter().for_each(|class| shard.show_live(*class, now, &mut visit));
    }

    /// Drops one shard's expired records.
    pub fn sweep(&self, shard: usize) {
        self.lock(shard).sweep(self.now(), &self.shapes);
    }

    /// The shapes that have assignments: by domain, and within one those with most keys first.
    pub fn shapes(&self) -> Guard<Arc<Vec<Shape>>> {
        self.shapes.in_use()
    }

    pub fn census(&self) -> Census {
        let mut census = Census::default();
        for shard in (0..self.shards.len()).map(|shard| self.lock(shard)) {
            Class::ALL.into_iter().for_each(|class| census.records[class as usize] += shard.len(class));
            census.evictions += shard.evictions;
        }
        census
    }

    /// Pages follow the order of keys, so that changes between pages neither repeat nor hide other records.
    pub(in crate::store) fn list(&self, class: Class, cursor: &str, most: usize) -> Result<Page, StoreError> {
        let after = Page::start(cursor)?;
        let (mut page, now) = (Page::default(), self.now());
        for shard in after.map_or(0, |key| self.index_of(key))..self.shards.len() {
            let mut keys = Vec::new();
            self.show_live(shard, &[class], |key, _: &Record, _, _| keys.extend((Some(key) > after).then_some(key)));
            keys.sort_unstable();
            for key in keys {
                if let Some((last, _)) = page.records.last().filter(|_| page.records.len() >= most) {
                    page.next = Page::cursor_after(*last);
                    return Ok(page);
                }
                page.records.extend(self.view(key, now, |record| (key, record.clone())));
            }
        }
        Ok(page)
    }
}
