//! One hash table of slots. A fixed window fits in its 32-byte slot; any other record hangs from one.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::clock::{Millis, NEVER};
use crate::limit::{Count, Usage};
use crate::store::{Key, PINNED, Record, Stored};

pub(super) trait Value {
    fn pack(record: Record) -> Self;

    fn repack(&mut self, record: Record);

    /// Moves the record out. It must be put back with `repack`.
    fn unpack(&mut self, expires: Millis) -> Record;

    fn view<T>(&self, expires: Millis, look: impl FnOnce(&Record) -> T) -> T;
}

/// A fixed window's count. The window ends when the slot expires.
impl Value for u64 {
    fn pack(record: Record) -> Self {
        if let Record::Usage(Usage::Count(count)) = record { count.used } else { 0 }
    }

    fn repack(&mut self, record: Record) {
        *self = Self::pack(record);
    }

    fn unpack(&mut self, expires: Millis) -> Record {
        Record::Usage(Usage::Count(Count { used: *self, end: expires }))
    }

    fn view<T>(&self, expires: Millis, look: impl FnOnce(&Record) -> T) -> T {
        look(&{ *self }.unpack(expires))
    }
}

impl Value for Box<Record> {
    fn pack(record: Record) -> Self {
        Box::new(record)
    }

    fn repack(&mut self, record: Record) {
        **self = record;
    }

    fn unpack(&mut self, _: Millis) -> Record {
        std::mem::take(self)
    }

    fn view<T>(&self, _: Millis, look: impl FnOnce(&Record) -> T) -> T {
        look(self)
    }
}

pub(super) struct Slot<V> {
    pub key: Key,
    pub value: V,
    /// From the top: whether the key is listed as unsaved (1 bit), heat (7), nothing (8), expiry (48).
    tag: u64,
}

const UNSAVED: u64 = 1 << 63;

impl<V: Value> Slot<V> {
    pub fn expires(&self) -> Millis {
        self.tag & NEVER
    }

    fn heat(&self) -> u8 {
        (self.tag >> 56) as u8 & PINNED
    }

    pub fn view<T>(&self, look: impl FnOnce(&Record) -> T) -> T {
        self.value.view(self.expires(), look)
    }

    pub fn copy(&self) -> Stored {
        Stored { record: self.view(Record::clone), expires: self.expires(), heat: self.heat() }
    }

    fn show(&self, visit: &mut dyn Visit) {
        self.view(|record| visit(self.key, record, self.expires(), self.heat()));
    }
}

/// Is shown a key, its record, its expiry and its heat.
pub trait Visit: FnMut(Key, &Record, Millis, u8) {}

impl<F: FnMut(Key, &Record, Millis, u8)> Visit for F {}

pub(super) struct Slots<V>(HashTable<Slot<V>>);

impl<V> Default for Slots<V> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

// Keys are keyed digests, so their low half is a hash already, and one that no caller can steer.
impl<V: Value> Slots<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, key: Key) -> Option<&Slot<V>> {
        self.0.find(key.low, |slot| slot.key == key)
    }

    fn get_mut(&mut self, key: Key) -> Option<&mut Slot<V>> {
        self.0.find_mut(key.low, |slot| slot.key == key)
    }

    /// Moves the record out, expired or not. It must be put back.
    #[inline(always)]
    pub fn take(&mut self, key: Key) -> Option<Stored> {
        let slot = self.get_mut(key)?;
        let (expires, heat) = (slot.expires(), slot.heat());
        Some(Stored { record: slot.value.unpack(expires), expires, heat })
    }

    /// Returns whether this made the slot unsaved.
    #[inline(always)]
    pub fn put(&mut self, key: Key, stored: Stored, unsaved: bool) -> bool {
        let tag = u64::from(stored.heat.min(PINNED)) << 56 | stored.expires.min(NEVER) | u64::from(unsaved) << 63;
        match self.0.entry(key.low, |slot| slot.key == key, |slot| slot.key.low) {
            Entry::Occupied(mut slot) => {
                let slot = slot.get_mut();
                let was_unsaved = slot.tag & UNSAVED;
                slot.value.repack(stored.record);
                slot.tag = tag | was_unsaved;
                unsaved && was_unsaved == 0
            }
            Entry::Vacant(vacant) => {
                vacant.insert(Slot { key, value: V::pack(stored.record), tag });
                unsaved
            }
        }
    }

    pub fn remove(&mut self, key: Key) {
        if let Ok(slot) = self.0.find_entry(key.low, |slot| slot.key == key) {
            slot.remove();
        }
    }

    /// A key that is gone is shown as an empty record.
    pub fn show_and_mark_saved(&mut self, key: Key, visit: &mut dyn Visit) {
        match self.get_mut(key) {
            Some(slot) => {
                slot.tag &= !UNSAVED;
                slot.show(visit);
            }
            None => visit(key, &Record::Empty, 0, 0),
        }
    }

    pub fn show_live(&self, now: Millis, visit: &mut dyn Visit) {
        self.0.iter().filter(|slot| slot.expires() > now).for_each(|slot| slot.show(visit));
    }

    /// Drops what has expired, and returns the earliest expiry left.
    pub fn sweep(&mut self, now: Millis, mut dropped: impl FnMut(&Slot<V>)) -> Millis {
        let mut earliest = NEVER;
        self.0.retain(|slot| {
            let live = slot.expires() > now;
            if live {
                earliest = earliest.min(slot.expires());
            } else {
                dropped(slot);
            }
            live
        });
        if self.0.len() < self.0.capacity() / 4 {
            self.0.shrink_to(self.0.len() * 2, |slot| slot.key.low);
        }
        earliest
    }

    /// The slots that may be evicted, each after its rank: the coldest, then the soonest to expire, rank lowest.
    pub fn evictable(&self) -> impl Iterator<Item = (u64, Key)> {
        self.0.iter().filter(|slot| slot.heat() < PINNED).map(|slot| (slot.tag & !UNSAVED, slot.key))
    }
}
