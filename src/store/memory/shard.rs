//! The records behind one lock, and how room is made among them.

use prefetch_index::prefetch_index;

use super::assigned::{Assigned, Terms};
use super::shapes::{Shape, Shapes};
use super::slots::{Slots, Visit};
use crate::clock::{Millis, NEVER, SECOND};
use crate::limit::Usage;
use crate::store::{Class, Key, Record, Stored};

/// One search for room frees up to this fraction of a class, so that its cost is spread over many new keys.
const EVICTED_AT_ONCE: usize = 16;

/// How many more than their share admin writes and overflow counters may bring into a shard.
const PRIVILEGED_ROOM: usize = 4096;

// The order puts what every call touches on one cache line with the lock.
#[repr(C)]
pub(super) struct Shard {
    windows: Slots<u64>,
    /// No record expires before this.
    next_expiry: Millis,
    /// Counters changed since they were last drained.
    unsaved: Vec<Key>,
    assignments: Slots<Assigned>,
    /// By class, from `Counter` on. The one for assignments stays empty.
    records: [Slots<Box<Record>>; 7],
    /// By class. Both classes of counter share one number.
    capacity: [usize; 8],
    /// By class: when a search for room last found none.
    found_full: [Millis; 8],
    pub evictions: u64,
}

/// Runs `$body` on the slots of a class, whichever type they have.
macro_rules! with_slots {
    ($shard:ident, $class:expr, |$($borrow:ident)? ; $slots:ident| $body:expr) => {
        match $class as usize {
            0 => {
                let $slots = &$($borrow)? $shard.windows;
                $body
            }
            class if class == Class::Assignment as usize => {
                let $slots = &$($borrow)? $shard.assignments;
                $body
            }
            class => {
                let $slots = &$($borrow)? $shard.records[class - 1];
                $body
            }
        }
    };
}

impl Shard {
    pub fn new(capacity: [usize; 8]) -> Self {
        let (windows, assignments, records, unsaved) = Default::default();
        Self { windows, assignments, records, unsaved, capacity, next_expiry: NEVER, found_full: [0; 8], evictions: 0 }
    }

    pub fn len(&self, class: Class) -> usize {
        with_slots!(self, class, |; slots| slots.len())
    }

    pub fn view<T>(&self, key: Key, now: Millis, look: impl FnOnce(&Record) -> T) -> Option<T> {
        with_slots!(self, key.class(), |; slots| Some(slots.get(key).filter(|slot| slot.expires() > now)?.view(look)))
    }

    pub fn copy(&self, key: Key, now: Millis) -> Option<Stored> {
        with_slots!(self, key.class(), |; slots| Some(slots.get(key).filter(|slot| slot.expires() > now)?.copy()))
    }

    pub fn terms(&self, key: Key, now: Millis, look: impl FnOnce(Terms<'_>)) {
        if let Some(slot) = self.assignments.get(key).filter(|slot| slot.expires() > now) {
            slot.value.terms(look);
        }
    }

    /// Moves the record out; an expired one comes out empty. It must be put back.
    #[inline(always)]
    pub fn take(&mut self, key: Key, now: Millis, shapes: &Shapes) -> Option<Stored> {
        let stored = with_slots!(self, key.class(), |mut; slots| slots.take(key))?;
        if stored.expires > now {
            return Some(stored);
        }
        shapes.replace(Shape::of_record(&stored.record), None);
        Some(Stored::default())
    }

    #[inline(always)]
    pub fn put(&mut self, key: Key, stored: Stored, unsaved: bool) {
        self.next_expiry = self.next_expiry.min(stored.expires);
        if with_slots!(self, key.class(), |mut; slots| slots.put(key, stored, unsaved)) {
            self.unsaved.push(key);
        }
    }

    pub fn remove(&mut self, key: Key) {
        with_slots!(self, key.class(), |mut; slots| slots.remove(key));
    }

    /// Starts to load what a transaction on the key will touch.
    pub fn prefetch(&self, key: Key) {
        with_slots!(self, key.class(), |; slots| slots.prefetch(key));
        prefetch_index(&self.unsaved, self.unsaved.len());
        // A new key's check for room reads these.
        prefetch_index(&self.records, 0);
        prefetch_index(self.capacity.as_slice(), 0);
    }

    /// Brings many records into the cache. In such short loops the misses overlap; later they would come one by one.
    pub fn prefetch_all(&self, keys: impl Iterator<Item = Key> + Clone) {
        keys.clone().for_each(|key| self.prefetch(key));
        let far_end = |record: &Record| match record {
            Record::Usage(Usage::Timeline(timeline)) => timeline.last_lapse(),
            _ => 0,
        };
        let boxed = keys.filter(|key| key.class() == Class::Counter);
        std::hint::black_box(boxed.filter_map(|key| self.view(key, 0, far_end)).max());
    }

    pub fn drain_unsaved(&mut self, visit: &mut dyn Visit) {
        let mut unsaved = std::mem::take(&mut self.unsaved);
        self.prefetch_all(unsaved.iter().copied());
        for &key in &unsaved {
            with_slots!(self, key.class(), |mut; slots| slots.show_and_mark_saved(key, visit));
        }
        // Keeps room for as many again, and gives back what a past burst needed.
        let needed = unsaved.len() * 4;
        unsaved.clear();
        if unsaved.capacity() > needed.max(64) {
            unsaved.shrink_to(needed);
        }
        self.unsaved = unsaved;
    }

    pub fn show_live(&self, class: Class, now: Millis, visit: &mut dyn Visit) {
        with_slots!(self, class, |; slots| slots.show_live(now, visit));
    }

    pub fn sweep(&mut self, now: Millis, shapes: &Shapes) {
        if now < self.next_expiry {
            return;
        }
        self.next_expiry = self.assignments.sweep(now, |slot| shapes.replace(slot.view(Shape::of_record), None));
        self.next_expiry = self.next_expiry.min(self.windows.sweep(now, |_| ()));
        for slots in &mut self.records {
            self.next_expiry = self.next_expiry.min(slots.sweep(now, |_| ()));
        }
    }

    /// Whether a new record of the class fits, if need be after dropping the expired and then the coldest.
    pub fn make_room(&mut self, class: Class, privileged: bool, now: Millis, shapes: &Shapes) -> bool {
        let rivals: &[Class] = if class.is_counter() { &[Class::Window, Class::Counter] } else { &[class] };
        let held = |shard: &Self| rivals.iter().map(|class| shard.len(*class)).sum::<usize>();
        let capacity = self.capacity[class as usize];
        if held(self) >= capacity && now.abs_diff(self.found_full[class as usize]) >= SECOND {
            self.sweep(now, shapes);
            let target = capacity - capacity.div_ceil(EVICTED_AT_ONCE);
            // Live records stay if expiry alone made a fair amount of room.
            if held(self) > target.midpoint(capacity) {
                self.evict(rivals, held(self) - target);
            }
            if held(self) > target.midpoint(capacity) {
                self.found_full[class as usize] = now;
            }
        }
        held(self) < capacity + if privileged { PRIVILEGED_ROOM } else { 0 }
    }

    fn evict(&mut self, classes: &[Class], count: usize) {
        let mut coldest = Vec::new();
        for &class in classes {
            with_slots!(self, class, |; slots| coldest.extend(slots.evictable()));
        }
        if coldest.len() > count {
            coldest.select_nth_unstable_by_key(count, |(rank, _)| *rank);
            coldest.truncate(count);
        }
        self.evictions += coldest.len() as u64;
        coldest.into_iter().for_each(|(_, key)| self.remove(key));
    }
}
