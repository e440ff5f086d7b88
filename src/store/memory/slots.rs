//! One hash table of slots. A fixed window fits in its slot, 32 bytes with the key; any other record hangs from one.

use std::num::NonZeroU64;

use super::key_map::{Entry, KeyMap};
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
    pub value: V,
    /// From the top: whether the key is listed as unsaved (1 bit), heat (7), [`TAKEN`] (8), expiry (48).
    tag: NonZeroU64,
}

const UNSAVED: u64 = 1 << 63;
/// In every tag, so that an empty place needs no flag of its own.
const TAKEN: NonZeroU64 = NonZeroU64::new(1 << 48).unwrap();
const _: () = assert!(size_of::<Option<(Key, Slot<u64>)>>() == 32);

impl<V: Value> Slot<V> {
    pub fn expires(&self) -> Millis {
        self.tag.get() & NEVER
    }

    fn heat(&self) -> u8 {
        (self.tag.get() >> 56) as u8 & PINNED
    }

    /// Lowest for the coldest, then for the soonest to expire.
    fn rank(&self) -> u64 {
        self.tag.get() & !UNSAVED
    }

    pub fn view<T>(&self, look: impl FnOnce(&Record) -> T) -> T {
        self.value.view(self.expires(), look)
    }

    pub fn copy(&self) -> Stored {
        Stored { record: self.view(Record::clone), expires: self.expires(), heat: self.heat() }
    }

    fn show(&self, key: Key, visit: &mut dyn Visit) {
        self.view(|record| visit(key, record, self.expires(), self.heat()));
    }
}

/// Is shown a key, its record, its expiry and its heat.
pub trait Visit: FnMut(Key, &Record, Millis, u8) {}

impl<F: FnMut(Key, &Record, Millis, u8)> Visit for F {}

pub(super) struct Slots<V>(KeyMap<Slot<V>>);

impl<V> Default for Slots<V> {
    fn default() -> Self {
        Self(KeyMap::default())
    }
}

impl<V: Value> Slots<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn prefetch(&self, key: Key) {
        self.0.prefetch(key);
    }

    pub fn get(&self, key: Key) -> Option<&Slot<V>> {
        self.0.get(key)
    }

    /// Moves the record out, expired or not. It must be put back.
    #[inline(always)]
    pub fn take(&mut self, key: Key) -> Option<Stored> {
        let slot = self.0.get_mut(key)?;
        let (expires, heat) = (slot.expires(), slot.heat());
        Some(Stored { record: slot.value.unpack(expires), expires, heat })
    }

    /// Returns whether this made the slot unsaved.
    #[inline(always)]
    pub fn put(&mut self, key: Key, stored: Stored, unsaved: bool) -> bool {
        let heat = u64::from(stored.heat.min(PINNED));
        let tag = TAKEN | u64::from(unsaved) << 63 | heat << 56 | stored.expires.min(NEVER);
        match self.0.entry(key) {
            Entry::Occupied(slot) => {
                let was_unsaved = slot.tag.get() & UNSAVED;
                slot.value.repack(stored.record);
                slot.tag = tag | was_unsaved;
                unsaved && was_unsaved == 0
            }
            Entry::Vacant(vacancy) => {
                vacancy.fill(Slot { value: V::pack(stored.record), tag });
                unsaved
            }
        }
    }

    pub fn remove(&mut self, key: Key) {
        self.0.remove(key);
    }

    /// A key that is gone is shown as an empty record.
    pub fn show_and_mark_saved(&mut self, key: Key, visit: &mut dyn Visit) {
        match self.0.get_mut(key) {
            Some(slot) => {
                slot.tag = TAKEN | slot.tag.get() & !UNSAVED;
                slot.show(key, visit);
            }
            None => visit(key, &Record::Empty, 0, 0),
        }
    }

    pub fn show_live(&self, now: Millis, visit: &mut dyn Visit) {
        self.0.iter().filter(|(_, slot)| slot.expires() > now).for_each(|(key, slot)| slot.show(key, visit));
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
        earliest
    }

    /// The keys that may be evicted, each after its rank.
    pub fn evictable(&self) -> impl Iterator<Item = (u64, Key)> {
        self.0.iter().filter(|(_, slot)| slot.heat() < PINNED).map(|(key, slot)| (slot.rank(), key))
    }
}
